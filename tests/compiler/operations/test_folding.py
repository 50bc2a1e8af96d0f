"""Constants are folded to what Python and NumPy give, but for the documented differences."""

import cmath
import itertools
import math

import numpy as np
import pytest
from compiler.operations.catalogue import (
    BINARY,
    CONVERSIONS,
    OPERATORS,
    TYPES,
    UFUNCS,
    UNARY,
    Fault,
    Folder,
    agree,
    build,
    fold,
    folded_table,
    in_python,
    result_types,
    samples,
    type_lists,
)

from kernelmacro import bf16, c64, f16, f32, f64, i8, i32, i64, u8, u32, u64
from kernelmacro.compiler import ir, operations
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL, C64, COMPLEX, F16, F32, F64, FLOAT, INT, U8, U64

inf, nan = math.inf, math.nan


def is_rounded_by(values, scalar):
    """`math` computes in the sized float's type, so the other operand is rounded to it first."""
    with np.errstate(all="ignore"):
        return any(float(scalar.python_type(float(v.real))) != float(v.real) for v in values if v == v)


def has_another_rule(text, types, values, expected):
    """Where kernels differ on purpose, or where the namesake has no one answer. EXPECTED covers the former."""
    first, kinds = values[0], {scalar.kind for scalar in types}
    is_finite = all(cmath.isfinite(complex(value)) for value in values)
    narrow = [scalar for scalar in types if scalar.kind == "f" and scalar.bits < 64]
    if ("math." in text or "isclose" in text) and narrow and is_rounded_by(values, narrow[0]):
        return True
    if text.startswith("int(i32(a))"):
        return kinds != {"i"}  # NumPy's casts of floats that are out of range are undefined
    if text in CONVERSIONS or text in ("round(a)", "math.floor(a)", "math.ceil(a)", "math.trunc(a)"):
        to = result_types(text, types)[0]
        saturates = kinds == {"f"} and to.is_integer and not to.limits[0] <= float(first) <= to.limits[1]
        return saturates or (text.startswith("math") and abs(complex(first)) >= 2**53)  # Python goes by way of a double
    if text.startswith("round(a,"):
        return not types[0].weak and kinds <= set("iu") and abs(int(first)) >= 2**31 - 1  # NumPy's cast is undefined
    if text == "complex(a, b)" and types[0] is C64:  # Python drops an imaginary part, with a warning
        return True
    if "c" in kinds or text.startswith("cmath"):  # Python and NumPy differ on NaN; the ufuncs are what counts
        is_ufunc = text.startswith("np.") and not text.startswith(("np.clip", "np.reciprocal", "np.sinc"))
        return not (is_ufunc or (is_finite and cmath.isfinite(complex(expected[0]))))
    if "**" in text or "np.power" in text:
        return isinstance(expected[0], complex) or (first == -inf and values[-1] == 0.5)
    if any(scalar.ml_name for scalar in types):  # ml_dtypes departs from NumPy here
        return (first == 0 and text.startswith("np.")) or text.startswith(("np.nan_to_num", "np.float_power"))
    return text.startswith(("np.fmin", "np.fmax")) and first == 0


def is_too_slow(text, types, values):
    return text in ("a ** b", "a << b", "round(a, b)") and types[1].kind in "iu" and abs(int(values[1])) > 1000


@pytest.mark.parametrize("text", UNARY + CONVERSIONS + BINARY)
def test_values_at_the_edges(text):
    compared, wrong = 0, []
    for types in type_lists(text):
        if not result_types(text, types):
            continue
        for values, folded in zip(samples(text, types), folded_table(text, types), strict=True):
            if not isinstance(folded, tuple) or is_too_slow(text, types, values):
                continue
            expected = in_python(text, *values)
            if isinstance(expected, Exception) or has_another_rule(text, types, values, expected):
                continue
            compared += 1
            if not all(agree(text, types, x, y) for x, y in zip(folded, expected, strict=True)):
                wrong.append((values, folded, expected))
    assert compared
    assert not wrong


@pytest.mark.parametrize("text", [*OPERATORS, "divmod(a, b)", *(text for text in UNARY + BINARY if text[:3] == "np.")])
def test_types_and_refusals_are_numpys(text):
    numpys = [scalar for scalar in TYPES if not scalar.ml_name]
    wrong = []
    for types in itertools.product(numpys, repeat=2 if text in BINARY else 1):
        ours, theirs = result_types(text, types), in_python(text, *(scalar.python_type(1) for scalar in types))
        if U64 in types and any(scalar.kind == "i" and (not scalar.weak or "clip" in text) for scalar in types):
            continue
        if types == (COMPLEX, F64) or (types[0] is INT and "ldexp" in text):  # accidents of how NumPy dispatches
            continue
        if isinstance(theirs, Exception):
            is_right = ours is None or text.startswith(("np.ldexp", "np.round"))  # these take a little more
        else:
            is_right = ours == tuple(operations.constant(x[()] if type(x) is np.ndarray else x).type for x in theirs)
        if not is_right:
            wrong.append((types, ours, theirs))
    assert not wrong


def test_every_function_of_math_cmath_and_numpy_on_numbers_is_known():
    on_iterables = {"dist", "fsum", "prod", "sumprod"}
    functions = [f for module in (math, cmath) for name, f in vars(module).items() if callable(f) and name[0] != "_"]
    assert [f for f in (*functions, *UFUNCS) if not operations.supports(f) and f.__name__ not in on_iterables] == []
    assert not any(map(operations.supports, (np.matmul, print, [], "popc")))


EXPECTED = [
    ("i8(a)", [f32(300.7)], i8(127)),
    ("u8(a)", [-0.5], u8(0)),
    ("u64(a)", [inf], u64(2**64 - 1)),
    ("i64(a)", [nan], i64(0)),
    ("u8(a)", [-1], u8(255)),
    ("int(a)", [u64(2**64 - 1)], 2**64 - 1),
    ("math.floor(a)", [-1e30], math.floor(-1e30)),
    ("f32(a)", [2**60 + 2**36 + 1], f32(i64(2**60 + 2**36 + 1))),
    ("f16(a)", [1 + 2**-11 + 2**-40], f16(1 + 2**-10)),
    ("a * 1000000007", [2**70], 2**70 * 1000000007),
    ("a / b", [-1, 0], -inf),
    ("a / b", [2**53 + 1, 3], (2**53 + 1) / 3),
    ("a // b", [1.0, 0.0], inf),
    ("a % b", [1.0, 0.0], nan),
    ("a ** b", [-8.0, 0.5], nan),
    ("a ** b", [10.0, 400], inf),
    ("math.sqrt(a)", [-1], nan),
    ("math.sqrt(a)", [f32(4)], f32(2)),
    ("math.sqrt(a)", [i32(4)], 2.0),
    ("math.log(a)", [0.0], -inf),
    ("math.log2(a)", [2**2000], 2000.0),
    ("math.atan2(a, b)", [f16(0), i64(1)], f32(0)),
    ("math.gamma(a)", [-0.0], -inf),
    ("math.gamma(a)", [-2.0], nan),
    ("math.ulp(a)", [f32(1)], 2.0**-52),
    ("math.nextafter(a, b)", [f16(1), 2], 1 + 2**-52),
    ("cmath.sqrt(a)", [f32(-4)], c64(2j)),
    ("a + b", [True, True], 2),
    ("a + b", [bf16(1), 0.5], bf16(1.5)),
    ("a + b", [bf16(1), f16(1)], f32(2)),
    ("a < b", [i8(-1), u64(0)], True),
    ("2 ** a", [-24], 2**-24),
    ("np.fmin(a, b)", [f32(0), f32(-0.0)], f32(-0.0)),
    ("np.fmax(a, b)", [f64(-0.0), f64(0)], f64(0)),
    ("np.clip(a, None, b)", [u8(9), 4], u8(4)),
    ("pow(a, 5, b)", [u32(3), 7], u32(5)),
    ("km.fma(a, a, b)", [f32(1 + 2**-12), -1], f32(2**-11 + 2**-24)),
    ("km.fma(a, a, b)", [bf16(17), bf16(2**-100)], bf16(290)),
    ("a ** b", [1.1, 3], 1.1**3),
]


@pytest.mark.parametrize(("text", "values", "expected"), EXPECTED)
def test_documented_rules(text, values, expected):
    assert repr(fold(text, *values)) == repr((expected,))


@pytest.mark.parametrize(
    ("text", "value", "error"),
    [
        *[(text, i32(1), "ZeroDivisionError") for text in ("a // 0", "a % 0", "np.fmod(a, 0)", "km.ceil_div(a, 0)")],
        ("divmod(a, 0)", 1, "ZeroDivisionError"),
        *[
            (text, -1, "ValueError")
            for text in ("i8(2) ** a", "1 << a", "math.isqrt(a)", "math.comb(3, a)", "pow(a, 1, 0)")
        ],
    ],
)
def test_constants_fault_when_they_run(text, value, error):
    with pytest.raises(Fault, match=error):
        fold(text, value)


@pytest.mark.parametrize(
    ("text", "scalar", "words"),
    [
        ("a + 300", U8, "300 does not fit `u8`"),
        ("a + i8(1)", U64, "`u64` and `i8`"),
        ("~a", BOOL, "write `not`"),
        ("a & 1", F32, "`&` is not defined for `f32` and `int`"),
        ("f32(a * 1j)", F32, "complex"),
        ("math.sqrt(a * 1j)", F32, "`cmath`"),
        ("math.sqrt(a, a)", F32, "write `math.sqrt(x)`"),
        ("np.add(a)", F32, "write `np.add(x, y)`"),
        ("abs(None)", F32, "None is not a number"),
        ("a // 2 ** 64", INT, "does not fit a run-time `int`"),
        ("a * 10 ** 400", FLOAT, "too large for a float"),
        *[(text, INT, "limit of 8192 bits") for text in ("9 ** 9 ** 9", "1 << 10 ** 18", "math.factorial(10 ** 9)")],
        ("math.comb(10 ** 18, 10 ** 9)", INT, "limit of 8192 bits"),
    ],
)
def test_refusals_name_the_cause(text, scalar, words):
    with pytest.raises(NotUsable) as caught:
        build(text, [ir.Var("a", scalar)])
    assert words in f"{caught.value.message} {caught.value.remedy}"


def test_a_wide_constant_wraps_where_only_its_low_bits_matter():
    a = ir.Var("a", INT)
    assert build("a & 2 ** 64 - 1", [a]) == (ir.Op("bitwise_and", (a, ir.Const(-1, INT)), INT),)
    assert build("a < 2 ** 64", [a]) == (ir.TRUE,)


def test_floats_are_not_simplified():
    for text in ("0 * a", "a + 0", "a - a"):
        assert isinstance(build(text, [ir.Var("a", F32)])[0], ir.Op)


def test_a_choice_of_constants_is_converted_arm_by_arm():
    flag = ir.Var("flag", BOOL)
    choice = ir.Select(flag, ir.Const(0.5, FLOAT), ir.Const(0.25, FLOAT), FLOAT)
    for text, operand, arms in (("f16(-a)", choice, (-0.5, -0.25)), ("f16(a * 3.0)", flag, (3, 0))):
        assert build(text, [operand]) == (ir.Select(flag, *(ir.Const(f16(arm), F16) for arm in arms), F16),)


def test_keyword_arguments():
    numbers = [operations.constant(number) for number in (1.0, 1.05)]
    assert operations.apply(Folder(), math.isclose, numbers, {"rel_tol": operations.constant(0.1)}) == ir.TRUE
    assert operations.apply(Folder(), math.isclose, numbers) == ir.FALSE
