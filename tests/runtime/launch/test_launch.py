"""Launch shapes, the copies of NumPy arrays, and autotuning."""

import itertools

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.runtime.backends.protocol import Limits
from kernelmacro.runtime.guards import geometry

SOURCE = """
import kernelmacro as km
from kernelmacro import Array, Comptime, MutArray, c64, i32, i64

#[kernel(over=(H, W))]
def add[H, W](a: Array[c64, H, W], b: MutArray[c64, H, W]):
    i, j = km.index()
    b[i, j] += a[i, j]

#[kernel(over=1, may_alias)]
def relay(a: MutArray[i32], b: Array[i32], c: MutArray[i32]):
    a[0] = 5
    c[1] = b[len(b) - 1]

#[kernel]
def shaped(n: int, out: MutArray[i64, 3]):
    s = km.shared(i32, n)
    if km.global_id.x + km.global_id.y == 0:
        s[n - 1] = 1
        out[0], out[1], out[2] = km.grid_dim.x, km.block_dim.y, len(s) * s[n - 1]

#[kernel(grid=1, block=32)]
def fixed():
    pass

#[kernel(grid=km.ceil_div(N, BLOCK), block=BLOCK)]
#[autotune(BLOCK=[4096, 32], WORK=[200000, 1], key=(N,))]
def bump[N](y: MutArray[i64, N], chosen: MutArray[i64, 2], BLOCK: Comptime[int], WORK: Comptime[int] = 7):
    if km.global_id.x < N:
        y[km.global_id.x] += 1
    if km.global_id.x == 0:
        for _ in range(WORK):
            km.atomic_add(chosen, 0, 1)
        chosen[1] = BLOCK
        print("ran")
"""


@pytest.fixture(scope="module")
def m():
    return km.load_source(SOURCE, "launches")


def test_any_strides_travel_and_only_elements_come_back(m, backend):
    records = np.zeros((3, 4), np.dtype([("z", "c8"), ("gap", "f4")], align=True))
    records["gap"] = 9
    row = np.arange(4, dtype="c8")
    m.add(np.broadcast_to(row, (3, 4)), records["z"])
    m.add(records["z"][::-1, ::-1].copy(order="F"), records["z"][::-1])
    assert records["z"].tolist() == [[3] * 4] * 3
    assert (records["gap"] == 9).all()


def test_overlapping_arrays_are_one_buffer_with_may_alias(m, backend):
    memory = np.arange(6, dtype="i4")
    m.relay(memory[2:], memory[:3], memory[::-2])
    assert memory.tolist() == [0, 1, 5, 5, 4, 5]
    with pytest.raises(km.ArgumentError, match="overlaps"):
        m.relay.with_options(may_alias=False)(memory[2:], memory[:3], np.zeros(2, "i4"))


def test_explicit_shapes_and_dynamic_shared_memory(m, backend):
    out = km.zeros(3, km.i64)
    for grid, block, n in [(2, (1, 3), 5), (2, (1, 3), 20_000), ([3], (2, 2), 5), (0, 8, 9)]:
        m.shaped[grid, block](n, out)
        assert out.numpy().tolist() == ([3, 2, 5] if not grid else [np.prod(grid), block[1], n])


def test_limits_give_both_numbers(m, backend):
    out = np.zeros(3, "i8")
    for words, call in {
        "2048 threads.*1024": lambda: m.shaped[1, (64, 32)](1, out),
        "65 along z.*64": lambda: m.shaped[1, (1, 1, 65)](1, out),
        "65536 along y.*65535": lambda: m.shaped[(1, 65536), 1](1, out),
        r"4,?000,?000 bytes.*\d{2,3},?\d{3}": lambda: m.shaped[1, 1](10**6, out),
        "16 blocks.*8": lambda: m.fixed.with_options(cluster=(4, 4))[(4, 4), 32](),
        "declares no launch shape": lambda: m.shaped(1, out),
        "ints": lambda: m.shaped[1.0, 1],
        "negative": lambda: m.shaped[-1, 1],
        "over=": lambda: m.add[1, 1],
        r"\(32, 1, 1\).*\(64, 1, 1\)": lambda: m.fixed[1, 64](),
    }.items():
        with pytest.raises(km.LaunchError, match=words):
            call()
    assert not out.any()


@pytest.mark.parametrize("over", [(1,), (10**6,), (10**5, 3), (3, 10**5), (999, 999), (10**5, 2, 2), (5, 6, 7, 8)])
def test_over_wastes_few_threads(over):
    found = geometry.cover(over, Limits())
    threads = np.prod(found.grid) * np.prod(found.block)
    assert found.covers
    assert np.prod(over) <= threads <= 1.6 * np.prod(over)
    assert np.prod(found.block) == 256 or threads < 256


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_over_covers_more_rows_than_a_grid_has(m, backend, monkeypatch):
    device = km.zeros(1)._device
    monkeypatch.setattr(device, "limits", device.limits._replace(grid=(2, 2, 2)))
    a, b = np.ones((700, 3), "c8"), np.zeros((700, 3), "c8")
    m.add(a, b)
    assert (b == 1).all()


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_autotune_takes_effect_once_and_stores_the_fastest(m, backend, capsys, monkeypatch):
    y, chosen = km.zeros(300, km.i64), np.zeros(2, "i8")
    m.bump(y, chosen)
    assert (y.numpy() == 1).all()
    assert chosen.tolist() in ([1, 32], [200000, 32])
    assert capsys.readouterr().out == "ran\n"

    m.bump._family.winners.clear()
    monkeypatch.setattr("kernelmacro.runtime.launch.autotune.Tuning._time", None)
    again = np.zeros(2, "i8")
    m.bump(y[:257], again)
    assert again.tolist() == chosen.tolist()


def test_autotune_picks_the_least_time_in_each_bucket(load, monkeypatch):
    bump = load(SOURCE).bump
    for length, times, work in [(10, {2: 1.0, 3: 2.0}, 200000), (100, {2: 2.0, 3: 1.0}, 1)]:
        monkeypatch.setattr("kernelmacro.runtime.launch.autotune.Tuning._time", lambda _, n, times=times: times[n])
        chosen = np.zeros(2, "i8")
        with km.backend("cpu"):
            bump(np.zeros(length, "i8"), chosen)
        assert chosen.tolist() == [work, 32]


def test_a_given_value_is_not_tuned(m):
    chosen = np.zeros(2, "i8")
    with km.backend("python"):
        m.bump.link(WORK=3)(np.zeros(2, "i8"), chosen, 2)
        assert chosen.tolist() == [3, 2]
        with pytest.raises(km.LaunchError, match="4096"):
            m.bump(np.zeros(2, "i8"), chosen, 4096)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_strided_launches_repeat_through_plans(m, backend, monkeypatch):
    views = [
        lambda a, at: a[at : at + 3, :4],
        lambda a, at: a[at : at + 6 : 2, 7:3:-1],
        lambda a, at: a[at : at + 4, 1:4].T,
        lambda a, at: a.reshape(-1)[2 * at : 2 * at + 12].reshape(3, 4),  # another alignment would need another plan
    ]
    source, expected = np.arange(64, dtype="c8").reshape(8, 8), np.zeros((8, 8), "c8")
    a, b = (km.to_device(array) if backend == "cuda" else array.copy() for array in (source, expected))
    for at in (0, 1):
        for read, written in itertools.product(views, views):
            m.add(read(a, at), written(b, 2 * at))
            written(expected, 2 * at)[...] += read(source, at)
        with pytest.raises(km.ArgumentError, match="overlaps"):
            m.add(views[0](b, 2), views[2](b, 0))
        monkeypatch.setattr("kernelmacro.runtime.launch.full.prepare", None)
    assert np.array_equal(b, expected)
