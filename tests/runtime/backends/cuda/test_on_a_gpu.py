"""What only a real GPU can show, as it needs more of these libraries than their doubles have."""

from pathlib import Path

import numpy as np
import pytest
import standin

import kernelmacro as km

pytestmark = [
    pytest.mark.skipif(not standin.has_gpu(), reason="needs PyTorch, CuPy and JAX on a real GPU"),
    pytest.mark.parametrize("backend", ["cuda"], indirect=True),
    pytest.mark.usefixtures("backend"),
]
LONG = 1 << 24  # so that work which is out of order really does overlap


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    return torch if torch.cuda.is_available() else pytest.skip("needs a CUDA build of PyTorch")


def test_pytorch_side_streams(kernels, torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.ones(LONG, device="cuda"), torch.zeros(LONG, device="cuda")
        for _ in range(10):
            kernels.add(x, y)
            y *= 2
        assert (y == 2046).all()


def test_pytorch_takes_a_device_array(kernels, torch):
    ours = km.full(LONG, 3, "f4")
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(ours)
        assert theirs.data_ptr() == ours.address
        assert (theirs == 3).all()


@pytest.mark.parametrize("driver", ["cuda-bindings"], indirect=True)
def test_a_pytorch_graph(torch, driver, script):
    script("""
        import torch
        x, y, graph = torch.ones(9, device="cuda"), torch.zeros(9, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            kernels.add(x, y)
        graph.replay(), graph.replay()
        assert y.tolist() == [2] * 9
    """)


def test_pytorch_s_backward_thread_launches(kernels, torch):
    def twice(ctx, x):
        out = x.detach().clone(memory_format=torch.contiguous_format)
        with km.backend("cuda"):
            kernels.add(x.detach(), out)
        return out

    class Twice(torch.autograd.Function):
        forward = backward = staticmethod(twice)

    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            x = torch.ones(LONG, device="cuda", requires_grad=True)
            Twice.apply(Twice.apply(x)).sum().backward()
            assert (x.grad == 4).all()


def test_a_pinned_tensor_may_change_after_its_launch(slow_copy, torch):
    host, y = torch.zeros(256).pin_memory(), torch.zeros(256, device="cuda")
    for value in (1, 2, 3):
        slow_copy(host.fill_(value), y)
        host.fill_(-1)
        assert (y == value).all()


def test_pytorch_captures_one_of_our_streams(kernels, torch):
    x, y, stream, graph = km.full(256, 1, "f4"), km.zeros(256, "f4"), km.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.ExternalStream(stream.handle)), stream:
        kernels.add(x, y), kernels.add(x, y)
    for _ in range(3):
        graph.replay()
    assert (y.numpy() == 6).all()


def test_an_exit_with_memory_lent_to_pytorch_and_cupy(torch, script):
    pytest.importorskip("cupy")
    script("""
        import cupy, torch
        ours = km.zeros(256, "f4")
        kernels.add(cupy.asarray(ours), torch.from_dlpack(km.zeros(256, "f4")))
        kernels.add(cupy.ones(256, "f4"), ours)
    """)


def test_a_function_of_cupy_s_arrays():
    cupy = pytest.importorskip("cupy")
    wave = km.load(Path(__file__).parents[3] / "functions/functions.kpy").wave.function("y")
    a, x, w = cupy.array(0.5), cupy.arange(6.0).reshape(2, 3), cupy.arange(3.0)
    with cupy.cuda.Stream(non_blocking=True):
        cupy.cuda.Device().synchronize()
        y, pullback = km.vjp(wave, a, x, w)
        cupy.testing.assert_allclose(y, cupy.sin(a * x) * w)
        cupy.testing.assert_allclose(pullback(cupy.ones_like(y))[2], cupy.sin(a * x).sum(0))


def test_cupy_both_ways(kernels):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.ones(2 * LONG, "f4")[::2], km.zeros(LONG, "f4")
        kernels.add(x, y)
        assert cupy.asarray(y).data.ptr == y.address
        assert (cupy.from_dlpack(y) == 1).all()


def test_cupy_s_reversed_and_overlapping_views(kernels):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.arange(8, dtype="f4"), cupy.zeros(8, "f4")
    for _ in range(2):
        kernels.add(x[::-1], y)
    assert y.tolist() == [14, 12, 10, 8, 6, 4, 2, 0]
    for arguments in [(x[::-1], x), (x, cupy.broadcast_to(y[:1], (8,)))]:
        with pytest.raises(km.ArgumentError, match="overlap"):
            kernels.add(*arguments)


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    return jax if jax.default_backend() == "gpu" else pytest.skip("needs a CUDA build of JAX")


def test_a_jax_array_outlives_its_launch_and_can_then_be_donated(slow_copy, jax):
    spoil = jax.jit(lambda a: a * 0 - 1, donate_argnums=0)
    spoil(jax.numpy.ones(256)).block_until_ready()
    for end in (lambda a: a.delete(), spoil):
        x, y = jax.numpy.ones(256) * 3, km.zeros(256, "f4")
        slow_copy(x, y, delay=5)
        others = end(x), [jax.numpy.full(256, -1.0) for _ in range(8)]
        assert (y.numpy() == 3).all(), others
    slow_copy(x := jax.numpy.ones(256) * 3, y)
    km.synchronize()
    spoil(x).block_until_ready()
    assert x.is_deleted()


def test_jax_is_read_after_its_work(kernels, jax):
    x, y = jax.numpy.ones(LONG) * 3, km.zeros(LONG, "f4")
    kernels.add(x, y)
    assert (np.asarray(jax.numpy.from_dlpack(y)) == 3).all()
    with pytest.raises(km.ArgumentError, match="read-only"):
        kernels.poke(x, 0)
