"""Each row's C++ does what the tables say, against NumPy. All the kernels share one cubin."""

import os
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from raw_kernels import PADDING, Boxes, run, with_helpers

from kernelmacro.compiler.tiles import instructions, rows
from kernelmacro.compiler.tiles.instructions import MMA, SIZES, WGMMA, Panels, find_wgmma
from kernelmacro.toolchain import gpu

DTYPES = {"f16": "f2", "tf32": "f4", "s8": "i1", "u8": "u1", "s32": "i4", "f32": "f4", "f64": "f8"}
DTYPES |= {"bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
CPP = {"u32": "unsigned", "i32": "int", "f32": "float", "f64": "double"}
# The form, whether A is in registers, whether A and B are transposed, and the swizzle.
WARPGROUP_CASES = [
    (find_wgmma("f32", "bf16", "bf16", 40), False, False, False, 16),
    (find_wgmma("f32", "f16", "f16", 24), False, True, True, 16),
    (find_wgmma("f16", "f16", "f16", 32), True, False, True, 32),
    (find_wgmma("f32", "bf16", "bf16", 64), False, True, False, 64),
    (find_wgmma("f32", "tf32", "tf32", 8), True, False, False, 128),
    (find_wgmma("f32", "e4m3", "e5m2", 16), False, False, False, 32),
    (find_wgmma("s32", "u8", "s8", 48), True, False, False, 64),
]
MATRICES = [(count, transposed) for count in (1, 2, 4) for transposed in (False, True)]


def items(name, count):
    return ", ".join(f"{name}[{count} * t + {n}]" for n in range(count))


def kernel(name, parameters, body):
    return f'extern "C" __global__ void {name}({parameters}) {{\nconst int t = threadIdx.x;\n{body}\n}}\n'


def product_kernel(name, form, parameters, body):
    of, count = CPP[rows.register_type(form.d, is_sum=True)], form.d_registers
    keep = f"for (int n = 0; n < {count}; n++) sums[{count} * t + n] = d[n];"
    body = f"{of} d[] = {{{items('sums', count)}}};\n{body}\n{keep}"
    return kernel(name, f"{of}* sums, {parameters}", body)


def mma_kernel(form):
    of, name = CPP[rows.register_type(form.a)], rows.mma(form)
    call = f"km::{name}(d, {items('a', form.a_registers)}, {items('b', form.b_registers)});"
    return product_kernel(name, form, f"{of}* a, {of}* b", call)


def wgmma_kernel(name, form, in_registers, transposed_a, transposed_b, span):
    row = rows.wgmma(form, a_in_registers=in_registers, transposed_a=transposed_a, transposed_b=transposed_b)
    a = f"{panels_of(form, 64, transposed_a, span).descriptor(transposed_a)}ull + base / 16"
    b = f"{panels_of(form, form.n, transposed_b, span).descriptor(transposed_b)}ull + (base + 8192) / 16"
    body = f"""
        const unsigned base = memory_address(), held[] = {{{items("a", 4)}}};
        for (int at = 16 * t; at < 16384; at += 2048) km::cp_async<16>(base + at, image + at, 16);
        km::cp_async_commit(), km::cp_async_wait<0>(), km::fence_proxy_async(), km::named_barrier_sync(1, 128);
        km::pin_registers<{form.d_registers}>(d), km::wgmma_fence();
        km::{row}(d, {"held" if in_registers else a}, {b}, true);
        km::wgmma_commit(), km::wgmma_wait<0>(), km::pin_registers<{form.d_registers}>(d);"""
    return product_kernel(name, form, "unsigned* a, char* image", body)


def matrix_kernel(count, transposed):
    """Loads from the first 512 bytes, and stores in the next."""
    body = f"""
        unsigned base = memory_address(), d[{count}];
        auto chunks = (uint4*)memory();
        chunks[t] = image[t], chunks[32 + t] = {{}}, __syncwarp();
        km::{rows.ldmatrix(count, transposed)}(d, base + 16 * t);
        km::{rows.stmatrix(count, transposed)}(base + 512 + 16 * t, {", ".join(f"d[{n}]" for n in range(count))});
        __syncwarp(), image[t] = chunks[32 + t];
        for (int n = 0; n < {count}; n++) held[{count} * t + n] = d[n];"""
    return kernel(f"matrices_{count}_{transposed}", "uint4* image, unsigned* held", body)


def box_kernel(rank):
    """Moves a box from one array to another, and shows how it lay in shared memory."""
    body = f"""
        const unsigned base = memory_address(), barrier = base + bytes;
        km::mbarrier_init(barrier, 1), km::fence_proxy_async(), km::mbarrier_expect_tx(barrier, bytes);
        km::{rows.tensor_load(rank)}(&from, {items("corners", rank)}, base, barrier);
        km::mbarrier_arrive(barrier), km::mbarrier_wait(barrier, 0), km::mbarrier_invalidate(barrier);
        km::{rows.tensor_store(rank)}(&to, {items(f"(corners + {rank})", rank)}, base);
        for (int n = 0; n < bytes; n++) image[n] = memory()[n];
        km::tensor_store_commit(), km::tensor_store_wait<0>();"""
    maps = "const __grid_constant__ km::TensorMap from, const __grid_constant__ km::TensorMap to"
    return kernel(f"box_{rank}", f"{maps}, int* corners, char* image, int bytes", body)


SMALL_THINGS = """
    __shared__ unsigned first[3];
    first[0] = 1;
    const unsigned base = memory_address();
    km::cp_async<4>(base, x, 3), km::cp_async<8>(base + 8, x, 5), km::cp_async<16>(base + 16, x, 0);
    km::cp_async<4>(base + 4, x + 1, 4), km::cp_async_commit(), km::cp_async_wait<0>();
    for (int n = 0; n < 8; n++) out[n] = ((unsigned*)memory())[n];
    out[8] = km::pack_f16(1, -2), out[9] = km::pack_bf16(1, -2), out[10] = km::round_tf32(1 + 0x1p-11f);
    out[11] = base % 1024, out[12] = km::shared_address(first) < base;"""


@cache
def module():
    text = "".join(
        [
            *map(mma_kernel, MMA),
            *(wgmma_kernel(f"warpgroup_{n}", *case) for n, case in enumerate(WARPGROUP_CASES)),
            *(matrix_kernel(*case) for case in MATRICES),
            *map(box_kernel, range(1, 6)),
            kernel("small_things", "unsigned* x, unsigned* out", SMALL_THINGS),
        ]
    )
    return with_helpers(text)


def launch(name, threads, *arguments):
    run(module(), "sm_90a", name, [1], threads, 16384 + PADDING, *arguments)


def operands(form):
    """Small integers, so that every sum is exact."""
    rng = np.random.default_rng(form.n + form.k)
    shapes = {"a": (form.m, form.k), "b": (form.k, form.n), "d": (form.m, form.n)}
    types = {what: getattr(form, what) for what in shapes}
    ranges = {"u8": (0, 256), "s8": (-128, 128)}
    return [rng.integers(*ranges.get(types[w], (-7, 8)), shapes[w]).astype(DTYPES[types[w]]) for w in shapes]


def in_registers(form, what, matrix):
    element = getattr(form, f"{what}_element")
    return np.array([matrix[element(t, v)] for t in range(form.threads) for v in range(matrix.size // form.threads)])


def panels_of(form, outer, transposed, span):
    return Panels(form.k if transposed else outer, span)


@pytest.mark.parametrize("form", MMA, ids=rows.mma)
def test_mma(cuda, form):
    a, b, d = operands(form)
    launch(
        rows.mma(form), 32, sums := in_registers(form, "d", d), in_registers(form, "a", a), in_registers(form, "b", b)
    )
    assert sums.tolist() == in_registers(form, "d", d + a.astype("f8") @ b.astype("f8")).tolist()


@pytest.mark.parametrize("number", range(len(WARPGROUP_CASES)))
def test_wgmma(cuda, number):
    form, _, transposed_a, transposed_b, span = WARPGROUP_CASES[number]
    a, b, d = operands(form)
    image = np.full(16384, 255, "u1")
    for start, matrix, transposed in ((0, a, transposed_a), (8192, b.T, transposed_b)):
        panels = panels_of(form, len(matrix), transposed, span)
        for place, byte in np.ndenumerate(np.ascontiguousarray(matrix.T if transposed else matrix).view("u1")):
            image[start + panels.offset(*place)] = byte
    launch(f"warpgroup_{number}", 128, sums := in_registers(form, "d", d), in_registers(form, "a", a), image)
    assert sums.tolist() == in_registers(form, "d", d + a.astype("f8") @ b.astype("f8")).tolist()


@pytest.mark.parametrize(("count", "transposed"), MATRICES)
def test_ldmatrix_and_stmatrix(cuda, count, transposed):
    given, held = np.arange(1, 257, dtype="u2").reshape(32, 8), np.zeros((32, 2 * count), "u2")
    launch(f"matrices_{count}_{transposed}", 32, image := given.copy(), held)
    assert all(
        held[place] == given[instructions.matrix_element(*place, transposed)] for place in np.ndindex(held.shape)
    )
    assert np.array_equal(image[: 8 * count], given[: 8 * count]) and not image[8 * count :].any()


@pytest.mark.parametrize(
    ("rank", "span", "dtype"), [(1, 16, "u8"), (2, 128, "u2"), (3, 64, "u1"), (4, 32, "u4"), (5, 16, "u2")]
)
def test_a_box_is_filled_with_zeros_swizzled_and_clipped(cuda, rank, span, dtype):
    chunk = 16 // np.dtype(dtype).itemsize
    width = span // 16 * chunk
    shape, box = (3, 2, 3, 7, width + chunk)[-rank:], (2, 2, 2, 8, width)[-rank:]
    corner, target = (2, -1, 0, -2, 2 * chunk if span > 16 else chunk)[-rank:], (2, 0, 1, 3, chunk)[-rank:]
    source, result = np.random.default_rng(0).integers(1, 200, shape).astype(dtype), np.full(shape, 201, dtype)
    tile = np.pad(source, [(2, size) for size in box])[
        tuple(slice(2 + at, 2 + at + n) for at, n in zip(corner, box, strict=True))
    ]
    expected = np.pad(result, [(0, size) for size in box])
    expected[tuple(slice(at, at + n) for at, n in zip(target, box, strict=True))] = tile
    corners, image = np.array(corner[::-1] + target[::-1], "i4"), np.zeros(tile.nbytes, "u1")
    launch(f"box_{rank}", 1, Boxes(source, box, span), Boxes(result, box, span), corners, image, tile.nbytes)
    assert np.array_equal(result, expected[tuple(map(slice, shape))])
    in_rows = tile.copy().view("u1").reshape(-1, span)
    assert all(image[Panels(len(in_rows), span).offset(*place)] == byte for place, byte in np.ndenumerate(in_rows))


def test_short_copies_conversions_and_addresses(cuda):
    launch("small_things", 1, np.array([0x04030201, 0x08070605, 9, 9], "u4"), out := np.zeros(13, "u4"))
    assert out[:8].tolist() == [0x030201, 0x08070605, 0x04030201, 5, 0, 0, 0, 0]
    assert out[8:9].view("f2").tolist() == out[9:10].view(ml_dtypes.bfloat16).tolist() == [1, -2]
    assert out[10:11].view("f4") == 1 + 2**-10 and out[11:].tolist() == [0, 1]


@pytest.mark.skipif(not os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"), reason="it compiles every form of wgmma")
def test_every_form_compiles_with_every_compiler(cuda):
    cases = [(form, form.n % 16 == 0, False, SIZES[form.b] == 2, 128) for form in WGMMA]
    text = "".join(wgmma_kernel(f"form_{n}", *case) for n, case in enumerate(cases))
    for compiler in gpu.compilers():
        assert compiler.compile(module(), "sm_90a", "cubin").image
    assert "serialized" not in gpu.compilers()[0].compile(with_helpers(text), "sm_90a", "cubin").log
