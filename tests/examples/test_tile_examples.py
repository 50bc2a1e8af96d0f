"""The examples with tiles, against NumPy and SciPy. The shapes are ragged, but keep the aligned variants."""

import functools
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import kernelmacro as km

pytestmark = pytest.mark.filterwarnings("error::kernelmacro.LintWarning")


@functools.cache
def example(name):
    return km.load(Path(__file__).parents[2] / f"examples/{name}.kpy")


@pytest.fixture
def halves():
    random = np.random.default_rng(0)
    return lambda *shape: random.normal(size=shape).astype(km.bf16)


def assert_rounded(found, expected, tolerance=2**-7):
    """As near as a few roundings to `bf16` leave it."""
    np.testing.assert_allclose(found.astype("f8"), expected, rtol=tolerance, atol=tolerance * abs(expected).mean())


def test_linear(backend, halves):
    x, weight, bias, residual = halves(130, 72), halves(136, 72), halves(136).astype("f4"), halves(130, 136)
    example("linear").linear(x, weight, bias, y := np.empty_like(residual), residual)
    z = x.astype("f8") @ weight.astype("f8").T + bias
    assert_rounded(y, z * scipy.special.ndtr(z) + residual.astype("f8"))


def test_attention(backend, halves):
    q, k, v = halves(1, 4, 131, 32), halves(1, 2, 150, 32), halves(1, 2, 150, 32)
    keys, values = (each.astype("f8").repeat(2, axis=1) for each in (k, v))
    scores = q.astype("f8") @ keys.swapaxes(2, 3) / 32**0.5
    for causal in (True, False)[: 1 + (backend == "python")]:
        example("attention").attention(q, k, v, out := np.empty_like(q), causal)
        is_seen = np.tri(131, 150, 150 - 131, bool) | (not causal)
        assert_rounded(out, scipy.special.softmax(np.where(is_seen, scores, -np.inf), axis=3) @ values, 2**-5)


def test_cross_entropy_with_its_gradient(backend, halves):
    module, logits, targets = example("cross_entropy"), halves(3, 1000) + 200, np.array([999, -100, 5], "i4")
    module.loss_and_gradient(logits, targets, loss := np.ones(3, "f4"), gradient := np.ones_like(logits))
    logarithms = scipy.special.log_softmax(logits.astype("f8"), axis=1)
    np.testing.assert_allclose(loss, [-logarithms[0, 999], 0, -logarithms[2, 5]], rtol=1e-5)
    assert_rounded(gradient, (np.exp(logarithms) - (np.arange(1000) == targets[:, None])) * [[1], [0], [1]])
    with pytest.raises(IndexError, match="index 1000"):
        module.loss_and_gradient(logits, np.array([0, 1000, 0], "i4"), loss, gradient)


def test_cross_entropy_with_its_product(backend, halves):
    states, embedding, targets = halves(70, 40), halves(300, 40), np.arange(299, 89, -3, dtype="i4")
    example("cross_entropy").loss_of_states(states, embedding, targets, loss := np.empty(70, "f4"))
    logarithms = scipy.special.log_softmax(states.astype("f8") @ embedding.astype("f8").T, axis=1)
    np.testing.assert_allclose(loss, -logarithms[np.arange(70), targets], atol=1e-4)


def test_a_product_of_8_bit_numbers(backend, halves):
    module, x, weight, y = example("quantised"), halves(130, 80), halves(24, 80), halves(130, 24)
    left, right = module.quantised(x), module.quantised(weight)
    module.matmul_8_bit(*left, *right, y)
    near_x, near_weight = (whole.numpy() * scale.numpy().astype("f8")[:, None] for whole, scale in (left, right))
    assert (abs(near_x - x).max(axis=1) <= abs(x.astype("f8")).max(axis=1) / 253).all()
    assert_rounded(y, near_x @ near_weight.T)


def test_a_product_with_4_bit_weights(backend, halves):
    module, x, y = example("quantised"), halves(70, 128), halves(70, 144)
    steps = np.random.default_rng(1).integers(-7, 8, (128, 144))
    steps[::64] = 7  # so that each group's scale is the one below, and packing loses nothing
    weight = steps * abs(halves(2, 144).astype("f8")).repeat(64, axis=0)
    module.matmul_4_bit(x, *module.pack(weight), y)
    assert_rounded(y, x.astype("f8") @ weight)
