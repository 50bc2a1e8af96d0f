"""The derivatives of the library, above all where its code takes a short cut."""

import numpy as np
import pytest
import scipy.special
from gradients.slopes import assert_slopes, exhaustive

import kernelmacro as km

rng = np.random.default_rng(0)
GENERAL, DIAGONAL, SINGULAR = rng.normal(size=(2, 2)), np.diag([3.0, 1.0]), np.array([[0.0, 1.0], [0.0, 2.0]])
TALL, UPRIGHT = rng.normal(size=(3, 2)), np.eye(3, 2) * [2, 1]
WIDE = TALL.T + 1j * rng.normal(size=(2, 3))
KNOTS = "np.array([0.0, 1.0, 3.0])"


def case(name, matrices, *lines, slow=False):
    return pytest.param(lines, np.array(matrices), id=name, marks=[exhaustive] * slow)


# The last line gives an array that does not depend on the signs of a decomposition.
CASES = [
    case("det", [GENERAL, SINGULAR, 0 * GENERAL], "np.array([np.linalg.det(a)])"),
    case("eigh", [GENERAL, DIAGONAL], "w, v = np.linalg.eigh(a)", "(v * np.sin(w)) @ v.T", slow=True),
    case("qr", [GENERAL, np.triu(GENERAL)], "q, r = np.linalg.qr(a)", "q * np.diagonal(r) + r * r"),
    case("solve", [GENERAL, DIAGONAL, DIAGONAL[::-1]], "np.linalg.solve(a, a[0] ** 2) + np.linalg.inv(a)", slow=True),
    case("det 3", [np.arange(9.0).reshape(3, 3), np.diag([0.0, 1, 2])], "np.array([np.linalg.det(a)])", slow=True),
    case("cholesky", [DIAGONAL], "np.linalg.cholesky(a) * np.linalg.slogdet(a)[1]", slow=True),
    case("eigvalsh", [GENERAL, np.eye(2)], "np.array([np.exp(np.linalg.eigvalsh(a, 'U')).sum()])", slow=True),
    case("complex eigvalsh", [WIDE[:, :2]], "np.linalg.eigvalsh(a)", slow=True),
    case("complex qr", [WIDE.T, UPRIGHT], "q, r = np.linalg.qr(a)", "q @ (r * abs(r))", slow=True),
    case("svd", [TALL, UPRIGHT], "u, s, vh = np.linalg.svd(a, full_matrices=False)", "(u * np.sin(s)) @ vh", slow=True),
    case("svdvals", [WIDE, UPRIGHT.T], "np.linalg.svdvals(a)", slow=True),
    case("pinv", [WIDE, np.eye(2, 3), np.eye(2, 3) * [1, 0.1, 0] + 0.01], "np.linalg.pinv(a, 0.2)", slow=True),
    case("lstsq", [TALL, np.eye(3, 2)], "np.linalg.lstsq(a, a[:, 0] ** 2 + 1)[0]", slow=True),
    case(
        "rows",
        [TALL, TALL * [0, 1] + [[0.5, 0]] * np.arange(3)[:, None]],
        "b = a[:, 0]",
        f"u = np.interp(b[1] + 0.1, {KNOTS}, a[:, 1]) + np.median(b) + scipy.special.logsumexp(a[:, 1], b=b + 0)",
        "np.sort(b) * u + scipy.special.softmax(b) + scipy.special.log_softmax(b) * np.polyval(b, a[0, 1])",
        slow=True,
    ),
]


@pytest.mark.parametrize(("lines", "matrices"), CASES)
def test_derivatives_are_the_slopes_of_numpys_functions(load, lines, matrices):
    def reference(matrices):
        results = []
        for a in matrices:
            exec("\n".join(lines[:-1]), names := {"np": np, "scipy": scipy, "a": a})
            results.append(eval(lines[-1], names))
        return np.array(results)

    def declared(array):
        return f"Array[{'c128' if array.dtype.kind == 'c' else 'f64'}, N, {', '.join(map(str, array.shape[1:]))}]"

    body = "".join(f"    {line}\n" for line in ("a = x[km.index()]", *lines[:-1], f"y[km.index()] = {lines[-1]}"))
    head = f"#[kernel(over=N)]\ndef k[N](x: {declared(matrices)}, y: Mut{declared(reference(matrices))}):"
    assert_slopes(load(f"import scipy.special\n{head}\n{body}").k.function("y"), reference, matrices)


def test_interpolation_at_a_knot_has_the_slope_to_its_right(load):
    f = load(f"""
        #[kernel(over=N)]
        def k[N](x: Array[f64, N], y: MutArray[f64, N]):
            y[km.index()] = np.interp(x[km.index()], {KNOTS}, np.array([0.0, 2.0, 3.0]))
    """).k.function("y")
    assert km.vjp(f, np.array([0.0, 0.5, 1.0, 3.0]))[1](np.ones(4))[0].tolist() == [2, 2, 0.5, 0]


def test_random_numbers_have_derivatives_by_their_parameters(load):
    f = load("""
        #[kernel(over=N)]
        def k[N](a: f64, b: Array[f64, N], y: MutArray[f64, N, 4]):
            i = km.index()
            rng = km.random.Generator(7, i)
            y[i] = rng.normal(a, b[i]), rng.uniform(-a, b[i]), rng.exponential(b[i]), a * rng.random()
    """).k.function("y")
    assert_slopes(f, f, 0.7, np.array([0.5, 1.5]))
