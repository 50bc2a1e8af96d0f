"""`np.linalg` on hard matrices. Each size and type is a compilation, so most are left to the exhaustive form."""

import os

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.package import build_package

EXHAUSTIVE = bool(os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"))
TYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}
rng = np.random.default_rng(16)


def cases(usual, others):
    return usual + others * EXHAUSTIVE


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def normal(shape, of):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if of[0] == "c" else 0)


def with_values(values, rows, columns, of, *, hermitian=False):
    left, right = (np.linalg.qr(normal((n, n), of))[0][:, : len(values)] for n in (rows, columns))
    return (left * values) @ adjoint(left if hermitian else right)


def regular(rows, columns, of, **options):
    """Ordinary, ill-conditioned, repeated, tiny and huge."""
    n, limits = min(rows, columns), np.finfo(TYPES[of])
    spectra = [rng.uniform(0.1, 2, n) for _ in range(20)]
    spectra += [np.geomspace(1, 300 * limits.eps, n), np.ones(n), 1 + np.arange(n) // 2, 1 + limits.eps * np.arange(n)]
    spectra += [spectra[0] * float(scale) for scale in (limits.tiny * 1e4, limits.max / 1e4)]
    return np.array([with_values(values, rows, columns, of, **options) for values in spectra], TYPES[of])


def singular(rows, columns, of):
    one_row = np.zeros((rows, columns))
    one_row[-1] = np.arange(columns)
    outer = np.outer(np.arange(rows), np.arange(columns))
    return np.array([one_row * 0, one_row * 0 + 1, one_row, outer, np.eye(rows, columns, 1)], TYPES[of])


@pytest.fixture
def mapped(load, quickly):
    """Compiles an expression in `a`, and gives a function from a stack of matrices to the stacks of its results."""

    def mapped(expression, example):
        name = {np.dtype(of): name for name, of in TYPES.items()}
        results = [np.asarray(each) for each in eval(expression, {"np": np, "a": example})]
        outs = [
            f"out{k}: MutArray[{name[r.dtype]}, {', '.join(['N', *map(str, r.shape)])}]" for k, r in enumerate(results)
        ]
        kernel = load(f"""
            #[kernel(over=N)]
            def k[N](stack: Array[{name[example.dtype]}, N, {len(example)}, {example.shape[1]}], {", ".join(outs)}):
                i = km.index()
                a = stack[i]
                {"".join(f"out{k}[i], " for k in range(len(results)))} = {expression}
        """).k

        def run(stack):
            outs = [np.zeros((len(stack), *r.shape), r.dtype) for r in results]
            kernel(np.asarray(stack, example.dtype), *outs)
            return outs

        return run

    return mapped


def assert_near(got, expected, scale=1):
    """To within a few roundings for each row, of a matrix of that scale."""
    error = abs(got - expected).reshape(len(got), -1).max(1) / np.finfo(got.dtype).eps
    assert np.all(error <= 8 * max(got.shape[1:], default=1) * np.asarray(scale, float)), error / scale


def largest(stack):
    return abs(stack).max((1, 2)).astype(float) * stack.shape[1]


@pytest.mark.parametrize(
    ("n", "of"), cases([(3, "f32")], [(16, "c128"), (1, "f64"), (2, "c64"), (6, "f64"), (9, "f32")])
)
def test_elimination(mapped, n, of):
    a = regular(n, n, of)
    a[0] = np.eye(n)[::-1]
    run = mapped("np.linalg.inv(a), np.linalg.solve(a, a[0])", a[0])
    (inverse, x), growth = run(a[:-2]), np.linalg.cond(a[:-2])
    assert_near(inverse @ a[:-2], np.eye(n), growth)
    assert_near((a[:-2] @ x[..., None])[..., 0], a[:-2, 0], abs(x).max(1) * largest(a[:-2]))
    assert_near(run(a[-2:])[0] @ a[-2:], np.eye(n), 20)
    assert np.isnan(run(a[:1] * np.nan)[0]).all()
    for each in singular(n, n, of)[:: 2 if n == 1 else 1]:
        with pytest.raises(np.linalg.LinAlgError, match=r"(?s)Singular matrix.*line 6.*np.linalg.inv") as caught:
            run([each])
        assert isinstance(caught.value, km.KernelFault)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("n", "of"), cases([(4, "f64")], [(1, "f32"), (3, "f32"), (5, "c64"), (16, "f64")]))
def test_determinants(mapped, n, of):
    a, big = regular(n, n, of), np.finfo(TYPES[of]).max ** 0.75
    a[0], a[1] = np.diag(np.where(np.arange(n) < n / 2, big, -1 / big)), np.nan
    a = np.concatenate([np.delete(a, 20, 0), singular(n, n, of)])
    got = mapped("(np.linalg.det(a), *np.linalg.slogdet(a))", a[2])(a)
    got[1][1] = np.linalg.slogdet(a[1]).sign  # among NaNs, any pivot will do
    for ours, numpys in zip(got, (np.linalg.det(a), *np.linalg.slogdet(a)), strict=True):
        ours, numpys = (np.where(np.isinf(abs(x)), np.inf, x) for x in (ours, numpys))  # complex ones vary
        tolerance = 5000 * np.finfo(ours.dtype).eps
        np.testing.assert_allclose(ours, numpys, tolerance, tolerance * (ours is not got[0]))


@pytest.mark.parametrize(("n", "of"), cases([(3, "c128")], [(1, "f64"), (4, "f32"), (16, "f64")]))
def test_cholesky(mapped, n, of):
    a = regular(n, n, of, hermitian=True)
    run = mapped("np.linalg.cholesky(np.tril(a)), np.linalg.cholesky(np.triu(a), upper=True)", a[0])
    lower, upper = run(a)
    assert_near(lower @ adjoint(lower), a, largest(a))
    assert (np.tril(lower) == lower).all() and (np.triu(upper) == upper).all()
    assert_near(adjoint(upper) @ upper, a, largest(a))
    assert np.isnan(run(a[:1] * np.nan)[0][0, -1, -1])
    for each in (-a[0], a[0] * 0):
        with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
            run([each])


@pytest.mark.parametrize(
    ("n", "of"), cases([(16, "c128")], [(3, "f32"), (1, "f64"), (2, "f64"), (4, "c64"), (8, "f64")])
)
def test_eigh(mapped, n, of):
    a, flat = regular(n, n, of, hermitian=True), singular(n, n, of)
    a = np.concatenate([a, flat + adjoint(flat), a[:5] - np.eye(n, dtype=a.dtype)])
    run = mapped("np.linalg.eigh(a)", a[0])
    values, vectors = run(np.tril(a) + np.triu(a * np.nan, 1))
    assert_near(values, np.linalg.eigvalsh(a), largest(a))
    assert_near(a @ vectors, vectors * values[:, None], largest(a))
    assert_near(adjoint(vectors) @ vectors, np.eye(n))
    if n > 2:
        with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
            run(a[:1] * np.nan)
    else:
        assert np.isnan(run(a[:1] * np.nan)[0]).all()


@pytest.mark.parametrize(
    ("rows", "columns", "of"),
    cases([(3, 3, "f32")], [(9, 16, "c128"), (1, 1, "f64"), (2, 4, "c64"), (5, 2, "f64"), (16, 16, "f32")]),
)
def test_svd(mapped, rows, columns, of):
    a, n = np.concatenate([regular(rows, columns, of), singular(rows, columns, of)]), min(rows, columns)
    run = mapped("np.linalg.svd(a)", a[0])
    u, values, vh = run(a)
    assert_near(values, np.linalg.svdvals(a), largest(a))
    assert_near((u[..., :n] * values[:, None]) @ vh[:, :n], a, largest(a))
    assert_near(adjoint(u) @ u, np.eye(rows))
    assert_near(vh @ adjoint(vh), np.eye(columns))
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        run(a[:1] * np.nan)


@pytest.mark.parametrize(("n", "of"), cases([(9, "f32")], [(2, "f64"), (16, "c64")]))
def test_qr(mapped, n, of):
    """What is left of a matrix of ones shrinks at each step, until it is subnormal."""
    a = np.concatenate([regular(n, n, of), singular(n, n, of), singular(n, n, of) * 1e-25])
    q, r = mapped("np.linalg.qr(a)", a[0])(a)
    assert_near(q @ r, a, largest(a))
    assert_near(adjoint(q) @ q, np.eye(n))
    assert_near(r[:20], np.linalg.qr(a[:20]).R, 20)


def test_the_rest_agree_with_numpy(agree):
    inputs = {"a": normal((3, 2), "f64"), "z": normal((2, 2), "c128"), "p": np.array([[1, 1], [1, 0]], "i4"), "n": 5}
    inputs["r"] = np.array([[1, 2], [3, 6]], "f4")
    usual = [
        *("np.linalg.qr(z, 'complete').Q", "np.linalg.eigvalsh(z, 'U')", "np.linalg.solve(p, z)"),
        *("np.linalg.matrix_power(p, n)", "np.linalg.lstsq(a, (1, 2, 4))"),
    ]
    others = [
        *("np.linalg.qr(a.T, 'r')", "np.linalg.matrix_power(p, -2)", "np.linalg.matrix_power(z, 3 - n)"),
        *("np.linalg.matrix_rank(r)", "np.linalg.lstsq(r, z)[:3]", "np.linalg.norm(a, 2)", "np.linalg.norm(z, 'nuc')"),
        *("np.linalg.det(a[: n - 3, : n - 3])", "np.linalg.inv([[n, 1], [0, 2]])", "np.linalg.qr(p * 0)"),
    ]
    others += ["np.linalg.svdvals(a[n - 4 : n - 2])", "np.linalg.pinv(r)", "np.linalg.qr(a)"]
    agree(cases(usual, others), inputs)


@pytest.mark.parametrize(
    ("shape", "call", "message"),
    [
        ("17, 17", "inv(a)", r"(?s)at most 16 x 16 elements, not 17 x 17.*help: call it outside the kernel"),
        (":, :", "det(a)", r"(?s)shape is known at compile time.*Comptime"),
        ("2, 3", "eigh(a)", "needs a square matrix, and this one is 2 x 3"),
        ("2, 2, 2", "svd(a)", r"(?s)takes one matrix.*loop over the stack"),
        ("2, 2", "solve(a, (1, 2, 3))", "right side of length 3, for a matrix with 2 rows"),
        ("2, 2", "inv(a.astype(f16))", "does not support `float16`"),
        ("2, 2", "norm(a, 3)", "no norm of this order"),
    ],
)
def test_a_mistake_is_reported_on_the_calling_line(load, shape, call, message):
    with pytest.raises(km.CompileError, match=message) as caught:
        load(f"#[kernel(over=1)]\ndef k(a: Array[f64, {shape}]):\n    r = np.linalg.{call}")
    assert [each.span.text.strip() for each in caught.value.diagnostics] == [f"r = np.linalg.{call}"]


RAISING = """
from numpy.linalg import LinAlgError, inv
#[kernel(over=1)]
def k(a: MutArray[f64, 2, 2]):
    if a[0, 0] == 2:
        raise LinAlgError(f"mine {a[0, 0]}")
    if a[0, 0] == 3:
        raise np.linalg.LinAlgError
    a[:] = inv([a[0], a[1]])
"""


def test_linalg_errors_on_every_back_end(load, backend):
    k = load(RAISING).k
    for value, text in (1, "(?s)Singular matrix.*line 9"), (2, "(?s)mine 2.0.*line 6"), (3, "line 8"):
        with pytest.raises(np.linalg.LinAlgError, match=text) as caught:
            k(np.full((2, 2), float(value)))
        assert isinstance(caught.value, km.KernelFault)


def test_a_built_package_raises_linalg_error(write, python, tmp_path):
    build_package(write("source/user.kpy", RAISING), tmp_path / "out", Targets(cpu=True))
    script = """if True:
        import pickle, numpy as np, user
        try:
            user.k(np.ones((2, 2)))
        except np.linalg.LinAlgError as error:
            print(error.lineno, isinstance(pickle.loads(pickle.dumps(error)), np.linalg.LinAlgError))
    """
    assert python("-c", script, PATH="", CXX="", PYTHONPATH="out").stdout == "9 True\n"
