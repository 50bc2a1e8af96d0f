"""The lints about precision: needless double precision, and narrow types that wrap or lose digits."""

from __future__ import annotations

import ast
from collections.abc import Container, Sequence

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.definitions import Through
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.frontend.project import is_library_code
from kernelmacro.model.types import ArrayType, ScalarType, Type, members

_DIVIDING = (ast.Div, ast.FloorDiv, ast.RShift, ast.Mod)
_WRAPPING = {"add": "sum", "multiply": "product", "left_shift": "left shift"}
_TERMS = {"add": slice(2), "subtract": slice(1), "fma": slice(2, 3)}  # the operands that may hold a running total


def _is_double(known: Type | ir.Pointer | None) -> bool:
    if isinstance(known, ScalarType):
        return (known.kind, known.bits) in (("f", 64), ("c", 128))
    if known is None or isinstance(known, ir.Pointer):
        return False
    return _is_double(known.element) if isinstance(known, ArrayType) else any(_is_double(m) for _, m in members(known))


def note_type(frame: Frame, named: Type | None) -> None:
    """A kernel that names a double-precision type is taken to want double precision."""
    if _is_double(named) and not is_library_code(frame.scope):
        frame.unit.evidence.allowed.add("double_precision_use")


def _is_narrow(known: ir.ValueType) -> bool:
    return isinstance(known, ScalarType) and known.is_integer and known.bits <= 16


def _is_narrow_float(known: ir.ValueType) -> bool:
    return isinstance(known, ScalarType) and known.is_narrow_float


def check_arithmetic(frame: Frame, result: ir.Expr, node: ast.AST | None) -> None:
    if not isinstance(result, ir.Op):
        return
    if _is_double(result.type) and result.name != "convert":
        message = "this is computed in double precision, which most GPUs do many times slower"
        remedy = "convert an operand with `f32(...)`, or with `f64(...)` if you mean it"
        frame.lint("double_precision_use", message, remedy)
    is_converted = node in frame.unit.evidence.converted
    if _is_narrow(result.type) and result.name in _WRAPPING and not is_converted and _bounds(result) is None:
        remedy = f"widen an operand with `i32(...)`, or put the result in `{result.type}(...)` if wrapping is meant"
        frame.lint("narrow_arithmetic", f"this `{result.type}` {_WRAPPING[result.name]} may wrap around", remedy)


def check_sums(frame: Frame, loop: ir.Statement, carried: Container[ir.Var]) -> None:
    """A sum in a 16-bit float stops growing once it is some hundreds or thousands of times larger than each term."""
    statements = list(walk.statements([loop]))
    assigned = {target for statement in statements for target in walk.targets(statement)}
    for statement in statements:
        if not isinstance(statement, ir.Assign | ir.Store) or not _is_narrow_float(statement.value.type):
            continue
        total = statement.target
        is_carried = total in carried if isinstance(total, ir.Var) else assigned.isdisjoint(walk.variables(total))
        if is_carried and _adds_to(frame, statement.value, total):
            message = f"this loop sums in `{total.type}`, which soon loses what is added"
            remedy = "sum in `f32`: start from `f32(0)`, and convert the total at the end"
            frame.lint("narrow_arithmetic", message, remedy, statement.span)


def _adds_to(frame: Frame, value: ir.Expr, total: ir.Expr) -> bool:
    def origins(expr: ir.Expr, through: Through = lambda _: None) -> list[ir.Expr]:
        return frame.unit.definitions.origins(expr, through, [total] if isinstance(total, ir.Var) else []) or []

    def terms(expr: ir.Expr) -> Sequence[ir.Expr] | None:
        return expr.operands[_TERMS[expr.name]] if isinstance(expr, ir.Op) and expr.name in _TERMS else None

    return any(total in origins(origin, terms) for origin in origins(value) if terms(origin))


def mark_converted(frame: Frame, node: ast.expr) -> None:
    """A conversion around narrow arithmetic says that wrapping is meant."""
    pending = [node]
    for part in pending:
        if isinstance(part, ast.BinOp | ast.UnaryOp | ast.IfExp):
            frame.unit.evidence.converted.add(part)
            if not isinstance(getattr(part, "op", None), _DIVIDING):  # a wrapped operand would alter a quotient
                pending += (child for child in ast.iter_child_nodes(part) if isinstance(child, ast.expr))


def _range(value: ir.Expr) -> tuple[int, int]:
    assert isinstance(value.type, ScalarType)
    return _bounds(value) or value.type.limits


def _bounds(value: ir.Expr) -> tuple[int, int] | None:
    """Bounds that show from the expression alone, if they are within its type."""
    if isinstance(value, ir.Const):
        return int(value.value), int(value.value)
    if not isinstance(value, ir.Op) or not isinstance(value.type, ScalarType) or value.type.kind not in "iub":
        return None
    if not all(isinstance(operand.type, ScalarType) and operand.type.kind in "iub" for operand in value.operands):
        return None
    ranges = [_range(operand) for operand in value.operands]
    match value.name, ranges:
        case "convert", [only]:
            corners = list(only)
        case "add", [(a, b), (c, d)]:
            corners = [a + c, b + d]
        case "multiply", [(a, b), (c, d)]:
            corners = [a * c, a * d, b * c, b * d]
        case "left_shift", [(a, b), (c, d)] if c >= 0 and d < 64:
            corners = [a << c, a << d, b << c, b << d]
        case "right_shift", [(a, b), (c, _)] if a >= 0 and c >= 0:
            corners = [0, b >> c]
        case "floor_divide", [(a, b), (c, _)] if a >= 0 and c > 0:
            corners = [0, b // c]
        case "remainder", [_, (c, d)] if c > 0:
            corners = [0, d - 1]
        case "bitwise_and", _ if any(low >= 0 for low, _ in ranges):
            corners = [0, min(high for low, high in ranges if low >= 0)]
        case "minimum", [(a, b), (c, d)]:
            corners = [min(a, c), min(b, d)]
        case _:
            return None
    lowest, highest = value.type.limits
    return (min(corners), max(corners)) if lowest <= min(corners) and max(corners) <= highest else None
