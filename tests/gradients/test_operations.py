"""Each operation's derivative."""

import cmath
import math

import numpy as np
import pytest
import scipy.special
from gradients.slopes import assert_slopes, exhaustive

import kernelmacro as km
from kernelmacro.compiler.operations.table import OPERATIONS, Composed


def calls(template, names):
    return [template.format(name) for name in names.split()]


ANALYTIC = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh"
COMMON = [
    *calls("np.{}(a)", f"{ANALYTIC} square reciprocal absolute negative positive conjugate sign real imag angle"),
    *calls("a {} b", "+ - * / **"),
    *["np.arccosh(1 + b)", "a**3", "a**-2", "2.5**a", "a**0.5", "b**n", "a if n > 1 else b", "np.sinc(a)"],
]
REAL = [
    *COMMON,
    *calls("np.{}(a)", "cbrt degrees radians floor ceil trunc rint fabs"),
    *calls("np.{}(b * 4, a)", "hypot arctan2 logaddexp logaddexp2 fmod remainder floor_divide copysign heaviside"),
    *calls("np.{}(a, b)", "minimum maximum fmin fmax nextafter"),
    *calls("math.{}(a)", "erf erfc gamma lgamma"),
    *["math.gamma(a - 3)", "math.lgamma(-b)", "math.lgamma(40 * a)", "math.remainder(4 * b, a)", "math.log(a, 1 + b)"],
    *["math.ldexp(a, n)", "math.frexp(9 * a)[0]", "math.modf(4 * b)[0]", "km.fma(a, b, a)", "km.rsqrt(a)"],
    *["min(a, b)", "max(a, b)", "np.clip(a, 0.5, b)", "np.clip(b, 0.1, a)", "round(a, 1) * b", "(-a) ** n", "a % -b"],
    *["math.fsum((a, b * 1e8, -b * 1e8, a * a))", "math.dist((a, b), (b, 0.2))", "np.nan_to_num(a * b)"],
]
COMPLEX = [*COMMON, "a.real * b", "complex(a.imag, abs(b))", "cmath.rect(a.real, b.imag)", "a / b.real", "a ** b.real"]
SPECIAL = [
    *calls("scipy.special.{}(a)", "erfcx erfinv erfcinv ndtr ndtri expit logit"),
    *["scipy.special.erfcx(30 * b)", "scipy.special.xlogy(a, b)"],
]
BESSEL = [*calls("scipy.special.{}(a * b)", "j0 j1 y0 y1 i0 i1"), "scipy.special.jv(n, a)"]


def function_of(load, expressions, element):
    lines = "".join(f"    y[i, {at}] = {text}\n" for at, text in enumerate(expressions))
    return load(
        f"import scipy.special\n#![allow(double_precision_use)]\n#[kernel(over=N)]\n"
        f"def k[N](x: Array[{element}, N, 2], y: MutArray[{element}, N, {len(expressions)}], n: int = 3):\n"
        f"    i = km.index()\n    a, b = x[i, 0], x[i, 1]\n{lines}"
    ).k.function("y")


def in_python(expressions, names=(np, math, cmath, km, scipy)):
    known = {"np": np, "km": km, "n": 3} | {module.__name__: module for module in names}
    return lambda x: [
        [eval(text, known, {"x": x, "i": i, "a": a, "b": b}) for text in expressions] for i, (a, b) in enumerate(x)
    ]


@pytest.mark.parametrize(
    ("expressions", "element", "points"),
    [
        (REAL + SPECIAL, "f64", [[0.31, 0.83], [0.77, 0.42]]),
        (COMPLEX, "c128", [[0.31 + 0.4j, 0.83 - 0.2j], [-0.77 - 1.3j, 0.42 + 0.6j], [-1.2 + 0.3j, -2.5 - 0.1j]]),
        pytest.param(BESSEL, "f64", [[0.31, 0.83], [3.0, 4.1]], marks=exhaustive),
    ],
    ids=["real", "complex", "bessel"],
)
def test_derivatives_are_the_slopes_of_pythons_functions(load, expressions, element, points):
    f, reference = function_of(load, expressions, element), in_python(expressions)
    assert_slopes(f, lambda x: np.array(reference(x)), np.array(points), labels=expressions)


OVERFLOWING = [
    *["a / (1 + np.exp(-a)) * b", "np.reciprocal(1 + np.exp(a))", "(1 + np.exp(-a)) ** -2", "b / np.cosh(a) ** 2"],
    *["a * np.tanh(np.log1p(np.exp(a)))", "b * np.exp(-np.exp(a))", "np.arctan(np.sinh(a))", "km.rsqrt(1 + np.exp(a))"],
    *["(x[i] / (1 + np.exp(-x[i]))).sum()", "(1 + np.exp(a)) ** -1.5", "1 / np.exp(x[i]).sum()"],
]


def test_a_value_that_overflows_on_the_way_to_a_finite_result_spoils_no_derivative(load):
    f, reference = function_of(load, OVERFLOWING, "f64"), in_python(OVERFLOWING)
    points = np.array([[-800.0, 0.7], [800.0, 0.7], [0.3, 0.7]])
    assert_slopes(f, lambda x: np.array(reference(x)), points, labels=OVERFLOWING)


def test_every_operation_that_gives_a_float_has_a_rule():
    rows = (row for row in OPERATIONS.values() if not (row.derivative or row.complex_derivative))
    forms = ((row.name, form) for row in rows for kind, form in row.forms.items() if kind in "fc")
    tests = "less less_equal greater greater_equal equal not_equal isnan isinf isfinite signbit exponent"
    made_after_deriving = "either_minimum either_maximum flushing_exp flushing_exp2"  # by the tile compiler
    found = {name for name, form in forms if not isinstance(form, Composed)}
    assert found <= {*tests.split(), *made_after_deriving.split()}


KINKS = {  # each with PyTorch's
    "np.maximum(a, b)": "torch.maximum(a, b)",
    "max(a, b)": "torch.maximum(a, b)",
    "np.minimum(a, 1.0)": "torch.minimum(a, a.new_ones(()))",
    "abs(a - b)": "(a - b).abs()",
    "np.clip(a, 0, 1)": "a.clamp(0, 1)",
    "np.array([a, b, a * b]).max()": "torch.stack([a, b, a * b]).amax()",
    "x[i].min()": "torch.stack([a, b]).amin()",
    "x[i].prod()": "a * b",
    "np.linalg.norm(x[i])": "torch.stack([a, b]).norm()",
    "x[i].std()": "torch.stack([a, b]).std(correction=0)",
    "a**b": "a**b",
    "a**2 + b**0": "a**2 + b**0",
    "scipy.special.expit(a)": "a.sigmoid()",
    "scipy.special.xlogy(a, 2 + b)": "torch.xlogy(a, 2 + b)",
}


def test_ties_and_kinks_are_as_in_pytorch(load):
    torch = pytest.importorskip("torch")
    f, points = function_of(load, list(KINKS), "f64"), np.array([[1.0, 1.0], [0.0, 0.0], [0.0, 1.0], [0.0, 2.0]])
    pullback = km.vjp(f, points)[1]
    forward = [km.jvp(f, (points,), (np.tile(along, (len(points), 1)),))[1] for along in np.eye(2)]
    for at, theirs in enumerate(KINKS.values()):
        x = torch.tensor(points, requires_grad=True)
        (expected,) = torch.autograd.grad(sum(eval(theirs, {"torch": torch, "a": a, "b": b}) for a, b in x), x)
        np.testing.assert_allclose(pullback(np.eye(len(KINKS))[[at] * len(points)])[0], expected, err_msg=theirs)
        np.testing.assert_allclose(np.transpose(forward)[at], expected, err_msg=theirs)
