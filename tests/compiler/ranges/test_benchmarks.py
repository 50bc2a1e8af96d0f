"""The benchmarks' machinery, the cost of the twins, and the advice of docs/performance.md."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import installed, lacking

import kernelmacro as km

ROOT = Path(__file__).parents[3]
PAGE = ROOT / "docs/performance.md"


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_the_gpu_comparison_runs_on_the_stand_in(stand_in):
    command = [sys.executable, "-m", "benchmarks.gpu", "--side", "16", "transpose", "bandwidth", "tiles."]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "not a GPU" in done.stdout
    assert "transpose: kernelmacro, by hand" in done.stdout
    assert "total with Vector: kernelmacro, a copy" in done.stdout
    assert all(title in done.stdout for title in ("bf16 product of 32²", "causal attention", "RMS norm, 64 x 16"))


def test_a_tile_of_rows_is_moved_once_in_wide_accesses(toolkit):
    from benchmarks import tile_code

    assert tile_code.accesses("rms_norm", tile_code.ours("rms_norm")).ratio(tile_code.ONCE).median == 1


def test_the_twins_cost_what_hand_written_cuda_does(toolkit):
    if not installed("nvidia") or not list(Path(np.__file__).parents[1].glob("nvidia/*/bin/cuobjdump")):
        lacking("needs the `sass` extra")
    done = subprocess.run([sys.executable, ROOT / "benchmarks/twins/compare.py"], text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_wrong_result_stops_a_race_before_it_is_timed():
    from benchmarks.harness import race
    from benchmarks.workloads import WORKLOADS

    work, calls = WORKLOADS["saxpy"](16), []
    with pytest.raises(AssertionError, match="idle got"):
        race("saxpy", {"idle": lambda: calls.append(1) or work.result}, work.check)
    assert calls == [1]


def test_contenders_take_turns_and_are_compared_round_by_round():
    from benchmarks.harness import alternate

    order, costs = [], {"ours": iter([1, 20, 3]), "theirs": iter([2, 40, 2])}
    measures = {who: lambda who=who: order.append(who) or next(costs[who]) for who in costs}
    row = alternate("title", "s", measures, targets={"theirs": 0.4}, rounds=3)
    assert order == ["ours", "theirs", "theirs", "ours", "ours", "theirs"]
    assert row.ratio("theirs") == (0.5, 0.5, 1.0)
    assert not row.passed


def test_the_page_keeps_the_results_that_were_not_run_again(tmp_path, monkeypatch):
    from benchmarks import page
    from benchmarks.harness import Row

    monkeypatch.setattr(page, "installed", lambda _: False)  # no chart
    written = Path(shutil.copy(PAGE, tmp_path))

    def after(machine, name, title):
        page.update(tmp_path, machine, {name: [Row(title, "s", {"ours": [0.002], "peer": [0.001]}, {"peer": 1.0})]})
        return written.read_text(encoding="utf-8")

    after("one machine", "cpu.loops", "first")
    text = after("one machine", "launch.memory", "second")
    assert "| first | 2 ms | peer | 1 ms | 2.00x | ≤ 1x, **missed** |" in text
    assert "| second |" in text
    assert "| first |" not in after("another machine", "launch.memory", "second")


def test_the_kernels_on_the_page_work_with_no_check_left():
    module = km.load_source(re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], "page")
    x, taps, out = np.arange(8, dtype="f4"), np.float32([1, 2, 3]), np.zeros(6, "f4")
    with km.backend("python"):
        module.correlate(x, taps, out)
        np.testing.assert_array_equal(out, np.correlate(x, taps))
        module.gather(x, np.int32([7, -1, 8, 2, 2, 0]), out)
        assert out.tolist() == [7, 0, 0, 2, 2, 0]
