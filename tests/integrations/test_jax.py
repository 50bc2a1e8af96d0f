"""JAX runs in other processes, as its threads would upset the tests that fork."""

import ctypes
import shutil
from ctypes import POINTER, c_uint64, pointer
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import raw_cuda
import standin

import kernelmacro as km
from kernelmacro.functions.forms import Spec
from kernelmacro.integrations.jax import frames, handler

needs_jax = pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
HERE = Path(__file__).parent


@needs_jax
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_with_jax_itself(backend, python):
    if backend == "cuda" and not (standin.has_gpu() and find_spec("jax_plugins")):
        pytest.skip("needs a CUDA build of JAX on a real GPU")
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "jax_cases.py", JAX_PLATFORMS=backend, **flags)


@needs_jax
def test_a_built_package_needs_no_compiler(write, python, tmp_path):
    text = """
        #[kernel(over=N)]
        #[link(T=f32, gradients)]
        def cube[T: Float, N](a: T, x: Array[T, N], y: MutArray[T, N]):
            y[km.index()] = a * x[km.index()] ** 3
    """
    write("src/ops.kpy", text)
    python("-m", "kernelmacro", "build", "src/ops.kpy", "-o", "out", "--cpu")
    shutil.rmtree(tmp_path / "src")
    script = """import jax, ops, sys
from kernelmacro.integrations.jax import handler
handler.Site.run = None
print(jax.jit(jax.value_and_grad(lambda a, x: ops.cube.function("y")(a, x)[0], 1))(3.0, jax.numpy.full(1, 2.0))[1][0])
assert "kernelmacro.compiler" not in sys.modules"""
    bare = {"PYTHONPATH": "out", "PATH": "", "CXX": "", "KERNELMACRO_CACHE_DIR": str(tmp_path / "empty")}
    assert float(python("-c", script, JAX_PLATFORMS="cpu", **bare).stdout) == 36


class Xla:
    """Calls a handler as XLA does."""

    def __init__(self, function):
        self.call = ctypes.cast(function, ctypes.CFUNCTYPE(ctypes.c_void_p, POINTER(frames.Frame)))
        self.stream, self.errors, kinds = raw_cuda.new_stream(), [], dict(frames.Api._fields_)
        self.api = frames.Api(
            new_error=kinds["new_error"](self._new_error), get_stream=kinds["get_stream"](self._stream)
        )

    def _new_error(self, described):
        self.errors.append(described.contents.message.decode())
        return 1

    def _stream(self, query):
        query.contents.stream = self.stream.value

    def __call__(self, site, operands, results):
        def listed(kind, items):
            return {"count": len(items), "items": (POINTER(kind) * len(items))(*map(pointer, items))}

        parts = ([frames.Buffer(data=array.address) for array in arrays] for arrays in (operands, results))
        given, made = (frames.Buffers(**listed(frames.Buffer, buffers)) for buffers in parts)
        attributes = frames.Attributes(**listed(frames.Scalar, [frames.Scalar(value=pointer(c_uint64(site)))]))
        failed = self.call(frames.Frame(api=pointer(self.api), arguments=given, results=made, attributes=attributes))
        return self.errors.pop() if failed else None

    def wait(self):
        raw_cuda.call("cuStreamSynchronize", self.stream)


def site_of(function, *arguments):
    """A site whose operands are the arrays among the arguments, and whose result is `y`."""
    step, _, leaves, _ = function.bind(arguments, {})
    arrays = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, km.DeviceArray)}
    specs = {path: Spec(array.shape, array.dtype) for path, array in arrays.items()}
    specs["y",] = Spec(step.shapes[0], step.form.made["y",])
    buffers = {path: (number, spec) for number, (path, spec) in enumerate(specs.items())}
    constants = {path: leaf for path, leaf in leaves.items() if path not in arrays}
    return handler.Site(step.form, "cuda", constants, buffers, [p for p in arrays if not specs[p].shape]).register()


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("is_native", [True, False])
def test_the_cuda_handler(backend, is_native, monkeypatch):
    k, x, w = km.load(HERE.parent / "functions/functions.kpy"), np.arange(6.0).reshape(2, 3), np.arange(3.0)
    a, xs, ws, y = km.full((), 0.5), km.to_device(x), km.to_device(w), km.zeros((2, 3))
    xla, launches = Xla(handler.handler("cuda") if is_native else handler.PYTHON_HANDLER), []
    run = handler.Site.run
    monkeypatch.setattr(handler.Site, "run", lambda site, frame: launches.append(run(site, frame)))
    monkeypatch.setattr(km.DeviceArray, "item", lambda _: pytest.fail("a scalar passed through the host"))
    km.synchronize()
    for scale, operands in (a, [a, xs, ws]), (0.25, [xs, ws]):
        site = site_of(k.wave.function("y"), scale, xs, ws)
        assert xla(site, operands, [y]) is None
        xla.wait()
        np.testing.assert_allclose(y, np.sin(np.asarray(scale) * x) * w)
    assert len(launches) == (0 if is_native else 2)

    y.fill(0)
    km.synchronize()
    with raw_cuda.capturing(xla.stream) as replay:  # so it goes on XLA's stream, and never waits
        assert xla(site, [xs, ws], [y]) is None
    assert not y.numpy().any()
    replay()
    xla.wait()
    np.testing.assert_allclose(y, np.sin(0.25 * x) * w)

    at, out = km.to_device(np.array([7], "i4")), km.zeros(1)
    faulty = site_of(k.gather.function("y"), ws, at)
    km.synchronize()
    assert xla(faulty, [ws, at], [out]) is None
    xla.wait()
    assert "table[at[i]]" in xla(site, [xs, ws], [y])  # as for other launches, a later one raises it
    assert xla(faulty, [ws, at], [out]) is None
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        km.synchronize()
    assert "lowered in another process" in xla(12345, [], [])


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_the_native_handler_makes_tensor_maps(backend, load, monkeypatch):
    product = load("""
        #[kernel(over=(M, N), tile=(64, 64))]
        def product[M, N, K](scale: f32, a: Array[f16, M, K], b: Array[f16, K, N], y: MutArray[f32, M, N]):
            i, j = km.index()
            y[i, j] = scale * np.matmul(a[i], b[:, j], dtype=f32)
    """).product.function("y")
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype("f2") for shape in [(64, 128), (128, 64)])
    operands, y = [km.full((), 2, "f4"), km.to_device(a), km.to_device(b)], km.zeros((64, 64), "f4")
    site, xla = site_of(product, *operands), Xla(handler.handler("cuda"))
    (replay,) = handler._sites[site]._native.values()
    assert replay.map_count or standin.has_gpu()  # the stand-in is an sm_90
    monkeypatch.setattr(handler.Site, "run", None)
    km.synchronize()
    assert xla(site, operands, [y]) is None
    xla.wait()
    np.testing.assert_array_equal(y, 2 * a.astype("f4") @ b)
