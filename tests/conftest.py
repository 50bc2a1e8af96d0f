import itertools
import os
import subprocess
import sys
import tempfile
import textwrap
from importlib.util import find_spec

import pytest
import standin

import kernelmacro as km
from kernelmacro.compiler import pipeline
from kernelmacro.toolchain import gpu, nvrtc

HEADER = (
    "import cmath, enum, math; import numpy as np; import kernelmacro as km; from kernelmacro import Array, MutArray, "
    "Comptime, Float, Int, Numeric, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64, c64, c128\n"
)
module_names = (f"case_{n}" for n in itertools.count())
DRIVERS = ("pycuda", "cuda-bindings")  # the second means NVRTC


def pytest_addoption(parser):
    parser.addoption("--refresh-golden", action="store_true", help="rewrite the IR in tests/compiler/golden")


def pytest_configure(config):
    pipeline.VERIFY_EVERY_PASS = True
    # The tests start from empty caches, and leave the user's own alone. Workers and subprocesses inherit the folder.
    if "KERNELMACRO_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kernelmacro-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["KERNELMACRO_CACHE_DIR"] = folder.name
    # The stand-in must see PyCUDA's own kernels being compiled.
    pycuda_cache = tempfile.TemporaryDirectory(prefix="kernelmacro-tests-")
    config.add_cleanup(pycuda_cache.cleanup)
    os.environ["PYCUDA_CACHE_DIR"] = pycuda_cache.name
    # Else `auto` would depend on whether an earlier test had loaded the stand-in driver.
    os.environ.setdefault("KERNELMACRO_BACKEND", "cpu")
    if not standin.has_gpu() and not standin.missing():
        standin.record_nvrtc()


def lacking(reason):
    """Skips a test for want of something that CI has, so there it fails."""
    (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)


def installed(package):
    try:
        return find_spec(package) is not None
    except ModuleNotFoundError:
        return False


def set_up_stand_in(monkeypatch):
    if reason := standin.missing():
        lacking(reason)
    for name, value in standin.environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def cuda(monkeypatch):
    """Makes the `cuda` back end work, here and in new processes: on a GPU, else on the stand-in driver."""
    if not standin.has_gpu():
        set_up_stand_in(monkeypatch)
        standin.library()
    if not gpu.compilers():
        lacking("needs nvcc or NVRTC, which scripts/test installs")


@pytest.fixture
def stand_in(monkeypatch):
    """The stand-in driver for new processes, even beside a GPU."""
    set_up_stand_in(monkeypatch)
    monkeypatch.setenv("KERNELMACRO_BACKEND", "cuda")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)  # it names real GPUs


@pytest.fixture(params=DRIVERS)
def driver(request, monkeypatch):
    """Runs the test with each compiler named for new processes."""
    if not (installed("pycuda") if request.param == "pycuda" else nvrtc.find_all()):
        lacking(f"needs {request.param}, which scripts/test installs where there is a CUDA toolkit")
    monkeypatch.setenv("KERNELMACRO_DRIVER", request.param)
    return request.param


@pytest.fixture
def toolkit():
    """For a test that needs nvcc, but no driver."""
    if not standin.toolkit():
        lacking("needs the CUDA toolkit")


@pytest.fixture(params=["cpu", "cuda", "python"])
def backend(request, monkeypatch):
    """Runs the test, and the processes that it starts, on each back end.

    Narrow it with `@pytest.mark.parametrize("backend", [...], indirect=True)`.
    """
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    monkeypatch.setenv("KERNELMACRO_BACKEND", request.param)
    with km.backend(request.param):
        yield request.param


@pytest.fixture
def write(tmp_path):
    """Saves a file. A .kpy gets HEADER as line 1, so the text starts on line 2."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(text).lstrip("\n")
        path.write_text(HEADER + text if name.endswith(".kpy") else text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def load(write):
    return lambda text: km.load(write(next(module_names) + ".kpy", text))


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, with bytecode caching on."""

    def python(*args, ok=True, **env):
        env = {**{k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}, **env}
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(command, cwd=tmp_path, env=env, text=True, capture_output=True, timeout=300)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done

    return python
