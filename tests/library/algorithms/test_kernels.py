"""The GPU's kernels against NumPy, with their checks on: under the race detector, and on the `cuda` back end.

Each type and layout is a compilation, so CI runs one of each kernel. KERNELMACRO_TEST_EXHAUSTIVE=1 runs the others.
"""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import standin
from numpy.testing import assert_allclose, assert_array_equal

import kernelmacro as km
from kernelmacro import algorithms
from kernelmacro.library.algorithms import sorting

pytestmark = pytest.mark.usefixtures("gpu_forms")
EXHAUSTIVE = bool(os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"))
NARROW_FLOATS = [np.dtype(t) for t in ("f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)]
TYPES = [*map(np.dtype, ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]), *NARROW_FLOATS]


def on(usual):
    """CI runs the test on that back end, and on a GPU if there is one. The exhaustive run uses both back ends."""
    if not (usual or EXHAUSTIVE or standin.has_gpu()):
        return pytest.mark.skip("it compiles many kernels: set KERNELMACRO_TEST_EXHAUSTIVE=1")
    names = [
        name for name in ("sanitize", "cuda") if EXHAUSTIVE or name == usual or (name == "cuda" and standin.has_gpu())
    ]
    return pytest.mark.parametrize("backend", names, indirect=True)


def types(usual="int32"):
    return pytest.mark.parametrize("dtype", TYPES if EXHAUSTIVE else [np.dtype(usual)], ids=str)


def small(shape, dtype):
    """Whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(1)
    values = rng.integers(0 if dtype.kind in "bu" else -2, 3, shape)
    return (values + 1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else values).astype(dtype)


def awkward(length, dtype):
    """Any bits, with many repeats, and for floats both zeros, both infinities and NaNs of both signs."""
    rng = np.random.default_rng(2)
    if dtype.kind == "c":
        return rng.choice(awkward(40, np.finfo(dtype).dtype), 2 * length).view(dtype)
    x = rng.integers(0, 2 if dtype.kind == "b" else 256, length * dtype.itemsize, "u1").view(dtype)
    if dtype.kind not in "biu":
        x[:6] = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf])[:length]
    return np.where(rng.random(length) < 0.3, rng.choice(x[:8], length), x) if length else x


def wide(x):
    with np.errstate(invalid="ignore"):
        return x.astype("f4") if x.dtype in NARROW_FLOATS else x


def same(got, expected):
    got, expected = got.numpy(), np.asarray(expected)
    assert got.dtype == expected.dtype
    assert_array_equal(wide(got), wide(expected), strict=True)


def summed(function, *arrays, **options):
    result = function(*map(wide, arrays), **options)
    return result.astype(arrays[0].dtype) if arrays[0].dtype in NARROW_FLOATS else result


@on("sanitize")
@types()
def test_sums(backend, dtype):
    for length in (0, 2048, 4097, 12_291):
        x = small(length, dtype)
        same(algorithms.sum(km.to_device(x)), summed(np.sum, x))


@on(None)
@types()
def test_extremes_and_products(backend, dtype):
    for x in (small(70_001, dtype), awkward(70_001, dtype)):
        same(algorithms.argmax(km.to_device(x)), np.argmax(wide(x)))
    x = awkward(3000, dtype)
    for values in (x[wide(x) == wide(x)], x):
        same(algorithms.min(km.to_device(np.resize(values, 5000))), np.min(wide(values)).astype(dtype))
    x = small(5000, dtype)
    same(algorithms.dot(km.to_device(x), km.to_device(x[::-1])), summed(np.dot, x, x[::-1]))


@on("sanitize")
def test_the_first_of_equal_extremes_in_each_column(backend):
    x = small((2100, 5), np.dtype("f4"))
    x[[2000, 1500], 1] = np.nan
    same(algorithms.argmin(km.to_device(x), axis=0), np.argmin(x, axis=0))


@on(None)
@pytest.mark.parametrize(
    ("name", "shape", "view", "options"),
    [
        ("sum", (7, 300), np.s_[:], {"axis": 1, "keepdims": True}),
        ("sum", (3, 70_000), np.s_[::-1, 1:], {"axis": 1}),
        ("sum", (300, 4, 5), np.s_[:, ::-1, ::2], {"axis": 0}),
        ("sum", (9, 40, 11), np.s_[::-2, 1:, ::3], {}),
        ("sum", (600, 3, 4), np.s_[:], {"axis": (0, 2), "dtype": "i1"}),
        ("sum", (3,) * 7, np.s_[::2, ::2, ::2, ::2, ::2, ::2], {}),
        ("max", (3,) * 7, np.s_[::2, ::2, ::2, ::2, ::2, ::2], {"axis": 6}),
        ("max", (), np.s_[...], {}),
        ("argmin", (50, 60), np.s_[::-1, ::-1], {}),
        ("argmin", (0, 3), np.s_[:], {"axis": 1}),
        ("cumsum", (50, 130), np.s_[::-1, ::2], {}),
        ("cumsum", (5, 6, 7), np.s_[:, ::-1], {"axis": 1}),
        ("cumsum", (2, 3000), np.s_[:], {"axis": -1}),
        ("cumsum", (3,) * 7, np.s_[::2, ::2, ::2, ::2, ::2, ::2], {"axis": 6}),
        ("flatnonzero", (50, 60), np.s_[::-1, ::2], {}),
    ],
)
def test_layouts(backend, name, shape, view, options):
    x = small(shape, np.dtype("i4"))
    same(getattr(algorithms, name)(km.to_device(x)[view], **options), getattr(np, name)(x[view], **options))


@on(None)
def test_out_may_have_any_strides_and_type_and_may_overlap(backend):
    x = small((40, 50), np.dtype("i4"))
    ours, out = km.to_device(x), km.zeros((50, 2), "f8")
    algorithms.sum(ours, axis=0, out=out[::-1, 1])
    algorithms.min(ours, axis=0, out=out[:, 0])
    same(out, np.stack([x.min(0), x.sum(0)[::-1]], 1).astype("f8"))
    cube = small((3, 300, 4), np.dtype("i4"))
    same(algorithms.sum(km.to_device(cube).T, axis=1, out=km.zeros((4, 6), "i8")[:, ::-2]), cube.T.sum(1))
    same(algorithms.sum(ours, axis=0, out=ours[0]), x.sum(0, "i4"))
    ours = km.to_device(x := x.ravel())
    same(algorithms.cumsum(ours, out=ours), x := x.cumsum(dtype="i4"))
    same(algorithms.cumsum(ours, out=ours[::-1]), x.cumsum(dtype="i4"))
    assert_array_equal(algorithms.cumsum(km.to_device(x), out=np.zeros(2000, "i4")), x.cumsum(dtype="i4"))


@on(None)
def test_products_of_any_shapes(backend):
    a, b = small((3, 40), np.dtype("i1")), small((2, 40, 5), np.dtype("f4"))
    same(algorithms.dot(km.to_device(a), km.to_device(b)), np.dot(a, b))
    same(algorithms.dot(km.to_device(a), b[0, 0, 0, ...]), np.dot(a, b[0, 0, 0]))


@on("cuda")
@types()
def test_running_sums(backend, dtype):
    for length in (0, 1, 2048, 140_001):  # the last has more than 32 tiles
        x = small(length, dtype)
        same(algorithms.cumsum(km.to_device(x)), summed(np.cumsum, x))


@on(None)
def test_float_sums_are_accurate_and_repeat_over_three_levels_of_tiles(backend):
    x = np.random.default_rng(3).random(4096 * 1060, "f4")
    ours, expected = km.to_device(x), np.cumsum(x, dtype="f8")
    first, second = (algorithms.cumsum(ours).numpy() for _ in range(2))
    assert_allclose(first, expected, rtol=1e-6)
    assert_array_equal(first, second)
    assert_allclose(algorithms.sum(ours).item(), expected[-1], rtol=1e-6)


def spans(functions, length):
    return km.to_device(np.rec.fromarrays([np.arange(length), np.arange(length) + 1], functions.Span.dtype))


@on("sanitize")
def test_a_scan_of_structs_combines_only_neighbours(backend, functions):
    for length in (1, 33, 130, 1024, 35_000):
        result = algorithms.scan(functions.join, spans(functions, length))
        assert result.numpy().tolist() == [(0, stop + 1) for stop in range(length)]


@on(None)
def test_reductions_with_a_function(backend, functions):
    for length in (0, 1, 1024, 35_000):
        assert algorithms.reduce(functions.join, spans(functions, length), functions.Span(-1, 0)).item() == (-1, length)
    x = (np.arange(9001) % 1000 == 7).astype("u1") * 5
    assert algorithms.reduce(functions.latest, x, 9) == 5
    same(algorithms.scan(functions.add, km.to_device(x)), x.cumsum(dtype="u1"))


@on(None)
def test_a_fault_in_one_tile_leaves_no_other_waiting(backend, functions):
    x = spans(functions, 5000)
    x[1500] = functions.Span(0, 0)
    with pytest.raises(AssertionError, match="not neighbours"):
        algorithms.scan(functions.join, x).numpy()


@on("sanitize")
@types("float32")
def test_sorts_are_stable_and_keep_every_bit(backend, dtype):
    for length in (0, 1, 5120, 11_000):
        x = awkward(length, dtype)
        got = algorithms.sort(km.to_device(x)).numpy()
        assert got.dtype == dtype and got.tobytes() == x[np.argsort(wide(x), kind="stable")].tobytes()


@on(None)
@types()
def test_positions_and_searches(backend, dtype):
    x = awkward(11_000, dtype)
    order = np.argsort(wide(x), kind="stable")
    same(algorithms.argsort(km.to_device(x)), order)
    same(algorithms.flatnonzero(km.to_device(x)), np.flatnonzero(wide(x)))
    for side in ("left", "right"):
        found = algorithms.searchsorted(km.to_device(x[order]), km.to_device(x[:600].reshape(20, 30)).T, side)
        same(found, np.searchsorted(wide(x[order]), wide(x[:600]).reshape(20, 30).T, side))
    distinct, expected = wide(algorithms.unique(km.to_device(x)).numpy()), np.unique(wide(x))
    assert_array_equal(distinct, expected, strict=True)


@on(None)
def test_a_sort_with_the_counts_and_positions_of_a_huge_array(backend, monkeypatch):
    monkeypatch.setattr(sorting, "NARROW_COUNTS", 0)
    monkeypatch.setattr(sorting, "NARROW_POSITIONS", 0)
    x = awkward(20_000, np.dtype("i2"))
    same(algorithms.argsort(km.to_device(x)[::-2]), np.argsort(x[::-2], kind="stable"))


@on("sanitize")
def test_nonzero_positions(backend):
    for length in (0, 5, 4096, 9001):
        x = small(length, np.dtype("i4"))
        same(algorithms.flatnonzero(km.to_device(x)), np.flatnonzero(x))


@on(None)
def test_bins(backend):
    x = np.random.default_rng(4).integers(0, 70, 70_000, "i4") ** 2
    weights = small(len(x), np.dtype("f4"))
    same(algorithms.bincount(km.to_device(x)), np.bincount(x))
    same(algorithms.bincount(km.to_device(x[:0]), minlength=3), np.zeros(3, int))
    same(algorithms.bincount(km.to_device(x // 50), weights, minlength=99), np.bincount(x // 50, weights, 99))
    with pytest.raises(ValueError, match="no bin for -1"):
        algorithms.bincount(km.to_device(x - 1))


@on("cuda")
def test_counting_up_and_converting(backend):
    for bounds in [(0.1, 77, 0.3), (9, -3.5, -0.7), (3, 3), (0, 2)]:
        same(km.arange(*bounds, dtype="f4"), np.arange(*bounds, dtype="f4"))
    x = small((30, 20), np.dtype("i4"))
    same(km.to_device(x).T[::-1].astype("f2"), x.T[::-1].astype("f2"))


@on(None)
@types()
def test_new_arrays_of_each_type(backend, dtype):
    x = np.abs(small(50, np.dtype("f8")) * 1.75)
    ours = km.to_device(x).astype(dtype)
    same(ours, x.astype(dtype))
    same(ours.astype("c8"), wide(x.astype(dtype)).astype("c8"))
    if dtype.kind != "b":
        same(km.arange(100, 400, 3, dtype), np.arange(100, 400, 3, dtype))


@on("sanitize")
@pytest.mark.parametrize(("name", "dtype", "most"), [("sum", "i4", 0.01), ("sort", "f4", 1.1)])
def test_scratch_memory(backend, monkeypatch, name, dtype, most):
    assert share_of_scratch(monkeypatch, name, dtype, 1 << 16) < most


@on("cuda")
def test_scratch_memory_of_a_scan(backend, monkeypatch):
    assert share_of_scratch(monkeypatch, "cumsum", "i4", 1 << 16) < 0.01


def share_of_scratch(monkeypatch, name, dtype, length):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    from benchmarks.scratch import scratch_bytes

    x = km.ones(length, dtype)
    used, _ = scratch_bytes(lambda: getattr(algorithms, name)(x))
    assert used > 0
    return used / x.nbytes


def huge():
    x = km.zeros(2**31 + 5, "u1")
    x[-3], x[-2] = 9, 7
    return x


@pytest.mark.whole_gpu
@pytest.mark.parametrize("backend", ["cuda" if standin.has_gpu() else "cpu"], indirect=True)
@pytest.mark.skipif(not (standin.has_gpu() or EXHAUSTIVE), reason="it needs a GPU, or KERNELMACRO_TEST_EXHAUSTIVE=1")
def test_reductions_past_31_bits(backend):
    x = huge()
    assert algorithms.sum(x).item() == 16 and algorithms.argmax(x).item() == len(x) - 3


@pytest.mark.whole_gpu
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.skipif(not standin.has_gpu(), reason="it needs a GPU, as a CPU would take many minutes")
def test_scans_and_sorts_past_31_bits(backend):
    x = huge()
    assert algorithms.flatnonzero(x).numpy().tolist() == [len(x) - 3, len(x) - 2]
    assert algorithms.sort(x)[-3:].numpy().tolist() == [0, 7, 9]
    assert algorithms.cumsum(x, out=x)[-4:].numpy().tolist() == [0, 9, 16, 16]
