"""Functions as JAX's primitives, against JAX's own operations. `test_jax.py` runs these in a process of their own."""

from pathlib import Path

import jax
import numpy as np
import pytest
from jax import numpy as jnp

import kernelmacro as km
from kernelmacro.integrations.jax import handler

k = km.load(Path(__file__).parents[1] / "functions/functions.kpy")
wave, ON_GPU = k.wave.function("y"), jax.default_backend() == "gpu"
X, (W, *_) = jnp.asarray(np.random.default_rng(0).normal(size=(2, 4, 3)), "f4")


def reference(a, x, w):
    return jnp.sin(a * x) * w


def agree(transformed, ours=wave, theirs=reference):
    got, expected = transformed(ours), transformed(theirs)
    assert jax.tree.map(lambda each: each.dtype, got) == jax.tree.map(lambda each: each.dtype, expected)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), got, expected)


def gradients(f):
    return jax.grad(lambda *arguments: (f(*arguments) ** 2).sum(), (0, 1, 2))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def test_eager():
    assert isinstance(wave(0.5, X, np.ones(3)), jax.Array)
    agree(lambda f: (f(0.5, X, W), gradients(f)(0.5, X, W), jax.jvp(f, (0.5, X, W), (1.0, X, W))))


def test_a_traced_number_beside_any_number_of_axes(x64):
    x, scaled = X.astype("f8"), k.scaled.function("y")
    np.testing.assert_allclose(jax.jit(lambda by: scaled(x, None, by=by))(3.0), 3 * x)


def test_compiled_programs_run_no_python(monkeypatch):
    monkeypatch.setattr(handler.Site, "run", None)
    agree(lambda f: jax.jit(lambda a, x: (f(a, x, W), f(0.3, x, W), gradients(f)(a, x, W)))(0.5, X))
    agree(lambda f: jax.jit(lambda *primals: jax.jvp(f, primals, primals))(0.5, X, W))
    text = jax.jit(gradients(wave)).lower(0.5, X, W).as_text()
    assert "custom_call @kernelmacro" in text and "callback" not in text


def test_vmap_and_scan():
    batch, scales = jnp.stack([X, 2 * X], 1), jnp.arange(1.0, 3)
    agree(lambda f: jax.jit(jax.vmap(gradients(f), (0, 1, None)))(scales, batch, W))
    agree(lambda f: jax.jit(gradients(jax.vmap(f, (0, 1, None))))(scales, batch, W))
    agree(lambda f: jax.jit(lambda w: [each(f, 2)(0.5, X, w) for each in (jax.jacfwd, jax.jacrev)])(W))

    def scanned(f):
        return lambda a, x, w: jax.lax.scan(jax.checkpoint(lambda x, a: (f(a, x, w), None)), x, a)[0]

    agree(lambda f: jax.jit(gradients(scanned(f)))(scales, X, W))


def test_shards_sum_the_gradient_of_what_they_share():
    if (count := min(2, jax.device_count())) < 2:
        pytest.skip("needs two devices")
    mesh, rows = jax.sharding.Mesh(jax.devices()[:count], ("rows",)), jax.P("rows")
    specs = {"mesh": mesh, "in_specs": (jax.P(), rows, jax.P()), "out_specs": rows}
    agree(lambda f: jax.jit(gradients(jax.shard_map(f, **specs)))(0.5, X, W))
    agree(lambda f: f(0.5, jax.device_put(X, jax.NamedSharding(mesh, rows)), W))


def test_a_rule():
    def rule(g, y, a, x, w):
        slope = g * jnp.cos(a * x) * w
        return (slope * x).sum(), slope * a, (g * y / w).sum(0)

    agree(lambda f: jax.jit(gradients(f))(0.5, X, W), k.wave.function("y", vjp=rule))
    agree(lambda f: jax.jit(jax.grad(lambda x: gradients(f)(0.5, x, W)[1].sum()))(X), k.wave.function("y", vjp=rule))


def test_a_second_derivative_is_an_error():
    def loss(x):
        return wave(0.5, x, W).sum() + (x**3).sum()

    for outer in jax.jacfwd, jax.jacrev:
        for inner in jax.jacfwd, jax.jacrev:
            with pytest.raises(km.CompileError, match="`wave` has no second derivative"):
                jax.eval_shape(outer(inner(loss)), X)


def test_complex_gradients_follow_jax(x64):
    z = jnp.asarray(X[0] + 1j * X[1], "c16")

    def both_modes(f):
        return jax.jit(lambda c: (jax.vjp(f, c, z)[1](z**2), jax.jvp(f, (c, z), (1j, z**2))))(3 - 1j)

    agree(both_modes, k.rotate.function("y"), lambda c, z: c * z * z + z.conj())


def test_mutable_arrays_integers_and_structs(x64):
    x, advance = jnp.arange(1.0, 5), k.advance.function("steps")
    np.testing.assert_array_equal(jax.jit(advance)(x, x)[1], [1] * 4)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: advance(x, x)[0].sum()))(x), 1 + x)
    np.testing.assert_array_equal(jax.jit(lambda x: k.reverse.function()(*[x * 2] * 2))(x), [10] * 4)
    np.testing.assert_array_equal(jax.jit(k.bins.function("total"), static_argnames="B")(x[:0], B=2), [0, 0])
    assert x.tolist() == [1, 2, 3, 4]

    def total(stiffness, count, pull):
        return k.forces.function("y")(k.Spring(stiffness, count, x), pull, (2.0, 3), 2 * x).sum()

    by_stiffness, by_pull = jax.jit(jax.grad(total, (0, 2)))(1.5, 2, x[:2])
    assert (by_stiffness, by_pull.tolist()) == (20, [8, 4])


def test_scalars_keep_their_declared_type_without_x64(load):
    m = load("""
        #[kernel(over=N, requires=times > 0)]
        def k[N](a: f64, seed: u64, times: u8, x: Array[f32, N], y: MutArray[f32, N]):
            y[km.index()] = f32((a - 1) * 1e12) * x[km.index()] + f32(seed % 7) * times
    """)
    f, ones = m.k.function("y"), jnp.ones(2)
    np.testing.assert_allclose(jax.jit(lambda x: f(1 + 1e-12, 2**63, 1, x))(ones), 2, rtol=1e-3)
    gradient = jax.jit(jax.grad(lambda a, times: f(a, 0, times, ones).sum()))(1.0, 3)
    assert gradient.dtype == "f4" and gradient == pytest.approx(2e12)
    for times, message in (0, "requires times > 0"), (300, "out of range"):
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            jax.jit(lambda times: f(1.0, 0, times, ones))(times).block_until_ready()


def test_subnormal_numbers_survive_xla_s_threads():
    assert np.asarray(jax.jit(k.tiny.function("y"))(jnp.full(1, 1e-20))) == np.float32(1e-20) * np.float32(1e-20) > 0


def test_a_fault_gives_its_line(x64):
    gather, table = jax.jit(k.gather.function("y")), jnp.arange(4.0)
    with pytest.raises(
        (jax.errors.JaxRuntimeError, IndexError), match=r"(?s)index 7 is out.*line \d+.*table\[at\[i\]\]"
    ):
        gather(table, jnp.array([7], "i4")).block_until_ready()
        km.synchronize()  # on a GPU
    assert gather(table, jnp.array([3], "i4")) == 9


@pytest.mark.skipif(ON_GPU, reason="these back ends take arrays on the host")
@pytest.mark.parametrize("name", ["sanitize", "python"])
def test_other_back_ends(name):
    with km.backend(name):
        agree(lambda f: jax.jit(lambda *arguments: gradients(f)(*arguments))(0.5, X, W))
