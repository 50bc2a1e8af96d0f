"""The layout of shared memory: sizes, reuse and alignment."""

import textwrap

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.compiler import pipeline
from kernelmacro.model.targets import CUDA, SANITIZE
from kernelmacro.model.variants import FIRST
from kernelmacro.runtime.backends.protocol import Limits
from kernelmacro.runtime.errors import ShapeError
from kernelmacro.runtime.guards.geometry import shared_bytes

HELPERS = """
#[device]
def wait():
    km.sync_threads()

#[device]
def wait_unless(skip: bool):
    if skip:
        return
    km.sync_threads()

#[device]
def first(row: Array[i32]):
    return row[0]

#[extern(source="address.cu")]
def address(p: MutArray[i32]) -> km.i64: ...

#[kernel(grid=1, block=1)]
def k(n: i32, out: MutArray[i32, 1]):
    a, b = km.shared(i32, 100), km.shared(i32, 60)
"""
USE_A, USE_B = "a[0] = n; out[0] = a[n]", "b[0] = n; out[0] += b[n]"
APART, TOGETHER = 400, 640

# Each block reverses `x` through one buffer, and then rotates it through another, of another type.
TWO_STAGES = """
    #[device]
    def permuted[T](value, source: int, of: type[T], length: int):
        stage = km.shared(T, length)
        stage[km.thread_idx.x] = value
        km.sync_threads()
        result = stage[source]
        km.sync_threads()
        return result

    #[kernel(grid=1, block=64)]
    def k(x: MutArray[i32, 64], n: i32):
        t, kept = km.thread_idx.x, km.shared(i32, {kept})
        kept[t] = t
        value = permuted(permuted(x[t], 63 - t, i32, {first}), (t + 1) % 64, km.f64, {second})
        x[t] = i32(value) * 100 + kept[63 - t]
"""


@pytest.fixture(autouse=True)
def _extern(write):
    write("address.cu", "__device__ long long address(int* p) { return (long long)p; }")


def instance_of(kernel, target=CUDA):
    return kernel._family.instance({}, kernel.options, FIRST, target)


def sizes(kernel, *arguments, target=CUDA):
    instance = instance_of(kernel, target)
    return instance.static_shared, shared_bytes("k", instance, arguments, (64, 1, 1), Limits(shared_bytes=1 << 20))


def run_two_stages(kernel, n):
    kernel(x := np.arange(64, dtype="i4"), n)
    assert x.tolist() == (np.roll(np.arange(64)[::-1], -1) * 100 + np.arange(64)[::-1]).tolist()


CASES = {
    "a barrier": ("A\nkm.sync_threads()\nB", APART),
    "a barrier in a function": ("A\nwait()\nB", APART),
    "a barrier after the kernel may have returned": ("A\nif n > 5: return\nkm.sync_threads()\nB", APART),
    "a view that is made early": ("b = b[n:]\nA\nkm.sync_threads()\nB", APART),
    "no barrier": ("A\nB", TOGETHER),
    "a warp's barrier": ("A\nkm.sync_warp()\nB", TOGETHER),
    "a barrier in a branch": ("A\nif n > 5: km.sync_threads()\nB", TOGETHER),
    "a barrier that a return may skip": ("A\nwait_unless(n > 5)\nB", TOGETHER),
    "a barrier in a loop": ("for _ in range(n):\n    A\n    km.sync_threads()\n    B", TOGETHER),
    "a later use": ("A\nkm.sync_threads()\nB\nkm.sync_threads()\nout[0] += a[0]", TOGETHER),
    "a later use in a function": ("A\nkm.sync_threads()\nB\nout[0] += first(a)", TOGETHER),
    "a later atomic": ("A\nkm.sync_threads()\nB\nkm.atomic_add(a, 0, 1)", TOGETHER),
    "a view of either": ("A\nkm.sync_threads()\nB\nout[0] += (a if n > 5 else b)[0]", TOGETHER),
    "an extern": ("address(a)\nA\nkm.sync_threads()\nB", TOGETHER),
}


@pytest.mark.parametrize(("body", "size"), CASES.values(), ids=CASES)
def test_buffers_share_memory_only_across_a_certain_barrier(load, body, size):
    body = body.replace("A", USE_A).replace("B", USE_B)
    assert sizes(load(HELPERS + textwrap.indent(body, "    ")).k) == (size, 0)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ({"kept": 64, "first": 200, "second": 64}, (256 + 800, 0)),
        ({"kept": "n // 2 + 1", "first": "n", "second": "n - 1"}, (0, 272 + 1040)),
        ({"kept": 64, "first": 50_000, "second": 20_000}, (256, 200_000)),  # apart, they would not fit
    ],
    ids=["static", "dynamic", "large"],
)
def test_a_reused_region_is_as_large_as_its_largest_buffer(load, backend, lengths, expected):
    k = load(TWO_STAGES.format(**lengths)).k
    assert sizes(k, None, 130) == expected
    run_two_stages(k, 130)


def test_the_sanitizer_sees_each_buffer(load):
    text = HELPERS + f"    {USE_A}\n    km.sync_threads()\n    out[0] += b[0]\n"
    k = load(text).k
    assert (sizes(k), sizes(k, target=SANITIZE)) == ((APART, 0), (TOGETHER, 0))
    with km.backend("sanitize"), pytest.raises(Exception, match=r"uninitialised.* b\[0\]"):
        k(0, np.zeros(1, "i4"))


def test_the_launch_checks_the_shape_of_a_buffer_that_is_never_used(load):
    k = load("""
        #[kernel(grid=1, block=1)]
        def k(n: i32, out: MutArray[i32, 1]):
            out[0] = len(km.shared(f32, n))
    """).k
    with pytest.raises(ShapeError, match="negative length"):
        k(-1, np.zeros(1, "i4"))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_buffer_gets_any_alignment(load, backend, monkeypatch):
    def aligned(kernel):
        for buffer, alignment in zip(kernel.shared, (16, 128, 1024), strict=True):
            object.__setattr__(buffer, "alignment", alignment)  # no syntax asks for one yet
        return kernel

    monkeypatch.setattr(pipeline, "PASSES", (pipeline.PASSES[0]._replace(run=aligned), *pipeline.PASSES[1:]))
    k = load("""
        #[extern(source="address.cu")]
        def address(p: MutArray[i32]) -> km.i64: ...

        #[kernel(grid=1, block=1)]
        def k(n: i32, out: MutArray[km.i64, 3]):
            a, b, c = km.shared(i32, n), km.shared(i32, 33), km.shared(i32, 5)
            a[n - 1] = b[32] = c[4] = 1
            out[0], out[1], out[2] = address(a), address(b), address(c)
    """).k
    k(3, out := np.zeros(3, "i8"))
    assert (out[2] % 1024, out[1] - out[2], out[0] - out[1]) == (0, 1024, 256)
    assert sizes(k, 3) == (0, 1008 + 1024 + 256 + 16)
