"""Reductions and scans by a function, and `km.match_any`, against plain Python."""

import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km

every_backend = pytest.mark.parametrize("backend", ["cpu", "cuda", "sanitize", "python"], indirect=True)
STEPS = np.random.default_rng(0).integers(0, 2**32, (100, 2), "u4") | np.array([1, 0], "u4")


@pytest.fixture(scope="module")
def kernels():
    return km.load(Path(__file__).with_name("combining.kpy"))


def shift_after(threads, start=0):
    return reduce(lambda shift, t: (shift * int(STEPS[t, 0]) + int(STEPS[t, 1])) % 2**32, threads, start)


def expected(stays):
    rows, block = np.zeros((len(stays), 6), "u4"), np.flatnonzero(stays)
    for t in block:
        warp = block[block // 32 == t // 32]
        totals = block, warp, block[block <= t]
        rows[t] = *map(shift_after, totals), shift_after(block[block < t], 5), shift_after(warp[warp < t]), STEPS[t, 1]
    return rows


@every_backend
def test_the_order_is_kept_across_gaps(backend, kernels):
    t, chance = np.arange(100), np.random.default_rng(1).random(100)
    for stays in (t >= 0, chance < 0.5, (t // 32 % 2 == 1) & (chance < 0.8), t == 70):
        kernels.with_gaps[1, (20, 5)](STEPS, stays, out := np.zeros((100, 6), "u4"))
        np.testing.assert_array_equal(out, expected(stays))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_whole_warps(backend, kernels):
    kernels.whole(STEPS[:96], out := np.zeros((96, 6), "u4"))
    np.testing.assert_array_equal(out, expected(np.ones(96, bool)))


def test_whole_warps_need_no_vote_and_no_check(toolkit, kernels):
    assert not re.search(r"\bvote\.|\batom\.", kernels.whole.ptx("sm_90"))
    assert kernels.whole.report("sm_90").checks == []


@every_backend
def test_masks(backend, kernels):
    x = np.random.default_rng(2).permutation(32).astype("f4")
    for mask in (0xFFFFFFFF, 0x8F00A5F2, 0x100):
        kernels.masked(x, mask, out := np.zeros((32, 6), "i8"))
        lanes = np.flatnonzero(mask >> np.arange(32) & 1)
        columns = (
            lanes[x[lanes].argmax()],
            100 + np.cumsum(x[lanes] > 9),
            np.minimum.accumulate(x[lanes]),
            -1,
            0xFFFFFFFF,
        )
        wanted = np.broadcast_arrays(*columns, mask & 15 << lanes // 4 * 4)
        np.testing.assert_array_equal(out[lanes].T, wanted)


@every_backend
def test_match_any(backend, kernels):
    rng = np.random.default_rng(3)
    x, n = rng.choice(np.array([0, -0.0, np.nan, -np.nan, 1], "f4"), 45), rng.choice([0, 2**40, -1], 45)
    kernels.matches(x, n, out := np.zeros((45, 4), "u4"))
    t, same_x = np.arange(45), np.isclose(x[:, None], x, equal_nan=True)
    odd, warp = t[:, None] % 2 == t % 2, t[:, None] // 32 == t // 32
    alike = same_x, n[:, None] == n, same_x & odd & ((n[:, None] > 0) == (n > 0)), same_x & odd
    np.testing.assert_array_equal(out.T, [(each & warp) @ (1 << t % 32) for each in alike])


def test_a_fault_in_the_function_has_its_line(backend, kernels):
    with pytest.raises(AssertionError, match=r"(?s)forty.*assert b != 40"):
        kernels.faulty(np.zeros(64, "i8"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("km.warp_reduce(x[0], max)", r"write `km.warp_reduce\(f, v\)`"),
        ("km.warp_scan(x[0], f=3)", "`f` must be a function"),
        ("km.block_reduce(max, x)", "cannot combine arrays"),
        ("km.block_reduce(waits, x[0])", "`waits` waits for other threads"),
        ("km.block_reduce(changes_form, x[0])", "`f` must return what it takes"),
        ("km.block_sum((1, 2))", r"use `km.block_reduce\(f, v\)`"),
    ],
)
def test_mistakes(load, call, message):
    with pytest.raises(km.CompileError, match=message):
        load(f"""
            #[device]
            def waits(a, b):
                return km.warp_sum(a)

            #[device]
            def changes_form(a, b):
                return a, b

            #[kernel(grid=1, block=32)]
            def k(x: MutArray[f32, 32]):
                {call}
        """)
