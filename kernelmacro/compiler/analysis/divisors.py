"""Which power of two divides an integer, or a pointer's address in bytes. Those survive wrapping, unlike other factors.

It works at every stage. It starts from the kernel's facts and aligned arguments, and ignores the order of statements.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.model.layout import layout
from kernelmacro.model.types import ScalarType
from kernelmacro.model.variants import WIDEST_ACCESS

_MOST = 1 << 16  # stands for every greater power, and for those of 0
_KEEP_COMMON = frozenset(
    ["add", "subtract", "negative", "absolute", "minimum", "maximum", "remainder", "bitwise_or", "bitwise_xor"]
)


def power_in(number: int) -> int:
    """The greatest power of two that divides it."""
    return min(number & -number or _MOST, _MOST)


class Divisors:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._known: dict[ir.Var, int] = {kernel.arguments[number]: WIDEST_ACCESS for number in kernel.aligned}
        for fact in kernel.facts:
            self._learn(fact)
        given = set(kernel.function.parameters)
        flows = [(to, value) for to, value in _flows(kernel.function) if _counts(to)]
        self._known |= {to: _MOST for to, _ in flows if to not in given}
        is_settled = False
        while not is_settled:
            is_settled = True
            for to, value in flows:
                if (found := 1 if value is None else self.of(value)) < self._known.get(to, 1):
                    self._known[to], is_settled = found, False

    def _learn(self, fact: ir.Expr) -> None:
        match fact:
            case ir.Op("equal", (ir.Op("remainder", (value, ir.Const(by))), ir.Const(0))) if _counts(value) and by:
                while isinstance(value, ir.Op) and value.name == "convert" and _widens(value):
                    value = value.operands[0]
                if isinstance(value, ir.Var):
                    self._known[value] = max(self._known.get(value, 1), power_in(int(by)))

    def of(self, value: ir.Expr) -> int:
        if isinstance(value.type, ir.Pointer):
            return max(self._of(value), layout(value.type.element).alignment)
        return min(self._of(value), _MOST) if value.type.is_integer else 1

    def _of(self, value: ir.Expr) -> int:
        match value:
            case ir.Const(number):
                return power_in(int(number))
            case ir.Var():
                return self._known.get(value, 1)
            case ir.Buffer(space="shared"):
                return value.alignment
            case ir.Select() | ir.After():
                return min(map(self.of, walk.children(value)[-2:]))
            case ir.Op("element_address", (pointer, offset), ir.Pointer(element)):
                return min(self.of(pointer), self.of(offset) * power_in(layout(element).itemsize))
            case ir.Op("convert" | "ranged" | "reinterpret", (operand, *_)):
                return self.of(operand)
            case ir.Op("multiply", (left, right)):
                return self.of(left) * self.of(right)
            case ir.Op("left_shift", (left, right)):
                return self.of(left) << (min(max(int(right.value), 0), 16) if isinstance(right, ir.Const) else 0)
            case ir.Op("floor_divide", (left, ir.Const(by))) if by and self.of(left) % int(by) == 0:
                return self.of(left) // abs(int(by))
            case ir.Op("bitwise_and", operands):
                return max(map(self.of, operands))
            case ir.Op(name, operands) if name in _KEEP_COMMON:
                return min(map(self.of, operands))
        return 1


def _counts(value: ir.Expr) -> bool:
    return isinstance(value.type, ir.Pointer) or value.type.is_integer


def _widens(conversion: ir.Op) -> bool:
    source = conversion.operands[0].type
    return isinstance(source, ScalarType) and source.is_integer and source.bits <= ir.number_type(conversion).bits


def _flows(root: ir.Function) -> Iterator[tuple[ir.Var, ir.Expr | None]]:
    """Each variable with each value that it is given or grows by. None is a value of which nothing is known."""
    returns: dict[ir.Function, list[ir.Return]] = {}
    for function in walk.functions(root):
        returns[function] = []
        for statement in walk.statements(function.body):
            match statement:
                case ir.Assign(_, target, value):
                    yield target, value
                case ir.For(_, counter, start, _, step):
                    yield from ((counter, start), (counter, step))
                case ir.Return():
                    returns[function].append(statement)
                case ir.Call(_, results, ir.Function() as callee, arguments):
                    yield from zip(callee.parameters, arguments, strict=True)
                    for returned in returns[callee]:
                        yield from zip(results, returned.values, strict=False)
                case _:
                    yield from ((target, None) for target in walk.targets(statement))
