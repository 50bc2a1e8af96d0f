from pathlib import Path

import pytest

import kernelmacro as km
from kernelmacro.library.algorithms import calls


@pytest.fixture
def gpu_forms(backend, monkeypatch):
    """Runs the GPU's kernels on any back end, with their checks on."""
    monkeypatch.setattr(calls, "takes_gpu_forms", lambda device: True)
    monkeypatch.setenv("KERNELMACRO_CHECKS", "1")


@pytest.fixture(scope="session")
def functions():
    return km.load(Path(__file__).with_name("functions.kpy"))
