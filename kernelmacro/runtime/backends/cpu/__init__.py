"""The `cpu` back end: the GPU's function bodies, built by the host's C++ compiler and run on all cores."""

from __future__ import annotations

import os

from kernelmacro.model.instance import Instance
from kernelmacro.model.targets import CPU
from kernelmacro.runtime.backends.cpu.workers import bind, load_entry, thread_count
from kernelmacro.runtime.backends.host import HostBackend
from kernelmacro.runtime.backends.protocol import Function
from kernelmacro.runtime.errors import BackendError

__all__ = ["start", "thread_count"]


class CpuBackend(HostBackend):
    target = CPU

    def __init__(self) -> None:
        super().__init__()
        self.threads = thread_count()

    def load(self, instance: Instance) -> Function:
        entry = load_entry(instance)
        return Function(bind(instance, self.threads, entry), handle=entry)


def start(name: str) -> HostBackend:
    """The compiler is looked for at the first launch, since a built package needs none."""
    if not hasattr(os, "uname") or os.uname().machine not in ("x86_64", "aarch64", "arm64"):
        raise BackendError(
            f"the {name} back end needs Linux or macOS on x86-64 or ARM64: use KERNELMACRO_BACKEND=python"
        )
    if name == "sanitize":
        from kernelmacro.runtime.backends.cpu.sanitize import SanitizeBackend

        return SanitizeBackend()
    return CpuBackend()
