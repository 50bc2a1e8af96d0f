"""The algorithms on PyTorch's and CuPy's GPU arrays: the real ones on a GPU, and their doubles on the stand-in."""

import gc
import sys
from contextlib import nullcontext

import gpu_libraries
import pytest
import standin

import kernelmacro as km
from kernelmacro import algorithms
from kernelmacro.runtime.device import frameworks

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
N = 70_000  # enough for a second round, which needs scratch memory


@pytest.fixture(params=["Torch", "CuPy"])
def lib(request, backend, monkeypatch):
    km.synchronize()  # which makes a context
    frameworks.stream_getter.cache_clear()
    library = getattr(gpu_libraries, request.param + ("" if standin.has_gpu() else "Double"))(monkeypatch)
    if not standin.has_gpu() and request.param == "CuPy":
        sys.modules["cupy"].empty = lambda shape, dtype: library.full(*shape, -1)
    elif not standin.has_gpu():
        monkeypatch.setattr(library.torch.Tensor, "new_empty", lambda _, shape, dtype: library.full(*shape, -1))
    yield library
    gc.collect()
    km.synchronize()
    frameworks.stream_getter.cache_clear()


@pytest.mark.parametrize("ours", [nullcontext, km.Stream])
def test_a_result_is_the_library_s_and_follows_its_stream(lib, ours):
    for stream in (0, lib.new_stream(), lib.new_stream()):
        with ours(), lib.on(stream):
            x = lib.full(N, 1)
            for value in (2, 3):
                lib.fill(x, value)
                total = algorithms.sum(x, keepdims=True)
                lib.fill(x, 0)
                assert type(total) is type(x) and lib.read(total) == {N * value}


def test_a_graph_captures_a_reduction_with_its_scratch_memory(lib):
    x, total = lib.full(N, 1), lib.full(1, 0)
    algorithms.sum(x, out=total, keepdims=True)
    with lib.capturing() as replay:
        algorithms.sum(x, out=total, keepdims=True)
    km.synchronize()
    for value in (2, 3):
        lib.fill(x, value)
        replay()
        assert lib.read(total) == {N * value}
