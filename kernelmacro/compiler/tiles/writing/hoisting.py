"""Computes before a step what is the same for all its points."""

from __future__ import annotations

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.tiles import steps
from kernelmacro.model.types import ScalarType

_CHEAP = ("add", "subtract", "multiply", "negative", "convert")


def without_invariants(builder: Builder, step: steps.Step) -> ir.Block:
    """The step's body. Only operations on floats are moved, since they need no check before them."""
    changing = {*steps.counters(step.axes), *walk.assigned(step.body)}

    def is_fixed(node: ir.Expr) -> bool:
        if isinstance(node, ir.Op):
            return isinstance(node.type, ScalarType) and node.type.kind == "f" and all(map(is_fixed, node.operands))
        return isinstance(node, ir.Const | ir.Var) and node not in changing and isinstance(node.type, ScalarType)

    def moved(node: ir.Expr) -> ir.Expr | None:
        return (
            builder.temporary(node) if isinstance(node, ir.Op) and node.name not in _CHEAP and is_fixed(node) else None
        )

    return steps.with_values(step.body, moved)
