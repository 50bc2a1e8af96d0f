"""Compiles an instance to a cubin, PTX, SASS or a report. This needs no GPU, and all but SASS is cached."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from kernelmacro.model.instance import Instance
from kernelmacro.toolchain import cache, compatibility, headers, logs, nvidia, nvrtc
from kernelmacro.toolchain.compatibility import Release, Route
from kernelmacro.toolchain.errors import BadSetting, ToolchainError
from kernelmacro.toolchain.nvidia import Compiler, Kind, Output
from kernelmacro.toolchain.ptxas import Report, read_report

if TYPE_CHECKING:
    from kernelmacro.model.diagnostics import Diagnostic


def compilers() -> list[Compiler]:
    """The compilers that are installed, the quickest first."""
    return [*nvrtc.find_all(), *_nvcc()]


def compilers_for(instance: Instance) -> Iterator[Compiler]:
    """NVRTC first, but nvcc for hand-written CUDA that includes headers: NVRTC lacks those of the host."""
    finders: tuple[Callable[[], Sequence[Compiler]], ...] = (nvrtc.find_all, _nvcc)
    for find in reversed(finders) if "#include" in instance.source else finders:
        yield from find()


def compiler_for(instance: Instance) -> Compiler:
    """The compiler for code that no particular driver has to load."""
    if found := next(compilers_for(instance), None):
        return found
    raise ToolchainError(f"no CUDA compiler was found; {nvidia.INSTALL_NVRTC}, or {nvidia.INSTALL_NVCC}")


def route_for(instance: Instance, driver: Release, arch: int, preferred: Iterable[Compiler] = ()) -> Route:
    """How to make code that a driver for this release of CUDA loads on a GPU of this architecture (90 for sm_90).

    The preferred compilers are tried before the installed ones. Raises ToolchainError, which names what to install.
    """
    return compatibility.choose(chain(preferred, compilers_for(instance)), driver, arch)


def _nvcc() -> list[Compiler]:
    found = nvidia.find_nvcc()
    return [found] if found else []


def arch_number(arch: str) -> int:
    """90 for "sm_90" and "sm_90a". Raises BadSetting for what is not the name of an architecture."""
    named = re.fullmatch(r"sm_([0-9]{2,3})[af]?", arch) if isinstance(arch, str) else None
    if not named:
        raise BadSetting(f"{arch!r} is not a GPU architecture; write one such as 'sm_80' or 'sm_90'")
    return int(named[1])


def build(instance: Instance, arch: str, kind: Kind, compiler: Compiler | None = None) -> Output:
    """Compiles the instance, unless the cache has the result."""
    number, target = arch_number(arch), instance.target
    if number < target.arch or (target.is_exclusive and number != target.arch):
        raise logs.too_old(instance, arch)
    arch = f"sm_{number}a" if target.is_exclusive else arch
    chosen = compiler or compiler_for(instance)
    flags = nvidia.flags(instance.source)
    # These environment variables change what nvcc does, or which nvcc a wrapper script starts.
    settings = (os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"))
    command = (chosen.path, *flags, f"-arch={arch}")  # NVRTC searches only the toolkit for headers
    included = headers.fingerprint(instance.source, command, nvidia.FILE_NAME) if chosen.name == "nvcc" else ""
    key = cache.key(instance.source, arch, cache.fingerprint(chosen.path), included, *flags, *settings)

    def make() -> bytes:
        try:
            image, log = chosen.compile(instance.source, arch, kind)
        except nvidia.Rejected as rejection:
            raise logs.explain(instance, arch, chosen, str(rejection)) from None
        return log.replace("\0", "").encode() + b"\0" + image

    log, _, image = cache.fetch(kind, key, make).partition(b"\0")
    return Output(image, log.decode())


def binary(instance: Instance, arch: str) -> Output:
    """The cubin, and ptxas's log."""
    return build(instance, arch, "cubin")


def ptx(instance: Instance, arch: str) -> str:
    """The PTX text."""
    return build(instance, arch, "ptx").image.decode(errors="replace")


def sass(instance: Instance, arch: str) -> str:
    """The machine code, disassembled."""
    import subprocess
    import tempfile

    disassembler = nvidia.find_tool("nvdisasm")
    if disassembler is None:
        raise ToolchainError("showing SASS needs nvdisasm; run `pip install nvidia-cuda-nvdisasm`")
    with tempfile.TemporaryDirectory(prefix="kernelmacro-") as folder:
        cubin = os.path.join(folder, "kernel.cubin")
        with open(cubin, "wb") as file:
            file.write(binary(instance, arch).image)
        done = subprocess.run([disassembler, "--print-code", cubin], capture_output=True, errors="replace")
    if done.returncode:
        raise ToolchainError(f"{disassembler} failed; it may be older than the compiler:\n{done.stderr}")
    return done.stdout


def report(instance: Instance, arch: str) -> Report:
    """The resources that the kernel uses, and the checks left in it."""
    return read_report(instance, binary(instance, arch))


def lints(instance: Instance, arch: str, made: Output | None = None) -> list[tuple[str, Diagnostic]]:
    """The (level, diagnostic) of each lint that ptxas's report causes, unless its level is `allow`."""
    from kernelmacro.model.diagnostics import LINT_DEFAULTS
    from kernelmacro.toolchain.ptxas import findings

    made = made or binary(instance, arch)
    levels = LINT_DEFAULTS | dict(instance.lint_levels)
    found = list(findings(read_report(instance, made), arch))
    if levels["verbose"] != "allow":
        found.append(("verbose", f"the compiler's log for {arch}:\n{made.log.strip()}", ""))
    if levels["dump_assembly"] != "allow":
        found.append(("dump_assembly", f"the PTX for {arch}:\n{ptx(instance, arch).strip()}", ""))
    return [
        (levels[name], logs.at_kernel(instance, message, remedy, name))
        for name, message, remedy in found
        if levels[name] != "allow"
    ]


def enforce_lints(instance: Instance, arch: str, made: Output | None = None) -> None:
    """Raises CompileError for the binary's denied lints, and warns of the others."""
    import warnings

    from kernelmacro.model.diagnostics import CompileError, LintWarning

    found = lints(instance, arch, made)
    if denied := [diagnostic for level, diagnostic in found if level != "warn"]:
        raise CompileError(denied)
    for _, diagnostic in found:
        advice = f"\n   = help: {diagnostic.remedy}" if diagnostic.remedy else ""
        text = f"{diagnostic.message} [{diagnostic.lint}]{advice}"  # Python adds the place and the line
        warnings.warn_explicit(text, LintWarning, instance.path, instance.line)
