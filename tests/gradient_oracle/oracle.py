"""Runs a program's own text as plain Python, and takes central differences."""

import dataclasses
import math
import re
from types import SimpleNamespace

import numpy as np

import kernelmacro as km
from gradient_oracle.program import FUNCTIONS, PAIR
from gradient_oracle.threads import Meeting, run_block

_STEP = 1e-6
_MEETS = re.compile(r"km\.(sync_threads|shfl\w*|warp_\w+|block_(?:sum|max|min|scan))\((.*)\)$")
_FUNCTIONS = compile(FUNCTIONS.replace("#[struct]", "@dataclass"), "functions", "exec")


def _slices(*bounds):
    start, stop, size = (0, *bounds)[-3:]
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]


def _atomic_add(array, index, value):
    array[index] = (old := array[index]) + value
    return old


def _meeting(name, site, value=None, detail=False):
    return Meeting(name, site, value, detail)


class Oracle:
    def __init__(self, program):
        lines = (_MEETS.sub(rf"(yield meeting('\1', {at}, \2))", line) for at, line in enumerate(program.body))
        self._program = program
        self._code = compile(
            "def thread(km):" + "".join(f"\n    {x}" for x in (*lines, "yield from ()")), "body", "exec"
        )

    def __call__(self, arguments):
        program, arrays = self._program, {name: np.copy(value)[()] for name, value in arguments.items()}
        names = {"np": np, "math": math, "f64": np.float64, "dataclass": dataclasses.dataclass, "meeting": _meeting}
        names |= program.extents | arrays
        if "pairs" in arrays:
            names["pairs"] = arrays["pairs"].view(PAIR)[:, 0].view(np.recarray)
        exec(_FUNCTIONS, names)
        exec(self._code, names)
        count, size = program.extents["N"], program.block or 1
        indices = _slices(count, program.tile) if program.tile else range(count)
        for first in range(0, len(indices), size):
            shared = np.full((2, size), np.nan)
            common = {"local": lambda of, n: np.full(n, np.nan), "shared": lambda *_, shared=shared: shared}
            common |= {"tiles": _slices, "atomic_add": _atomic_add, "Vector": km.Vector}
            threads = []
            for thread, at in enumerate(indices[first : first + size]):
                own = {
                    "index": lambda at=at: at,
                    "global_id": SimpleNamespace(x=at),
                    "thread_idx": SimpleNamespace(x=thread),
                }
                threads.append(names["thread"](SimpleNamespace(**common, **own)))
            with np.errstate(all="ignore"):
                run_block(threads)
        return {name: arrays[name] for name in program.outputs}

    def slopes(self, arguments, tangents):
        """Those of the outputs, or None if a kink or a steep place makes them doubtful."""

        def at(step):
            moved = self(arguments | {name: arguments[name] + step * t for name, t in tangents.items()})
            return np.concatenate([each.ravel() for each in moved.values()])

        try:
            behind, here, ahead = map(at, (-_STEP, 0, _STEP))
        except ValueError:  # the sine of a number that has overflowed
            return None
        slopes = (ahead - behind) / (2 * _STEP)
        is_smooth = abs(ahead + behind - 2 * here) / _STEP < 1e-3 * (1 + abs(slopes))
        return slopes if is_smooth.all() and abs(here).max() < 1e3 and abs(slopes).max() < 1e4 else None
