"""Draws that give arrays."""

import numpy as np
import pytest

import kernelmacro as km

on_every_back_end = pytest.mark.parametrize("backend", ["cpu", "cuda", "python", "sanitize"], indirect=True)


def numpys(seed, stream=0):
    return np.random.Generator(np.random.Philox(key=seed, counter=stream << 128))


def drawn(load, calls):
    lines = "".join(f"    out[i, {row}] = {call}\n" for row, call in enumerate(calls))
    head = f"#[kernel(over=N)]\ndef k[N](out: MutArray[f64, N, {len(calls)}, 2, 3]):\n"
    kernel = load(head + "    i = km.index()\n    rng = km.random.Generator(5, i)\n" + lines).k
    kernel(out := np.zeros((2, len(calls), 2, 3)))
    return out


def on_the_host(make, calls):
    rngs = [make(5, stream) for stream in range(2)]
    names = {"np": np, "f32": np.float32, "u8": np.uint8}
    return [[np.broadcast_to(eval(call, names, {"rng": rng}), (2, 3)) for call in calls] for rng in rngs]


@on_every_back_end
def test_arrays_have_numpys_bits(load, backend):
    calls = [
        "rng.random(3, f32)",
        "rng.integers(200, size=(2, 3), dtype=u8)",
        "rng.uniform(np.arange(3) - 8, np.arange(3))",
    ]
    calls += ["rng.integers(2, size=3, dtype=bool)", "rng.random((2, 3))"]
    np.testing.assert_array_equal(drawn(load, calls), on_the_host(numpys, calls))


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_distributions_take_sizes_and_array_parameters(load, backend):
    calls = ["rng.normal(np.arange(3), 2, (2, 3))", "rng.standard_gamma(2, 3)", "rng.poisson(20 * np.arange(3))"]
    np.testing.assert_allclose(drawn(load, calls), on_the_host(km.random.Generator, calls), rtol=1e-12)


@on_every_back_end
def test_an_array_of_positions(load, backend):
    load("""
        #[kernel(over=N)]
        def k[N](out: MutArray[f32, N, 5]):
            out[km.index()] = km.random.at(9, 5 * km.index() + np.arange(5))
    """).k(out := np.zeros((3, 5), "f4"))
    np.testing.assert_array_equal(out, numpys(9).random((3, 5), "f4"))


def test_a_small_array_stays_in_registers(toolkit, load):
    m = load("""
        #[kernel(over=N)]
        def k[N](out: MutArray[f32, N, 3]):
            out[km.index()] = km.random.Generator(1, km.index()).standard_normal(3, f32)
    """)
    assert ".local" not in m.k.ptx("sm_90")
