"""`random`, `integers`, `uniform` and `at` give NumPy's bits, in any mix of calls."""

import copy
import itertools
import math
import pickle
import re
from functools import cache

import numpy as np
import pytest

import kernelmacro as km

pytestmark = pytest.mark.filterwarnings("error")
on_every_back_end = pytest.mark.parametrize("backend", ["cpu", "cuda", "python", "sanitize"], indirect=True)
TOP = 2**64 - 1
CALLS = [
    "rng.random()",
    "rng.random(dtype=f32)",
    "rng.uniform(-8, 8)",  # exact, whether it is fused or not
    "rng.integers(low, high)",
    "rng.integers(low, high, endpoint=True)",
    "rng.integers(u64(high), dtype=u64)",
    "rng.integers(2**64, dtype=u64)",
    "rng.integers(-(2**31), 2**30, dtype=np.int32)",
    "rng.integers(40_000, dtype='u2')",
    "rng.integers(-100, 99.5, dtype=np.int8)",
    "rng.integers(2, dtype=bool)",
]
RANGES = [
    *[(5, 6), (3, 1000), (-7, 3 * 2**30), (0, 2**45), (-(2**62), 2**63 - 1), (-(2**63), 2**63 - 1)],
    *((-1, 2**32 + k) for k in (-3, -2, -1, 0)),
]
TEXT = """
import numpy as np
import kernelmacro as km
from kernelmacro import Array, MutArray, f32, f64, i64, u64

#[device]
def bits(v):
    return km.bitcast(f64(v), u64) if isinstance(v, (float, f32)) else u64(v)

#[device]
def call(rng, which, low, high):
{}
    raise IndexError

#[kernel(over=N)]
def play[N, M](rngs: MutArray[km.random.Generator, N], script: Array[i64, N, M, 3], out: MutArray[u64, N, M]):
    i = km.index()
    for j in range(M):
        out[i, j] = call(rngs[i], script[i, j, 0], int(script[i, j, 1]), script[i, j, 2])

#[kernel(over=N)]
def pick[N](seed: u64, positions: Array[i64, N], single: MutArray[f32, N], double: MutArray[f64, N]):
    i = km.index()
    single[i], double[i] = km.random.at(seed, positions[i]), km.random.at(seed, int(positions[i]), f64)
"""


@cache
def kernels():
    cases = (f"    if which == {number}:\n        return bits({call})" for number, call in enumerate(CALLS))
    return km.load_source(TEXT.format("\n".join(cases)), "random_bits")


def numpys(seed, stream=0):
    return np.random.Generator(np.random.Philox(key=seed, counter=stream << 128))


def scripts(count, length):
    choose = np.random.default_rng(0)
    which = choose.choice(len(CALLS), (count, length, 1), p=np.array([1, 2, 1, 5, 5, 2, 1, 1, 1, 1, 1]) / 21)
    return np.concatenate([which, choose.choice(np.array(RANGES), (count, length))], 2)


def played(rng, script):
    names = {"np": np, "f32": np.float32, "u64": np.uint64, "rng": rng}
    values = [eval(CALLS[which], names, {"low": low, "high": high}) for which, low, high in script.tolist()]
    return [int(np.float64(v).view("u8")) if isinstance(v, float | np.float32) else int(v) & TOP for v in values]


@on_every_back_end
def test_any_mix_of_calls_with_generators_kept_between_launches(backend):
    names = [(0, 0), (2026, 1), (TOP, 2**63), (2**63, TOP)]
    rngs, script = np.zeros(4, km.random.Generator.dtype), scripts(4, 60 if backend == "python" else 600)
    rngs["seed"], rngs["stream"] = np.array(names, "u8").T
    out = np.zeros(script.shape[:2], "u8")
    for part in np.array_split(np.arange(out.shape[1]), 3):
        kernels().play(rngs, script[:, part].copy(), drawn := out[:, part].copy())
        out[:, part] = drawn
    assert out.tolist() == [played(numpys(*name), calls) for name, calls in zip(names, script, strict=True)]


@on_every_back_end
def test_numbers_by_position(backend):
    positions = np.array([*range(17), 1000, 3])
    kernels().pick(TOP, positions, single := np.zeros(19, "f4"), double := np.zeros(19))
    assert single.tolist() == numpys(TOP).random(1001, "f4")[positions].tolist()
    assert double.tolist() == numpys(TOP).random(1001)[positions].tolist()
    with pytest.raises(IndexError, match="the position -1 is negative"):
        kernels().pick(1, positions - 1, single, double)


def test_the_host_gives_the_same_bits_and_its_copies_continue():
    (script,), rng, reference = scripts(1, 90), km.random.Generator(TOP, 2**63), numpys(TOP, 2**63)
    for duplicate, calls in zip([copy.copy, lambda g: pickle.loads(pickle.dumps(g))], np.split(script, 2), strict=True):
        assert played(rng, calls) == played(reference, calls)
        assert (
            rng.integers(9, size=(2, 3), dtype="u1").tolist() == reference.integers(9, size=(2, 3), dtype="u1").tolist()
        )
        rng = duplicate(rng)
    assert rng.random(5, "f4").tolist() == reference.random(5, "f4").tolist()
    assert type(rng.random(dtype="f4")) is np.float32 and type(rng.random()) is float


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("positions", [11, [], [[13, 29], [21, 13]], [90_001, 2]], ids=str)
def test_positions_on_the_host(positions, dtype):
    expected = numpys(9).random(90_002, dtype)[np.array(positions, int)]
    np.testing.assert_array_equal(km.random.at(9, positions, dtype), expected, strict=True)


def test_a_far_position_is_that_of_an_advanced_generator():
    rng = numpys(9)
    rng.bit_generator.advance(2**59)
    kernels().pick(9, np.array([2**62 + 5]), single := np.zeros(1, "f4"), np.zeros(1))
    assert single[0] == km.random.at(9, 2**62 + 5) == rng.random(6, "f4")[5]


@pytest.mark.parametrize("name", [(-1, 0), (2**64, 0), (0, -1), (0, 2**64)])
def test_the_host_refuses_a_seed_or_stream_out_of_range(name):
    with pytest.raises(ValueError, match="from 0 to 2"):
        km.random.Generator(*name)


REFUSED_BY_KERNELS = [
    *["integers(n, n)", "integers(n, 2, endpoint=True)", "integers(-n, 5, dtype=u8)", "integers(254 + n, dtype=u8)"],
    *["integers(253 + n, dtype=u8, endpoint=True)", "integers(n, 2**63 + 1)", "integers(n, 2**65, dtype=u64)"],
    *["uniform(n, 1)", "uniform(n, math.inf)", "exponential(n * -0.0)"],
]
# The host runs the same code for these as kernels do.
REFUSED = ["normal(0, -n)", "standard_gamma(-n)", "gamma(1, -n)", "poisson(-n)", "poisson(math.nan)", "poisson(1e19)"]


def raises_as_numpy_does(call):
    with pytest.raises((ValueError, OverflowError)) as expected:
        eval(f"rng.{call}", {"rng": numpys(1), "n": 3, "u8": np.uint8, "u64": np.uint64, "math": math})
    return pytest.raises(expected.type, match=re.escape(str(expected.value)))


@pytest.mark.parametrize("call", REFUSED)
def test_bad_parameters_on_the_host(call):
    with raises_as_numpy_does(call):
        eval(f"rng.{call}", {"rng": km.random.Generator(1), "n": 3, "math": math})


def test_bad_parameters_name_the_users_line(load):
    text = "#[kernel(over=1)]\ndef k(which: int, n: int, unused: f64):\n    rng = km.random.Generator(1)\n"
    cases = (f"    if which == {number}: rng.{call}\n" for number, call in enumerate(REFUSED_BY_KERNELS))
    kernel = load(text + "".join(cases)).k
    for backend, (number, call) in itertools.product(["cpu", "python"], enumerate(REFUSED_BY_KERNELS)):
        with km.backend(backend), raises_as_numpy_does(call) as raised:
            kernel(number, 3, 0)
        assert f"rng.{call}" in str(raised.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("km.random.Generator(1).random(dtype=f16)", "must be f32 or f64"),
        ("km.random.Generator(1).integers(5, dtype=f32)", "must be an integer or bool"),
        ("km.random.at(1, x[0])", "a position must be an integer"),
        ("np.random.default_rng(km.index()).random()", r"km\.random\.Generator"),
    ],
)
def test_mistakes_that_the_compiler_finds(load, call, message):
    with pytest.raises(km.CompileError, match=message):
        load(f"#[kernel(over=1)]\ndef k(x: MutArray[f64]):\n    x[0] = {call}")
