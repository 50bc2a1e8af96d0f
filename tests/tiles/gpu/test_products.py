"""Products of tiles on a GPU. The operands are small whole numbers, so the results are exactly NumPy's."""

import numpy as np
import pytest
import standin
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import kernelmacro as km

rng = np.random.default_rng(13)

MATMUL = """
    #[kernel(over=(M, N), tile={tile}, {options})]
    def k[T, U, S, M, N, K](a: Array[T, M, K], b: Array[U, K, N], c: MutArray[S, M, N]):
        i, j = km.index()
        c[i, j] = np.matmul(a[i], b[:, j], dtype=S)
"""


def whole(*shape, of=bfloat16):
    return rng.integers(0 if of == "u1" else -3, 4, shape).astype(of)


def transposed(array):
    """An array of the host's would become contiguous on its way."""
    return km.to_device(array.T.copy()).T


def exact(a, b):
    return a.astype("f8") @ b.astype("f8")


def tile_counts(launch):
    """None on a real GPU."""
    if standin.has_gpu():
        return launch()
    standin.take_tile_counts()
    launch()
    return standin.take_tile_counts()


def test_any_layout_is_right_and_an_aligned_one_has_no_bank_conflict(arch, load):
    k = load(MATMUL.format(tile=(128, 64), options="")).k
    a, b, c = whole(264, 328), whole(328, 200), np.zeros((264, 200), "f4")
    for left, right in (a, b), (transposed(a), transposed(b)):
        counts = tile_counts(lambda: k(left, right, c))  # noqa: B023
        assert (c == exact(a, b)).all()
        if counts and arch >= 80:
            assert counts["wgmma" if arch == 90 else "mma"] and bool(counts["tensor_copies"]) == (arch == 90)
            assert counts["ldmatrix_conflicts"] == counts["cp_async_conflicts"] == 0
    for left, right in (
        (np.s_[:130, :0], np.s_[:0, :8]),
        (np.s_[9::-1], np.s_[:, :72]),
        (np.s_[:9, 1:140:2], np.s_[:70, 3:70]),
    ):
        expected = exact(a[left], b[right])
        k(km.to_device(a)[left], km.to_device(b)[right], c := np.ones(expected.shape, "f4"))
        assert (c == expected).all()


@pytest.mark.parametrize(
    ("left", "right", "sums", "instruction"),
    [
        ("f2", "f2", "f4", "f16"),
        (float8_e4m3fn, float8_e5m2, "f4", "mma"),
        ("i1", "u1", "i4", "s8.u8"),
        (bfloat16, "i1", "f4", "bf16"),
        ("f8", "f8", "f8", "f64"),
        ("f4", "f4", "f4", "tf32"),
    ],
)
@pytest.mark.gpu(0)
def test_each_type_has_its_instruction(arch, load, left, right, sums, instruction):
    k = load(MATMUL.format(tile=(64, 48), options='fast_math=("tf32",)')).k
    a, b, c = whole(70, 272, of=left), whole(272, 64, of=right), np.zeros((70, 64), sums)
    k(a, transposed(b), c)
    assert (c == exact(a, b)).all()
    linked = k.link(T=a.dtype.type, U=b.dtype.type, S=c.dtype.type)
    assert instruction in linked.report(f"sm_{max(arch, 80)}", "b=transposed").tensor_cores


@pytest.mark.parametrize(("tile", "block"), [((40, 24), 100), ((192, 80), 384), ((3, 50), 32)])
@pytest.mark.gpu(0)
def test_odd_tiles_and_blocks(arch, load, tile, block):
    k = load(MATMUL.format(tile=tile, options=f"block={block}")).k
    a, b, c = whole(200, 72), whole(72, 88), np.zeros((200, 88), "f4")
    k(a, b, c)
    assert (c == exact(a, b)).all()


def test_a_sum_sees_nothing_past_its_slice(arch, load):
    k = load("""
        #[kernel(over=G, tile=None)]
        def k[G, K](a: Array[f16, K, 64], b: Array[f16, K, 64], ends: Array[i32, G + 1], c: MutArray[f32, G, 64, 64]):
            g = km.index()
            total = np.zeros((64, 64), f32)
            for t in km.tiles(ends[g] + 1, ends[g + 1], 32):
                total += np.matmul(a[t].T, b[t], dtype=f32)
            c[g] = total
    """).k
    a, b, ends = whole(300, 64, of="f2"), whole(300, 64, of="f2"), np.array([0, 7, 8, 41, 250, 299], "i4")
    a[ends] = b[ends] = np.nan
    k(a, b, ends, c := np.ones((5, 64, 64), "f4"))
    for g, result in enumerate(c):
        assert (result == exact(a[ends[g] + 1 : ends[g + 1]].T, b[ends[g] + 1 : ends[g + 1]])).all()


def test_gathered_operands_and_their_faults(arch, load):
    k = load("""
        #[kernel(over=(M, N), tile=(64, 64))]
        def k[M, N, K, V, E](
            rows: Array[i32, M], experts: Array[i32, M], x: Array[km.bf16, V, K], w: Array[km.bf16, E, K, N],
            divisors: Array[i32, N], y: MutArray[i32, M, N],
        ):
            i, j = km.index()
            sums = x[rows[i]] @ w[experts[i.start], :, j]
            y[i, j] = sums.astype(i32) // divisors[j]
    """).k
    x, w, y = whole(50, 328), whole(3, 328, 136), np.zeros((330, 136), "i4")
    good = rng.integers(0, 50, 330, "i4"), np.arange(330, dtype="i4") // 64 % 3, np.full(136, 2, "i4")
    for which, place, value, error, line in (
        (0, 70, 50, IndexError, 8),
        (1, 128, 3, IndexError, 8),
        (2, 3, 0, ZeroDivisionError, 9),
    ):
        rows, experts, divisors = bad = [each.copy() for each in good]
        bad[which][place] = value
        with pytest.raises(error) as fault:
            k(rows, experts, x, w, divisors, y)
        assert fault.value.lineno == line
    rows, experts, divisors = good
    k(rows, experts, x, w, divisors, y)
    assert (y == exact(x[rows, None], w[experts])[:, 0] // 2).all()


def test_products_feed_each_other_on_either_side(arch, load):
    k = load("""
        #[kernel(over=N, tile=64)]
        def k[N, M](
            q: Array[km.bf16, M, 32], keys: Array[km.bf16, N, 32],
            of_q: MutArray[f32, M, 32], of_keys: MutArray[f32, N, 32]
        ):
            j = km.index()
            total = np.zeros(keys[j].shape, f32)
            for i in km.tiles(M, 64):
                s = np.clip(q[i] @ keys[j].T, -4, 4).astype(km.bf16)
                total += s.T @ q[i]
                of_q[i] += s @ keys[j]
            of_keys[j] = total
    """).k
    q, keys = whole(200, 32), whole(100, 32)
    k(q, keys, of_q := np.zeros(q.shape, "f4"), of_keys := np.zeros(keys.shape, "f4"))
    s = np.clip(exact(q, keys.T), -4, 4)
    assert (of_q == exact(s, keys)).all() and (of_keys == exact(s.T, q)).all()


@pytest.mark.gpu(0)
def test_a_product_with_a_whole_axis_is_streamed_through_the_tensor_cores(arch, load):
    k = load("""
        #[kernel(over=M, tile=48)]
        def k[M, N, K](
            x: Array[km.bf16, M, K], w: Array[km.bf16, N, K], y: MutArray[f32, M, N], z: MutArray[f32, M, 16]
        ):
            i = km.index()
            s = x[i] @ w.T
            y[i] = s - s.max(axis=1, keepdims=True)
            z[i] = np.sign(s).astype(km.bf16) @ w[:, :16]
    """).k
    x, w, y, z = whole(60, 72), whole(300, 72), np.zeros((60, 300), "f4"), np.zeros((60, 16), "f4")
    k(x, w, y, z)
    s = exact(x, w.T)
    assert (y == s - s.max(axis=1, keepdims=True)).all() and (z == exact(np.sign(s), w[:, :16])).all()
    assert k.ptx("sm_80").count("fma.") == 0 and "mma" in k.report("sm_80").tensor_cores


@pytest.mark.gpu(0)
def test_a_part_of_a_product_can_be_changed(arch, load):
    k = load("""
        #[kernel(over=(M, N), tile=(64, 64))]
        def k[M, N, K](a: Array[km.bf16, M, K], b: Array[km.bf16, K, N], c: MutArray[f32, M, N]):
            i, j = km.index()
            sums = a[i] @ b[:, j]
            sums[0, 0] = 1000
            c[i, j] = sums
    """).k
    a, b = whole(70, 200), whole(200, 72)
    k(a, b, c := np.zeros((70, 72), "f4"))
    expected = exact(a, b)
    expected[::64, ::64] = 1000
    assert (c == expected).all()


@pytest.mark.gpu(0)
def test_nobody_uses_an_index_that_failed_one_threads_check(arch, load):
    k = load("""
        #[kernel(over=M, tile=64)]
        def k[M, E, V](
            a: Array[km.bf16, M, 64], w: Array[km.bf16, V, 64, 64], experts: Array[i32, E], choice: i32,
            calls: MutArray[i32, 1], uses: MutArray[i32, E], c: MutArray[f32, M, 64],
        ):
            i = km.index()
            calls[0] += 1
            uses[choice] += 1
            c[i] = a[i] @ w[experts[choice]]
    """).k
    a, w, c = whole(70, 64), whole(2, 64, 64), np.zeros((70, 64), "f4")
    experts, calls, uses = np.array([0, 1], "i4"), np.zeros(1, "i4"), np.zeros(2, "i4")
    with pytest.raises(IndexError) as fault:
        k(a, w, experts, 1 << 29, calls, uses, c)
    assert fault.value.lineno == 9
    k(a, w, experts, 1, calls, uses, c)
    assert (c == exact(a, w[1])).all() and uses.tolist() == [0, 2]
