"""Reads the `derivative` column of the table of operations, for both modes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from types import CodeType
from typing import Any

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.terms import Like, Term, Writer, apply, is_inexact, plain, where, wide
from kernelmacro.compiler.ir.surrogates import DERIVED_AS
from kernelmacro.compiler.operations.table import OPERATIONS

Current = Callable[[ir.Expr], ir.Expr]  # gives what holds a value in the code that is being written

_NOT_IN_THE_TABLE = {DERIVED_AS: "0; d", "convert": "d", "copy": "d", "select": "0; where(x, d, 0); where(x, 0, d)"}
# The operands that may be infinite while the result is not, as the divisor is in `1 / (1 + exp(1000))`.
_LEVELS_OFF = {
    **dict.fromkeys(("exp", "exp2", "expm1", "tanh", "atan", "erf", "erfc", "rsqrt"), "x"),
    **dict.fromkeys(("power", "atan2", "logaddexp", "logaddexp2"), "xy"),
    "divide": "y",
}
_SHIFT = 12  # from where the asymptotic series of digamma has double precision
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _digamma(writer: Writer, x: Term) -> Term:
    is_reflected = x < 0.5
    start = writer.let(where(is_reflected, 1 - x, x))
    far = writer.let(start + _SHIFT)
    square, tail = writer.let(1 / (far * far)), Term(plain(0, x.type))
    for coefficient in reversed(_SERIES):
        tail = writer.let((tail + coefficient) * square)
    total = apply("log", far) - 0.5 / far - tail
    for step in reversed(range(_SHIFT)):
        total = writer.let(total - 1 / (start + step))
    return where(is_reflected, total - math.pi / apply("tan", math.pi * (x - apply("rint", x))), total)


def _on_complex(name: str, value: Term) -> Term:
    return apply(name, value) if value.type.kind == "c" else value


def _over(dividend: Like, divisor: Term) -> Term:
    """The quotient, or 0 at a kink such as that of a length at the origin."""
    return where(divisor == 0, 0, apply("divide", dividend, divisor))


_NAMES: dict[str, Any] = {
    **{name: partial(apply, name) for name in OPERATIONS},
    **{name: partial(_on_complex, name) for name in ("real", "conjugate")},
    **{"where": where, "over": _over, "pi": math.pi, "ln2": math.log(2), "ln10": math.log(10)},
}


@cache
def _compiled(formulas: str) -> tuple[CodeType | None, ...]:
    return tuple(
        None if text.strip() == "0" else compile(text.strip(), "<rule>", "eval") for text in formulas.split(";")
    )


class Rule:
    """The derivative of one assignment, whose operands are all variables or constants."""

    def __init__(self, target: ir.Var, value: ir.Expr) -> None:
        self.name = value.name if isinstance(value, ir.Op) else "select" if isinstance(value, ir.Select) else "copy"
        match value:
            case ir.Op():
                self.operands = value.operands
            case ir.Select():
                self.operands = value.condition, value.if_true, value.if_false
            case _:
                self.operands = (value,)
        self._values = {"r": target, **dict(zip("xyz", self.operands, strict=False))}
        row = OPERATIONS.get(self.name)
        forward = backward = row.derivative if row else _NOT_IN_THE_TABLE.get(self.name)
        self._is_holomorphic = any(ir.number_type(each).kind == "c" for each in self._values.values())
        if row and row.complex_derivative and self._is_holomorphic:
            (forward, backward), self._is_holomorphic = row.complex_derivative, False
        self.is_known = forward is not None
        self._forward, self._backward = _compiled(forward or "0"), _compiled(backward or "0")

    @property
    def sources(self) -> list[tuple[int, ir.Var]]:
        """The operands by which the result has a derivative, with their positions."""
        found = enumerate(zip(self.operands, self._forward, strict=False))
        return [(at, x) for at, (x, formula) in found if formula and isinstance(x, ir.Var) and is_inexact(x.type)]

    def _names(self, position: int) -> set[str]:
        return {name for each in (self._forward, self._backward) if (code := each[position]) for name in code.co_names}

    def reads(self, position: int) -> list[ir.Expr]:
        """The values that the derivative by that operand depends on."""
        return [value for name, value in self._values.items() if name in self._names(position)]

    def may_be_infinite(self, position: int) -> bool:
        """Whether the derivative may be infinite or NaN, which would spoil even a change of zero."""
        return self.name != "select" and any(not isinstance(value, ir.Const) for value in self.reads(position))

    def levels_off(self, position: int) -> bool:
        """Whether the slope is 0 where that operand has overflowed, however steep the operand is."""
        return "xyz"[position] in _LEVELS_OFF.get(self.name, "")

    def may_cut(self, position: int) -> bool:
        """Whether a derivative of 0 may have to hide an infinite one that comes before it."""
        return "where" in self._names(position) or self.levels_off(position)

    def forward(self, writer: Writer, position: int, tangent: ir.Expr, current: Current) -> Term:
        change = Term(tangent)
        found = self._evaluated(writer, self._forward[position], change, current)
        if self.levels_off(position):
            slope = self._evaluated(writer, self._forward[position], Term(plain(1, change.type)), current)
            found = where(~apply("isfinite", change) & (slope == 0), 0, found)
        return found.to(wide(self._values["r"].type))

    def backward(self, writer: Writer, position: int, adjoint: ir.Expr, current: Current) -> Term:
        """As in PyTorch, the adjoint of `a + ib` is that of `a` plus `i` times that of `b`."""
        is_turned = self._is_holomorphic and any(ir.number_type(x).kind == "c" for x in self.reads(position))
        given = _on_complex("conjugate", Term(adjoint)) if is_turned else Term(adjoint)
        found = self._evaluated(writer, self._backward[position], given, current)
        return (_on_complex("conjugate", found) if is_turned else found).to(wide(self.operands[position].type))

    def _evaluated(self, writer: Writer, formula: CodeType | None, change: Term, current: Current) -> Term:
        assert formula is not None
        values = {name: Term(current(value)) for name, value in self._values.items() if name in formula.co_names}
        values = {
            name: value.to(wide(value.type)) if is_inexact(value.type) else value for name, value in values.items()
        }
        found: Term = eval(formula, _NAMES, {**values, "d": change, "digamma": partial(_digamma, writer)})
        return found
