"""The shapes that an operation takes in C++. Each gives an expression of exactly the operation's type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Code, Precedence, scalar_name
from kernelmacro.compiler.ir import number_type
from kernelmacro.model.types import BOOL, I32, ScalarType, real_type

Spelling: TypeAlias = Callable[[ir.Op, Sequence[Code]], Code]

_PRECEDENCES = {
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), Precedence.BITS),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), Precedence.COMPARISON),
    **dict.fromkeys("+-", Precedence.SUM),
    **dict.fromkeys("*/%", Precedence.PRODUCT),
}
_SUFFIXES = {"i32": "", "u32": "u", "i64": "LL", "u64": "ULL"}


def family(scalar: ScalarType) -> str:
    """The type's kind, except that the 8- and 16-bit floats are `h`."""
    return "h" if scalar.is_narrow_float else scalar.kind


def spell_constant(const: ir.Const) -> Code:
    """A C++ constant expression that has the constant's type and bits."""
    scalar = const.type
    match family(scalar):
        case "b":
            return Code("true" if const.value else "false")
        case "h":
            bits = int(const.value.view(f"u{scalar.bits // 8}"))
            return Code(f"{scalar_name(scalar)}{{{bits:#06x} /* {const.value!s} */}}")
        case "f":
            return _float_literal(const.value, scalar)
        case "c":
            parts = (_float_literal(part, real_type(scalar)).text for part in (const.value.real, const.value.imag))
            return Code(f"{scalar_name(scalar)}{{{', '.join(parts)}}}")
    value, suffix = int(const.value), _SUFFIXES.get(scalar.sized.name)
    if suffix is None:
        return c_cast(_literal(str(value)), scalar)
    if scalar.kind == "i" and value == scalar.limits[0]:  # its magnitude is not a literal of the type
        return Code(f"{value + 1}{suffix} - 1", Precedence.SUM)
    return _literal((f"{value:#x}" if scalar.kind == "u" and value >> 24 else str(value)) + suffix)


def _literal(text: str) -> Code:
    return Code(text, Precedence.UNARY if text.startswith("-") else Precedence.ATOM)


def _float_literal(value: float, scalar: ScalarType) -> Code:
    if not math.isfinite(value):
        sign = "-" if math.copysign(1, value) < 0 else ""
        return _literal(f"{sign}km::{'nan' if math.isnan(value) else 'inf'}<{scalar_name(scalar)}>()")
    if scalar.bits == 64:
        return _literal(repr(float(value)))
    shortest = np.format_float_scientific(np.float32(value))  # unlike str, it ignores NumPy's print options
    return _literal(f"{float(shortest)!r}f")


def c_cast(code: Code, to: ScalarType) -> Code:
    return Code(f"({scalar_name(to)}){code.at_least(Precedence.UNARY)}", Precedence.UNARY)


def _undo_promotion(op: ir.Op, code: Code) -> Code:
    """C++ computes 8- and 16-bit integers as `int`."""
    result = number_type(op)
    return c_cast(code, result) if result.is_integer and result.bits < 32 else code


def _without_suffixes(op: ir.Op, operands: Sequence[Code]) -> list[Code]:
    """`i + 1` for `i + 1LL`, where the other operand already sets the type."""
    plain = list(operands)
    constants = [(place, operand) for place, operand in enumerate(op.operands) if isinstance(operand, ir.Const)]
    if len(constants) == 1:
        ((place, const),) = constants
        is_shifted = place == 0 and op.name.endswith("_shift")
        if const.type.is_integer and abs(int(const.value)) < 1 << 24 and not is_shifted:
            plain[place] = spell_constant(ir.Const(const.value, I32))
    return plain


def binary(left: Code, symbol: str, right: Code) -> Code:
    precedence = _PRECEDENCES[symbol]
    if precedence is Precedence.BITS:
        return Code(f"{left.at_least(Precedence.UNARY)} {symbol} {right.at_least(Precedence.UNARY)}", precedence)
    leftmost = precedence + (precedence is Precedence.COMPARISON)
    return Code(f"{left.at_least(leftmost)} {symbol} {right.at_least(precedence + 1)}", precedence)


def infix(symbol: str) -> Spelling:
    def spell(op: ir.Op, operands: Sequence[Code]) -> Code:
        left, right = _without_suffixes(op, operands)
        if op.operands[0].type is BOOL and left.text.startswith("!"):  # compilers warn of `!a == b`
            left = Code(f"({left.text})")
        return _undo_promotion(op, binary(left, symbol, right))

    return spell


def prefix(symbol: str) -> Spelling:
    def spell(op: ir.Op, operands: Sequence[Code]) -> Code:
        operand = operands[0].at_least(Precedence.UNARY)
        text = f"{symbol}({operand})" if operand.startswith(symbol) else symbol + operand
        return _undo_promotion(op, Code(text, Precedence.UNARY))

    return spell


def call(function: str) -> Spelling:
    return lambda op, operands: Code(f"{function}({', '.join(operand.text for operand in operands)})")


def libm(function: str) -> Spelling:
    """A function of C's math library, in the operands' precision."""
    single, double = call(f"::{function}f"), call(f"::{function}")
    return lambda op, operands: (single if number_type(op.operands[0]).bits == 32 else double)(op, operands)


def member(name: str) -> Spelling:
    return lambda op, operands: Code(f"{operands[0].at_least(Precedence.ATOM)}.{name}")


def either(condition: Callable[[ir.Op], bool], if_true: Spelling, if_false: Spelling) -> Spelling:
    return lambda op, operands: (if_true if condition(op) else if_false)(op, operands)
