"""The algorithms where NumPy does the work: their results, types, errors and libraries."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernelmacro as km
from kernelmacro import algorithms

X = np.random.default_rng(0).integers(0, 9, (4, 5, 6)).astype("i2")


@pytest.mark.parametrize("name", ["sum", "min", "max", "argmin", "argmax", "cumsum"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_a_result_belongs_to_the_library_of_its_input(name, axis):
    function, expected = getattr(algorithms, name), getattr(np, name)(X[::-1, 1:], axis=axis)
    plain, ours = function(X[::-1, 1:], axis=axis), function(km.to_device(X)[::-1, 1:], axis=axis)
    assert (type(plain), type(ours)) == (np.ndarray, km.DeviceArray)
    assert_array_equal(plain, expected, strict=True)
    assert_array_equal(ours.numpy(), expected, strict=True)
    out = km.empty_like(expected)
    assert function(X[::-1, 1:], axis=axis, out=out) is out
    assert_array_equal(out.numpy(), expected)


def test_tensors():
    torch = pytest.importorskip("torch")
    x, out = torch.tensor([3, float("nan"), -1, 2], dtype=torch.bfloat16), torch.zeros(4, dtype=torch.float64)
    torch.testing.assert_close(algorithms.sort(x), x.sort().values, equal_nan=True)
    torch.testing.assert_close(algorithms.argmax(x[2:]), torch.tensor(1))
    torch.testing.assert_close(algorithms.sum(x[2:]), x[2:].sum())
    version = out._version
    assert algorithms.cumsum(torch.ones(4), out=out).tolist() == [1, 2, 3, 4] and out._version > version
    with pytest.raises(km.ArgumentError, match=r"sum\(\): .* requires a gradient"):
        algorithms.sum(torch.ones(3, requires_grad=True))


def test_jax_keeps_all_64_bits():
    jax = pytest.importorskip("jax")
    total = algorithms.sum(jax.numpy.full(8, 2**30, "int32"))
    assert isinstance(total, jax.Array) and total.shape == () and np.asarray(total) == 2**33


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_added_in_f32(dtype):
    x = np.ones(8192, dtype)
    for total in (algorithms.sum(x), algorithms.dot(x, x), algorithms.cumsum(x)[-1], algorithms.sum(x[:, None], 0)[0]):
        assert (total, total.dtype) == (8192, dtype)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (ValueError, "zero-size array", lambda x: algorithms.min(x[:0])),
        (ValueError, "empty sequence", lambda x: algorithms.argmax(x[:, :0], axis=1)),
        (np.exceptions.AxisError, "axis 3", lambda x: algorithms.sum(x, axis=3)),
        (np.exceptions.AxisError, "axis 3", lambda x: algorithms.cumsum(x, axis=3)),
        (ValueError, "duplicate", lambda x: algorithms.sum(x, axis=(0, 0))),
        (ValueError, r"`out` to have the shape \(4, 5\)", lambda x: algorithms.max(x, 2, out=x[0])),
        (TypeError, "Cannot cast", lambda x: algorithms.argmin(x, out=km.zeros((), "f4"))),
        (ValueError, "read-only", lambda x: algorithms.sum(x, out=np.broadcast_to(0, ()))),
        (ValueError, "not aligned", lambda x: algorithms.dot(x[0, 0], x[0, :, 0])),
        (ValueError, "1 dimension", algorithms.sort),
        (ValueError, "side", lambda x: algorithms.searchsorted(x[0, 0], 1, side="middle")),
        (TypeError, "Cannot cast", lambda x: algorithms.bincount(km.ones(3))),
        (ValueError, "negative", lambda x: algorithms.bincount(x[0, 0], minlength=-1)),
        (TypeError, "np.asarray", lambda x: algorithms.sum([1, 2])),
        (TypeError, "number type", lambda x: algorithms.unique(np.array(["a"]))),
        (TypeError, r"#\[device\]", lambda x: algorithms.scan(max, x[0, 0])),
    ],
)
def test_errors(backend, error, text, call):
    with pytest.raises(error, match=text):
        call(km.to_device(X))


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_a_function_on_structs_sees_only_neighbours(backend, functions):
    span = functions.Span
    for length in (0, 1, 2048, 4100) if backend == "cpu" else (30,):
        x = np.rec.fromarrays([np.arange(length), np.arange(length) + 1], span.dtype).view(np.ndarray)
        assert algorithms.scan(functions.join, x).tolist() == [(0, stop + 1) for stop in range(length)]
        assert algorithms.reduce(functions.join, x, span(-5, 0)).tolist() == (-5, length)
    with pytest.raises(AssertionError, match="not neighbours"):
        algorithms.scan(functions.join, x[[0, 2]])


@pytest.mark.parametrize("backend", ["python"], indirect=True)
def test_a_reduction_has_the_type_of_its_elements_with_the_initial_value(backend, functions):
    x = np.full(5, 100, "i1")
    assert_array_equal(algorithms.reduce(functions.add, x, np.int32(1)), np.int32(501), strict=True)
    assert_array_equal(algorithms.reduce(functions.add, x, 0.5), np.float64(500.5), strict=True)
    assert_array_equal(algorithms.reduce(functions.latest, x, 0), np.int8(100), strict=True)
    assert algorithms.scan(functions.latest, X[0, 0]).tolist() == [*itertools.accumulate(X[0, 0], functions.latest)]


def test_new_arrays():
    assert_array_equal(km.ones((2, 3), "i1").numpy(), np.ones((2, 3), "i1"), strict=True)
    assert_array_equal(km.arange(5, 0, -2).numpy(), np.arange(5, 0, -2), strict=True)
    assert_array_equal(km.to_device(X).T.astype("f4").numpy(), X.T.astype("f4"), strict=True)


def test_only_what_is_used_is_loaded(python):
    script = """
import sys, kernelmacro as km
from kernelmacro import *
x = km.ones(3)
assert not [name for name in sys.modules if "algorithms" in name]
assert km.algorithms.sum(x).item() == 3
assert not [name for name in sys.modules if "algorithms.kernels" in name or "kernelmacro.compiler" in name]
"""
    python("-c", script)
