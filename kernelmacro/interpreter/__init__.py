"""The `python` back end: a kernel's own body, run by CPython on its own lines.

The runtime first asks the compiler whether it accepts the kernel, so every back end refuses the same programs. The
values are computed with no code of the compiler's, so they serve as the reference for it.
"""

from __future__ import annotations

from kernelmacro.runtime.backends.host import HostBackend
from kernelmacro.runtime.backends.protocol import Call, Limits


class PythonBackend(HostBackend):
    limits = Limits(resident_threads=8192)  # each one that waits is a thread of the operating system

    def interpret(self, call: Call) -> None:
        from kernelmacro.interpreter.launch import launch

        launch(call, self.limits)


def start(name: str) -> PythonBackend:
    return PythonBackend()
