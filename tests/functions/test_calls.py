"""A kernel as a pure function, on NumPy's arrays and DeviceArrays."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro import frontend
from kernelmacro.compiler.overwriting import overwritten_arrays
from kernelmacro.model.instance import Request
from kernelmacro.model.types import F64

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def k():
    return km.load(Path(__file__).with_name("functions.kpy"))


def test_results_are_in_the_arguments_library(k, backend):
    wave, x, w = k.wave.function("y"), rng.normal(size=(3, 4)), rng.normal(size=4)
    for _ in range(2):  # the second call has a plan
        for given in x, km.to_device(x):
            y = wave(0.5, given, w=w)
            assert type(y) is type(given)
            np.testing.assert_allclose(y, np.sin(0.5 * x) * w)
    assert wave(1, x[:0], w).shape == (0, 4)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_scalar_may_stay_on_the_device(k, backend, monkeypatch):
    x, w = rng.normal(size=(3, 4)), rng.normal(size=4)
    arrays = km.to_device(x), km.to_device(w)
    if backend == "cuda":
        monkeypatch.setattr(km.DeviceArray, "item", lambda _: pytest.fail("it passed through the host"))
    for a in 0.5, 0.25:
        np.testing.assert_allclose(k.wave.function("y")(km.full((), a), *arrays), np.sin(a * x) * w)
    z = km.to_device([1 + 2j])
    assert k.rotate.function("y")(km.full((), 3 - 1j), z).numpy() == (3 - 1j) * (1 + 2j) ** 2 + 1 - 2j


def test_other_mutable_arrays_are_copied(k):
    state, push = rng.normal(size=(2, 5))
    state.flags.writeable = False
    for _ in range(2):
        after, steps = k.advance.function("steps")(state, push)
        np.testing.assert_allclose(after, state * (1 + 0.5 * push))
        assert steps.dtype == "i4" and steps.tolist() == [1] * 5
    assert k.advance.function()(state, push, steps, dt=0)[1].tolist() == [2] * 5 and steps.tolist() == [1] * 5


def test_shapes_follow_from_extents_and_keywords(k):
    x, bins, differences = np.arange(5.0), k.bins.function("total"), k.differences.function("y")
    for _ in range(2):
        assert bins(x, B=2).tolist() == [20, 10] and bins(x, B=3).tolist() == [9, 17, 4]
        assert differences(x**2).tolist() == [1, 3, 5, 7] and differences(x**2, 2).tolist() == [1, 9, 25, 49]
    assert k.bins.link(B=2).function("total")(x).tolist() == [20, 10]
    with pytest.raises(km.ArgumentError, match="no argument decides B; pass it by keyword"):
        bins(x)
    with pytest.raises(km.ArgumentError, match="`B`: expected a length, but got int -1"):
        bins(x, B=-1)
    with pytest.raises(km.ArgumentError, match=r"would have the shape \(-1,\)"):
        differences(x[:0])


def test_open_signatures(k):
    scaled, x = k.scaled.function("y"), rng.normal(size=(2, 3))
    for _ in range(2):
        np.testing.assert_allclose(scaled(x, None), 2 * x)
        np.testing.assert_allclose(scaled(x[0], x[1], by=3), 3 * x[0] + x[1])
    assert str(inspect.signature(k.bins.function("total"))) == "(x: 'Array[f64, N]', *, B=None)"


@pytest.mark.parametrize("backend", ["python"], indirect=True)
def test_what_only_keywords_and_scalars_give(load, backend):
    m = load("""
        #[kernel(over=B)]
        def fill[T, *B](y: MutArray[T, *B], z: MutArray[f32, 2] | None = None):
            y[km.index()] = 7

        #[kernel(over=N // 2)]
        def halves[N](y: MutArray[i64, N // 2]):
            y[km.index()] = N

        #[kernel(over=n)]
        def count(n: int, y: MutArray[i64, n]):
            y[km.index()] = km.index()
    """)
    y, absent = m.fill.function("y")(T=km.i8, B=(2, 3))
    assert y.dtype == "i1" and y.tolist() == [[7] * 3] * 2 and absent is None
    assert m.halves.function("y")(N=5).tolist() == [5, 5]
    assert [m.count.function("y")(n).tolist() for n in (2, 3, np.array(1), np.array(2))] == [
        [0, 1],
        [0, 1, 2],
        [0],
        [0, 1],
    ]


def test_structs_vectors_and_tuples(k):
    x, rest = rng.normal(size=(2, 3))
    for pull in km.Vector(2.0, 3.0), (2, 3), np.array([2.0, 3.0]):
        for count in 2, 3:
            y = k.forces.function("y")(k.Spring(1.5, count, rest), pull, (2.0, 3), x)
            np.testing.assert_allclose(y, count * 1.5 * (x - rest) + 14)


def test_bad_calls(k):
    wave, x, w = k.wave.function("y"), np.ones((3, 4)), np.ones(4)
    wave(1.0, x, w)
    for arguments, message in [
        ((1.0, x, w[:3]), "`w`: expected length C = 4"),
        ((1.0, x, w.astype("f4")), "`w`: expected an array of f64"),
        ((1.0, x, [1.0] * 4), "`w`: expected an array, but got list"),
        ((x, x, w), "`a`: expected f64"),
        ((w, x, w), "`a`: expected f64"),
    ]:
        with pytest.raises(km.ArgumentError, match=message):
            wave(*arguments)
    with pytest.raises(TypeError, match=r"wave\(\) missing 1 required positional argument: 'w'"):
        wave(1.0, x)
    for outputs, message in [(["x"], "`x` is not a MutArray"), (["y", "y"], "named twice"), ([["y"]], "but got list")]:
        with pytest.raises(km.ArgumentError, match=message):
            k.wave.function(*outputs)
    with pytest.raises(IndexError, match=r"table\[at\[i\]\]"):
        k.gather.function("y")(w, np.array([4], "i4"))


def test_pickles(k):
    assert pickle.loads(pickle.dumps(k.bins.function("total")))(np.ones(3), B=1) == 3


COVERS = {
    "y[i, j] = 1": True,
    "y[km.index()] = 1": True,
    "y[i, j] = 0\ny[i, j] += x[i, j] * y.shape[0] + len(y)": True,
    "if x[i, j] > 0:\n    y[i, j] = 1\nelse:\n    y[i, j] = 2": True,
    "y[i, j] = 1\nif x[i, j] > 0:\n    return\ny[i, j] = 2": True,
    "y[i, j] += 1": False,
    "y[i, j] = y[i, j] + 1": False,
    "y[i, j] = 1\ny[i, j] = y[0, j]": False,
    "y[i, 0] = 1": False,
    "y[i, i] = 1": False,
    "y[j, i] = 1": False,
    "if x[i, j] > 0:\n    y[i, j] = 1": False,
    "if x[i, j] > 0:\n    return\ny[i, j] = 1": False,
    "j = j // 2\ny[i, j] = 1": False,
    "row = y[i]\ny[i, j] = row[j]": False,
    "km.atomic_add(y, (i, j), 1)\ny[i, j] = 1": False,
    "y[i] = 1": False,  # with no column, there is no thread
}
ROWS = {
    "y[i] = x[i] * 2": True,
    "y[i, :] = 0": True,
    "for j in range(C):\n    y[i, j] = 1\nfor j in range(C):\n    y[i, j] /= 2": True,
    "for j in range(C):\n    y[i, j] = 1\n    if x[i, j] > 0:\n        continue": True,
    "for j in range(C):\n    if x[i, j] > 0:\n        continue\n    y[i, j] = 1": False,
    "for j in range(C):\n    y[i, j] = 1\n    if x[i, j] > 0:\n        break": False,
    "for j in range(C):\n    y[i, j] = 1 + y[i, C - 1]": False,
    "for j in range(1, C):\n    y[i, j] = 1": False,
    "for j in range(R):\n    y[i, j] = 1": False,
    "for j in range(C):\n    j = 0\n    y[i, j] = 1": False,
    "for j in range(C):\n    if x[i, j] > 0:\n        return\ny[i] = 0": False,
    "y[i, 1:] = 0": False,
}
PAIRS = {"y[i, 0], y[i, 1] = 1, 2": True, "y[i, 0] = 1\ny[i, -2] = 2": False}


def test_zeros_are_filled_in_only_where_they_may_show(load):
    heads = [("(R, C)", "C", "i, j", COVERS), ("R", "C", "i", ROWS), ("R", "2", "i", PAIRS)]
    cases = [(head, body) for *head, bodies in heads for body in bodies.items()]
    kernels = load(
        "".join(
            f"#[kernel(over={over})]\ndef k{n}[T, R, C](x: Array[T, R, C], y: MutArray[T, R, {width}]):\n"
            + "".join(f"    {line}\n" for line in f"{index} = km.index()\n{body}".splitlines())
            for n, ((over, width, index), (body, _)) in enumerate(cases)
        )
    )
    for n, (_, (body, is_covered)) in enumerate(cases):
        item = frontend.find_item(ref := getattr(kernels, f"k{n}")._family.ref)  # some race, and would not compile
        assert overwritten_arrays(item, Request(ref, {"T": F64}, item.options)) == ("y",) * is_covered, body


def test_a_covered_result_is_not_filled(k, monkeypatch):
    x, filled = np.ones((1, 2)), []
    monkeypatch.setattr(km.DeviceArray, "_fill", lambda array, element: filled.append(array.shape))
    k.wave.function("y")(1.0, km.to_device(x), x[0])
    k.bins.function("total")(km.to_device(x[0]), B=3)
    assert filled == [(3,)]


def test_nothing_is_imported_before_it_is_needed(python):
    script = f"""
import sys, numpy as np, kernelmacro as km
k = km.load({str(Path(__file__).with_name("functions.kpy"))!r})
k.bins(np.ones(2), np.zeros(1))
assert not [name for name in sys.modules if name.startswith(("kernelmacro.functions", "kernelmacro.integrations"))]
k.bins.function("total")(np.ones(2), B=1)
assert not [name for name in sys.modules if name.startswith(("torch", "jax", "kernelmacro.integrations"))]
"""
    python("-c", script)
