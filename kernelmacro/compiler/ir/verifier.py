"""Checks the IR's types, and that it holds only what its stage allows. `flow_verifier` checks the paths through it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import TABLE
from kernelmacro.model.types import BOOL, INT, SCALARS, U32, EnumType, ScalarType, Type, members

_MAKE_POINTERS = ("dynamic_shared", "member_address", "reinterpret", "undefined")


class InvalidIR(AssertionError):
    """A fault of the compiler, which must never become wrong C++."""


class Stage(IntEnum):
    """How far the IR has come. Each stage keeps the rules of those before it."""

    ARRAYS = -1  # only here may there be array values and sweeps
    LOWERED = 0
    CLAIMED = 1  # only here may there be claims; the arms that they rule out may hold Afters and lost variables
    NARROWED = 2  # every constant fits its type
    FLAT = 3  # no After and no Assume
    CLOSED = 4  # a function reads only its own variables
    RESOLVED = 5  # every pointer knows its arrays


def verify(kernel: ir.Kernel, stage: Stage) -> None:
    for function in walk.functions(kernel.function):
        own = {*function.parameters, *walk.assigned(function.body)}
        for statement in walk.statements(function.body):
            problem = _statement_problem(statement, function, stage)
            for node in walk.nodes(*walk.operands(statement)):
                if not isinstance(node, ir.Var):
                    problem = problem or _expression_problem(node, statement, stage)
                elif node not in own and stage is not Stage.CLAIMED and not (node.ambient and stage < Stage.CLOSED):
                    problem = f"`{node.name}` is not a variable of this function"
            if problem:
                raise InvalidIR(f"{statement.span}: {problem}")


def _fits(given: ir.ValueType, wanted: ir.ValueType) -> bool:
    if isinstance(given, ir.ArrayValue) or isinstance(wanted, ir.ArrayValue):
        return given == wanted
    if isinstance(given, ir.Pointer) and isinstance(wanted, ir.Pointer):
        is_covered = set(given.arrays) <= set(wanted.arrays) and given.alignment >= wanted.alignment
        is_alike = _member(given.element) == _member(wanted.element)
        return is_alike and given.writable >= wanted.writable and (is_covered or not wanted.arrays)
    return isinstance(given, ScalarType) and isinstance(wanted, ScalarType) and given.sized is wanted.sized


def _all_fit(given: Sequence[ir.ValueType], wanted: Sequence[ir.ValueType]) -> bool:
    return len(given) == len(wanted) and all(map(_fits, given, wanted))


def _types(values: Sequence[ir.Expr]) -> list[ir.ValueType]:
    return [value.type for value in values]


def _member(whole: Type | None, path: Sequence[str | int] = ()) -> Type | None:
    """The type that memory holds at the end of the path."""
    for key in path:
        whole = whole and dict(members(whole)).get(key)
    return INT.sized if isinstance(whole, EnumType) else whole.sized if isinstance(whole, ScalarType) else whole


def _is_integer(of: ir.ValueType) -> bool:
    return isinstance(of, ScalarType) and of.is_integer


def _statement_problem(statement: ir.Statement, function: ir.Function, stage: Stage) -> str:
    match statement:
        case ir.Each() | ir.Reduce() | ir.Product() | ir.Assign(target=ir.Var(type=ir.ArrayValue())) if stage >= 0:
            return "an array expression is left"
        case ir.Assign(_, target, value):
            fits = _fits(value.type, target.type)
        case ir.Store(_, place, value):
            if type(place.pointer.type) is ir.Pointer and not place.pointer.type.writable:
                return "a store goes through a read-only pointer"
            if problem := _expression_problem(place, statement, stage):
                return problem
            fits = _fits(value.type, place.type)
        case ir.Assume() if stage >= Stage.FLAT:
            return "an Assume is left"
        case ir.Check() | ir.If() | ir.While() | ir.Assume():
            fits = statement.condition.type is BOOL
        case ir.For():
            fits = _all_fit(_types(walk.operands(statement)), [statement.counter.type] * 3)
        case ir.Return(_, values):
            fits = _all_fit(_types(values), function.results)
        case ir.Call(_, results, ir.Function() as callee, arguments):
            fits = _all_fit(_types(arguments), _types(callee.parameters)) and _all_fit(callee.results, _types(results))
        case ir.Intrinsic(name=name) if name not in TABLE:
            return f"there is no intrinsic `{name}`"
        case ir.Intrinsic(name=name):
            return "" if _matches_signature(statement) else f"this call does not match the signature of `{name}`"
        case _:
            fits = True
    return "" if fits else f"the types of this {type(statement).__name__} disagree"


def _matches_signature(call: ir.Intrinsic) -> bool:
    row, numbers = call.spec, list[Type | ir.Pointer | None]()  # each type that stands for `T`
    for kinds, values in ((row.operands, call.arguments), (row.results, call.results)):
        if kinds[-1:] == ("...",):
            kinds = (*kinds[:-2], *[kinds[-2]] * (len(values) - len(kinds) + 2))
        if len(kinds) != len(values) or not all(map(_is_of_kind, values, kinds)):
            return False
        for kind, of in zip(kinds, _types(values), strict=True):
            if kind.endswith(("T", "place")):
                numbers.append(_member(of.element if isinstance(of, ir.Pointer) else of))
    is_one_number = all(
        each is numbers[0] and isinstance(each, ScalarType) and each.kind in row.kinds for each in numbers
    )
    return is_one_number and tuple(map(type, call.constants)) == row.constants


def _is_of_kind(value: ir.Expr, kind: str) -> bool:
    if isinstance(value.type, ir.Pointer):
        return kind.startswith("*") and (value.type.writable or kind != "*mut T")
    if kind == "place":
        return isinstance(value, ir.Load)
    wanted = U32 if kind == "mask" else SCALARS.get(kind)
    return (
        _fits(value.type, wanted)
        if wanted
        else kind in ("T", "number") or (kind == "integer" and value.type.is_integer)
    )


def _expression_problem(node: ir.Expr, statement: ir.Statement, stage: Stage) -> str:
    match node:
        case ir.Const(value, of):
            fits = stage < Stage.NARROWED or not of.is_integer or of.limits[0] <= value <= of.limits[1]
        case ir.Op("ranged"):
            return "" if stage is Stage.CLAIMED else "a claim is left outside the range analysis"
        case ir.Op("read_atomically", operands):
            fits = isinstance(operands[0], ir.Load)
        case ir.Op("element_address", (pointer, offset)):
            fits = isinstance(pointer.type, ir.Pointer) and _fits(pointer.type, node.type) and _is_integer(offset.type)
        case ir.Op(name):
            fits = isinstance(node.type, ir.Pointer) if name in _MAKE_POINTERS else operations.verify(node)
        case ir.Load(pointer, offset, path, of):
            if not isinstance(pointer.type, ir.Pointer) or not _is_integer(offset.type):
                return "an access needs a pointer and an integer"
            if stage >= Stage.RESOLVED and not pointer.type.arrays:
                return "a pointer does not know its arrays"
            held = _member(pointer.type.element, path)
            return "" if held is of.sized else f"an access of `{of}` goes to memory that holds `{held}`"
        case ir.Select(condition, if_true, if_false, of):
            fits = condition.type is BOOL and _fits(if_true.type, of) and _fits(if_false.type, of)
        case ir.Logical(_, left, right):
            fits = left.type is right.type is BOOL
        case ir.After():
            if stage >= Stage.FLAT:
                return "an After is left"
            is_root = isinstance(statement, ir.Assign | ir.If | ir.While)
            is_placed = stage is Stage.CLAIMED or (is_root and node in walk.afters(walk.operands(statement)[0]))
            return "" if is_placed else "an After is out of place"
        case _:
            fits = True
    return "" if fits else f"the types of {node} disagree"
