"""Derived backward kernels, checks on: beside their forward kernels, Warp's, and hand-written CUDA."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, alternate, installed, settled, skip, timer
from benchmarks.sass import BY_HAND, only
from benchmarks.twins.compare import cost
from kernelmacro.runtime.derivatives import Derived, derive

FOLDER = Path(__file__).with_name("gradient_twins")
FORWARD = "forward"
# Each kernel with its twin, and whether threads add to one gradient.
TWINS = {
    "swiglu": ("swiglu", False),
    "rms_norm": ("rms_norm", True),
    "softmax": ("softmax", False),
    "softmax_with_a_constant_shift": ("softmax", False),
    "stencil": ("stencil", False),
    "gather": ("gather", True),
}
TILES = {"matmul": {}, "gated": {}, "attention": {"D": 64}}


def backward_of(kernel: Any, **bindings: Any) -> Derived:
    """Of the last array, by all the floats before it."""
    *inputs, output = ((each.name,) for each in kernel.signature.parameters if "i32" not in str(each.type))
    return derive(kernel, bindings, "vjp", inputs, [output])


def workloads() -> Iterator[tuple[str, tuple[Any, ...], Any, list[Any]]]:
    """Each kernel's name, its inputs, a cotangent, and the gradients by their formulas."""
    random = np.random.default_rng(0)
    x, other, d = random.standard_normal((3, 1024, 1024), "f4")
    s = 1 / (1 + np.exp(-x))
    gradients = [d * other * s * (1 + x * (1 - s)), d * x * s]
    yield "swiglu", (x.ravel(), other.ravel()), d.ravel(), [each.ravel() for each in gradients]

    weight, scale = other[0], 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
    by_x = d * weight * scale - x * scale**3 * (d * weight * x).mean(1, keepdims=True)
    yield "rms_norm_of_rows", (x, weight), d, [by_x, (d * x * scale).sum(0)]

    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    yield "softmax_of_rows", (x,), d, [p * (d - (p * d).sum(1, keepdims=True))]

    inner = np.pad(d[1:-1, 1:-1], 1)
    yield "stencil", (x,), d, [sum(np.roll(inner, by, axis) for by in (1, -1) for axis in (0, 1)) - 4 * inner]

    ids, by_table = random.integers(0, len(x), len(x), "i4"), np.zeros_like(x)
    np.add.at(by_table, ids, d)
    yield "gather", (x, ids), d, [by_table]


def launcher(kernel: Any, inputs: tuple[Any, ...], cotangent: Any) -> tuple[Callable[[], None], list[Any]]:
    """A launch of the backward kernel, which first fills in the zeros that it needs, and its gradients."""
    derived, names = backward_of(kernel), [each.name for each in kernel.signature.parameters]
    given = dict(zip(names, (*inputs, cotangent), strict=True))
    passed = {
        str(part.place[0]): np.empty_like(given[str(part.leaf[0])]) if part.gives else given[str(part.leaf[0])]
        for part in derived.parts
    }
    zeros = [passed[str(part.place[0])] for part in derived.parts if part.source == "zeros"]

    def launch() -> None:
        for each in zeros:
            each.fill(0)
        derived.kernel(**passed)

    return launch, [passed[str(part.place[0])] for part in derived.parts if part.gives]


def on_cpu() -> Iterator[Row]:
    module = km.load(FOLDER / "twins.kpy")
    for name, inputs, cotangent, expected in workloads():
        kernel = getattr(module, name)
        contenders = {OURS: launcher(kernel, inputs, cotangent)}
        if installed("warp"):
            from benchmarks.cpu_peers import gradients_with_warp

            contenders["Warp"] = gradients_with_warp.backward(name, inputs, cotangent)
        with km.backend("cpu"):
            for who, (launch, gradients) in contenders.items():
                launch()
                for found, wanted in zip(gradients, expected, strict=True):
                    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3 * abs(wanted).mean(), err_msg=who)
            launches = {who: launch for who, (launch, _) in contenders.items()}
            launches[FORWARD] = partial(kernel, *inputs, np.zeros_like(cotangent))
            measures = {who: partial(settled, launch) for who, launch in launches.items()}
            row = alternate(f"cpu backward `{name}`", "s", measures, targets={FORWARD: 3, "Warp": 1}, seconds=2)
        yield replace(row, in_chart=False)


def long_loop() -> Iterator[Row]:
    kernel, start = km.load(FOLDER / "twins.kpy").pendulum, np.linspace(0.5, 1, 2)
    launch, (gradient,) = launcher(kernel, (start,), np.ones(2))
    if any(not part.gives and part.is_written for part in backward_of(kernel).parts):
        raise AssertionError("the loop needs scratch memory")
    with km.backend("cpu"):
        launch()
        f = kernel.function("y")
        np.testing.assert_allclose(gradient, (f(start + 1e-6) - f(start - 1e-6)) / 2e-6, rtol=1e-5)
        measures = {OURS: timer(launch), FORWARD: timer(partial(kernel, start, np.zeros(2)))}
        row = alternate("cpu backward of 10^6 steps", "s", measures, targets={FORWARD: 10}, seconds=2)
    yield replace(row, in_chart=False)


def instructions() -> Iterator[Row]:
    if not shutil.which("nvcc"):
        skip("counting instructions needs nvcc")
        return
    module, by_hand = km.load(FOLDER / "twins.kpy"), (FOLDER / "twins.cu").read_text(encoding="utf-8")
    for name, (twin, is_shared) in TWINS.items():
        kernel = backward_of(getattr(module, name)).kernel
        if bool(re.search(r"km::(update|atomic_add|add_flushing)", kernel.cuda_source)) != is_shared:
            raise AssertionError(f"{name} has an atomic only if threads share a gradient")
        counts = {
            OURS: [cost(kernel.cuda_source, kernel.entry_point)[1]],
            BY_HAND: [cost(only(twin, by_hand), twin)[1]],
        }
        yield Row(f"backward `{name}`", "instructions", counts, {BY_HAND: 1.3}, in_chart=False)


def tensor_cores() -> Iterator[Row]:
    """It counts the spills too, since a backward kernel keeps the tile that was chosen for the forward one."""
    if not shutil.which("nvcc"):
        skip("reading machine code needs nvcc")
        return
    module = km.load(FOLDER.with_name("kernels") / "tiles.kpy")
    for name, bindings in TILES.items():
        report = backward_of(getattr(module, name), **bindings).kernel.report("sm_90")
        if not report.tensor_cores:
            raise AssertionError(f"the backward kernel of {name} does not use tensor cores")
        title = f"backward `{name}`, on `{report.tensor_cores.partition('.')[0]}`: spills"
        yield Row(title, "bytes", {OURS: [report.spill_bytes], "its registers": [4 * report.registers]}, in_chart=False)


BENCHMARKS = (instructions, tensor_cores, on_cpu, long_loop)
