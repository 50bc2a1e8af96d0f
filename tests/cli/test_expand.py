import os
import subprocess
import sys

import pytest
from kpy_samples import ANSWER, CALL_SAXPY, DOUBLE_PRECISION, SAXPY

import kernelmacro as km
from kernelmacro.toolchain import gpu, nvidia

needs_compiler = pytest.mark.skipif(not gpu.compilers(), reason="needs nvcc or NVRTC")
GENERIC = "#[kernel(over=1)]\ndef fill[T](out: MutArray[T], K: Comptime[int]):\n    out[0] = K\n"


def test_the_output_is_a_module_and_the_source_is_not_run(write, python, tmp_path):
    path = write("blas.kpy", SAXPY + "print('ran')\n")
    assert python("-m", "kernelmacro.expand", path, "-o", "expanded.py").stdout == ""
    path.unlink()
    assert python("-c", f"from expanded import saxpy; {CALL_SAXPY}").stdout.split() == ["ran", "9.0"]


def test_cuda_is_the_text_that_a_launch_compiles(write, cli):
    path = write("blas.kpy", SAXPY + ANSWER.format(1))
    said = cli("expand", path, "--emit", "cuda", "--kernel", "saxpy", "--link", "T=f32")
    assert said.out == km.load(path).saxpy.link(T=km.f32).cuda_source
    assert cli("expand", path, "--emit", "cuda").out.count("__global__") == 3


def test_each_variant_can_be_shown(write, cli):
    path = write("pair.kpy", "#[kernel(over=1)]\ndef pair(y: MutArray[f32, 2]):\n    y[0], y[1] = 1, 2\n")
    texts = [cli("expand", path, "--emit", "ir", "--variant", name).out for name in ("aligned", "unaligned", "general")]
    assert [("store_wide" in text, "y_stride" in text) for text in texts] == [(1, 0), (0, 0), (0, 1)]
    assert "store_wide" not in cli("expand", path, "--emit", "cuda", "--variant", "unaligned").out
    assert "no variant 'y=ragged'" in cli("expand", path, "--emit", "ir", "--variant", "y=ragged", status=1).err
    assert "add --emit" in cli("expand", path, "--variant", "general", status=1).err


def test_a_dotted_name_is_found_without_importing_its_package(write, cli):
    write("package/__init__.py", "raise SystemExit(9)")
    write("package/blas.kpy", "import not_installed\n" + SAXPY)
    assert "saxpy" in cli("expand", "package.blas", "--emit", "ir").out


def test_the_ir_can_be_shown_after_any_pass(write, cli):
    path = write("blas.kpy", SAXPY)
    assert "IndexError" in cli("expand", path, "--emit", "ir", "--after", "lower").out
    assert "IndexError" not in cli("expand", path, "--emit", "ir", "--after", "narrow").out


def test_a_file_in_a_namespace_package_may_import_relatively(write, cli):
    write("space/levels.py", "LEVEL = 31337")
    write("space/user.kpy", "from .levels import LEVEL\n" + ANSWER.format("LEVEL"))
    assert "31337" in cli("expand", "space/user.kpy", "--emit", "cuda").out


def test_link_binds_the_kernels_that_take_it(write, cli):
    write("generic.kpy", "SIZE = 40\n" + GENERIC + ANSWER.format(1))
    assert "--link T=...,K=..." in cli("expand", "generic.kpy", "--emit", "cuda").err
    text = cli("expand", "generic.kpy", "--emit", "cuda", "--link", "T=[u8, i16]", "--link", "K=SIZE + 2").out
    assert all(heading in text for heading in ("fill[K=42, T=u8]", "fill[K=42, T=i16]", "- answer -"))


@needs_compiler
def test_ptx(write, cli):
    write("one.kpy", ANSWER.format(1))
    assert ".target sm_90" in cli("expand", "one.kpy", "--emit", "ptx", "--arch", "sm_90").out


@needs_compiler
@pytest.mark.skipif(not nvidia.find_tool("nvdisasm"), reason="needs nvdisasm")
def test_sass(write, cli):
    write("one.kpy", ANSWER.format(1))
    assert "EXIT" in cli("expand", "one.kpy", "--emit", "sass").out


def test_lints_go_to_standard_error(write, cli):
    write("ramp.kpy", DOUBLE_PRECISION)
    assert "warning[double_precision_use]" in cli("expand", "ramp.kpy").err


MISTAKES = {
    "absent.kpy": "no file or module named absent.kpy",
    "no.such.module": "no file or module",
    "json": "not a .kpy file",
    "wrong.kpy": "wrong.kpy:4",
    "blas.kpy --kernel saxpi": "did you mean `saxpy`",
    "blas.kpy --link U=f32": "no kernel takes --link U=f32",
    "blas.kpy --link T=i32": "Float",
    "blas.kpy --link T=(": "no kernel takes",
    "blas.kpy --after lower": "add --emit ir",
    "blas.kpy --emit ir --after nothing": "lower, ",
    "blas.kpy --emit ptx --arch volta": "sm_80",
    "blas.kpy -o blas.kpy": "another file",
    "blas.kpy -o absent/out.py": "absent/out.py",
    "generic.kpy --emit cuda": "--link",
}


@pytest.mark.parametrize("arguments", MISTAKES)
def test_a_fault_in_the_input_exits_1_with_its_cause(write, cli, arguments):
    before = write("blas.kpy", SAXPY).read_text()
    write("wrong.kpy", ANSWER.format("unknown"))
    path = write("generic.kpy", GENERIC)
    assert MISTAKES[arguments] in cli("expand", *arguments.split(), status=1).err
    assert path.with_name("blas.kpy").read_text() == before


def test_wrong_usage_exits_2(cli):
    assert "--emit" in cli("expand", "x.kpy", "--emit", "rust", status=2).err


@pytest.mark.parametrize(("environment", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(write, environment, is_coloured):
    reader, terminal = os.openpty()
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    command = [sys.executable, "-m", "kernelmacro.expand", write("plain.kpy", "")]
    subprocess.run(command, stdout=terminal, env=inherited | {"TERM": "xterm"} | environment, check=True, timeout=120)
    assert (b"\033[" in os.read(reader, 4096)) == is_coloured
    os.close(reader)
    os.close(terminal)
