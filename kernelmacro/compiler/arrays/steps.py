"""How far an access moves through memory for each step of a sweep's counter."""

from __future__ import annotations

from collections import Counter

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk


class Steps:
    """For the accesses in one body. A step counts elements, and is None if it is not a constant."""

    def __init__(self, body: ir.Block) -> None:
        statements = list(walk.statements(body))
        writes = Counter(target for each in statements for target in walk.targets(each))
        self._values = {s.target: s.value for s in statements if isinstance(s, ir.Assign) and writes[s.target] == 1}
        self._unknown = {target for target, count in writes.items() if count > 1}
        self._unknown |= {result for each in statements if isinstance(each, ir.Call) for result in each.results}
        self._found: dict[tuple[ir.Var, ir.Var], int | None] = {}

    def of(self, access: ir.Load, counter: ir.Var) -> int | None:
        pointer, offset = self._step(access.pointer, counter), self._step(access.offset, counter)
        return None if pointer is None or offset is None else pointer + offset

    def is_adjacent(self, access: ir.Load, counter: ir.Var) -> bool:
        return self.of(access, counter) in (1, -1)

    def prefers(self, access: ir.Load, one: ir.Var, other: ir.Var) -> bool:
        """Whether it goes to the next element along one axis, and leaps along the other."""
        return self.is_adjacent(access, one) and self.of(access, other) not in (0, 1, -1)

    def _step(self, value: ir.Expr, counter: ir.Var) -> int | None:
        if isinstance(value, ir.Var):
            if value is counter or value not in self._values:
                return None if value in self._unknown else int(value is counter)
            if (value, counter) not in self._found:
                self._found[value, counter] = None  # in case it reads itself
                self._found[value, counter] = self._step(self._values[value], counter)
            return self._found[value, counter]
        steps = [self._step(child, counter) for child in walk.children(value)]
        if all(step == 0 for step in steps):
            return 0
        match value, steps:
            case ir.Op("convert"), [step]:
                return step
            case ir.Op("add" | "element_address"), [int(one), int(other)]:
                return one + other
            case ir.Op("subtract"), [int(one), int(other)]:
                return one - other
            case (ir.Op("multiply", (ir.Const(factor), _)), [_, int(step)]) | (
                ir.Op("multiply", (_, ir.Const(factor))),
                [int(step), _],
            ) if value.type.is_integer:  # type: ignore[union-attr]
                return int(factor) * step
        return None
