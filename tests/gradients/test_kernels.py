"""What the generated programs do not reach: rules, narrow floats, strides, whole grids, and what is left out."""

import numpy as np
import pytest
from gradients.slopes import assert_slopes, derived

import kernelmacro as km
from kernelmacro.cli import main
from kernelmacro.compiler import ir_text

rng = np.random.default_rng(0)


def test_rules_and_constants(load, write):
    write("rounding.kpy", """
        #[device]
        def rounded(v):
            return np.rint(v)
        @km.derivative(of=rounded)
        def straight_through(v):
            return (1,)
    """)  # fmt: skip
    module = load("""
        from rounding import rounded
        #[struct]
        class Pair:
            u: f64
            v: f64
        #[device]
        def polar(p, turns=2):
            p.u *= 2
            return math.hypot(p.u, p.v), turns * p.v
        #[derivative(of=polar)]
        def _(p, turns):
            length = polar(Pair(p.u, p.v))[0]
            return ((40 * p.u / length, 0), (10 * p.v / length, 100 * turns)), None
        #[device]
        def square(row):
            return row @ row
        #[derivative(of=square)]
        def twice_too_large(row):
            return (4 * row,)
        #[kernel(over=1)]
        def k[N](x: Array[f64, N], y: MutArray[f64, 6]):
            p = km.stop_gradient(Pair(x[0], x[1]))
            y[0], y[1], y[2] = rounded(x[0]) * x[1], p.u * x[1], (km.stop_gradient(x) * x).sum()
            y[3], y[4] = polar(Pair(x[0], x[1]))
            y[5] = square(x)
    """)
    f, x = module.k.function("y"), np.array([1.5, 4.0])
    expected = [[4, 2], [0, 1.5], [1.5, 4], [12, 8], [0, 200], [6, 16]]
    result, pullback = km.vjp(f, x)
    assert result.tolist() == [8, 6, 18.25, 5, 8, 18.25]
    np.testing.assert_allclose([pullback(row)[0] for row in np.eye(6)], expected)
    np.testing.assert_allclose(np.transpose([km.jvp(f, (x,), (row,))[1] for row in np.eye(2)]), expected)
    with km.backend("python"):  # on which the derived kernel runs on `cpu`
        result, pullback = km.vjp(f, x)
        assert (result.tolist(), pullback(np.eye(6)[2])[0].tolist()) == ([8, 6, 18.25, 5, 8, 18.25], [1.5, 4])


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_narrow_gradients_are_summed_in_f32(backend, load):
    f = load("""
        #[kernel(over=N)]
        def k[N](a: f16, w: Array[f16, 1], x: Array[f16, N], y: MutArray[f16, N]):
            y[km.index()] = a * w[0] * x[km.index()]
    """).k.function("y")
    ones = np.ones(4000, "f2")  # a sum in `f16` would stop at 2048
    by_a, by_w, by_x = km.vjp(f, 2.0, ones[:1], ones)[1](ones)
    assert (by_a, by_w.tolist(), by_w.dtype, set(by_x), by_x.dtype) == (4000, [8000], "f2", {2}, "f2")


def test_strided_arrays_tensors_and_complex_parameters(load):
    module = load("""
        #[struct]
        class Body:
            turn: km.Tensor[f64, 2, 2]
            mass: f64
        #[kernel(over=N)]
        def k[N, M](c: c128, x: Array[f64, N, M], y: MutArray[c128, N]):
            i = km.index()
            body = Body(np.array([[x[i, 0], 1.0], [x[i, 1], x[i, 2]]]), x[i].sum())
            for j in range(M):
                body.turn[j % 2] = np.sin(body.turn @ body.turn[0] + x[i, j])
            y[i] = cmath.exp(c * body.turn.sum()) * body.mass
    """)
    f = module.k.function("y")
    assert_slopes(f, f, 0.3 - 0.4j, rng.normal(size=(10, 3))[::-2].T)


@pytest.mark.parametrize("backend", ["sanitize"], indirect=True)
def test_steps_of_a_whole_grid(backend, load):
    f = load("""
        #[kernel(grid=2, block=4)]
        def k(u: MutArray[f64, 8], steps: int):
            i = km.global_id.x
            for _ in range(steps):
                new = math.sin(u[i] + u[(i + 1) % 8] * u[(i + 7) % 8])
                km.sync_grid()
                u[i] = new
                km.sync_grid()
    """).k.function()

    def reference(u):
        for _ in range(20):
            u = np.sin(u + np.roll(u, -1) * np.roll(u, 1))
        return u

    u, along = rng.uniform(0, 1, (2, 8))
    slopes = (reference(u + 1e-6 * along) - reference(u - 1e-6 * along)) / 2e-6
    assert km.vjp(f, u, steps=20)[1](u)[0] @ along == pytest.approx(slopes @ u, rel=1e-5, abs=1e-9)


def test_threads_that_store_one_value_count_once(load):
    f = load("""
        #[kernel(grid=1, block=8)]
        def k(x: Array[f64, 8], y: MutArray[f64, 1]):
            y[0] = km.block_sum(x[km.thread_idx.x] ** 2)
    """).k.function("y")
    np.testing.assert_array_equal(km.vjp(f, np.arange(8.0))[1](np.ones(1))[0], 2 * np.arange(8.0))


def test_a_million_steps_need_no_more_memory_than_a_few(load):
    kernel = load("""
        #[kernel(over=1)]
        def k(rate: f64, steps: int, y: MutArray[f64, 1]):
            v = f64(1)
            for _ in range(steps):
                v -= rate * v * v
            y[0] = v
    """).k
    assert derived(kernel, "rate", "y").added == ("rate_adjoint",)
    (gradient,) = km.vjp(kernel.function("y"), 1e-6, steps=10**6)[1](np.ones(1))
    assert gradient == pytest.approx(-(10**6) / 4, rel=1e-5)  # `v` follows 1 / (1 + rate * steps)


LAYER = """
    #[kernel(over=(R, C))]
    def k[R, C](x: Array[f32, R, C], w: Array[f32, C], places: Array[i32, R], y: MutArray[f32, R, C]):
        i, j = km.index()
        y[i, j] = math.exp(x[i, j]) + math.sin(w[j])
"""


def test_only_what_is_wanted_is_computed_and_only_sharing_needs_atomics(load):
    kernel = load(LAYER).k
    by_x, by_w = derived(kernel, "x", "y"), derived(kernel, "w", "y")
    assert (by_x.uses_float_atomics, by_w.uses_float_atomics) == (False, True)
    assert [(part.leaf, part.source) for part in by_x.parts if part.gives] == [(("x",), "anything")]
    assert [("exp" in text, "cos" in text) for text in map(body_of, (by_x, by_w))] == [(True, False), (False, True)]


def body_of(found):
    return ir_text(found._request)


def test_expand_shows_the_derived_kernels(write, capsys):
    path = str(write("layer.kpy", LAYER))
    assert main(["expand", path, "--emit", "vjp"]) == main(["expand", path, "--emit", "jvp"]) == 0
    text = capsys.readouterr().out
    assert "//   w_adjoint holds zeros, and ends as the gradient of `w`" in text
    assert "//   x_tangent holds the tangent of `x`" in text
    assert text.count("__global__") == 2


def test_a_built_package_has_its_gradients(write, python, tmp_path):
    write("src/ops.kpy", """
        #[kernel(over=N)]
        #[link(T=f64, gradients)]
        def k[T: Float, N](a: T, x: Array[T, N], y: MutArray[T, N]):
            y[km.index()] = a * x[km.index()] ** 3
    """)  # fmt: skip
    python("-m", "kernelmacro", "build", "src/ops.kpy", "-o", "out", "--cpu")
    script = (
        "import sys, ops, numpy as np, kernelmacro as km; f, x = ops.k.function('y'), np.full(1, 2.0); "
        "print(km.vjp(f, 5.0, x=x)[1](x)[0], km.jvp(f, (5.0, x), (None, x))[1], 'kernelmacro.compiler' in sys.modules)"
    )
    done = python("-c", script, PYTHONPATH="out", PATH="", CXX="", KERNELMACRO_CACHE_DIR=str(tmp_path / "empty"))
    assert done.stdout == "16.0 [120.] False\n"


@pytest.mark.parametrize("backend", ["sanitize", "cuda"], indirect=True)
def test_stencils_gather_their_gradients(backend, load):
    kernel = load("""
        #[kernel(over=(W, range(1, H - 1)))]
        def k[H, W](a: f64, x: Array[f64, H, W, 3], z: Array[f64, H, W], y: MutArray[f64, H, W]):
            j, i = km.index()
            if j > 0:
                y[i, j] = a * math.sin(x[i - 1, j, 0] * x[i + 1, j - 1, 0]) + x[i, j, 2] * z[i, j] * z[i - 1, j]
    """).k

    def reference(a, x, z):
        inner = a * np.sin(x[:-2, 1:, 0] * x[2:, :-1, 0]) + x[1:-1, 1:, 2] * z[1:-1, 1:] * z[:-2, 1:]
        return np.pad(inner, ((1, 1), (1, 0)))

    x, z, weights = rng.normal(size=(5, 37, 3)), rng.normal(size=(5, 37)), rng.normal(size=(5, 37))
    args, along = (0.7, x, z), (1.0, np.cos(x), np.cos(z))
    ahead, behind = (reference(*(v + h * t for v, t in zip(args, along, strict=True))) for h in (1e-6, -1e-6))
    found = sum(map(np.vdot, km.vjp(kernel.function("y"), *args)[1](weights), along))
    assert found == pytest.approx(np.vdot(ahead - behind, weights) / 2e-6, rel=1e-7)
    assert not km.vjp(kernel.function("y"), 0.7, x[:2], z[:2])[1](weights[:2])[2].any()
    assert not derived(kernel, "x z", "y").uses_float_atomics


def test_overlapping_rows_and_every_kind_of_parameter(load):
    module = load("""
        #[struct]
        class Settings:
            gain: f64
            turn: km.Vector[f64, 2]
        #[kernel(over=N)]
        def k[N, M](p: Settings, pair: tuple[f64, int], bias: Array[f64, M] | None, s: MutArray[f64, N, M]):
            row = s[km.index()]
            row[1:] = row[:-1] * p.gain
            row[:-1] *= row[1:] + pair[0] * pair[1]
            row[0] = km.load_vector(row, 1, 2)[1] * p.turn[1] + (0 if bias is None else bias[0])
    """)
    settings = module.Settings(0.7, km.Vector(0.2, 0.4))
    km.testing.check_gradients(module.k.function(), settings, (0.3, 2), None, rng.normal(size=(2, 5)))
