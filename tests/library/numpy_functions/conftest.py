"""Compares expressions in a kernel with NumPy's own values, types and shapes.

The tests run under `sanitize`, with the host's compiler at its quickest. KERNELMACRO_TEST_EXHAUSTIVE=1 runs more of
them, on the back end that KERNELMACRO_BACKEND names.
"""

import os
import warnings

import numpy as np
import pytest
from scipy import special

import kernelmacro as km
from kernelmacro.compiler import pipeline
from kernelmacro.toolchain import host

NAMES = {
    np.dtype(getattr(km, name)): name for name in ("i8", "u8", "i32", "i64", "u64", "f16", "f32", "f64", "c64", "c128")
}
NAMES[np.dtype(bool)] = "bool"


def parameter(name, value, *, static, mutable=False):
    if not isinstance(value, np.ndarray):
        return f"{name}: {type(value).__name__}"
    lengths = ", ".join(str(n) if static else ":" for n in value.shape) or "()"
    return f"{name}: {'Mut' * mutable}Array[{NAMES[value.dtype]}, {lengths}]"


def evaluated(expression, inputs):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return eval(expression, {"np": np, "special": special, "f32": km.f32, "i32": km.i32, **inputs})


@pytest.fixture
def quickly(monkeypatch):
    if os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"):
        yield
        return
    monkeypatch.setattr(pipeline, "VERIFY_EVERY_PASS", False)
    monkeypatch.setattr(host, "_MOST_CHECKS_AT_FULL_EFFORT", -1)
    monkeypatch.setattr(host, "_MOST_CHECKS_OPTIMISED", -1)
    with km.backend("sanitize"):
        yield


@pytest.fixture
def agree(load, quickly):
    """Runs all the expressions in one kernel. With `static=False`, it does not know the arrays' lengths."""

    def agree(expressions, inputs, *, static=True):
        lines, expected = [], []
        for expression in expressions:
            value = evaluated(expression, inputs)
            lines.append(f"result = {expression}" if isinstance(value, tuple) else f"result = ({expression},)")
            for position, part in enumerate(map(np.asarray, value if isinstance(value, tuple) else [value])):
                lines += [
                    f"assert np.result_type(result[{position}]) == np.dtype({part.dtype.name!r}), {expression!r}",
                    f"assert np.shape(result[{position}]) == {part.shape}, {expression!r}",
                    f"out{len(expected)}[...] = result[{position}]",
                ]
                expected.append((expression, part))
        outs = {f"out{n}": np.zeros_like(part, order="C") for n, (_, part) in enumerate(expected)}
        parameters = [parameter(*pair, static=static) for pair in inputs.items()]
        parameters += [parameter(*pair, static=True, mutable=True) for pair in outs.items()]
        head = f"from scipy import special\n#[kernel(over=1)]\ndef k({', '.join(parameters)}):"
        load("\n    ".join([head, *lines])).k(*inputs.values(), *outs.values())
        for (expression, part), got in zip(expected, outs.values(), strict=True):
            tolerance = 200 * float(np.finfo(part.dtype).eps) if part.dtype.kind in "fc" else 0
            np.testing.assert_allclose(got, part, tolerance, tolerance, err_msg=expression)

    return agree
