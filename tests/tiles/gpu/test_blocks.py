"""What the threads of a block exchange. The stand-in reports any race between them."""

import re

import numpy as np
import pytest

rng = np.random.default_rng(13)

SOFTMAX = """
    #[kernel(over=R, tile=None)]
    def k[R, C](x: Array[f32, R, C], y: MutArray[f32, R, C]):
        r = km.index()
        e = np.exp(x[r] - x[r].max())
        y[r] = e / e.sum()
"""


def test_a_row_that_fits_is_read_and_written_once_in_wide_accesses(cuda, load):
    ptx = load(SOFTMAX).k.ptx("sm_80", "C<=4096")
    threads = int(re.search(r"\.(?:maxntid|reqntid) (\d+)", ptx)[1])
    for kind in ("ld", "st"):
        assert len(re.findall(rf"{kind}\.global\S*\.v4\.", ptx)) * threads * 4 == 4096
    assert not re.search(r"ld\.global(\.nc)?\.f32", ptx)


@pytest.mark.gpu(1)
def test_statements_see_the_tiles_earlier_stores(arch, load):
    k = load("""
        #[kernel(over=B, tile=None, block=96)]
        def k[B](x: MutArray[i64, B, 20, 30], out: MutArray[i64, B, 30, 20], turns: MutArray[i32, 1]):
            b = km.index()
            notes = km.local(i64, 30)
            x[b] = x[b, ::-1] + 1
            x[b, 0, 0] = x[b, 19, 29]
            held = x[b].T.copy()
            while held.max() < 200:
                km.atomic_add(turns, 0, 1)
                held[1:] += held[:-1]
                held[3, 4] = held[:, 0].sum()
            notes[:] = held[:, 7].cumsum()
            out[b] = held * notes[:, None] + notes[x[b, 0, 0]]
    """).k
    x = rng.integers(0, 9, (3, 20, 30))
    expected, count = [], 0
    for part in x[:, ::-1] + 1:
        part[0, 0] = part[19, 29]
        held = part.T.copy()
        while held.max() < 200:
            count += 1
            held[1:] += held[:-1]
            held[3, 4] = held[:, 0].sum()
        notes = held[:, 7].cumsum()
        expected.append(held * notes[:, None] + notes[part[0, 0]])
    k(x, out := np.zeros((3, 30, 20), "i8"), turns := np.zeros(1, "i4"))
    assert (out == expected).all() and turns == count


@pytest.mark.gpu(1)
def test_a_comparison_of_positions_is_right_inside_and_at_the_edge(arch, load):
    k = load("""
        #[kernel(over=N, tile=64)]
        def k[N](x: Array[i32, N, N], width: i32, out: MutArray[i32, N]):
            i = km.index()
            total, rows = np.zeros(len(x[i]), i32), np.arange(i.start, i.stop)[:, None]
            for j in km.tiles(N, 64):
                part, columns = x[i, j].copy(), np.arange(j.start, j.stop)
                part = np.where(rows - columns > width, 0, np.where(columns <= rows, part, 0))
                total += part.sum(axis=1, dtype=i32)
            out[i] = total
    """).k.with_options(audit_ranges=True)
    x = rng.integers(1, 9, (200, 200), "i4")
    for width in (-1, 0, 63, 126, 127, 128, 500):
        k(x, width, out := np.zeros(200, "i4"))
        assert (out == np.triu(np.tril(x), -width).sum(axis=1)).all()


def test_a_reduction_tests_each_run_of_a_row_once(cuda, load):
    source = load(SOFTMAX).k._cuda_instance(80, "C<=4096").source
    assert re.search(r"if \(r\w* \* 1024 < ", source) and not re.search(r"if \(r\w* \* 1024 \+ ", source)


def test_a_tile_gets_more_threads_before_it_is_refused(cuda, load):
    k = load("""
        #[kernel(over=(M, N), tile=(128, 64))]
        def k[M, N, K](a: Array[i8, M, K], b: Array[i8, N, K], c: MutArray[f64, M, N]):
            i, j = km.index()
            total, top = np.zeros(c[i, j].shape), np.zeros(c[i, j].shape)
            for k in km.tiles(K, 16):
                total += np.matmul(a[i, k], b[j, k].T, dtype=i32)
                top = np.maximum(top, total)
            c[i, j] = top - total
    """).k
    assert k._cuda_instance(75).block == (256, 1, 1)
