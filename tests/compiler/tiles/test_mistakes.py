"""The stand-in refuses each misuse of a tile instruction. test_twins.py has the missing waits and barriers."""

from functools import cache

import numpy as np
import pytest
import raw_kernels
import standin
from raw_kernels import PADDING, Boxes, with_helpers

from kernelmacro.compiler.tiles import rows
from kernelmacro.compiler.tiles.instructions import Panels, find_wgmma
from kernelmacro.runtime.backends.cuda import tensor_maps
from kernelmacro.runtime.backends.cuda.libcuda import DriverError

LDMATRIX, LOAD, STORE = (f"km::{name}" for name in (rows.ldmatrix(4), rows.tensor_load(2), rows.tensor_store(2)))
WGMMA = f"km::{rows.wgmma(find_wgmma('f32', 'bf16', 'bf16', 8), a_in_registers=True)}"
B = f"{Panels(8).descriptor()}ull + base / 16"
FINISH = "km::wgmma_commit(), km::wgmma_wait<0>();"
BARRIER = "if (t) return; km::mbarrier_init(bar, 1), km::fence_proxy_async();"
MISTAKES = {
    f"{LDMATRIX}(r, base + 8);": "multiple of 16",
    f"{LDMATRIX}(r, base + 4096);": "outside shared memory",
    f"if (t % 32 < 31) {LDMATRIX}(r, base);": "all 32 lanes",
    f"if (t % 2) {LDMATRIX}(r, base); else km::{rows.ldmatrix(4, True)}(r, base);": "different instructions",
    f"words[t] = t; {LDMATRIX}(r, base + t / 32 * 128 + t % 8 * 16);": "races with a write",
    "words[t] = t; x[t] = words[t ^ 1];": "races with",
    "x[t] = words[1024];": "outside shared memory",
    "km::cp_async<16>(base + 16 * t, x + 1, 16);": "source that is a multiple of 16",
    "km::cp_async<4>(base + 4 * t, x, 4); x[t + 1] = words[t];": "load .* before the wait for a copy",
    "km::cp_async<4>(base + 4 * t, x + t, 4), km::cp_async_commit(); x[t]++, km::cp_async_wait<0>();": "changed",
    "km::mbarrier_arrive(bar);": "not initialised",
    f"{BARRIER} km::mbarrier_arrive(bar), km::mbarrier_wait(bar, 1);": "deadlock.*lacks 1 arrivals",
    f"{BARRIER} km::mbarrier_arrive_expect_tx(bar, 512), {LOAD}(&map, 0, 0, base, bar), km::mbarrier_wait(bar, 0);": (
        "deadlock.* -512 bytes"
    ),
    f"{BARRIER} {LOAD}(&map, 0, 0, base, bar), km::mbarrier_arrive(bar);": "too few bytes",
    f"{BARRIER} {LOAD}(&map, 0, 0, base + 128, bar);": "multiple of 1024",
    f"{BARRIER} {LOAD}(&map, 1, 0, base, bar);": "box must start at a multiple of 16",
    f"{BARRIER} {LOAD}(x, 0, 0, base, bar);": "not made by",
    f"{BARRIER} {LOAD}(&map, 0, 0, base, bar);": "ended before the wait for a tensor load",
    f"{BARRIER} words[512] = 0;": "touches an mbarrier",
    f"if (t) return; {STORE}(&map, 0, 0, base), km::tensor_store_commit(), x[0] = 1; km::tensor_store_wait<0>();": (
        "destination .* changed"
    ),
    "if (t < 64) km::named_barrier_sync(1, 96);": "deadlock.*named barrier 1",
    "km::named_barrier_arrive(1, 64 + t / 32 * 32);": "disagree on its size",
    f"if (t < 96) {{ km::wgmma_fence(), {WGMMA}(d, r, {B}, true), {FINISH} }}": "did not all run the same",
    f"km::wgmma_fence(), {WGMMA}(d, r, {B} + t / 32 * 2, true), {FINISH}": "differs among the warps",
    f"km::wgmma_fence(), {WGMMA}(d, r, {B} + 8, true), {FINISH}": "inside its swizzle",
    f"km::wgmma_fence(), {WGMMA}(d, r, {B}, true), {LDMATRIX}(r, base), {FINISH}": "register is touched",
    f"words[t] = 0, __syncthreads(), km::wgmma_fence(), {WGMMA}(d, r, {B}, true), {FINISH}": "no proxy fence",
    "km::claim_registers<256>();": "deadlock.*registers",
}
# With the conflicts of `ldmatrix`, `stmatrix` and `cp.async`, in all four warps.
ALLOWED = {
    f"{LDMATRIX}(r, base + t % 8 * 128);": [4 * 4 * 7, 0, 0],
    f"km::{rows.stmatrix(1)}(base + t / 32 * 256 + t % 8 * 32, 0);": [0, 4, 0],
    "km::cp_async<4>(base + 8 * t, x, 4), km::cp_async_commit(), km::cp_async_wait<0>();": [0, 0, 4],
    "words[0] = 0, __syncthreads(), atomicAdd(words, 1), __syncthreads(), x[t] = words[0];": [0, 0, 0],
    "words[t] = t, __syncwarp(), x[t] = words[t ^ 1];": [0, 0, 0],
    "if (t < 32) words[t] = t, km::named_barrier_arrive(2, 128); "
    "else km::named_barrier_sync(2, 128), x[t] = words[0];": [0, 0, 0],
}
BODIES = [*MISTAKES, *ALLOWED]


@cache
def module():
    text = "".join(
        f"""extern "C" __global__ void __launch_bounds__(128, 4)
        k{n}(const __grid_constant__ km::TensorMap map, unsigned* x) {{
            const unsigned t = threadIdx.x, base = memory_address(), bar = base + 2048;
            unsigned r[4] = {{}}, *words = (unsigned*)memory();
            float d[4] = {{}};
            {body}
        }}\n"""
        for n, body in enumerate(BODIES)
    )
    return with_helpers(text)


def launch(body):
    x = np.zeros((8, 32), "u4")
    raw_kernels.run(module(), "sm_90a", f"k{BODIES.index(body)}", [1], 128, 4096 + PADDING, Boxes(x, (8, 32), 128), x)


@pytest.mark.parametrize("body", MISTAKES, ids=MISTAKES.values())
def test_a_mistake_is_reported(strict, body):
    with pytest.raises(DriverError, match=MISTAKES[body]):
        launch(body)


@pytest.mark.parametrize("body", ALLOWED, ids=range(len(ALLOWED)))
def test_right_code_runs_and_its_bank_conflicts_are_counted(strict, body):
    standin.take_tile_counts()
    launch(body)
    counts = standin.take_tile_counts()
    assert [counts[f"{kind}_conflicts"] for kind in ("ldmatrix", "stmatrix", "cp_async")] == ALLOWED[body]


@pytest.mark.parametrize(
    "change",
    [
        {"address": 4104},
        {"shape": (0, 64)},
        {"strides": (136, 2)},
        {"box": (257, 64)},
        {"box": (8, 4), "span": 16},
        {"span": 64},
    ],
)
def test_the_driver_refuses_a_bad_tensor_map(cuda, change):
    good = {"address": 4096, "itemsize": 2, "shape": (9, 64), "strides": (128, 2), "box": (8, 64), "span": 128}
    with raw_kernels.context("sm_90"):
        assert len(tensor_maps.encode(**good)) == tensor_maps.SIZE
        with pytest.raises(DriverError, match=r"CUDA error 1\)"):
            tensor_maps.encode(**good | change)
        with pytest.raises(ValueError, match="contiguous last axis"):
            tensor_maps.encode(**good | {"strides": (256, 4)})


def test_each_architecture_has_only_its_own_instructions_and_shared_memory(stand_in, python):
    text = f'extern "C" __global__ void k(unsigned* x) {{ {LDMATRIX}(x + 4 * threadIdx.x, memory_address()); }}'
    fence = 'extern "C" __global__ void k() { km::wgmma_fence(); }'
    program = f"""if True:
        import sys
        sys.path.insert(0, {str(standin.HERE.parent)!r})
        import numpy as np, pytest, raw_kernels
        from ctypes import c_void_p
        from kernelmacro.runtime.backends.cuda import libcuda, tensor_maps
        from kernelmacro.toolchain import gpu
        text, x = {with_helpers(text)!r}, np.zeros(128, "u4")
        raw_kernels.run(text, "sm_75", "k", [1], 32, 64 << 10, x)
        assert (x == 0xFFFFFFFF).all()
        with pytest.raises(libcuda.DriverError, match="too much shared memory"):
            raw_kernels.run(text, "sm_75", "k", [1], 32, 65 << 10, x)
        ptx = gpu.compilers()[0].compile({with_helpers(fence)!r}, "sm_90a", "ptx").image
        for arch in ("sm_75", "sm_100"):
            with raw_kernels.context(arch), pytest.raises(libcuda.DriverError, match="is for sm_90"):
                libcuda.get(c_void_p, "cuModuleLoadData", ptx)
        with raw_kernels.context("sm_75"), pytest.raises(libcuda.DriverError, match="need sm_90"):
            tensor_maps.encode(4096, 4, [4], [4], [4])
    """
    python("-c", program, STANDIN_DEVICES="75,100")
