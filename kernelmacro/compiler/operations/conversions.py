"""Changes of type: promotion, checked conversion, and reinterpreting bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Code, scalar_name
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.spelling import binary, c_cast, family, spell_constant
from kernelmacro.compiler.operations.table import (
    any_of,
    both,
    cast,
    fits,
    for_each_choice,
    like,
    marked,
    primitive,
    require_64_bits,
    shown,
    typed,
)
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model import promotion
from kernelmacro.model.types import BOOL, F32, F64, I64, INT, U64, ScalarType, real_type, scalar_type

_DOUBLE_EXPONENTS = 1023


def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    """The type of `a + b`, if a kernel may add them."""
    refuse_u64_with_signed((a, b))
    return promotion.promote(a, b)


def from_dtype(dtype: object) -> ScalarType:
    scalar = scalar_type(dtype)
    assert scalar is not None
    return scalar


def common_type(operands: Sequence[ir.Expr]) -> ScalarType:
    # Sized types go first, so that Python's numbers give way to all of them together.
    return reduce(promote, sorted(map(number_type, operands), key=lambda scalar: scalar.weak))


def refuse_u64_with_signed(types: Sequence[ScalarType]) -> None:
    signed = next((scalar for scalar in types if scalar.kind == "i" and not scalar.weak), None)
    if signed and U64 in types:
        raise NotUsable(
            f"`u64` and `{signed}` have no integer type in common, so NumPy would compute in `f64`",
            "convert one side, with `u64(...)` or `i64(...)`",
        )


def limits_of(integer: ir.Expr) -> tuple[int, int]:
    """Those of its type, or of the narrower one that it was converted from."""
    scalar = number_type(integer)
    if isinstance(integer, ir.Op) and integer.name == "convert" and number_type(integer.operands[0]).kind in "biu":
        before = limits_of(integer.operands[0])
        if all(fits(limit, scalar) for limit in before):
            return before
    return scalar.limits


def is_exact_as_double(integer: ir.Expr) -> bool:
    """Once the range analysis has narrowed them, most indices and lengths are."""
    bounds = (int(integer.value),) if isinstance(integer, ir.Const) else limits_of(integer)
    return all(abs(bound) <= 1 << 53 for bound in bounds)


def survives_in(const: ir.Const, to: ScalarType) -> bool:
    """Whether the constant fits an integer type, or becomes neither zero, infinite nor NaN in another."""
    if to.kind in "biu":
        return fits(int(const.value), to)
    if const.type is INT and const.value.bit_length() > _DOUBLE_EXPONENTS:
        return False
    converted = cast(const, to)
    assert isinstance(converted, ir.Const)
    before, after = complex(const.value), complex(converted.value)
    pairs = (before.real, after.real), (before.imag, after.imag)
    return all(test(old) == test(new) for old, new in pairs for test in (bool, math.isinf, math.isnan))


def convert(context: Context, value: ir.Expr, to: ScalarType, *, explicit: bool = False) -> ir.Expr:
    """The value in another type, as a store converts it. An explicit conversion, such as `u8(n)`, wraps or saturates.

    `int(x)` does neither, since Python's `int` has no limits.
    """
    source = number_type(value)
    if source.kind == "c" and to.kind not in "bc":
        raise NotUsable(f"a complex number cannot become the real type `{to}`", "take its `.real`, or its `abs(...)`")
    if not to.is_integer or (explicit and (to is not INT or source is INT)):
        return cast(value, to)
    if isinstance(value, ir.Const) and to is INT and source is not INT and math.isfinite(value.value):
        return ir.Const(int(value.value), INT)
    if source.kind == "f":
        return cast(_whole_part_fitted(context, value, to), to)
    if not isinstance(value, ir.Const) and (source, to) in ((U64, INT), (INT, I64)):
        return marked(context, ir.Op("convert", (value,), to))
    is_checked = source is INT or to.kind == "i"  # NumPy wraps a sized integer that is stored as unsigned
    return cast(_fitted(context, value, to) if is_checked else value, to)


def _whole_part_fitted(context: Context, value: ir.Expr, to: ScalarType) -> ir.Expr:
    value = context.reusable(cast(value, F32) if family(number_type(value)) == "h" else value)
    lowest, highest = to.limits
    below = like(float(lowest - 1), value)
    is_above = primitive("greater" if int(below.value) < lowest else "greater_equal", value, below)
    is_inside = both(is_above, primitive("less", value, like(float(highest + 1), value)))
    is_number = any_of(is_inside, primitive("equal", value, value))
    context.check(is_number, "value", "ValueError", "cannot convert float NaN to integer")
    remedy = f"keep it as a float, or write `{to.sized}(...)` to saturate it"
    message = f"this float does not fit `{to}`{', which has 64 bits' * to.weak}; {remedy}"
    context.check(is_inside, "overflow", "OverflowError", message)  # reporting the value would take a double
    return value


def _fitted(context: Context, value: ir.Expr, to: ScalarType) -> ir.Expr:
    source, (lowest, highest) = number_type(value), to.limits
    if isinstance(value, ir.Const):
        if to is INT:
            require_64_bits(value)
        elif not fits(value.value, to):
            raise NotUsable(
                f"the constant {shown(int(value.value))} does not fit `{to}`, which holds {lowest} to {highest}",
                f"use a wider type, or write `{to}(...)` around the constant to wrap it",
            )
        return value
    misfit = for_each_choice(value, lambda arm: typed(not fits(arm.value, to), BOOL))
    if all(fits(limit, to) for limit in limits_of(value)) or (misfit and _is_never(misfit)):
        return value
    value = context.reusable(value)
    condition = both(
        primitive("greater_equal", value, like(max(lowest, source.limits[0]), value)),
        primitive("less_equal", value, like(min(highest, source.limits[1]), value)),
    )
    kind = "Python integer" if source is INT else f"{source.dtype} value"
    message = f"{kind} {{}} out of bounds for {to.dtype}; use a wider type, or write `{to.sized}(...)` to wrap it"
    context.check(condition, "overflow", "OverflowError", message, (value,))
    return value


def _is_never(choice: ir.Expr) -> bool:
    if isinstance(choice, ir.Select):
        return _is_never(choice.if_true) and _is_never(choice.if_false)
    return choice == ir.FALSE


def bitcast(value: ir.Expr, to: ScalarType) -> ir.Expr:
    """The value's bits, read as another type of the same size."""
    source = number_type(value)
    if source.bits != to.bits:
        raise NotUsable(
            f"`km.bitcast` needs types of one size, but `{source}` has {source.bits} bits and `{to}` has {to.bits}",
            f"first convert the value to a type of {to.bits} bits",
        )
    if to is BOOL and source is not BOOL:
        raise NotUsable("`km.bitcast` cannot make a `bool`, since most bytes are not one", "compare with 0")
    if isinstance(value, ir.Const):
        held = typed(value.value, INT).value if source is INT and fits(value.value, U64) else value.value
        require_64_bits(ir.Const(held, source))
        return ir.Const(to.python_type(np.array(held, source.dtype).view(to.dtype)[()]), to)
    if source.sized is to.sized or (source.kind in "biu" and to.is_integer):
        return cast(value, to)
    return ir.Op("bitcast", (value,), to)


def spell_conversion(code: Code, source: ScalarType, to: ScalarType) -> Code:
    if source.sized is to.sized:
        return code
    if to is BOOL:
        return binary(code, "!=", spell_constant(typed(0, source)))
    if source.kind == "c":
        return Code(f"km::complex_cast<{scalar_name(real_type(to))}>({code.text})")
    if to.kind == "c":
        real = real_type(to)
        parts = (spell_conversion(code, source, real), spell_constant(typed(0, real)))
        return Code(f"km::make_complex({parts[0].text}, {parts[1].text})")
    if family(source) == "h":
        return spell_conversion(c_cast(code, F32), F32, to)
    if family(to) == "h":
        return Code(f"km::to_{to}({(code if source.sized is F64 else spell_conversion(code, source, F32)).text})")
    if source.kind == "f" and to.is_integer:
        return Code(f"km::saturate<{scalar_name(to)}>({code.text})")
    return c_cast(code, to)
