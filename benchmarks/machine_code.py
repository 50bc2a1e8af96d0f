"""Reads SASS: a kernel's instructions, and those that one iteration of its main loop runs."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernelmacro.toolchain import nvidia

TENSOR = re.compile(r"[HIDQ]G?MMA")
_WORK = re.compile(r"[HIDQ]G?MMA|LDGSTS|MUFU")


class Instruction(NamedTuple):
    opcode: str
    is_conditional: bool
    target: int | None  # of a branch
    text: str


def disassembled(cubin: bytes) -> list[Instruction]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        text = subprocess.check_output([str(nvidia.find_tool("nvdisasm")), "--print-code", path], text=True)
    labels, lines = {}, list[str]()
    for label, line in re.findall(r"(?m)^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?) ?;", text):
        if label:
            labels[label] = len(lines)
        elif line != "NOP":
            lines.append(line)
    found = []
    for line in lines:
        guard, opcode, rest = re.fullmatch(r"(@\S+ )?(\S+)(.*)", line).groups()  # type: ignore[union-attr]
        jump = re.search(r"\.L\w+", rest) if opcode.startswith("BRA") else None
        is_conditional = bool(guard or (jump and "," in rest))
        found.append(Instruction(opcode, is_conditional, labels[jump[0]] if jump else None, line))
    return found


def main_loop(code: list[Instruction]) -> list[Instruction]:
    """One iteration of the innermost loop that multiplies most, in the interior of the arrays.

    That is the shortest way round which skips no product, copy or exponential.
    """

    def products(loop: tuple[int, int]) -> int:
        return sum(bool(TENSOR.match(each.opcode)) for each in code[loop[0] : loop[1]])

    def ends_a_wait(at: int) -> bool:
        """A wait that spins lies past the kernel's end, and jumps back into it."""
        return not code[at].is_conditional and any(each.opcode.startswith("SYNCS") for each in code[at - 3 : at])

    jumps = ((each.target, at) for at, each in enumerate(code) if each.target is not None)
    loops = [(target, at) for target, at in jumps if target <= at and not ends_a_wait(at)]
    first, last = max(loops, key=lambda loop: (products(loop), loop[0] - loop[1]))
    ways: dict[int, tuple[int, int, list[Instruction]]] = {first: (0, 0, [])}
    for at in range(first, last + 1):
        if at in ways:
            (work, length, way), each = ways[at], code[at]
            longer = work - bool(_WORK.match(each.opcode)), length + 1, [*way, each]
            falls_through = each.is_conditional or (each.target is None and each.opcode != "EXIT") or at == last
            for following in [at + 1] * falls_through + [each.target or 0]:
                if following > at and (following not in ways or longer[:2] < ways[following][:2]):
                    ways[following] = longer
    return ways[last + 1][2]
