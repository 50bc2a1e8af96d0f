"""The variants of a tile kernel: a form for each array, bounds on lengths, and the GPU's architecture.

These kernels have no tiles, but are told that they have, so that only the variants are tested.
"""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from conftest import lacking

import kernelmacro as km
from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.modules import build_modules
from kernelmacro.compiler import ir, pipeline
from kernelmacro.compiler.analysis.divisors import Divisors
from kernelmacro.compiler.ir import intrinsics
from kernelmacro.compiler.lower import lower
from kernelmacro.model.instance import Request
from kernelmacro.model.signature import Options
from kernelmacro.model.targets import CPU, CUDA, Target
from kernelmacro.model.variants import FIRST, GENERAL, UNALIGNED, Variant, read_variant
from kernelmacro.runtime.guards import geometry, variants
from kernelmacro.runtime.guards.binding import bind
from kernelmacro.runtime.launch import family, full
from kernelmacro.runtime.memory import Borrowed
from kernelmacro.toolchain import gpu, prebuilt
from kernelmacro.toolchain.errors import ToolchainError

COPY = """
    #[kernel(over=(R, C))]
    def copy[R, C](x: Array[f32, R, C], y: MutArray[f32, R, C]):
        i, j = km.index()
        y[i, j] = x[i, j]
"""
WARPGROUP_FENCE = '[] {\n#ifdef __CUDA_ARCH__\nasm volatile("wgmma.fence.sync.aligned;");\n#endif\n}'


def as_a_tile_compiler(kernel):
    """Asks for a bound on C, and uses a feature of sm_90a where it can."""
    wanted = tuple((argument, 4096) for argument in kernel.arguments if argument.name == "C")
    body = kernel.function.body
    if kernel.request.target.has("wgmma"):
        body = [ir.Intrinsic(kernel.function.span, (), "warpgroup_fence"), *body]
    return replace(kernel, wanted_bounds=wanted, function=replace(kernel.function, body=body))


@pytest.fixture(autouse=True)
def tiles(monkeypatch):
    monkeypatch.setattr(Options, "has_tiles", True)
    row = replace(intrinsics.TABLE["keep_loop"], cpp=WARPGROUP_FENCE, feature="wgmma")
    monkeypatch.setitem(intrinsics.TABLE, "warpgroup_fence", row)
    last = pipeline.Pass("tiles", as_a_tile_compiler, pipeline.Stage.RESOLVED)
    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, last))


@pytest.fixture
def copy(load):
    return load(COPY).copy


def named(kernel, text):
    return read_variant(text, True, Request(kernel._family.ref, {}, kernel.options).slots(kernel.signature))


@pytest.mark.parametrize(
    ("address", "shape", "strides", "on_host", "expected"),
    [
        (0, (8, 8), (8, 1), False, "C<=32"),
        (0, (8, 5000), (5000, 1), False, "aligned"),
        (0, (8, 4096), (4100, 1), False, "C<=4096"),
        (0, (8, 33), (36, 1), False, "x=ragged, y=unaligned, C<=64"),
        (0, (8, 8), (1, 12), False, "x=transposed, C<=32"),
        (0, (6, 8), (1, 8), False, "x=transposed_ragged, C<=32"),
        (0, (8, 8), (1, 9), False, "x=transposed_unaligned, C<=32"),
        (8, (8, 8), (8, 1), False, "x=unaligned, C<=32"),
        (0, (8, 8), (16, 2), False, "x=strided, C<=32"),
        (0, (8, 8), (8, -1), False, "x=strided, C<=32"),
        (0, (1, 8), (3, 1), False, "C<=32"),
        (0, (8, 8), (0, 1), False, "C<=32"),
        (4, (8, 7), (9, 1), True, "C<=32"),
        (4, (8, 7), (1, 9), True, "x=transposed, C<=32"),
    ],
)
def test_the_guards_describe_each_array(copy, address, shape, strides, on_host, expected):
    assert chosen(copy, address, shape, strides, on_host) == named(copy, expected)


def chosen(kernel, address, shape, strides, on_host=False):
    x = Borrowed(2**20 + address, shape, tuple(4 * stride for stride in strides), np.dtype("f4"), True, None)
    y = x._replace(address=2**40, strides=(4 * shape[1], 4))
    bound = bind(kernel._description, {"x": x, "y": y})
    launch = geometry.resolve(bound, None, geometry.Limits())
    return variants.choose(bound, launch, bound.arrays, on_host, kernel._cuda_instance)


def test_an_array_that_reaches_far_keeps_its_form_with_wide_addresses(copy):
    assert chosen(copy, 0, (8, 8), (1, 2**28)) == Variant(True, "aligned", (("x", "transposed"),), (("C", 32),))


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        ("aligned", CUDA, {"x": 16, "y": 16, "x_stride0": 4, "y_stride0": 4, "C": 4}),
        ("x=transposed, y=ragged", CUDA, {"x": 16, "y": 16, "x_stride1": 4, "y_stride0": 4, "R": 4}),
        ("x=strided, y=unaligned", CUDA, {"x": 4, "y": 4}),
        ("aligned", CPU, {"x": 4, "y": 4}),
    ],
)
def test_passes_can_ask_what_divides_an_argument(copy, text, target, expected):
    request = Request(copy._family.ref, {}, copy.options, named(copy, text), target)
    kernel, _, _ = lower(pipeline._item(request), request)
    divisors = Divisors(kernel)
    assert {each.name: divisors.of(each) for each in kernel.arguments if divisors.of(each) > 1} == expected


def test_a_contiguous_axis_has_no_stride_and_a_bound_removes_checks(load):
    kernel = load("""
        #[kernel(over=C)]
        def rows[C](x: Array[f32, 2, :], table: Array[f32, 64], y: MutArray[f32, C]):
            y[km.index()] = table[km.index()] + x[1, 0] + x[1, 1]
    """).rows
    assert re.search(r"x\[x_stride0 \+ 1\]", kernel._cuda_instance(80, "x=unaligned").source)
    assert re.search(r"x\[1 \+ x_stride1\]", kernel._cuda_instance(80, "x=transposed").source)
    lengths = ("aligned", "C<=128", "C<=64", "C<=64, x.shape[1]<=32")
    assert [len(kernel._cuda_instance(80, text).checks) for text in lengths] == [2, 2, 1, 1]


@pytest.mark.parametrize("text", ["aligned", "y=transposed", "y=strided"])
def test_an_update_is_atomic_only_where_threads_may_meet(load, text):
    own, shared = (load(COPY.replace("y[i, j] =", f"y[i, {column}] +=")).copy for column in ("j", "j // 2"))
    assert ["km::update" in each._cuda_instance(80, text).source for each in (own, shared)] == [False, True]


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_plans_follow_the_variant_as_sizes_change(copy, backend, monkeypatch):
    monkeypatch.setattr(Target, "has", lambda *_: False)  # the stand-in lacks the instruction
    calls, check_call = [], full.check_call
    monkeypatch.setattr(full, "check_call", lambda *given: calls.append(1) or check_call(*given))
    for shape in [(3, 8), (5, 12), (5, 7), (2, 9), (1, 8), (3, 8)] * 2:
        x = np.arange(shape[0] * shape[1], dtype="f4").reshape(shape)
        copy(km.to_device(x), y := km.zeros(shape, km.f32))
        assert np.array_equal(y.numpy(), x)
    assert len(calls) == 1
    backing = np.arange(96, dtype="f4").reshape(8, 12)
    for _ in range(2):
        copy(km.to_device(backing)[::-1][:4, :8].T, y := km.zeros((8, 4), km.f32))
        assert np.array_equal(y.numpy(), backing[::-1][:4, :8].T)
    assert len(calls) == 2
    used = {each.variant.forms for each in copy._family._loaded.values()}
    unaligned = {(("x", "unaligned"), ("y", "unaligned"))} if backend == "cuda" else set()
    assert used == {(), (("x", "transposed"),), *unaligned}
    if backend == "cuda":
        assert max(key[-1].arch for key in copy._family._instances) >= 50


@pytest.fixture
def compiler():
    if not gpu.compilers():
        lacking("needs nvcc or NVRTC")


def test_the_text_depends_on_the_architecture(copy, compiler):
    assert re.search(r"(?s)\.target sm_90a.*wgmma", copy.ptx("sm_90"))
    assert "wgmma" not in copy.ptx("sm_80", variant="x=transposed")
    assert copy.report("sm_90").registers > 0
    with pytest.raises(km.CompileError, match="needs sm_90a, but the target is sm_100"):
        gpu.ptx(copy._cuda_instance(90), "sm_100")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fast", "no variant 'fast'"),
        ("z=ragged", "no array `z`; it has x, y"),
        ("x=rugged", "no form 'rugged'"),
        ("x<=4", "no run-time length `x`; it has R, C"),
        ("C<=many", "a whole number"),
    ],
)
def test_a_wrong_variant_is_refused(copy, text, message):
    with pytest.raises(ValueError, match=message):
        copy.ptx("sm_90", text)


def built(write, monkeypatch, name, targets):
    source = write(f"source/{name}.kpy", COPY)
    for suffix, content in build_modules({source: name}, [], targets).outputs[source].items():
        (path := source.parent.parent / f"{name}{suffix}").parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    monkeypatch.syspath_prepend(source.parent.parent)
    kernel = __import__(name).copy
    monkeypatch.delitem(sys.modules, name)
    return kernel


def test_a_package_for_sm_90a_has_the_sm_80_form_as_its_ptx(write, monkeypatch, compiler):
    kernel = built(write, monkeypatch, "for_hopper", Targets(("sm_90",), jobs=1))
    monkeypatch.setattr(family, "_late_instance", None)
    for variant in (FIRST, UNALIGNED, GENERAL):
        own, later = (kernel._family.instance({}, kernel.options, variant, Target("cuda", n)) for n in (90, 100))
        assert list(prebuilt._binaries[own.entry_point]) == ["sm_90a"]
        assert b".target sm_80" in prebuilt.gpu_image(later, 100)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_package_falls_back_on_what_it_has(write, monkeypatch, backend):
    def refuse(*given):
        raise ToolchainError("no compiler")

    kernel = built(write, monkeypatch, "for_ampere", Targets(("sm_80",), jobs=1))
    monkeypatch.setattr(gpu, "route_for", refuse)
    backing = np.arange(96, dtype="f4").reshape(8, 12)
    for view in (lambda a: a, lambda a: a[:, 1:], lambda a: a.T) * 2:
        kernel(view(km.to_device(backing)), y := km.zeros(view(backing).shape, km.f32))
        assert np.array_equal(y.numpy(), view(backing))
    assert {each.variant for each in kernel._family._loaded.values()} == {FIRST, UNALIGNED, GENERAL}
