"""A kernel's text, and its arguments."""

import re
from typing import NamedTuple

import numpy as np

FUNCTIONS = """
#[struct]
class Pair:
    u: f64
    v: f64
    def mix(self, by):
        self.u, self.v = math.sin(self.v * by), self.u * 0.5
        return self.u + self.v

#[device]
def bent(x, y):
    if x > y:
        return math.sin(x) * y
    return x - math.cos(y)

#[device]
def first_above(values, limit):
    for value in values:
        if value > limit:
            return value * limit
    return f64(0.25)

#[device]
def scale(row, by):
    for j in range(len(row)):
        row[j] *= math.cos(by + row[0])

#[device]
def repeated(x, times):
    kept = np.full(2, x)
    for j in range(times):
        kept[j % 2] = math.sin(kept[0] * kept[1] + x)
    return kept[0]

#[device]
def both(x, y):
    return x * y, math.tanh(x - y)
"""
PRELUDE = f"""\
#![allow(double_precision_use, local_memory_use, register_spills)]
import math
import numpy as np
import kernelmacro as km
from kernelmacro import Array, MutArray, Comptime, Vector, f64, i32
{FUNCTIONS}
"""
PAIR = np.dtype([("u", "f8"), ("v", "f8")])
PARAMETERS = {
    **{"a": "f64", "b": "f64", "x": "Array[f64, N, M]", "w": "Array[f64, M]", "z": "Array[f64, N]"},
    **{"left": "Array[f64, N, K]", "right": "Array[f64, K, 3]", "deep": "Array[f64, K, M]", "m": "Array[f64, N, 3]"},
    **{"s": "MutArray[f64, N, M]", "y": "MutArray[f64, N]", "o": "MutArray[f64, N, 3]", "total": "MutArray[f64, 3]"},
    **{"lanes": "MutArray[Vector[f64, 3], N]", "pairs": "MutArray[Pair, N]", "sums": "MutArray[f64, M]"},
    **{"n": "int", "places": "Array[i32, N]", "tickets": "MutArray[i32, 1]"},
}
INTEGERS = ("n", "places", "tickets")


class Program(NamedTuple):
    seed: int
    body: tuple[str, ...]
    extents: dict[str, int]
    block: int = 0  # for a kernel with `grid`, whose threads are the N
    tile: int = 0
    may_be_refused: bool = False

    @property
    def names(self):
        """Of the parameters. The inputs come first, so that the others can be passed by keyword."""
        return [*self.inputs, *(name for name in self._used if name not in self.inputs)]

    @property
    def _used(self):
        words = {"x", *re.findall(r"(?<![.\w])\w+", "\n".join(self.body))}
        return [name for name in PARAMETERS if name in words or (name == "right" and "K" in words)]

    def _some(self, names, salt):
        rng = np.random.default_rng([self.seed, salt])
        return [name for name in names if rng.random() < 0.7 or self.seed % 2] or names

    @property
    def inputs(self):
        return self._some([name for name in self._used if name not in INTEGERS], 1)

    @property
    def written(self):
        return [name for name in self.names if PARAMETERS[name].startswith("Mut")]

    @property
    def outputs(self):
        return self._some([name for name in self.written if name not in INTEGERS], 2)

    @property
    def text(self):
        """`ONE` keeps the kernel generic, so that nothing is compiled before it is needed."""
        declared = ", ".join(f"{name}: {PARAMETERS[name]}" for name in self.names)
        options = f"grid=N // {self.block}, block={self.block}" if self.block else "over=N"
        options += f", tile={self.tile}" * bool(self.tile)
        generics = ", ".join(name for name in "NMK" if re.search(rf"\b{name}\b", declared))
        head = [f"#[kernel({options})]", f"def program[{generics}]({declared}, ONE: Comptime[int]):"]
        return "\n".join([*head, *(f"    {line}" for line in self.body), ""])

    def shape(self, name):
        lengths = re.findall(r", (\w+)", PARAMETERS[name].replace("Vector[f64, 3], N", "f64, N, 3"))
        return *(self.extents.get(each) or int(each) for each in lengths), *[2] * (name == "pairs")

    def draw(self, names, salt):
        """Arguments, tangents or cotangents. A Pair is its two numbers."""
        rng = np.random.default_rng([self.seed, salt])
        found = {name: rng.uniform(-1.5, 1.5, self.shape(name)) for name in names if name not in INTEGERS}
        integers = {"n": self.extents["n"], "tickets": np.zeros(1, "i4")}
        integers["places"] = rng.integers(0, self.extents["N"], self.extents["N"], "i4")
        return {name: found[name][()] if name in found else integers[name] for name in names}
