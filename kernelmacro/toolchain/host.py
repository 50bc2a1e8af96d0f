"""Shared libraries for this machine, from the host's C++ compiler. Loading a cached one starts no process."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache as once

from kernelmacro.model.instance import Instance
from kernelmacro.model.records import NamedTuple
from kernelmacro.toolchain import cache, prebuilt
from kernelmacro.toolchain.errors import ToolchainError

_INCLUDE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "native")
_WORKERS = ("cpu/launch.h", "workers/job.h", "workers/pool.h", "workers/python.h", "workers/xla.h")
_OBSERVER = ("sanitize/observer.h", "observer/order.h", "observer/memory.h", "observer/detector.h")

_COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-rtti", "-pthread")
_LINK_FLAGS = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-Wl,--as-needed",)
# Neither option changes a result: nothing reads errno or the floating-point flags. Vectorising needs both.
_KERNEL_FLAGS = ("-fno-math-errno", "-fno-trapping-math", "-fno-exceptions", "-fno-stack-protector")
POOL_SYMBOL = "km_bind_v1"
POOL_FLAGS = ("-O2", "-fno-exceptions")
# With SLP vectorisation, g++ 12 loses the rounding in `(double)(float)x`. Loops are not affected.
_NO_JOINING = "-fno-tree-slp-vectorize"
# g++'s range analysis takes far more than linear time over a long run of checks, and such code is never vectorised.
_MOST_CHECKS_AT_FULL_EFFORT, _MOST_CHECKS_OPTIMISED = 500, 2_000
_PROCESSOR_FIELDS = (b"vendor_id", b"cpu family", b"model", b"flags", b"Features", b"CPU implementer", b"CPU part")


class Compiler(NamedTuple):
    """A C++ compiler's file, and the arguments that CXX gives it."""

    path: str
    arguments: tuple[str, ...] = ()


def compiler() -> Compiler:
    """The one that CXX names, else the first of the usual ones on PATH. Raises ToolchainError if there is none."""
    if chosen := os.environ.get("CXX", "").strip():
        import shlex

        try:
            name, *arguments = [chosen] if os.path.isfile(chosen) else shlex.split(chosen)
        except ValueError as error:
            raise ToolchainError(f"CXX is not a command ({error}): correct it, or unset it") from None
        if path := _which(name):
            return Compiler(path, tuple(arguments))
        raise ToolchainError(
            f"CXX names {name!r}, which is not a program: correct it, or unset it to use g++ or clang++"
        )
    for name in ("g++", "clang++", "c++"):
        if path := _which(name):
            return Compiler(path)
    raise ToolchainError(
        "running kernels on the CPU needs a C++ compiler: install g++ or clang++ (`apt install g++`, "
        "`dnf install gcc-c++` or `xcode-select --install`), or set CXX to one. KERNELMACRO_BACKEND=python needs none"
    )


def load_kernel(instance: Instance) -> ctypes.CDLL:
    """The instance's library: a built package's, or one made for this very processor."""
    native = "-march=native" if prebuilt.host_platform().endswith("x86_64") else "-mcpu=native"
    name = instance.entry_point
    return _shipped_or(lambda: _load(instance.source, (*kernel_flags(instance), native), instance), name, name)


def load_pool(symbol: str = POOL_SYMBOL) -> ctypes.CDLL:
    """The library of worker threads. That of an older built package lacks the symbols of the handler for XLA."""
    return _shipped_or(lambda: _load(pool_source(), POOL_FLAGS), prebuilt.POOL, symbol)


def load_observer() -> ctypes.CDLL:
    """The library of the race detector."""
    return _load(_library_source(_OBSERVER), ("-O2",))


def command(flags: tuple[str, ...]) -> tuple[str, ...]:
    """The compiler and its arguments, for a shared library."""
    path, arguments = compiler()
    return (path, *arguments, *_COMMON_FLAGS, *_LINK_FLAGS, *flags)


def compiled(source: str, flags: tuple[str, ...], instance: Instance | None = None) -> bytes:
    """The content of the library that these flags make of the source."""
    build = _build(source, flags, instance)
    return cache.fetch("so", build.key, build.make)


def pool_source() -> str:
    return _library_source(_WORKERS)


def _which(name: str) -> str | None:
    """As `shutil.which`, whose import would add nearly 2% to a warm start."""
    paths = [name] if os.sep in name else (os.path.join(folder, name) for folder in os.get_exec_path())
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def kernel_flags(instance: Instance) -> tuple[str, ...]:
    checks = instance.source.count("km::fail(")
    level = "-O3" if checks <= _MOST_CHECKS_AT_FULL_EFFORT else "-O1" if checks <= _MOST_CHECKS_OPTIMISED else "-O0"
    return (level, *_KERNEL_FLAGS, _NO_JOINING, "-ffp-contract=off" if instance.strict_math else "-ffp-contract=fast")


def _library_source(headers: tuple[str, ...]) -> str:
    """Joins the headers into one text. Kernels use the first one too, so it goes in their namespace."""
    texts = []
    for header in headers:
        with open(os.path.join(_INCLUDE, header), encoding="utf-8") as file:
            texts.append(f'#line 1 "{header}"\n{file.read()}')
    return "\n".join(["namespace km {", texts[0], "}", *texts[1:]])


@once
def _processor() -> bytes:
    """What `-march=native` depends on."""
    if sys.platform != "linux":
        import platform

        return os.fsencode(platform.node() + platform.version())
    with open("/proc/cpuinfo", "rb") as file:
        first_core = file.read(8192).partition(b"\n\n")[0]
    return b"\n".join(line for line in first_core.splitlines() if line.startswith(_PROCESSOR_FIELDS))


class _Build(NamedTuple):
    source: str
    command: tuple[str, ...]
    instance: Instance | None

    @property
    def key(self) -> str:
        included = ""
        if self.instance is not None and "#include" in self.source:  # only `#[extern]` code includes headers
            from kernelmacro.toolchain import headers

            included = headers.fingerprint(self.source, self.command, "kernel.cpp")
        return cache.key(self.source, cache.fingerprint(self.command[0]), _processor(), included, *self.command)

    def make(self) -> bytes:
        from kernelmacro.toolchain.host_build import compile_library

        return compile_library(self.source, self.command, self.instance)


def _build(source: str, flags: tuple[str, ...], instance: Instance | None) -> _Build:
    return _Build(source, command(flags), instance)


def _load(source: str, flags: tuple[str, ...], instance: Instance | None = None) -> ctypes.CDLL:
    build = _build(source, flags, instance)
    return cache.open_file("so", build.key, build.make, ctypes.CDLL)


def _shipped_or(compile_here: Callable[[], ctypes.CDLL], name: str, symbol: str) -> ctypes.CDLL:
    if not (prebuilt.library_folders(name) or prebuilt.cpu_library(name)):
        return compile_here()
    from kernelmacro.toolchain import shipped_libraries

    try:
        return shipped_libraries.load(name, symbol)
    except shipped_libraries.Unusable as error:
        cause = str(error)
    try:
        return compile_here()
    except ToolchainError as error:
        raise ToolchainError(f"{cause}, and it cannot be compiled again: {error}") from None
