"""The examples that train or fit, against PyTorch's own operators and a known truth."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("error::kernelmacro.LintWarning")


@pytest.fixture
def torch(backend):
    torch = pytest.importorskip("torch")
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch on a real GPU")
    return torch


def test_the_page_on_gradients_runs():
    page = (ROOT / "docs/gradients.md").read_text(encoding="utf-8")
    km.load_source("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```$", page)), "gradients")


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_swiglu(torch, backend):
    swiglu = km.load(ROOT / "examples/pytorch_operator/swiglu.kpy").swiglu
    torch.manual_seed(0)
    gate, up = (torch.randn(3, 4, dtype=torch.float64, device=backend, requires_grad=True) for _ in range(2))
    ours, theirs = swiglu(gate, up), torch.nn.functional.silu(gate) * up
    torch.testing.assert_close(*((y, torch.autograd.grad(y.square().sum(), (gate, up))) for y in (ours, theirs)))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_the_transformer_trains_like_pytorch_s(torch, backend):
    if backend == "cpu" and not os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"):
        pytest.skip("attention's backward kernel takes over a minute to compile: set KERNELMACRO_TEST_EXHAUSTIVE=1")
    example = km.load(ROOT / "examples/pytorch_operator/transformer.kpy")
    ours, theirs = (example.train(operators, 10, backend) for operators in (example.OURS, example.PYTORCH))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert ours[-1] < ours[0] / 2


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_the_pendulum_s_parameters_are_found(python):
    printed = python("-m", "kernelmacro", "run", ROOT / "examples/pendulum.kpy", JAX_PLATFORMS="cpu").stdout
    length, damping, *truth = map(float, re.findall(r"\d+\.\d+", printed))
    np.testing.assert_allclose([length, damping], truth, rtol=0.03)
