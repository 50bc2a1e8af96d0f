"""The language's names in plain Python."""

import inspect
import math
import pickle

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro import f16, f32, f64, i8, i32, language, u8, u32, u64


def test_every_name_is_exported_distinct_and_documented():
    values = [getattr(km, name) for name in language.__all__]
    assert len(set(map(id, values))) == len(values)
    assert all(value.__doc__ for value in values)
    assert km.f32 is np.float32
    assert np.dtype(km.bf16).name == "bfloat16"


@pytest.mark.parametrize("name", [*"index lane_id shared local sync_threads atomic_cas shfl block_scan".split()])  # noqa: SIM905
def test_an_unexpanded_intrinsic_says_what_to_do(name):
    function = getattr(km, name)
    with pytest.raises(RuntimeError, match=rf"km\.{name} .*\.kpy.*kernelmacro run"):
        function(*(1 for each in inspect.signature(function).parameters.values() if each.default is each.empty))


def test_unexpanded_positions_and_decorators():
    with pytest.raises(RuntimeError, match=r"km\.thread_idx .*\.kpy"):
        _ = km.thread_idx.x
    with pytest.raises(RuntimeError, match=r"@km\.kernel .*\.kpy"):
        km.kernel(over=3)
    assert km.device(abs) is km.device(inline=True)(abs) is abs


def test_types_can_be_subscripted():
    assert km.Array[f32, :, 3].__args__ == (f32, slice(None), 3)
    assert km.Comptime[int].__origin__ is km.Comptime
    assert [km.Real[T] for T in (km.c64, km.c128, complex, i8)] == [f32, f64, float, i8]


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (km.popc(i8(-1)), 8),
        (km.popc(-1), 64),
        (km.clz(u32(1)), 31),
        (km.clz(u8(0)), 8),
        (km.ffs(12), 3),
        (km.ffs(0), 0),
        (km.brev(u8(0b11010000)), u8(0b1011)),
        (km.brev(1), -(2**63)),
        (km.mul_hi(u64(2**63), 6), u64(3)),
        (km.mul_hi(i32(-1), i32(1)), i32(-1)),
        (km.ceil_div(u8(255), 2), u8(128)),
        (km.ceil_div(-7, 2), -3),
        (km.bitcast(f32(1), u32), u32(0x3F800000)),
        (km.bitcast(0x4000000000000000, float), 2.0),
        (km.rsqrt(f16(4)), f16(0.5)),
        (km.rsqrt(0), math.inf),
        (km.fma(1 + 2**-30, 1 - 2**-30, -1), -(2**-60)),
        (km.fma(1e308, 10, -math.inf), -math.inf),
        (km.fma(1e308, 10, 1), math.inf),
        # The product lies halfway between two f32s, and the addend is too small for an f64 to keep.
        (km.fma(f32(1 + 2**-12), f32(1 + 2**-12), f32(2**-80)), f32(1 + 2**-11 + 2**-23)),
    ],
)
def test_arithmetic(got, expected):
    assert (got, type(got)) == (expected, type(expected))


def test_bad_arguments():
    with pytest.raises(TypeError, match="4 bytes"):
        km.bitcast(f32(1), u64)
    with pytest.raises(AssertionError, match="too wide"):
        km.static_assert(False, "too wide")
    with pytest.raises(TypeError, match="takes 4 values"):
        km.Vector[f32, 4](1, 2)
    with pytest.raises(ValueError, match="lengths"):
        km.Vector(1, 2) + km.Vector(1, 2, 3)
    with pytest.raises(ValueError, match="any"):
        bool(km.Vector(1, 2))


def test_vectors_compute_as_numpy_does():
    a, v = np.array([1, 4, 9, 16], f32), km.Vector[f32, 4](1, 4, 9, 16)
    for expression in ("2 - v", "f64(3) * v", "-v % 3", "np.sqrt(v) / v", "np.maximum(v, 5)", "v >= 4"):
        got, expected = (eval(expression, {"np": np, "f64": f64, "v": operand}) for operand in (v, a))
        assert isinstance(got, km.Vector)
        np.testing.assert_array_equal(np.array(got), expected, strict=True)
    assert (v.sum(), v.min(), v.max(), len(v)) == (30, 1, 16, 4)


@pytest.mark.parametrize("several", [np.ones(3), (1, 2, 3)])
def test_a_lane_is_never_an_array(several):
    with pytest.raises(TypeError, match="is a number, not"):
        km.Vector[f32, 3](several)
    with pytest.raises(TypeError, match="is a number, not"):
        km.Vector[f32, 3](0).x = several


def test_vector_lanes():
    v = km.Vector[u8, 4](7)
    v.y, v[-1] = 2, 3
    assert (v.x, v[1], v.z, v.w) == (7, 2, 7, 3)
    assert type(km.Vector(f32(1), 2)) is km.Vector[f32, 2]
    assert repr(pickle.loads(pickle.dumps(v))) == "Vector[uint8, 4](7, 2, 7, 3)"


def test_each_exported_function_is_the_languages_own():
    functions = {name: value for name in language.__all__ if inspect.isroutine(value := getattr(language, name))}
    assert {"index", "struct", "local"} <= functions.keys()
    assert [name for name, value in functions.items() if not value.__module__.startswith("kernelmacro.")] == []
