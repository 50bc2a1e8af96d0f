"""Turns a GPU compiler's error log into an error on the user's own line."""

from __future__ import annotations

import linecache
import re

from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.instance import Instance
from kernelmacro.model.snapshot import Source
from kernelmacro.toolchain.errors import BadSetting, ToolchainError
from kernelmacro.toolchain.nvidia import FILE_NAME, Compiler

# The compiler proper writes `file(3): error: text`, and the host's preprocessor `file:3:9: fatal error: text`.
_ERROR = r"(?m)^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:catastrophic |fatal )?error[^:\n]*: (.*)$"
_ASSEMBLER_ERROR = r"(?m)^ptxas.*?(?:error|fatal) *: (?!Ptx assembly aborted)(.*)$"
_CHECK_EXTERN = "check that each `#[extern]` declaration matches a `__device__` function in its CUDA file"


def at_kernel(instance: Instance, message: str, remedy: str, lint: str = "") -> Diagnostic:
    """A diagnostic on the kernel's `def`."""
    return Diagnostic(_whole_line(instance.path, instance.line), message, remedy, lint=lint)


def too_old(instance: Instance, arch: str) -> CompileError:
    """The error for a kernel that needs a newer GPU."""
    feature = "`cluster`" if instance.cluster else "this kernel"
    needed = f"sm_{instance.target.arch}{'a' if instance.target.is_exclusive else ' or newer'}"
    message = f"{feature} needs {needed}, but the target is {arch}"
    remedy = "remove the option, or use a newer GPU" if instance.cluster else "use a newer GPU"
    return CompileError([at_kernel(instance, message, remedy)])


def explain(instance: Instance, arch: str, compiler: Compiler, log: str) -> Exception:
    """The error to raise when the compiler refused the instance with this log."""
    if re.search(r"Unsupported gpu architecture|invalid value for --gpu-architecture", log):
        known = ", ".join(f"sm_{number}" for number in compiler.architectures())
        return BadSetting(f"{compiler.name} {compiler.version()} cannot compile for {arch}; it knows {known}")
    diagnostics = []
    for path, line, other_line, message in re.findall(_ERROR, log):
        if path.removeprefix("/") == FILE_NAME:
            diagnostics.append(at_kernel(instance, f"CUDA C++: {message}", _CHECK_EXTERN))
        elif path.endswith((".cu", ".cuh", ".kpy")) or f'"{path}"' in instance.source:  # not a system header
            remedy = _CHECK_EXTERN if path.endswith(".kpy") else "correct the CUDA C++ of this `#[extern]` function"
            diagnostics.append(Diagnostic(_whole_line(path, int(line or other_line)), f"CUDA C++: {message}", remedy))
    for message in re.findall(r"(?m)^At end of source: error: (.*)$", log):
        diagnostics.append(at_kernel(instance, f"CUDA C++: {message}", "close the brackets in the `#[extern]` CUDA"))
    for message in re.findall(_ASSEMBLER_ERROR, log):
        remedy = _CHECK_EXTERN if "Unresolved extern" in message else f"change the kernel so that it fits {arch}"
        diagnostics.append(at_kernel(instance, f"the GPU assembler refused this kernel: {message}", remedy))
    if diagnostics:
        return CompileError(diagnostics)
    remedy = "`kernelmacro doctor` shows what is installed; nvcc also needs a host C++ compiler that it supports"
    return ToolchainError(f"{compiler.path} does not work ({remedy}):\n{log.strip()}")


def _whole_line(path: str, line: int) -> Span:
    linecache.checkcache(path)
    source = Source("", path, "".join(linecache.getlines(path)))
    text = Span(source, line).text
    return Span(source, line, len(text) - len(text.lstrip()), len(text.rstrip()))
