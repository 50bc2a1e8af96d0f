"""The forms that a tile's loops take on the host: packed products, transposes, and rows of totals."""

import os
import threading

import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernelmacro.model.targets import Target
from kernelmacro.model.variants import FIRST

rng = np.random.default_rng(14)
EXHAUSTIVE = bool(os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"))


def whole_numbers(shape, dtype, order="C"):
    """Their sums are exact in any order."""
    numbers = rng.integers(-3, 4, shape).astype(dtype)
    return np.repeat(numbers, 2, -1)[..., ::2] if order == "strided" else numbers.copy(order)


PRODUCTS = [("cpu", bfloat16, "f4", "C", "F", (26, 64)), ("sanitize", "i1", "i4", "C", "C", (40, 71))]
PRODUCTS += EXHAUSTIVE * [
    ("cpu", "f4", "f4", "C", "C", (128, 256)),
    ("cpu", "f8", "f8", "F", "F", (7, 5)),
    ("cpu", "f2", "f4", "strided", "strided", (1, 40)),
    ("cpu", "i1", "i1", "F", "F", (70, 130)),
    ("cpu", "i2", "i8", "C", "C", (40, 1)),
    ("cpu", "i1", "i4", "F", "C", (8, 21)),
    ("cpu", "c8", "c8", "C", "C", (8, 8)),
    ("cpu", "f4", "f4", "C", "C", (512, 512)),
]


@pytest.mark.parametrize(("backend", "given", "made", "left", "right", "tile"), PRODUCTS, indirect=["backend"])
def test_products(backend, load, given, made, left, right, tile):
    k = load(f"""
        #[kernel(over=(M, N), tile={tile})]
        def k[T, A, M, N, K](a: Array[T, M, K], b: Array[T, K, N], c: MutArray[A, M, N]):
            i, j = km.index()
            c[i, j] = np.matmul(a[i], b[:, j], dtype=A)
    """).k
    for m, n, depth in (75, 135, 300) if backend == "cpu" else (41, 20, 130), (2, 3, 128), (31, 17, 0):
        a, b = whole_numbers((m, depth), given, left), whole_numbers((depth, n), given, right)
        backing = np.full((m + 1, n + 1), 7, made)
        k(a, b, backing[:m, :n])
        assert (backing[:m, :n] == a.astype(made) @ b.astype(made)).all()
        assert (backing[m] == 7).all() and (backing[:, n] == 7).all()


def test_a_stack_of_products_with_gathered_rows(load):
    k = load("""
        #[kernel(over=(B, M), tile=(2, 16))]
        def k[B, M, R](a: Array[f32, B, R, 40], rows: Array[i32, M], w: Array[f32, 40, 12], c: MutArray[f32, B, M, 12]):
            s, i = km.index()
            c[s, i] = np.abs(a[s][:, rows[i]]) @ w
    """).k
    a, w, rows = whole_numbers((3, 9, 40), "f4"), whole_numbers((40, 12), "f4"), rng.integers(0, 9, 21).astype("i4")
    k(a, rows, w, c := np.zeros((3, 21, 12), "f4"))
    assert (c == abs(a[:, rows]) @ w).all()
    rows[20] = 9
    with pytest.raises(IndexError):
        k(a, rows, w, c)


@pytest.mark.parametrize("dtype", ["f4", *EXHAUSTIVE * ["u1", "f2", "f8", "c8", "c16"]])
def test_reading_across_rows(load, dtype):
    k = load("""
        #[allow(narrow_arithmetic)]
        #[kernel(over=H, tile=100)]
        def k[T, H, W](a: Array[T, H, W], b: Array[T, W, H], c: MutArray[T, W, H], d: MutArray[T, W, H]):
            i = km.index()
            c[:, i] = a[i].T + b[:, i]
            d.T[i] = a[i, ::-1]
    """).k
    a, b = whole_numbers((131, 77), dtype), whole_numbers((77, 131), dtype)
    k(a, b, c := np.zeros_like(b), d := np.zeros_like(b))
    assert (c == a.T + b).all() and (d == a[:, ::-1].T).all()


def test_reductions_down_columns(load):
    k = load("""
        #[kernel(over=C, tile=1500)]
        def k[R, C](x: Array[f32, R, C], v: Array[f32, R], out: MutArray[f32, 3, C]):
            j = km.index()
            out[0, j], out[1, j], out[2, j] = x[:, j].sum(axis=0), x[:, j].max(axis=0), v @ x[:, j]
    """).k
    x, v = whole_numbers((300, 1601), "f4"), whole_numbers(300, "f4")
    x[299, 1100] = np.nan
    k(x, v, out := np.zeros((3, 1601), "f4"))
    np.testing.assert_array_equal(out, [x.sum(0), x.max(0), v @ x])
    x = np.full((1 << 20, 2), 0.1, "f4")  # a plain sum would be 1% off
    k(x, x[:, 0].copy(), out := np.zeros((3, 2), "f4"))
    np.testing.assert_allclose(out[:, 1], [0.1 * len(x), 0.1, 0.01 * len(x)], rtol=1e-5)


def test_large_arrays_need_no_room_on_the_callers_stack(load):
    k = load("""
        #[device]
        def turned(part):
            square = part + 1.0
            square[0] = square[-1]
            return square.T + square

        #[kernel(over=1, tile=1)]
        def k[T: Float](x: MutArray[T, 256, 256]):  # generic, since no GPU could hold it
            x[:] = turned(turned(x))
    """).k
    x = whole_numbers((256, 256), "f8")
    expected = x
    for _ in range(2):
        square = expected + 1
        square[0] = square[-1]
        expected = square.T + square
    k(x.copy())  # the compiler itself needs more stack
    before = threading.stack_size(256 * 1024)
    try:
        (thread := threading.Thread(target=k, args=[x])).start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert (x == expected).all()


def test_a_row_is_remembered_only_while_it_stays_the_same(load):
    k = load("""
        #[kernel(over=R, tile=None)]
        def k[R, C](x: Array[f32, R, C], y: MutArray[f32, R, C], z: MutArray[f32, R, C]):
            r = km.index()
            shift = x[r, 0]
            total = np.exp(x[r] - shift).sum()
            shift += 1
            y[r] = np.exp(x[r] - shift) / total
            total = np.exp(y[r]).sum()
            y[r, 0] = 2
            z[r] = np.exp(y[r]) / total
    """).k
    x = rng.normal(size=(2, 50)).astype("f4")
    k(x, y := np.zeros_like(x), z := np.zeros_like(x))
    expected = np.exp(x - 1) / np.exp(x).sum(1, keepdims=True)
    total = np.exp(expected).sum(1, keepdims=True)
    expected[:, 0] = 2
    np.testing.assert_allclose([y, z], [expected, np.exp(expected) / total], rtol=1e-5)


def test_the_code_does_not_grow_with_a_small_tile(load):
    k = load("""
        #[kernel(over=R, tile=SIZE)]
        def k[R, C](x: Array[f32, R, C], y: MutArray[f32, R], SIZE: Comptime[int]):
            r = km.index()
            sums = (x[r] * x[r]).sum(axis=1)
            y[r] = sums - sums.max()
    """).k
    small, large = (len(source_for_the_host(k.link(SIZE=size)).splitlines()) for size in (48, 480))
    assert small < 1.1 * large


def source_for_the_host(k):
    return k._family.instance(k._full_bindings(), k._description.compiler_options(), FIRST, Target("cpu")).source
