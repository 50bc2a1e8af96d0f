"""Chooses the 64-bit variables, parameters and results that 32 bits can hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ranges.linear import Interval, hull, within
from kernelmacro.compiler.ranges.ranged import interval_of, overshoot
from kernelmacro.model.types import I32, U32, ScalarType


def is_long(of: ir.ValueType) -> bool:
    return isinstance(of, ScalarType) and of.is_integer and of.bits == 64


def narrow_type(*intervals: Interval) -> ScalarType | None:
    """The 32-bit type that holds all the intervals, if there is one."""
    span = hull(*intervals)
    return I32 if within(span, I32.limits) else U32 if within(span, U32.limits) else None


class Widths:
    """Gathers all that is ever given to each variable. `functions` has callees before their callers."""

    def __init__(self, root: ir.Function, functions: Sequence[ir.Function]) -> None:
        self._given: dict[ir.Function, dict[ir.Var, list[Interval]]] = defaultdict(lambda: defaultdict(list))
        self._returned: dict[ir.Function, dict[int, list[Interval]]] = defaultdict(lambda: defaultdict(list))
        nodes = (node for function in functions if function is not root for node in walk.nodes_in(function.body))
        self._shared = {node for node in nodes if isinstance(node, ir.Var) and node.ambient} | set(root.parameters)
        for parameter in root.parameters:
            self._pin(root, parameter)
        for function in functions:
            for statement in walk.statements(function.body):
                self._gather(function, statement)

    def variables(self, function: ir.Function) -> dict[ir.Var, ir.Var]:
        """The narrower variable for each that can have one."""
        types = {variable: narrow_type(*intervals) for variable, intervals in self._given[function].items()}
        return {
            old: replace(old, type=new)
            for old, new in types.items()
            if new and not (old.ambient and old in self._shared)
        }

    def results(self, function: ir.Function) -> tuple[ir.ValueType, ...]:
        returned = self._returned[function]
        return tuple(
            (narrow_type(*returned[place]) or old) if place in returned else old
            for place, old in enumerate(function.results)
        )

    def _gather(self, function: ir.Function, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign():
                self._give(function, statement.target, statement.value)
            case ir.For(counter=counter) if is_long(counter.type):
                span = hull(overshoot(statement), interval_of(statement.stop), interval_of(statement.step))
                if narrow_type(span) is I32:
                    self._given[function][counter].append(I32.limits)  # a counter is signed
                else:
                    self._pin(function, counter)
            case ir.Return():
                for place, value in enumerate(statement.values):
                    if is_long(value.type):
                        self._returned[function][place].append(interval_of(value))
            case ir.Call(function=ir.Function() as callee):
                for parameter, argument in zip(callee.parameters, statement.arguments, strict=True):
                    self._give(callee, parameter, argument)
                for place, target in enumerate(statement.results):
                    if place in self._returned[callee]:
                        self._given[function][target].append(hull(*self._returned[callee][place]))
                    else:
                        self._pin(function, target)
            case _:
                for target in walk.targets(statement):
                    self._pin(function, target)

    def _give(self, function: ir.Function, variable: ir.Var, value: ir.Expr) -> None:
        if is_long(variable.type):
            self._given[function][variable].append(interval_of(value))

    def _pin(self, function: ir.Function, variable: ir.Var) -> None:
        if is_long(variable.type):
            self._given[function][variable].append(interval_of(variable))
