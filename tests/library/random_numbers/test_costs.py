"""What `km.random` costs on a GPU and at start-up, and how it is shipped and documented."""

import ast
import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.package import build_package

ROOT = Path(__file__).parents[3]
USER = """
#[kernel(over=N)]
def draw[N](seed: u64, out: MutArray[f64, N]):
    out[km.index()] = km.random.Generator(seed, km.index()).random()
"""
BY_HAND = """
typedef unsigned long long word;
extern "C" __global__ void four(word seed, word* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    word a = 1, b = 0, c = i, d = 0, key0 = seed, key1 = 0;
    #pragma unroll
    for (int round = 0; round < 10; round++, key0 += 0x9E3779B97F4A7C15, key1 += 0xBB67AE8584CAA73B) {
        word high0 = __umul64hi(0xD2E7470EE14C6C93, a), low0 = 0xD2E7470EE14C6C93 * a;
        word high1 = __umul64hi(0xCA5A826395121157, c), low1 = 0xCA5A826395121157 * c;
        a = high1 ^ b ^ key0, b = low1, c = high0 ^ d ^ key1, d = low0;
    }
    out[i] = a + b + c + d;
}
"""


def test_philox_is_as_short_as_by_hand(toolkit, load, monkeypatch):
    pytest.importorskip("nvidia")
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])
    from benchmarks.twins.compare import cost

    kernel = load("""
        #[kernel(over=N)]
        def four[N](seed: u64, out: MutArray[u64, N]):
            rng = km.random.Generator(seed, km.index())
            out[km.index()] = sum(rng.integers(2**64, dtype=u64) for _ in (0, 1, 2, 3))
    """).four
    ours, theirs = cost(kernel.cuda_source, kernel.entry_point), cost(BY_HAND, "four")
    assert ours[1] <= 1.03 * theirs[1]


def test_the_state_stays_in_registers_and_single_precision_stays_single(toolkit, load):
    m = load("""
        #[kernel(over=N)]
        def single[N](seed: u64, n: i32, a: f32, out: MutArray[f32, N]):
            rng = km.random.Generator(seed, km.index())
            for _ in range(n):
                out[km.index()] += rng.standard_gamma(a, dtype=f32)

        #[kernel(over=N)]
        def double[N](seed: u64, n: i32, out: MutArray[f64, N]):
            rng = km.random.Generator(seed, km.index())
            for _ in range(n):
                out[km.index()] += rng.poisson(abs(rng.normal()))
    """)
    single, double = m.single.ptx("sm_90"), m.double.ptx("sm_90")
    assert ".local" not in single + double
    assert ".f64" not in single


def test_a_built_package_needs_no_compiler_and_loads_no_library(write, python, tmp_path):
    build_package(write("source/user.kpy", USER), tmp_path / "out", Targets(cpu=True))
    script = "import sys, numpy as np, user; user.draw(5, out := np.zeros(1)); "
    script += "print(out[0], [m for m in sys.modules if m.startswith(('kernelmacro.random', 'kernelmacro.library'))])"
    done = python("-c", script, PATH="", CXX="", PYTHONPATH="out")
    assert done.stdout == f"{np.random.Generator(np.random.Philox(key=5)).random()} []\n"


def test_a_warm_start_loads_no_compiler(write, python):
    write("user.kpy", USER + "from kernelmacro.random import Generator\nGenerator(1).normal()")
    script = "import sys, user; print([m for m in sys.modules if m in ('libcst', 'kernelmacro.frontend')])"
    assert [python("-c", script).stdout for _ in range(2)][1] == "[]\n"


def test_the_stub_has_the_real_names_parameters_and_docstrings():
    def described(function):
        return list(inspect.signature(function).parameters), inspect.getdoc(function)

    real = {name: described(f) for name, f in vars(km.random.Generator).items() if callable(f) and name[0] != "_"}
    stub = ast.parse((ROOT / "kernelmacro/random.pyi").read_text(encoding="utf-8"))
    functions = [node for node in ast.walk(stub) if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    written = {f.name: ([each.arg for each in f.args.args], ast.get_docstring(f)) for f in functions}
    assert written == {**real, "at": described(km.random.at)}


def test_the_manual_page_runs():
    page = (ROOT / "docs/random.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", page)
    assert all("assert " in block for block in blocks)
    km.load_source("\n".join(blocks), "random_page")


@pytest.mark.filterwarnings("error::kernelmacro.LintWarning")
def test_the_example_finds_known_prices():
    example = km.load(ROOT / "examples/monte_carlo.kpy")
    european = example.Option(spot=42, strike=40, rate=0.1, years=0.5, dates=1)
    assert example.exact_geometric_price(european) == pytest.approx(4.7594, abs=1e-4)  # by Black and Scholes's formula
    for option in (european, example.Option(dates=16)):
        (arithmetic, _), (geometric, error) = example.prices(option, 100_000)
        exact = example.exact_geometric_price(option)
        assert abs(geometric - exact) < 4 * error < 0.02 * exact
        assert exact - 1e-9 < arithmetic < 1.05 * exact  # no arithmetic mean is below the geometric one
