"""Other libraries' GPU arrays. The stand-in runs only the work that a wait is entitled to, so bad ordering shows."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import raw_cuda
from raw_cuda import Floats

import kernelmacro as km

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


@pytest.fixture
def stream(backend):
    km.synchronize()  # which makes a context current
    return raw_cuda.new_stream()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


def test_a_launch_is_ordered_with_each_library_s_stream(backend, driver, script):
    script("""
        import contextlib, standin
        works()
        first, second = raw_cuda.new_stream(), raw_cuda.new_stream()
        for ours in (contextlib.nullcontext(), km.Stream()):
            with ours:
                x, y = raw_cuda.Floats(3, first).fill(1), raw_cuda.Floats(3, second).fill(10)
                mine = km.full(3, 100, "f4")
                waits = standin.has_gpu() or standin.counts().waits
                kernels.add(x, y)
                x.fill(2)
                kernels.add(mine, y)
                kernels.add(x, mine)
                assert waits is True or standin.counts().waits == waits
                assert x.tolist() == [2] * 3
                assert y.tolist() == [111] * 3
                assert mine.numpy().tolist() == [102] * 3
                on_host = np.ones(3, "f4")
                kernels.add(x.fill(7), on_host)
                assert on_host.tolist() == [8] * 3
    """)


def test_a_graph_captures_launches_on_any_stream(backend, driver, script):
    said = script("""
        km.synchronize()
        stream = raw_cuda.new_stream()
        x, y = raw_cuda.Floats(3, stream).fill(2), raw_cuda.Floats(3, stream).fill(0)
        kernels.poke(raw_cuda.Floats(1, stream), 0)  # leaves something held
        with raw_cuda.capturing(stream) as replay:
            print(error_of(kernels.add, x, y))  # the first launch, which loads its module
        print(y.tolist())
        replay(), replay()
        print(y.tolist())
    """).splitlines()
    assert said == ["None", "[0.0, 0.0, 0.0]", "[4.0, 4.0, 4.0]"]


def test_one_of_our_streams_can_be_captured_with_either_compiler(backend, driver, script):
    script("""
        x, y = km.full(3, 2, "f4"), km.zeros(3, "f4")
        theirs = raw_cuda.Floats(3, ctypes.c_void_p(1)).fill(3)  # on the default stream, as PyCUDA's arrays are
        with km.Stream() as stream:
            with raw_cuda.capturing(ctypes.c_void_p(stream.handle)) as replay:
                kernels.add(x, y)
                kernels.add(theirs, y)
            replay(), replay()
            assert y.numpy().tolist() == [10] * 3
            with raw_cuda.capturing(ctypes.c_void_p(stream.handle)) as replay:
                kernels.poke(x, 3)
            replay()
        assert error_of(km.synchronize).startswith("IndexError")
    """)


@pytest.mark.parametrize("finder", ["device", "read", "launch"])
def test_a_fault_on_a_foreign_stream_is_raised_once(kernels, stream, finder):
    x = Floats(3, stream)
    kernels.poke(x, 3)
    if finder != "device":
        x.tolist()
    with pytest.raises(IndexError):
        {"device": km.synchronize, "read": km.zeros(1, "f4").numpy, "launch": lambda: kernels.poke(x, 0)}[finder]()
    km.synchronize()


def test_a_foreign_array_lives_until_its_launch_ends_and_no_longer(kernels, stream):
    x = Floats(3, stream)
    alive = weakref.ref(x)
    kernels.poke(x, 0)
    del x
    gc.collect()
    assert alive()
    km.synchronize()
    assert not alive()


def test_strides_of_the_interface(kernels, stream):
    whole = Floats(6, stream).fill(0)
    view = Floats(1, stream, shape=(3,), strides=(-8,), data=(whole.address.value + 20, False))
    kernels.add(np.array([1, 2, 3], "f4"), view)
    assert whole.tolist() == [0, 3, 0, 2, 0, 1]
    kernels.add(np.zeros(0, "f4"), Floats(1, stream, shape=(0,), data=(0, False)))


def test_what_the_interface_cannot_lend(kernels, stream):
    on_host = np.zeros(3, "f4")
    for interface, reason in [
        ({"data": (Floats(3, stream).address.value, True)}, "read-only"),
        ({"data": (on_host.ctypes.data, False)}, "can reach"),
        ({"mask": object()}, "masked"),
        ({"typestr": ">f4"}, "byte order"),
        ({"typestr": "nonsense"}, "__cuda_array_interface__ is wrong"),
        ({"strides": (4, 4)}, "__cuda_array_interface__ is wrong"),
        ({"shape": (-1,)}, "__cuda_array_interface__ is wrong"),
    ]:
        with pytest.raises(km.ArgumentError, match=reason):
            kernels.poke(Floats(3, stream, **interface), 0)
    with km.backend("cpu"), pytest.raises(km.ArgumentError, match="GPU memory"):
        kernels.poke(Floats(3, stream), 0)


@pytest.mark.parametrize("lender", [OnlyDLPack, OldDLPack])
@pytest.mark.parametrize("dtype", [km.f32, km.bf16, km.f8e5m2])
def test_dlpack_both_ways(kernels, backend, lender, dtype):
    x, y = km.to_device(np.arange(4).astype(dtype)), km.zeros(8, dtype)
    with km.Stream():
        kernels.add(lender(x), OnlyDLPack(y[1::2]))
    assert y.numpy().astype(int).tolist() == [0, 0, 0, 1, 0, 2, 0, 3]


class CopyingDLPack(OnlyDLPack):
    def __init__(self, array, **forced):
        super().__init__(array)
        self.__dlpack__ = lambda **options: array.__dlpack__(**options | forced)


def test_a_capsule_that_may_not_be_the_array_s_own_memory_is_never_written(kernels, backend):
    x = km.full(3, 2, "f4")
    copied_to_host = CopyingDLPack(x, copy=None, dl_device=(1, 0), stream=None)
    copied_to_host.__dlpack_device__ = lambda: (1, 0)
    for lender, reason in [
        (OldDLPack(x), "read-only.*older than 1.0"),
        (CopyingDLPack(x, copy=True), "lends only a copy"),
        (copied_to_host, "lends only a copy"),
    ]:
        with pytest.raises(km.ArgumentError, match=reason):
            kernels.poke(lender, 0)
        kernels.add(lender, y := km.zeros(3, "f4"))
        assert y.numpy().tolist() == [2] * 3


def test_a_reversed_view_is_lent_only_as_a_copy(backend):
    x = km.to_device(np.arange(3, dtype="f4"))
    for ask in (x[::-1].__dlpack_device__, x[::-1].__dlpack__):
        with pytest.raises(BufferError, match="reversed"):
            ask()
    assert np.from_dlpack(x[::-1].copy(), device="cpu").tolist() == [2, 1, 0]


def test_a_capsule_orders_the_consumer_s_stream_and_keeps_the_memory(kernels, stream):
    x = km.full(3, 5, "f4")
    theirs = Floats(3, stream)
    theirs.address.value = x.address
    capsule = x.__dlpack__(stream=stream.value)
    del x
    km.full(3, 9, "f4")
    assert theirs.tolist() == [5] * 3
    km.synchronize()
    assert theirs.tolist() == [5] * 3
    del capsule


def test_dlpack_to_the_host_only_by_a_copy(backend):
    x = km.full(3, 5, "f4")
    assert np.from_dlpack(x, device="cpu").tolist() == [5] * 3
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, device="cpu", copy=False)


def test_gpuarrays_both_ways(backend, driver, script, write):
    write("points.kpy", """
        #[struct]
        class Point:
            mass: f32
            count: i64

        #[kernel(over=N)]
        def weigh[N](points: MutArray[Point, N]):
            points[km.index()].mass *= 2
    """)  # fmt: skip
    script("""
        import pycuda.autoinit, points
        from pycuda import gpuarray
        x, y = gpuarray.to_gpu(np.arange(6, dtype="f4")), gpuarray.zeros(3, "f4")
        with km.Stream():
            kernels.add(x[::2], y)
        assert y.get().tolist() == [0, 2, 4]
        records = gpuarray.to_gpu(np.array([(1.5, 7)], points.Point.dtype))
        points.weigh(records)
        assert records.get().tolist() == [(3, 7)]
        ours = km.full(3, 4, "f4")
        assert gpuarray.GPUArray(3, "f4", gpudata=ours.__cuda_array_interface__["data"][0]).get().tolist() == [4] * 3
    """)


@pytest.mark.parametrize("driver", ["pycuda"], indirect=True)
def test_the_pycuda_example_gives_numpy_s_counts_at_each_step(backend, driver, python):
    heat = (np.arange(1000) % 40 < 10).astype("f4")
    for _ in range(50):
        padded = np.pad(heat, 1, "edge")
        heat = heat + 0.25 * (padded[:-2] - 2 * heat + padded[2:])
    expected = np.bincount(np.minimum((heat * 8).astype(int), 7), minlength=8)
    said = python("-m", "kernelmacro", "run", Path(__file__).parents[4] / "examples/from_pycuda/after.kpy").stdout
    assert [line.partition(":")[2].strip() for line in said.splitlines()] == [str(expected)] * 3
