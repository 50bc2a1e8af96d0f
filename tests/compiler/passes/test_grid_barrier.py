"""`km.sync_grid()` and `k.max_grid`."""

import ctypes
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import raw_cuda

import kernelmacro as km
from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.package import build_package

SOURCE = Path(__file__).with_name("grid.kpy")
every_backend = pytest.mark.parametrize("backend", ["cpu", "cuda", "sanitize", "python"], indirect=True)
on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


@pytest.fixture(scope="module")
def kernels():
    return km.load(SOURCE)


def relayed(rounds, source):
    a, totals = np.arange(len(rounds), dtype="i4"), np.zeros(8, "i8")
    for turn in range(rounds.max()):
        totals[turn] = (rounds > turn).sum()
        a = np.where(rounds > turn, a[source] + 3 + totals[turn], a)
    return a


def relay(kernels, grid, block, rounds, source):
    a = np.arange(len(rounds), dtype="i4")
    kernels.relay[grid, block](3, a, rounds, source, np.zeros(8, "i8"))
    return a


@every_backend
def test_it_waits_for_all_threads_that_have_not_returned(backend, kernels):
    block = 20 if backend == "python" else 100
    rng, i = np.random.default_rng(0), np.arange(6 * block)
    source = rng.permutation(len(i))
    for rounds in (i * 0 + 3, rng.integers(0, 4, len(i)), i // block % 3, 2 * (i == len(i) - 1), 0 * i):
        np.testing.assert_array_equal(relay(kernels, (3, 2), block, rounds, source), relayed(rounds, source))


@every_backend
@pytest.mark.parametrize("faulty", [slice(0, 1), slice(40, 80)], ids=["a thread", "a block"])
def test_a_fault_ends_a_launch_that_would_go_on_for_ever(backend, kernels, faulty):
    source = np.arange(80)
    source[faulty] = -1
    with pytest.raises(IndexError, match=r"a\[source\[i\]\]"):
        relay(kernels, 2, 40, np.full(80, -1), source)
    rounds, source = np.full(80, 2), np.arange(80)[::-1].copy()
    np.testing.assert_array_equal(relay(kernels, 2, 40, rounds, source), relayed(rounds, source))


@every_backend
def test_the_largest_grid(backend, kernels):
    most = kernels.relay.max_grid(2)
    rounds, source = np.ones(2 * most, "i8"), np.arange(2 * most)[::-1].copy()
    if backend != "python":  # which would start thousands of threads
        np.testing.assert_array_equal(relay(kernels, most, 2, rounds, source), relayed(rounds, source))
    with pytest.raises(km.LaunchError, match=rf"all {most + 1} blocks .* limit of {most} .*relay.max_grid"):
        relay(kernels, most + 1, 2, rounds, source)
    assert 0 < kernels.relay.max_grid(1024) < most


def test_max_grid_needs_the_size_of_shared_memory(load):
    k = load("""
        #[kernel]
        def k[N](x: MutArray[f32, N]):
            s = km.shared(f32, N)
            s[0] = 1
            km.sync_grid()
            x[0] = s[0]
    """).k
    with km.backend("python"):
        with pytest.raises(km.ArgumentError, match=r"link\(N=...\).max_grid"):
            k.max_grid(32)
        assert k.link(N=8).max_grid((8, 4)) == 256
        with pytest.raises(km.LaunchError, match="2048 threads"):
            k.link(N=8).max_grid(2048)


@pytest.mark.parametrize("backend", ["sanitize"], indirect=True)
def test_the_sanitizer_still_finds_a_race_after_it(backend, kernels):
    with pytest.raises(km.RaceError, match=r"(?s)data race on a\[0\].*km.sync_grid"):
        kernels.one_barrier_short(np.zeros(2, "i4"), np.array([1, 0]))


@pytest.mark.parametrize(
    ("options", "body", "message"),
    [
        ("grid=2, block=1", "km.sync_grid(); a[km.block_idx.x] = a[1 - km.block_idx.x]", "threads race"),
        ("over=2", "km.sync_grid()", "needs blocks"),
        ("grid=2, block=1, cluster=2", "km.sync_grid()", "clusters"),
    ],
)
def test_mistakes(load, options, body, message):
    with pytest.raises(km.CompileError, match=message):
        load(f"#[kernel({options})]\ndef k(a: MutArray[i32, 2]):\n    {body}\n")


def test_an_element_is_loaded_again_after_it(toolkit, kernels):
    assert len(re.findall(r"ld\.global\.[ub]32", kernels.reload.ptx("sm_90"))) == 2


@on_cuda
def test_streams_and_graphs(backend, kernels):
    a, b = (km.to_device(np.arange(128, dtype="i4")) for _ in range(2))
    kernels.rotate[4, 32, km.Stream()](b)
    with km.Stream() as stream, raw_cuda.capturing(ctypes.c_void_p(stream.handle)) as replay:
        kernels.rotate(a)
    replay()
    replay()
    km.synchronize()
    np.testing.assert_array_equal([a.numpy(), b.numpy()], [np.roll(np.arange(128), -n) for n in (400, 200)])


@on_cuda
def test_the_driver_refuses_a_grid_that_is_too_large(backend, kernels, monkeypatch):
    blocks = kernels.relay.max_grid(2) + 1
    monkeypatch.setattr("kernelmacro.runtime.guards.geometry.check_resident", lambda *_: None)
    with pytest.raises(km.LaunchError, match="CUDA error 720"):
        relay(kernels, blocks, 2, np.ones(2 * blocks, "i8"), np.zeros(2 * blocks, "i8"))


@on_cuda
def test_a_built_package(backend, write, tmp_path, python):
    text = SOURCE.read_text()
    source = write("source/turns.kpy", text[text.index("#[kernel(grid=4") : text.index("#[kernel(grid=2")])
    build_package(source, tmp_path / "out", Targets(archs=("sm_75", "sm_90")))
    shutil.copytree(tmp_path / "out", tmp_path, dirs_exist_ok=True)
    use = """if True:
        import sys, numpy as np, turns
        turns.rotate(a := np.arange(128, dtype="i4"))
        print(a[0], turns.rotate.max_grid(32) >= 4, "kernelmacro.compiler" in sys.modules)
    """
    assert python("-c", use).stdout == "72 True False\n"
