"""Neighbouring accesses become one where their alignment is proved, and every result stays as it was."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import lacking
from ml_dtypes import bfloat16

import kernelmacro as km
from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.modules import build_modules
from kernelmacro.toolchain import gpu, nvidia

on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


@pytest.fixture(scope="module")
def wide():
    return km.load(Path(__file__).with_name("wide.kpy"))


def accesses(kernel, variant="aligned"):
    """Each load and store in the SASS with its bits, but for those that report a fault."""
    if not gpu.compilers() or not nvidia.find_tool("nvdisasm"):
        lacking("needs a CUDA compiler and nvdisasm")
    sass = gpu.sass(kernel.with_options(unchecked=True)._cuda_instance(90, variant), "sm_90")
    found = re.findall(r"\b(LDG|STG|LDS|STS)((?:\.\w+)*) ", sass)
    return " ".join(sorted(name + (re.findall(r"\d+", suffixes) or ["32"])[0] for name, suffixes in found))


@pytest.mark.parametrize(
    ("name", "expected", "needs_aligned"),
    [
        ("saxpy", "LDG128 LDG128 STG128", "x y"),
        ("halves", "LDG128 STG128", "x y"),
        ("rows", "LDG128 LDG128 LDG32 STG128", "x y"),
        ("row_loop", "LDG128 LDG128 STG64", "x"),
        ("vectors", "LDG64 STG64", "x y"),
        ("structs", "LDG128 STG128", "x y"),
        ("complexes", "LDG64 STG64", "x y"),
        ("required_rows", "LDG128 STG32", "x"),
        ("through_shared", "LDG32 LDS128 STG32 STS128", ""),
        ("any_rows", "LDG32 LDG32 LDG32 LDG32 STG32", ""),
        ("triples", "LDG32 LDG32 LDG32 STG32", ""),
    ],
)
def test_the_widths_in_the_sass(wide, name, expected, needs_aligned):
    kernel = getattr(wide, name)
    assert accesses(kernel) == expected
    assert kernel._cuda_instance().needs_aligned == tuple(needs_aligned.split())


def test_a_vector_whose_alignment_is_not_proved_tests_it(wide):
    for found in accesses(wide.shifted_halves), accesses(wide.halves, "unaligned"):
        assert set(found.split()) == {"LDG128", "LDG16", "STG128", "STG16"}
    assert wide.shifted_halves._cuda_instance().needs_aligned == ()


def shifted(array, by):
    """A copy on the device that starts `by` numbers past an aligned address."""
    flat = np.concatenate([np.zeros(by, array.dtype), array.ravel()])
    return km.to_device(flat)[by:].reshape(array.shape)


@on_cuda
def test_each_launch_gets_the_variant_for_its_addresses(wide, backend):
    """The stand-in crashes on a misaligned access, as a GPU does. Each call is made twice, the second by a plan."""
    x, order = np.arange(20, dtype="f4").reshape(5, 4), np.array([4, 0, 3, 3, 1], "i4")
    for x_by, order_by, y_by in [(0, 0, 0), (0, 1, 0), (2, 0, 0), (0, 0, 2), (1, 0, 3), (4, 0, 4)]:
        given = shifted(x, x_by), shifted(order, order_by), shifted(np.zeros_like(x), y_by)
        wide.rows(*given)
        wide.rows(*given)
        assert np.array_equal(given[2].numpy(), 2 * x[order, ::-1])
        assert len(wide.rows._family._loaded) == (2 if x_by or y_by else 1)


@on_cuda
def test_a_kernel_that_gains_nothing_has_one_variant(wide, backend):
    x = np.arange(12, dtype="f4").reshape(4, 3)
    for by in range(4):
        wide.triples(shifted(x, by), y := shifted(np.zeros(4, "f4"), by))
        assert np.array_equal(y.numpy(), x.sum(axis=1))
    assert len(wide.triples._family._loaded) == 1


@on_cuda
def test_lanes_of_any_types_keep_their_values(wide, backend):
    x = np.array([(1.5, -7, 300, 255, True, 2.5), (0, 1, -2, 3, False, -1)], wide.Particle.dtype)
    wide.structs(x, y := np.zeros_like(x))
    assert y.tolist() == [(2.5, -6, -300, 0, False, 1.5), (-1, 2, 2, 4, True, 0)]
    x = np.arange(16).astype(bfloat16)
    wide.halves(x, y := np.zeros_like(x))
    assert np.array_equal(y, x + x)


@on_cuda
def test_a_fault_leaves_the_stores_before_it(wide, backend):
    y = km.zeros(4, km.f32)
    with pytest.raises(IndexError):
        wide.faults_midway(4, km.zeros(4, km.f32), y)
        km.synchronize()
    assert y.numpy().tolist() == [1, 2, 0, 0]


@on_cuda
def test_arrays_that_may_alias_keep_their_order(wide, backend):
    x = km.zeros(4, km.f32)
    wide.aliased(x, x)
    assert x.numpy().tolist() == [4, 1, 2, 3]


def random_statement(rng):
    def element():
        start = rng.choice(["", "", "4 * k + ", "4 * k + ", "j + ", "j + ", "2 * k + "])
        return f"{rng.choice('yyx')}[{start}{rng.randrange(4)}]"

    def row(start):
        return [f"y[{start} + {lane}]" for lane in rng.sample(range(4), 4)]

    target, start = "y" + element()[1:], rng.choice(["0", "4 * k", "j"])
    return rng.choice(
        [
            [f"{target} = {element()} + t"],
            [f"t = {element()} ^ {element()}"],
            [f"{each} = {element()} + 1" for each in row(start)],
            [f"t = t * 3 ^ {each}" for each in row(start)],
            [f"{each} = t + {rng.randrange(9)}" for each in row(start)],
            [f"j = 4 * ({element()} & 1)"],
            [f"if t & 1: {target} = t"],
            [f"t = {element()} if t & 2 else t + 1"],
            [f"for n in range(4): y[{start} + n] = {element()} - y[n]"],
        ]
    )


@on_cuda
def test_random_accesses_give_what_python_gives(load, backend):
    rng = random.Random(1)
    groups = [random_statement(rng) + random_statement(rng) for _ in range(40)]
    lines = ["k = x[0] & 1", "j, t = 4 * (x[1] & 1), x[2]"]
    for number, group in enumerate(groups):  # some are shuffled together, to put one run's accesses among another's
        lines += [*(rng.sample(group, len(group)) if number % 2 else group), f"out[{number}] = t ^ y[{number % 8}]"]
    body = "".join(f"    {line}\n" for line in lines)
    signature = "x: Array[u32, 8], y: MutArray[u32, 8], out: MutArray[u32, 40]"
    kernel = load(f"#[kernel(over=1, unchecked)]\ndef mixed({signature}):\n{body}").mixed
    assert min(kernel.cuda_source.count(f"km::{name}_wide") for name in ("load", "store")) >= 10
    exec(f"def mixed(x, y, out):\n{body}", plain := {})
    for seed in range(20):
        x, y, out = np.split(np.random.default_rng(seed).integers(0, 2**32, 56, "u4"), [8, 16])
        expected = y.copy(), out.copy()
        with np.errstate(over="ignore"):
            plain["mixed"](x, *expected)
        kernel(x, y, out)
        assert np.array_equal(y, expected[0]) and np.array_equal(out, expected[1])


def test_a_package_has_the_unaligned_variant_only_where_it_differs(write):
    body = "#[kernel(over=1)]\ndef {0}(y: MutArray[f32, 4]):\n    y[0], y[{1}] = 1, 2\n"
    source = write("two.kpy", body.format("together", 1) + body.format("apart", 2))
    sidecar = build_modules({source: "two"}, [], Targets()).outputs[source][".kernelmacro"]
    shipped = re.findall(rb'"variant":\[\w+,"(\w+)".*?"entry_point":"([a-z]+)', sidecar)
    assert [b" ".join(each).decode() for each in shipped] == [
        *("aligned together", "unaligned together", "strided together"),
        *("aligned apart", "strided apart"),
    ]
