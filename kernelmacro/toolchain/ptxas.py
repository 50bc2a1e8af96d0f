"""Reads the log of ptxas, the GPU assembler."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kernelmacro.model.instance import Instance
from kernelmacro.toolchain.nvidia import Output

_TWO_OVER_PI = (0xA2F9836E).to_bytes(4, "little")  # its first 32 bits
_FRAME_ALIGNMENT = 16
_FRAME = re.compile(r"Function properties for (\S+)\n\D*(\d+) bytes stack frame, (\d+) bytes spill stores")


class Report(NamedTuple):
    """What a kernel uses on one architecture. Registers, spills and the stack are for each thread."""

    registers: int
    spill_bytes: int
    shared_bytes: int  # what depends on the arguments is added at each launch
    checks: list[tuple[int, str]]  # the line and kind of every fault site
    stack_bytes: int  # local memory, but for what CUDA's own maths library needs
    dynamic_stack: bool
    tensor_cores: str | None = None  # the matrix instruction of a tile kernel
    exchanges: tuple[int, ...] = ()  # the lines where its threads exchange data through shared memory


def read_report(instance: Instance, made: Output) -> Report:
    """The report on a cubin."""
    # Hand-written CUDA may hold kernels of its own, and each has a part of the log.
    parts = made.log.split("Compiling entry function ")
    log = next((part for part in parts if part.startswith(f"'{instance.entry_point}'")), made.log)
    frames = {name: (int(stack), int(spills)) for name, stack, spills in _FRAME.findall(log)}
    stack, spills = frames.pop(instance.entry_point, (0, 0))
    # ptxas merges each callee's frame into the kernel's, unless the callee is recursive.
    recursive = any(callee_stack for callee_stack, _ in frames.values())
    return Report(
        registers=_number(r"Used (\d+) registers", log),
        spill_bytes=spills + sum(callee_spills for callee_stack, callee_spills in frames.values() if not callee_stack),
        shared_bytes=_number(r"(\d+) bytes smem", log) + instance.fixed_shared - instance.static_shared,
        checks=instance.checks,
        stack_bytes=max(0, stack - _library_stack(made.image)),
        dynamic_stack=recursive or "cannot be statically determined" in made.log,
        tensor_cores=instance.tensor_cores,
        exchanges=instance.exchanges,
    )


def _library_stack(cubin: bytes) -> int:
    """CUDA's sine, cosine and tangent use the stack for huge arguments, and the user can do nothing about it.

    That code is recognised by the digits of 2/pi: in a table for `double`, and also in instructions for `float`.
    """
    for_double = b"__cudart_i2opi_d" in cubin
    for_float = cubin.count(_TWO_OVER_PI) > for_double
    return 40 * for_double + 32 * for_float


def _number(pattern: str, log: str) -> int:
    found = re.search(pattern, log)
    return int(found[1]) if found else 0


def findings(report: Report, arch: str) -> Iterator[tuple[str, str, str]]:
    """The name, message and remedy of each lint that the report causes."""
    if report.spill_bytes:
        yield (
            "register_spills",
            f"this kernel spills {report.spill_bytes} bytes of registers to local memory on {arch}",
            "keep fewer values alive at once, unroll less, or lower `block` or `min_blocks`",
        )
    if report.stack_bytes > -(-report.spill_bytes // _FRAME_ALIGNMENT) * _FRAME_ALIGNMENT:
        yield (
            "local_memory_use",
            f"this kernel keeps {report.stack_bytes} bytes for each thread in slow local memory on {arch}",
            "index `km.local` arrays only with constants or `#[unroll]` loop variables, so that they fit in registers",
        )
    if report.dynamic_stack:
        yield (
            "dynamic_stack_size",
            "the size of this kernel's stack is not known at compile time, so it may overflow",
            "remove the recursion from the `#[extern]` CUDA that it calls",
        )
