"""Making complex numbers, and taking them apart."""

from __future__ import annotations

import cmath
import math

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.arithmetic import ABSOLUTE, ADD, MULTIPLY, SUBTRACT
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.conversions import promote
from kernelmacro.compiler.operations.functions import ATAN2
from kernelmacro.compiler.operations.namesakes import as_cmath, as_math, as_ufunc, define, rule_for
from kernelmacro.compiler.operations.spelling import call, member
from kernelmacro.compiler.operations.table import UNCHANGED, Operation, cast, like, select, truth, typed
from kernelmacro.model.types import BOOL, COMPLEX, FLOAT, INT, ScalarType, real_type


def _complex_type(part: ScalarType) -> ScalarType:
    return promote(part, COMPLEX)


def _fold_rect(radius: float, angle: float) -> complex:
    return cmath.rect(radius, math.nan if math.isinf(angle) else angle)


_REAL = Operation("real", np.real, {"c": member("real")}, result=real_type, complex_derivative=("real(d)", "d"))
_IMAG = Operation(
    "imag", np.imag, {"c": member("imag")}, result=real_type, complex_derivative=("imag(d)", "complex(0, d)")
)
_COMPLEX = Operation(
    "complex", complex, {"f": call("km::make_complex")}, result=_complex_type,
    complex_derivative=("d; complex(0, d)", "real(d); imag(d)"),
)  # fmt: skip
_RECT = Operation(
    "rect", _fold_rect, {"f": call("km::rect")}, result=_complex_type,
    complex_derivative=("d * rect(1, y); complex(0, d) * r", "real(d * rect(1, -y)); imag(d * conjugate(r))"),
)  # fmt: skip
_CONJUGATE = Operation(
    "conjugate", np.conjugate, {"iufh": UNCHANGED, "c": call("km::conjugate")},
    complex_derivative=("conjugate(d)", "conjugate(d)"),
)  # fmt: skip


def _as_number(value: ir.Expr) -> ir.Expr:
    return cast(value, INT) if value.type is BOOL else value


@rule_for(np.real)
def _real(context: Context, val: ir.Expr) -> ir.Expr:
    return _REAL(val) if number_type(val).kind == "c" else _as_number(val)


@rule_for(np.imag)
def _imag(context: Context, val: ir.Expr) -> ir.Expr:
    return _IMAG(val) if number_type(val).kind == "c" else like(0, _as_number(val))


@rule_for("conjugate")
def _conjugate_method(context: Context, x: ir.Expr, /) -> ir.Expr:
    """Unlike the ufunc, the method leaves a Python number Python's."""
    return _CONJUGATE.apply(context, _as_number(x))


define(_CONJUGATE, np.conjugate)


@rule_for(complex)
def _complex(context: Context, real: ir.Expr | None = None, imag: ir.Expr | None = None) -> ir.Expr:
    real = real or typed(0, FLOAT)
    if imag is None:
        return cast(real, COMPLEX)
    if "c" not in (number_type(real).kind, number_type(imag).kind):
        return _COMPLEX(cast(real, FLOAT), cast(imag, FLOAT))
    a, b = (context.reusable(cast(value, COMPLEX)) for value in (real, imag))
    return _COMPLEX(SUBTRACT(_REAL(a), _IMAG(b)), ADD(_IMAG(a), _REAL(b)))


@rule_for(cmath.phase)
def _phase(context: Context, z: ir.Expr, /) -> ir.Expr:
    z = context.reusable(*as_cmath(context, (z,)))
    return ATAN2(_IMAG(z), _REAL(z))


@rule_for(cmath.polar)
def _polar(context: Context, z: ir.Expr, /) -> tuple[ir.Expr, ...]:
    z = context.reusable(*as_cmath(context, (z,)))
    return ABSOLUTE(z), _phase(context, z)


@rule_for(cmath.rect)
def _rect(context: Context, r: ir.Expr, phi: ir.Expr, /) -> ir.Expr:
    return _RECT.apply(context, *as_math(context, (r, phi)))


@rule_for(np.angle)
def _angle(context: Context, z: ir.Expr, deg: ir.Expr = ir.FALSE) -> ir.Expr:
    z = context.reusable(cast(z, number_type(z).sized))
    parts = (_IMAG(z), _REAL(z)) if number_type(z).kind == "c" else (typed(0, INT), z)
    angle = context.reusable(ATAN2.apply(context, *as_ufunc(np.arctan2)(context, parts)))
    return select(truth(deg), MULTIPLY.apply(context, angle, like(180 / math.pi, angle)), angle)
