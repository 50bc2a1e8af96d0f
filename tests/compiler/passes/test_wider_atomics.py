"""Atomics on narrow floats, complex numbers, rows, vectors and fields give NumPy's sums, and lose no update."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km

m = km.load(Path(__file__).with_name("wider_atomics.kpy"))
everywhere = pytest.mark.parametrize("backend", ["cpu", "cuda", "sanitize", "python"], indirect=True)


@pytest.mark.parametrize("scalar", [km.f16, km.bf16, km.c64])
@np.errstate(all="ignore")
def test_each_rounds_as_numpy_does(backend, scalar):
    edges = [-np.inf, -1.5, -0.0, 0.0, 2.0**-133, 2.0**-24, 0.1, 1, 257, 2049, 65504, np.nan]
    first, v = np.array(list(itertools.product(edges, repeat=2))).T.astype(scalar, order="C")
    if scalar is km.c64:
        first.imag, v.imag = v.real, -first.real
    a, old = np.tile(first, (3, 1)), np.zeros((2, len(v)), scalar)
    m.alone(a, v, old)
    got, expected = (
        np.array(rows, "c16").view("f8") for rows in ([*a, *old], [first + v, first - v, first + v, first, first])
    )
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@everywhere
def test_narrow_and_complex_sums_leave_their_neighbours_alone(backend):
    halves, brains, quarters = np.full(3, 7, "f2"), np.zeros(3, km.bf16), np.zeros(19, km.f8e4m3)
    waves, seen = np.zeros(1, "c16"), np.zeros(256, "f2")
    m.narrow(halves, brains, quarters, waves, seen)
    assert (halves.tolist(), brains.tolist(), waves[0]) == ([7, 263, -249], [86, 85, 85], -256 - 512j)
    assert quarters.tolist() == np.bincount(np.arange(256) % 19).tolist()
    assert sorted(seen) == list(range(7, 263))


@everywhere
def test_rows_and_vectors(backend):
    n = 60_000 if backend == "cpu" else 90
    x, old = np.arange(3 * n, dtype="f4").reshape(n, 3) % 7, np.zeros((n, 3), "f4")
    fixed, vectors, wide, tops = (
        np.zeros((2, 3), "f4"),
        np.zeros((2, 3), "f4"),
        np.zeros((2, 20), "i8"),
        np.zeros((2, 3), "i4"),
    )
    m.rows(x, fixed, vectors, wide, tops, old)
    assert fixed.tolist() == [x.sum(axis=0).tolist(), [n] * 3]
    assert vectors.tolist() == [[-n, -2 * n, -3 * n], [n // 3] * 3]
    assert (wide == n * np.arange(20) + n // 2).all()
    assert tops.tolist() == [[n - 1, 0, 7], [1, 2, 4]]
    assert (np.sort(old, axis=0) == np.arange(n)[:, None]).all()


def test_a_value_is_broadcast_and_read_first(backend):
    for v in ([5], [5, 6, 7]):
        a = np.tile(np.array([1, 2, 4], "i4"), (4, 1))
        m.with_row(a, np.array(v, "i4"), 0)
        assert a.tolist() == [np.add([1, 2, 4], v).tolist(), [2, 4, 8], [5, 3, 6], [2, 4, 8]]
    with pytest.raises(ValueError, match=r"length 2 does not fit a row .*with length 3"):
        m.with_row(a, np.zeros(2, "i4"), 0)
        km.synchronize()


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_an_overlap_that_would_change_the_result_raises(backend):
    with pytest.raises(ValueError, match="overlaps"):
        m.with_row(np.ones((4, 3), "i4"), np.zeros(1, "i4"), 1)
        km.synchronize()


@everywhere
def test_fields(backend):
    n = 600
    bodies, slots, winners = np.zeros(2, m.Body.dtype), np.zeros(n, "i4"), np.zeros(1, "i4")
    bodies["tag"] = 9
    m.fields(bodies, slots, winners)
    expected = [
        (9, 0, 0, 0, 2 * n, (0, 1 - n, -n), 0, 0),
        (9, n / 2, n, n - n * 1j, n - 1, (n, 2 * n, 3 * n), 2**60 - 1, 1),
    ]
    assert (bodies == np.array(expected, m.Body.dtype)).all()
    assert (sorted(slots), winners[0]) == (list(range(n)), 1)


def test_a_function_sees_its_own_atomic(backend):
    out = np.zeros(4, "f4")
    m.read_back(np.zeros(1, m.Body.dtype), out)
    assert out.tolist() == [2, 4, 5, 6]


@pytest.mark.parametrize("backend", ["sanitize"], indirect=True)
def test_the_sanitizer_tells_the_lanes_apart(backend, load):
    module = load("""
        #[kernel(over=2)]
        def k(a: MutArray[km.Vector[f16, 2], 1], lane: int):
            if km.index():
                km.atomic_add(a, (0, lane), 1)
            else:
                a[0].x = 5
    """)
    module.k(np.zeros((1, 2), "f2"), 1)
    with pytest.raises(km.RaceError):
        module.k(np.zeros((1, 2), "f2"), 0)
        km.synchronize()


def test_the_gpu_adds_16_bit_floats_itself(cuda):
    assert "atom.add.noftz.bf16" not in m.narrow.ptx("sm_80")
    assert all(f"atom.add.noftz.{name}" in m.narrow.ptx("sm_90") for name in ("f16", "bf16"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("km.atomic_add(a, 0, (1, 2))", "length 2 does not fit a row of `a` with length 3"),
        ("km.atomic_add(a, (0, 0), (1, 2))", "more axes"),
        ("km.atomic_cas(a, 0, 1, 2)", "works on one number"),
        ("old = km.atomic_add(a.T, 0, 1)", "old values cannot be returned"),
        ("km.atomic_add(a.T, 0, reversed(a[:, 0]))", "may overlap"),
        ("km.atomic_add(p, 0, 1)", r'name a field, as in `km.atomic_add\(a\["x"\]'),
        ("km.atomic_max(p.x, 0, 1)", "32- and 64-bit integers and floats, not `f16`"),
        ("km.atomic_add(p[0].x, 0, 1)", "needs an array first"),
        ("q = p[0]; km.atomic_add(q, 'x', 1)", "needs an array first"),
    ],
)
def test_mistakes(load, line, message):
    struct = "#[struct]\nclass P:\n    x: f16\n"
    with pytest.raises(km.CompileError, match=message):
        load(f"{struct}#[kernel(over=1)]\ndef k(a: MutArray[f32, :, 3], p: MutArray[P]):\n    {line}")
