"""The libraries that `build --cpu` ships: which machines they suit, and what happens where they do not load."""

import platform
import re
import shutil
import subprocess
import sys

import pytest

from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.package import build_package
from kernelmacro.compiler.emit.helpers import INCLUDE
from kernelmacro.model.variants import FIRST, GENERAL
from kernelmacro.runtime.modules import shipped
from kernelmacro.toolchain import host, portable

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux with glibc")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has a second form")

MODULE = """
import math, kernelmacro as km

#[kernel(over=N)]
def update[N](x: km.MutArray[km.f64, N]):
    i = km.index()
    x[i] = x[i] * x[i] + math.log(x[i]) + math.hypot(x[i], 0.0) ** x[i]
"""
USE = """
import re, sys, numpy as np
if "old" in sys.argv:
    np._core._multiarray_umath.__cpu_features__["AVX2"] = False
import ops
x = np.ones(100)
ops.update(x)
print(x.sum(), *set(re.findall(r"update_[0-9a-f]+.(.*).so", open("/proc/self/maps").read())))
"""
NO_COMPILER = {"PATH": "", "CXX": "", "KERNELMACRO_BACKEND": "cpu"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "ops.kpy").write_text(MODULE)
    build_package(folder / "ops.kpy", folder / "out", Targets(cpu=True))
    return folder / "out"


@pytest.fixture
def libraries(built, tmp_path):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return sorted(tmp_path.glob("ops.cpu/*"))


@on_x86
def test_the_avx2_form_is_used_only_where_the_processor_has_it(libraries, python):
    for library in libraries:
        code = subprocess.run(["objdump", "-d", library], capture_output=True, text=True, check=True).stdout
        assert bool(re.search(r"\tv[a-z0-9]+ ", code)) == ("avx2" in library.name)
    with open("/proc/cpuinfo") as processor:
        best = "linux-x86_64-avx2" if {"avx2", "fma"} <= set(processor.read().split()) else "linux-x86_64"
    assert python("-c", USE, **NO_COMPILER).stdout == f"200.0 {best}\n"
    assert python("-c", USE, "old", **NO_COMPILER).stdout == "200.0 linux-x86_64\n"


DAMAGE = {
    "zeroed page": ("is damaged", lambda data: data[:4096] + bytes(4096) + data[8192:]),
    "truncated": ("is damaged", lambda data: data[:5000]),
    "newer glibc": ("GLIBC_9.", lambda data: data.replace(b"GLIBC_2.", b"GLIBC_9.")),
    "missing": ("has no library", None),
}


@pytest.mark.parametrize("case", DAMAGE)
@pytest.mark.parametrize("name", ["update", "pool"])
def test_a_library_that_does_not_load_is_compiled_again_or_explained(libraries, python, tmp_path, name, case):
    cause, damage = DAMAGE[case]
    for library in (library for library in libraries if library.name.startswith(name)):
        library.write_bytes(damage(library.read_bytes())) if damage else library.unlink()
    if case == "newer glibc":  # as it was built, so its checksum is right
        sidecar = shipped.Sidecar({"__name__": "ops", "__file__": str(tmp_path / "ops.py")}, None)
        files = {library.name: library.read_bytes() for library in libraries}
        variants = [[((FIRST, GENERAL)[n % 2], 0, instance) for n, instance in enumerate(sidecar.instances(0))]]
        (tmp_path / "ops.kernelmacro").write_bytes(shipped.pack(sidecar.snapshot, variants, {}, files, []))
    said = python("-c", USE, ok=False, **NO_COMPILER).stderr.splitlines()[-1]
    assert "OSError" not in said and cause in said and "install g++" in said
    assert python("-c", USE, KERNELMACRO_BACKEND="cpu").stdout.split()[0] == "200.0"


def test_a_library_within_a_sidecar_still_runs(libraries, python, tmp_path):
    """Release 0.1.0 kept them there."""
    script = """
import pathlib
from kernelmacro.toolchain import prebuilt
for file in pathlib.Path("ops.cpu").iterdir():
    name, label, _ = file.name.split(".")
    prebuilt.register(name, {label: file.read_bytes()})
    file.unlink()
"""
    assert python("-c", script + USE, **NO_COMPILER).stdout == "200.0\n"


def test_no_function_that_a_kernel_may_call_needs_a_recent_glibc():
    header = (INCLUDE / "host/math.h").read_text()
    names = re.findall(r"KM_(?:UNARY|BINARY|MATH)\((?!name)(\w+)", header)
    uses = "".join(
        f"void* {name}_{n} = (void*){name}{suffix};\n" for name in names for n, suffix in enumerate(("", "f"))
    )
    declarations = "".join(f'extern "C" void {name}(), {name}f();\n' for name in names)
    library = host.compiled(declarations + uses + portable._oldest_mathematics(), ("-fno-builtin", *portable._flags()))
    assert b"tgammaf" in library
    assert portable.platform_tag([library, portable.build_pool()]) == f"manylinux_2_17_{platform.machine()}"


def test_threads_are_asked_for_where_an_old_glibc_has_them(libraries):
    said = subprocess.run(["readelf", "-WV", "--dyn-syms", libraries[0]], capture_output=True, text=True).stdout
    (version,) = re.findall(r"pthread_create@\S+ \((\d+)\)", said)
    assert re.search(rf"File: libpthread.so.0 .*\n.*Version: {version}\n", said)


@pytest.mark.parametrize(
    ("source", "tag"),
    [
        ("#include <sys/random.h>\nlong f(char* p) { return getrandom(p, 1, 0); }", "manylinux_2_25_"),
        ("#include <string>\nvoid f(std::string& s) { s.append(s); }", f"{sys.platform}_"),
    ],
    ids=["glibc", "libstdc++"],
)
def test_the_tag_follows_what_extern_code_needs(source, tag):
    assert portable.platform_tag([host.compiled(source, ())]) == tag + platform.machine()
