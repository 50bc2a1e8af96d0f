"""The guards, the compiler and the host give a type variable the type of NumPy's sum."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from kernelmacro.model.promotion import promote
from kernelmacro.model.signature import Generic
from kernelmacro.model.types import BOOL, FLOAT, SCALARS, TypeVariable, scalar_type
from kernelmacro.runtime.guards.inference import Inference

PAIRS = [pair for pair in itertools.product(SCALARS.values(), repeat=2) if pair != (BOOL, BOOL)]


def type_of_sum(a, b):
    a, b = sorted((a, b), key=lambda scalar: scalar.weak)  # Python's complex takes an f64 for one of its own floats
    if a.ml_name and b is FLOAT:
        return a  # older releases of ml_dtypes give f32
    return scalar_type(type(a.python_type(1) + b.python_type(1)))


def test_every_pair_meets_as_in_numpy():
    assert {pair: promote(*pair) for pair in PAIRS} == {pair: type_of_sum(*pair) for pair in PAIRS}


def test_the_guards_infer_the_type_of_the_sum():
    generic = Generic("T", "type")
    for pair in PAIRS:
        inference = Inference((generic,), {}, {})
        for number in pair:
            inference.from_value(("a",), TypeVariable("T"), number.python_type(1))
        inference.decide(generic, ("a",))
        assert inference.bindings["T"] is type_of_sum(*pair).sized, pair


@pytest.mark.parametrize(("a", "b"), [(ml_dtypes.bfloat16(256), np.int8(1)), (np.int8(1), np.float16(2048))])
def test_a_sum_of_two_arguments_of_one_type_variable(backend, load, a, b):
    module = load("""
        #[device]
        def add[T: Numeric](a: T, b: T):
            return T(a) + T(b)
        #[kernel(over=1)]
        def k[T: Numeric](a: T, b: T, out: MutArray[f64]):
            out[0] = a + b
    """)
    out = np.zeros(1)
    module.k(a, b, out)
    assert out[0] == float(a + b) == float(module.add(a, b))
