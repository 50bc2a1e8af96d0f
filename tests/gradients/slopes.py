"""Compares both modes with central differences."""

import os

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.runtime.derivatives import derive

exhaustive = pytest.mark.skipif(not os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"), reason="it compiles for long")


def like(rng, value):
    parts = rng.normal(size=(2, *np.shape(value)))
    return (parts[0] + 1j * parts[1] if np.iscomplexobj(value) else parts[0])[()]


def assert_slopes(f, reference, *args, labels=None, rtol=2e-6):
    """`f` gives one array, and `reference` the same without the compiler. `labels` names its last axis."""
    rng = np.random.default_rng(0)
    tangents = tuple(like(rng, arg) for arg in args)
    with np.errstate(all="ignore"):
        ahead, behind = (reference(*(x + h * t for x, t in zip(args, tangents, strict=True))) for h in (1e-6, -1e-6))
    expected, found = (np.asarray(ahead) - behind) / 2e-6, km.jvp(f, args, tangents)[1]
    wrong = np.argwhere(~np.isclose(found, expected, rtol=rtol, atol=rtol))
    assert not [(labels[at[-1]] if labels else "", at, found[at], expected[at]) for at in map(tuple, wrong.tolist())]
    pullback, weights = km.vjp(f, *args)[1], like(rng, found)
    for part in range(len(labels)) if labels else [...]:
        own = np.zeros_like(weights)
        own[..., part if labels else slice(None)] = weights[..., part if labels else slice(None)]
        total = sum(np.vdot(gradient, t).real for gradient, t in zip(pullback(own), tangents, strict=True))
        assert total == pytest.approx(np.vdot(own, found).real, rel=1e-9, abs=1e-11), labels and labels[part]


def derived(kernel, inputs, outputs, mode="vjp", **bindings):
    return derive(kernel, bindings, mode, [(name,) for name in inputs.split()], [(name,) for name in outputs.split()])
