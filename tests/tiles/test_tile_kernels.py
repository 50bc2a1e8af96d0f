"""What a tile kernel means. Each result is NumPy's."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelmacro as km
from kernelmacro import cli

rng = np.random.default_rng(13)


def test_tiles_on_the_host():
    assert list(km.tiles(5, 2)) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    parts = km.tiles(3, 9, 3)
    assert (len(parts), parts[-1], list(reversed(parts))) == (2, slice(6, 9), [slice(6, 9), slice(3, 6)])
    assert not km.tiles(0, 4) and not km.tiles(7, 3, 4)
    with pytest.raises(ValueError, match="at least 1"):
        km.tiles(5, 0)
    with pytest.raises(TypeError, match="a stop and a size"):
        km.tiles(5)


def test_each_axis_gives_its_slices(backend, load):
    k = load("""
        #[device]
        def ends():
            i = km.index()[-2]
            return i.start, i.stop

        #[kernel(over=(*B, range(first, N), range(0, N, 2)), tile=(None, SIZE, 3), block=64)]
        def k[N, *B](out: MutArray[i64, *B, N, N], first: int, SIZE: Comptime[int]):
            index = km.index()
            i, j = index[-2:]
            start, stop = ends()
            out[*index] = 10000 * start + 100 * stop + j.start
    """).k
    k(out := np.zeros((2, 14, 14), "i8"), 2, 5)
    expected = np.zeros_like(out)
    for start, stop in (2, 7), (7, 12), (12, 14):
        expected[:, start:stop, ::2] = 10000 * start + 100 * stop + np.array([0, 0, 0, 6, 6, 6, 12])
    assert (out == expected).all()
    k(out, 14, 5)  # there is no tile
    assert (out == expected).all()


def test_padding_never_shows_and_scalars_run_once(backend, load):
    k = load("""
        #[device]
        def centred(part):
            return part - part.mean()

        #[kernel(over=N, tile=24)]
        def k[N](x: Array[i32, N], y: MutArray[f64, N], out: MutArray[f64, 3, 5], count: MutArray[i64, 1]):
            i = km.index()
            y[i] = centred(x[i])
            count[0] += 1
            total = 0
            for j in km.tiles(i.start, i.stop, 10):
                if x[j].max() > 7:
                    total += len(x[j])
            out[i.start // 24] = x[i].min(), (100 // x[i]).sum(), y[i.stop - 1], x[i][-1], total
    """).k
    x, y, out, count = rng.integers(1, 9, 50).astype("i4"), np.zeros(50), np.zeros((3, 5)), np.zeros(1, "i8")
    k(x, y, out, count)
    parts = [x[:24], x[24:48], x[48:]]
    totals = [sum(len(p[at : at + 10]) for at in range(0, len(p), 10) if p[at : at + 10].max() > 7) for p in parts]
    expected = [[p.min(), (100 // p).sum(), p[-1] - p.mean(), p[-1], n] for p, n in zip(parts, totals, strict=True)]
    np.testing.assert_allclose(out, expected)
    np.testing.assert_allclose(y, np.concatenate([p - p.mean() for p in parts]))
    assert count == 3
    x[49] = 0
    with pytest.raises(ZeroDivisionError) as fault:
        k(x, y, out, count)
    assert (fault.value.lineno, fault.value.block) == (15, (2, 0, 0))


def test_a_slice_past_an_arrays_end_is_clipped(load):
    k = load("""
        #[device]
        def size(x, part):
            return len(x[part])

        #[kernel(over=1, tile=1)]
        def k[N, M](long: Array[f32, N], short: Array[f32, M], out: MutArray[i64, 3, 3]):
            for row, j in enumerate(km.tiles(N, 4)):
                out[row] = size(long, j), size(short, j), len(short[j])
    """).k
    k(np.zeros(10, "f4"), np.zeros(5, "f4"), out := np.zeros((3, 3), "i8"))
    assert out.tolist() == [[4, 4, 4], [4, 1, 1], [2, 0, 0]]


def test_a_whole_axis_has_any_length(backend, load):
    k = load("""
        #[kernel(over=R, tile=None)]
        def k[R, C](x: Array[f32, R, C], y: MutArray[f32, R, C]):
            r = km.index()
            e = np.exp(x[r] - x[r].max())
            y[r] = e / e.sum()
    """).k
    for columns in (1, 33, 4096, 300_001):
        x = rng.normal(-200, 3, (3, columns)).astype("f4")
        k(x, y := np.empty_like(x))
        e = np.exp(x.astype("f8") - x.max(1, keepdims=True))
        np.testing.assert_allclose(y, e / e.sum(1, keepdims=True), rtol=1e-5)
    with pytest.raises(ValueError, match="maximum"):
        k(x[:, :0], y[:, :0])


@pytest.mark.parametrize("backend", ["cpu", "cuda", "sanitize", "python"], indirect=True)
def test_gathers_scatters_and_code_for_each_element(backend, load):
    k = load("""
        #[device]
        def steps(n):
            count = 0
            while n > 1:
                n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
            return count

        #[kernel(over=N, tile=16)]
        def k[N, M](places: Array[i32, N], table: Array[i64, M], sums: MutArray[i64, M], all: MutArray[i64, M]):
            i = km.index()
            np.add.at(sums, places[i], np.vectorize(steps)(table[places[i]]))
            all[:] += table
    """).k
    places, table = rng.integers(0, 3, 600).astype("i4"), np.array([1, 6, 27])
    k(places, table, sums := np.zeros(3, "i8"), every := np.zeros(3, "i8"))
    assert (sums == np.bincount(places) * [0, 8, 111]).all() and (every == 38 * table).all()
    places[140] = 3
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        k(places, table, sums, every)


def test_a_product_has_numpys_type(backend, load):
    k = load("""
        #[allow(narrow_arithmetic)]
        #[kernel(over=1, tile=1)]
        def k(b: Array[km.bf16, 2, 2], h: Array[f16, 2, 2], n: Array[i8, 2, 2], out: MutArray[f64, 5, 2, 2]):
            out[0], out[1], out[2] = b @ b, h @ h, n @ n
            out[3], out[4] = np.matmul(h, h, dtype=f32), np.matmul(n, n, dtype=i32)
    """).k
    whole = np.array([[101, 7], [-93, 55]])
    k(whole.astype(bfloat16), whole.astype("f2"), whole.astype("i1"), out := np.zeros((5, 2, 2)))
    exact = whole @ whole
    assert (out == [exact, exact.astype("f2"), exact.astype("i1"), exact, exact]).all()


def test_a_narrow_product_warns(load):
    with pytest.warns(km.LintWarning, match="product of `i8` matrices may wrap"):
        load("""
            #[kernel(over=1, tile=1)]
            def k(n: Array[i8, 2, 2], out: MutArray[i32, 2, 2]):
                out[:] = n @ n
        """)


def test_the_size_can_be_tuned(load):
    k = load("""
        #[autotune(SIZE=[3, 8], key=N)]
        #[kernel(over=N, tile=SIZE)]
        def k[N](x: MutArray[i32, N], SIZE: Comptime[int]):
            i = km.index()
            x[i] += SIZE * 100 + i.start % SIZE + 1
    """).k
    k(x := np.zeros(20, "i4"))
    assert set(x) in ({301}, {801})
    with pytest.raises((km.CompileError, km.ArgumentError), match="tile"):
        k(x, SIZE=0)


def test_options_can_be_changed(load):
    k = load("""
        #[kernel(over=N, tile=8, fast_math=("tf32",))]
        def k[N](x: MutArray[f32, N]):
            x[km.index()] = 1
    """).k
    assert k.options.fast_math == ("tf32",)
    assert "tf32" not in k.with_options(fast_math=True)._description.options.fast_math
    assert k.with_options(block=64, fast_math=("tf32", "approx"))._description.options.block == ("64", "1", "1")
    for change in ({"block": (8, 8)}, {"grid": 4}, {"tile": 16}):
        with pytest.raises(km.ArgumentError):
            k.with_options(**change)


def test_tiles_that_share_an_element_race(load):
    k = load("""
        #[kernel(over=N, tile=4)]
        def k[N](x: MutArray[f32, N]):
            i = km.index()
            x[i.start : i.stop + 1] = i.start
    """).k
    with km.backend("sanitize"), pytest.raises(km.RaceError, match=r"(?s)x\[4\].*slice\(4, 7, None\)"):
        k(np.zeros(7, "f4"))


def test_tiles_that_are_apart_need_no_atomics(load):
    text = """
        #[deny(atomic_update)]
        #[kernel(over=(M, N), tile=(48, 24))]
        def k[M, N](x: Array[f32, M, N], y: MutArray[f32, M, N], z: MutArray[f32, N, M], s: MutArray[f32, M]):
            i, j = km.index()
            y[i, j] += x[i, j]
            z[j, i] *= x[i, j].T
    """
    assert not load(text).k.with_options(debug_symbols=False).cuda_source.count("atomic")
    with pytest.raises(km.CompileError, match="this update is atomic"):
        load(text + "        s[i] += x[i, j].sum(axis=1)")


def test_lengths_are_known_to_agree(write, capsys):
    path = write(
        "attend.kpy",
        """
        #[device]
        def scores(q, k, j):
            i = km.index()[1]
            s = q[i] @ k[j].T
            return np.where(np.arange(j.start, j.stop) <= np.arange(i.start, i.stop)[:, None], s, -np.inf)

        #[kernel(over=(H, S), tile=(None, 96))]
        def attend[H, S](q: Array[f16, H, S, 64], k: Array[f16, H, S, 64], out: MutArray[f32, H, S, 64]):
            h, i = km.index()
            top, total = np.zeros((len(q[h, i]), 1), f32), np.zeros(out[h, i].shape, f32)
            for j in km.tiles(i.stop, 32):
                s = scores(q[h], k[h], j)
                top = np.maximum(top, s.max(axis=1, keepdims=True))
                total = total * top + (s - top).astype(f16) @ k[h, j] + np.arange(64, dtype=f32)
            out[h, i] = total
        """,
    )
    assert not cli.main(["expand", str(path), "--emit", "ir", "--after", "lower"])
    text = capsys.readouterr().out
    assert text.count("= product ") == 2 and "table" not in text and "arange" not in text
    assert not re.findall(r"check .*", text)
    assert text.count("select(") == 1 and text.count("minimum(") == 2  # `np.where`, and the lengths of `i` and `j`


def test_a_function_that_would_give_a_view_may_always_fault(backend, load):
    k = load("""
        #[device]
        def column(part):
            return part[:, 8]

        #[kernel(over=N, tile=8)]
        def k[N](x: MutArray[f32, 2, N]):
            column(x[:, km.index()])[:] += 1
    """).k
    with pytest.raises(IndexError, match="index 8"):
        k(np.zeros((2, 20), "f4"))


def test_a_name_for_a_tile_or_a_plain_slice_gets_a_remedy(load):
    text = """
        #[kernel(over=N, tile=4)]
        def k[N](x: Array[i32, N], y: MutArray[i32, N]):
            i, before = km.index(), slice(0, 0)
            for t in km.tiles(i.start, 4):
                before = {}
            y[i] = x[before].sum()
    """
    x, y = np.arange(10, dtype="i4"), np.zeros(10, "i4")
    with pytest.raises(km.CompileError, match=r"slice\(t.start, t.stop\)"):
        load(text.format("t")).k(x, y)
    load(text.format("slice(t.start, t.stop)")).k(x, y)
    assert y.tolist() == [0] * 4 + [6] * 4 + [22] * 2
