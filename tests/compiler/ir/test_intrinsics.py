"""A new operation is one row of a table. The rows here name C++ that the compilers already have."""

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro import language
from kernelmacro.compiler.emit.helpers import helpers_for
from kernelmacro.compiler.ir.intrinsics import TABLE, Derivative, Effect, define
from kernelmacro.compiler.operations import namesakes, spelling, table
from kernelmacro.compiler.tiles import rows  # noqa: F401 (it adds to the table)
from kernelmacro.model.targets import CPU, CUDA, FEATURES, SANITIZE
from kernelmacro.model.variants import FIRST

KERNEL = """
    from kernelmacro.language import fresh

    #[kernel(over=4)]
    def k(x: Array[f32, 4], y: MutArray[f32, 4]):
        y[km.index()] = fresh(x[km.index()], -1)
"""


@pytest.fixture
def declared(monkeypatch):
    """What `language/` would say of the new function."""

    def fresh(v, sign): ...

    fresh.__module__ = language.__name__
    monkeypatch.setattr(language, "fresh", fresh, raising=False)
    yield
    del TABLE["fresh"]


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_one_row_makes_an_intrinsic(declared, load, backend):
    define("fresh", "T, T -> T", Effect.NONE, Derivative.NONE, "copysignf", kinds="f")
    load(KERNEL).k(np.arange(1, 5, dtype="f4"), y := np.zeros(4, "f4"))
    assert y.tolist() == [-1, -2, -3, -4]
    with pytest.raises(km.CompileError, match="not defined for `i32`"):
        load(KERNEL.replace("f32", "i32"))


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_one_row_makes_a_math_function(monkeypatch, load, backend):
    source = """
        #[kernel(over=4)]
        def k(x: Array[f64, 4], y: MutArray[f64, 4]):
            y[km.index()] = np.float_power(x[km.index()], -1)
    """
    monkeypatch.setitem(namesakes.RULES, np.float_power, None)
    monkeypatch.setitem(table.OPERATIONS, "float_power", None)
    with pytest.raises(km.CompileError):
        load(source)
    namesakes.define(table.Operation("float_power", np.float_power, {"f": spelling.libm("pow")}), np.float_power)
    load(source).k(np.array([1.0, 2, 4, 8]), y := np.zeros(4))
    assert y.tolist() == [1, 0.5, 0.25, 0.125]


def test_its_effects_and_its_feature_reach_the_instance(declared, load):
    define("fresh", "T, T -> T", Effect.FENCE, Derivative.NONE, "copysignf", feature="clusters")
    k = load(KERNEL).k
    instance = k._family.instance({}, k.options, FIRST, CUDA)
    assert instance.target.arch == 90
    assert "__restrict__ x" in instance.source and "__restrict__ y" not in instance.source


@pytest.mark.parametrize("name", TABLE)
def test_each_row_has_its_cpp_and_a_derivative_that_suits_it(name):
    row = TABLE[name]
    assert any(helpers_for(row.cpp.partition("<")[0], target) for target in (CUDA, CPU, SANITIZE))
    passes_floats = "f" in row.kinds and not {"T", "*T", "number"}.isdisjoint((*row.operands, *row.results))
    assert row.derivative is Derivative.NONE or (row.derivative is Derivative.ZERO) != passes_floats
    assert not row.feature or row.feature in FEATURES
