"""The compiler's layouts and the stand-in's are CuTe's. If only those two were compared, both could be wrong."""

import json
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import standin

from kernelmacro.compiler.tiles import instructions
from kernelmacro.compiler.tiles.instructions import MMA, SIZES, WGMMA, Panels

PROGRAM = Path(__file__).with_name("print_layouts.cpp")


@pytest.fixture(scope="module")
def printed():
    """The program takes long to compile, so its output is kept with the stand-in's builds."""
    package = find_spec("cutlass_library")
    if not package or standin.missing():
        pytest.skip("needs CuTe's headers (pip install nvidia-cutlass), the CUDA toolkit and g++")
    headers = Path(package.origin).parent / "source/include"

    def build(folder):
        toolkit = standin.toolkit() / "include"
        includes = [f"-I{path}" for path in (headers, toolkit, toolkit / "cccl")]
        subprocess.run(["g++", "-std=c++17", "-w", *includes, PROGRAM, "-o", folder / "program"], check=True)
        (folder / "output").write_bytes(subprocess.check_output([folder / "program"]))

    inputs = PROGRAM, standin.HERE / "device/layouts.h", headers / "cutlass/version.h"
    lines = (standin.built("cute", inputs, (), build) / "output").read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("[")]


def test_the_stand_in_agrees_with_cute(printed):
    assert {what for what, *_ in printed} == {"a", "b", "d", "matrix", "operand"}
    assert [(what, form) for what, form, cute, stand_in in printed if cute != stand_in] == []


def test_fragments(printed):
    tables = {(what, *form): cute for what, form, cute, _ in printed}
    compared = [form for form in (*MMA, *WGMMA) if ("a", form.m, form.n, form.k, SIZES[form.a]) in tables]
    assert {*MMA} < {*compared} and {form.a for form in compared if form.m == 64} == {form.a for form in WGMMA}
    for form in compared:
        for what, of, scales in (("a", form.a, (1, form.m)), ("d", form.d, (1, form.m)), ("b", form.b, (form.n, 1))):
            if what != "b" or form in MMA:
                values = range(getattr(form, f"{what}_registers") * instructions.packed(of))
                places = (getattr(form, f"{what}_element")(t, v) for t in range(form.threads) for v in values)
                ours = [row * scales[0] + column * scales[1] for row, column in places]
                assert ours == tables[what, form.m, form.n, form.k, SIZES[form.a]], (form, what)


def test_ldmatrix_and_stmatrix(printed):
    for (count, transposed), cute in ((form, cute) for what, form, cute, _ in printed if what == "matrix"):
        places = (instructions.matrix_element(lane, v, transposed) for lane in range(32) for v in range(2 * count))
        assert [8 * row + column for row, column in places] == cute


def test_swizzles_and_descriptors(printed):
    for (size, transposed, span, bits), cute in ((form, cute) for what, form, cute, _ in printed if what == "operand"):
        depth = 128 // size
        panels = Panels(depth if transposed else 128, span)
        places = ((k, outer) if transposed else (outer, k) for outer in range(128) for k in range(depth))
        assert [panels.offset(row, column * size) for row, column in places] == cute
        assert panels.descriptor(transposed) == bits


def test_the_largest_form_of_an_architecture_is_found():
    shapes = [instructions.find_mma("f32", "f16", "f16", arch).shape for arch in (75, 80, 90)]
    assert shapes == ["m16n8k8", "m16n8k16", "m16n8k16"]
    assert instructions.find_mma("f32", "bf16", "bf16", 75) is instructions.find_mma("f32", "e4m3", "e4m3", 86) is None
    assert instructions.find_wgmma("f32", "bf16", "bf16", 40).shape == "m64n40k16"
    assert instructions.find_wgmma("s32", "s8", "s8", 40) is None
