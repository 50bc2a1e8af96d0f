"""Where the `python` back end must differ from NumPy, or add to it. `array_oracle` covers where it must not."""

import math
import textwrap

import numpy as np
import pytest

import kernelmacro as km

pytestmark = pytest.mark.filterwarnings("ignore::kernelmacro.LintWarning")

MODULE = """
import copy
import scipy.special

#[device]
def positive(v):
    return v if v > 0 else 0.0

#[device]
def size_of(v):
    return v.dtype.itemsize

#[kernel(over=1)]
def k(x: MutArray[f32, 4], n: Array[i32, 4], pairs: MutArray[km.Vector[f32, 2], 4], one: int, out: MutArray[f64, :]):
{body}
    out[:] = r
"""


@pytest.fixture
def run(load):
    def run(body, length=4):
        out, pairs = np.zeros(length), np.arange(8, dtype="f4").reshape(4, 2)
        kernel = load(MODULE.format(body=textwrap.indent(body, "    "))).k
        with km.backend("python"):
            kernel(np.array([-1.5, 0, 2, 300], "f4"), np.array([-1, 0, 2, 300], "i4"), pairs, 1, out)
        return out.tolist()

    return run


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = x.astype(u8)", [0, 0, 2, 255]),
        ("r = u8(n)", [255, 0, 2, 44]),
        ("r = np.array([x[3] / x[1], x[1] / x[1]], dtype=i8)", [127, 0]),
        ("r = np.zeros(4, u8)\nr[:] = n", [255, 0, 2, 44]),
        ("r = np.zeros(4, i8)\nr += n", [-1, 0, 2, 44]),
        ("r = np.full(600, one, km.bf16).sum()", [600]),
        ("r = np.full(3000, one, f16).cumsum()[-1]", [3000]),
        ("h = x.astype(km.bf16)\nr = size_of(h @ h), (h * 2.0).itemsize, np.where(n > 0, h, 0.0).itemsize", [4, 2, 2]),
        ("r = ~(n > 0) + (n < 0)", [1, 1, 0, 0]),
        ("r = sum(n > 0), np.array([x[0] > 0]).itemsize", [2, 1]),
        ("r = x[-np.abs(n[:3])]", [300, -1.5, 2]),
        ("r = x[slice(-2, None)]", [2, 300]),
        ("x[::2] = x[:2]\nx[1:] = x[:-1]\nr = x", [-1.5, -1.5, 0, 0]),
        ("np.add.at(x, [one, one, 2], 0.5)\nr = x", [-1.5, 1, 2.5, 300]),
        ("r = np.zeros(4, f32)\nnp.multiply(n, 2, out=r)", [-2, 0, 4, 600]),
        ("r = copy.copy(x)\nx[x < 1] += 7", [-1.5, 0, 2, 300]),
        ("y = np.vectorize(positive)(x)\nr = y * y.itemsize", [0, 0, 8, 1200]),
        ("r = np.vectorize(size_of)(n.astype(i16))", [2, 2, 2, 2]),
        ("r = scipy.special.erf(n[:2])", [pytest.approx(math.erf(-1)), 0]),
        ("r = np.array([x[j] + j for j in range(2)])", [-1.5, 1]),
        ("pairs[0] = x[2:] + pairs[1]\nr = pairs[0].y, pairs[1] @ pairs[2], np.sum(pairs[3])", [303, 23, 13]),
        ("pairs.reshape(2, 2, 2).T[0, 0, 1] = 9\nr = pairs.x", [0, 2, 9, 6]),
        ("r = math.sqrt(np.array(x[2]) * 2), x.flat[-1]", [2, 300]),
    ],
)
def test_results(run, body, expected):
    assert run(body, len(expected)) == expected


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("r = x[n[:3]].sum()", IndexError),
        ("x[n[:3]] = 0\nr = 0", IndexError),
        ("np.add.at(x, n[:3], 1)\nr = 0", IndexError),
        ("r = x[slice(one - 2, None)].sum()", IndexError),
        ("r = 7 // n", ZeroDivisionError),
        ("r = np.remainder(n, n)", ZeroDivisionError),
        ("r = np.zeros(4, i8); r[:] = n", OverflowError),
        ("r = np.zeros(4, i32); r[:] = x / x", ValueError),
        ("r = x[one:] + x[: one + 1]", ValueError),
        ("pairs[0] = x[one:]\nr = 0", ValueError),
    ],
)
def test_faults(run, body, error):
    with pytest.raises(error) as caught:
        run(body)
    assert isinstance(caught.value, km.KernelFault) and body.splitlines()[0] in str(caught.value)


def test_an_update_of_a_slice_is_not_lost_while_its_thread_waits(load):
    out = np.zeros(3, "i8")
    with km.backend("python"):
        load("""
            #[kernel(grid=1, block=4)]
            def k(out: MutArray[i64, 3]):
                out[1:] += km.block_sum(1)
        """).k(out)
    assert out.tolist() == [0, 16, 16]


def test_vectors_mix_with_arrays_on_the_host():
    v, w = km.Vector[km.f32, 3](1, 2, 3), km.Vector[km.f32, 3](4, 5, 6)
    assert v @ w == np.dot(v, w) == np.matmul(v, w) == 32 and type(v @ w) is km.f32
    assert (np.sum(v), np.min(v), np.max(v)) == (6, 1, 3)
    for result, expected in (v + np.ones(3), [2, 3, 4]), (np.eye(3) @ v, [1, 2, 3]), (v @ np.eye(3), [1, 2, 3]):
        assert type(result) is np.ndarray and result.tolist() == expected
