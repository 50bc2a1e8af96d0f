"""`km.vjp`, `km.jvp`, rules and `check_gradients`, against derivatives worked out on paper."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernelmacro as km

X, G, DX, (W, *_) = np.random.default_rng(0).normal(size=(4, 3, 4))


@pytest.fixture(scope="module")
def k():
    return km.load(Path(__file__).with_name("functions.kpy"))


def wave_rule(g, y, a, x, w):
    slope = g * np.cos(a * x) * w
    return (slope * x).sum(), slope * a, (g * np.sin(a * x)).sum(0)


@pytest.mark.parametrize("backend", ["cpu", "cuda", "python", "sanitize"], indirect=True)
def test_gradients_are_in_the_arguments_library(k, backend):
    for place in np.array, km.to_device:
        x = place(X)
        y, pullback = km.vjp(k.wave.function("y"), 0.5, x, place(W))
        x[...] = 0  # too late to matter
        for _ in range(2):
            gradients = pullback(G)
            assert type(gradients[1]) is type(y) is type(x)
            for got, expected in zip(gradients, wave_rule(G, None, 0.5, X, W), strict=True):
                assert_allclose(got, expected)


def test_tangents(k):
    wave = k.wave.function("y")
    y, slope = km.jvp(wave, (0.5, X, W), (2, DX, None))
    assert_allclose(y, np.sin(0.5 * X) * W)
    assert_allclose(slope, np.cos(0.5 * X) * W * (2 * X + 0.5 * DX))
    assert not km.jvp(wave, (0.5, X, W), (None,) * 3)[1].any()


def test_keywords_are_constants_and_a_linked_number_has_a_gradient(k):
    _, pullback = km.vjp(k.wave.link(a=0.5).function("y"), X, w=W)
    (got,) = pullback(G)
    assert_allclose(got, wave_rule(G, None, 0.5, X, W)[1])
    assert km.vjp(k.wave.link(a=0.5).function("y"), 0.5, X, W)[1](G)[0] == pytest.approx(
        wave_rule(G, None, 0.5, X, W)[0]
    )


def test_several_results_and_what_holds_no_float(k):
    advance, state, steps = k.advance.function(), X[0], np.zeros(4, "i4")
    _, pullback = km.vjp(advance, state, W, steps)
    for gradients in pullback((G[0], None)), pullback(G[0], steps):
        assert_allclose(gradients[0], G[0] * (1 + 0.5 * W))
        assert_allclose(gradients[1], G[0] * 0.5 * state)
        assert gradients[2] is None
    assert not pullback((None, None))[0].any()
    (_, counted), (slope, none) = km.jvp(advance, (state, W, steps), (DX[0], None, None))
    assert_allclose(slope, DX[0] * (1 + 0.5 * W))
    assert none is None and counted.tolist() == [1] * 4
    assert_allclose(km.vjp(k.bins.function("total"), W, B=2)[1]([1, 10])[0], 2 * W * [1, 10, 1, 10])


def test_gradients_have_their_arguments_structure(k):
    forces, spring, g = k.forces.function("y"), k.Spring(1.5, 2, W), G[0]
    for pull in km.Vector(2.0, 3.0), np.array([2.0, 3.0]), (2, 3):
        by_spring, by_pull, by_ends, by_x = km.vjp(forces, spring, pull, (2.0, 3), X[0])[1](g)
        assert type(by_spring) is k.Spring and by_spring.count is None and type(by_pull) is type(pull)
        assert_allclose(by_spring.stiffness, 2 * g @ (X[0] - W))
        assert_allclose([by_spring.rest, by_x], [-3 * g, 3 * g])
        assert_allclose(list(by_pull), [3 * g.sum(), 2 * g.sum()])
        assert by_ends == (pytest.approx(12 * g.sum()), None)
    tangents = k.Spring(1.0, None, None), None, (1.0, None), None
    assert_allclose(km.jvp(forces, (spring, (2, 3), (2.0, 3), X[0]), tangents)[1], 2 * (X[0] - W) + 12)


def test_arrays_of_structs_and_vectors(k):
    particles, speeds = np.array([(2, 3), (5, 1)], k.Particle.dtype), np.array([[1, 2], [3, 4]], "f4")
    by_particles, by_speeds = km.vjp(k.energies.function("y"), particles, speeds)[1](np.ones(2))
    assert by_particles.tolist() == [(15, 0), (25, 0)] and by_speeds.tolist() == [[12, 24], [30, 40]]
    km.testing.check_gradients(k.energies.function("y"), particles, speeds)


def test_complex_gradients_follow_pytorch(k):
    c, z, g = 3 - 1j, X[0] + 1j * X[1], G[0] + 1j * G[1]
    by_c, by_z = km.vjp(k.rotate.function("y"), c, z)[1](g)
    assert_allclose(by_c, (g * np.conj(z * z)).sum())
    assert_allclose(by_z, g * np.conj(2 * c * z) + np.conj(g))
    km.testing.check_gradients(k.rotate.function("y"), c, z)


def test_narrow_gradients_are_summed_in_f32(k):
    (gradient,) = km.vjp(k.spread.function("y"), np.ones(1, "f2"), N=5000)[1](np.ones(5000, "f2"))
    assert gradient.dtype == "f2" and gradient == 5000  # a sum in f16 stops at 2048


def test_a_rule_replaces_the_backward_kernel(k):
    def rule(g, y, a, x, w):
        return None, g * y, w

    y, pullback = km.vjp(k.wave.function("y", vjp=rule), 0.5, X, W)
    assert_allclose(np.concatenate([part.ravel() for part in pullback(G)]), [0, *(G * y).ravel(), *W])
    for wrong, message in (lambda g, *_: g, "for each of a, x, w, but got 1"), (lambda g, *_: (g,) * 3, "shape"):
        with pytest.raises(km.ArgumentError, match=message):
            km.vjp(k.wave.function("y", vjp=wrong), 0.5, X, W)[1](G)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_check_gradients_finds_a_small_mistake_and_names_its_argument(k, dtype):
    def slightly_wrong(*arguments):
        a, x, w = wave_rule(*arguments)
        return a, x, w * (1.0001 if dtype == "f8" else 1.01)

    arguments = 0.5, X.astype(dtype), W.astype(dtype)
    km.testing.check_gradients(k.wave.function("y"), *arguments)
    km.testing.check_gradients(k.wave.function("y", vjp=wave_rule), *arguments)
    with pytest.raises(km.testing.Mismatch, match="with respect to `w`, reverse mode gives"):
        km.testing.check_gradients(k.wave.function("y", vjp=slightly_wrong), *arguments)


def test_check_gradients_checks_forward_mode(load):
    m = load("""
        #[device]
        def square(x):
            return x * x

        #[derivative(of=square)]
        def slope(x):
            return (x,)

        #[kernel(over=N)]
        def k[N](x: Array[f64, N], y: MutArray[f64, N]):
            y[km.index()] = square(x[km.index()])
    """)
    with pytest.raises(km.testing.Mismatch, match="`x`, forward mode gives"):
        km.testing.check_gradients(m.k.function("y", vjp=lambda g, y, x: 2 * g * x), W)


def test_bad_calls(k):
    wave = k.wave.function("y")
    pullback = km.vjp(wave, 0.5, X, W)[1]
    for call, message in [
        (lambda: pullback(W), r"cotangent of `y` to have the shape \(3, 4\)"),
        (lambda: pullback(G, G), "expected 1 cotangents"),
        (lambda: pullback(G * 1j), "to hold float64"),
        (lambda: km.vjp(k.wave, 0.5, X, W), "the kernel itself"),
        (lambda: km.vjp(pullback, G), "use PyTorch or JAX"),
        (lambda: km.jvp(wave, (0.5, X, W), (DX,)), "two tuples of one length"),
        (lambda: km.jvp(wave, (0.5, X, W), (1, W, None)), "tangent of `x` to have the shape"),
        (lambda: km.jvp(wave, (0.5, X, W), (1j, None, None)), "tangent of `a` to hold float64"),
    ]:
        with pytest.raises(km.ArgumentError, match=message):
            call()
