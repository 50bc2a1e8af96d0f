"""A program, the functions that it may call, and its arguments."""

import re
from typing import NamedTuple

import numpy as np

import kernelmacro as km

NARROW = ("f16", "bf16")
TYPES = ("bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", *NARROW, "f32", "f64", "c64", "c128")
NAMES = {"np": np, "bool": bool, **{name: getattr(km, name) for name in TYPES[1:]}}

# Each `:` is as long as the extent in the same place of `a`, or else 1.
ARRAYS = {
    "a": ("MutArray", "N", "M"),
    "b": ("Array", "M"),
    "c": ("MutArray", ":"),
    "d": ("Array", ":", ":"),
    "e": ("Array", 2, "N", 3),
    "s": ("MutArray", 3, 4),
    "v": ("MutArray", 4),
    "w": ("Array", 3),
}
OTHERS = {"places": "Array[i32, N]", "n": "int", "m": "int", "flag": "bool", "log": "MutArray[f64, :]"}
SHAPES = [(3, 4), (5, 6), (3, 4), (5, 6), (1, 4), (3, 1), (0, 4), (3, 0), (2, 2), (19, 70)]

FUNCTIONS = """
#[device]
def same(x):
    return x

#[device]
def either(condition, x, y):
    if condition:
        return x
    return y

#[device]
def backwards(x):
    return x[::-1]

#[device]
def larger(x, y):
    return np.where(x > y, x, y)

#[device]
def assign(x, y):
    x[...] = y

#[device]
def add_twice(x, y):
    x += y
    x += y
    return x
"""

# The oracle has its own `keep`. This one writes a number's type, shape and elements after those in the log already.
PRELUDE = f"""
import numpy as np
from kernelmacro import Array, MutArray, Comptime, {", ".join(TYPES[1:])}
{FUNCTIONS}
#[device]
def put(log, number):
    log[0] += 1
    log[int(log[0])] = number

#[device]
def put_element(log, x):
    if isinstance(x, np.complexfloating):
        put(log, f64(x.real))
        put(log, f64(x.imag))
    else:
        put(log, f64(x))
        put(log, f64(i64(x) & 0xFFFF) if isinstance(x, np.integer) else 0.0)

#[device]
def keep(log, x):
    put(log, ord(x.dtype.kind) * 100 + x.itemsize)
    put(log, x.ndim)
    for length in x.shape:
        put(log, length)
    for i in range(x.shape[0]):
        if x.ndim == 1:
            put_element(log, x[i])
        else:
            for j in range(x.shape[1]):
                if x.ndim == 2:
                    put_element(log, x[i, j])
                else:
                    for k in range(x.shape[2]):
                        put_element(log, x[i, j, k])
"""


class Program(NamedTuple):
    body: tuple[str, ...]

    @property
    def parameters(self):
        words = set(re.findall(r"\w+", "\n".join(self.body)))
        return [name for name in (*ARRAYS, *OTHERS) if name in words]

    def definition(self, name):
        return [f"def {name}({', '.join(self.parameters)}):", *(f"    {line}" for line in self.body)]


class Arguments(NamedTuple):
    """What the programs of one kernel share."""

    types: dict
    is_strided: bool
    is_static: bool  # so that every computed array is held in registers
    seed: int

    @property
    def annotations(self):
        def annotation(name, kind, *shape):
            shape = _shape(name, *SHAPES[0]) if self.is_static else shape
            return f"{kind}[{self.types[name]}, {', '.join(map(str, shape))}]"

        return {name: annotation(name, *declared) for name, declared in ARRAYS.items()} | self._others

    @property
    def _others(self):
        return OTHERS | {"places": f"Array[i32, {SHAPES[0][0]}]"} if self.is_static else OTHERS

    def shape(self, number):
        return SHAPES[0 if self.is_static else number]

    def make(self, number):
        """Small whole numbers, whose sums are the same in any order. The third and the fourth set also have NaN."""
        rng, (rows, columns) = np.random.default_rng([self.seed, number]), self.shape(number)
        made = {}
        for name, (_, *declared) in ARRAYS.items():
            may_shrink = number > 1 and ":" in declared and not self.is_static
            shape = tuple(1 if may_shrink and rng.random() < 0.4 else n for n in _shape(name, rows, columns))
            made[name] = self._laid_out(rng, _values(rng, shape, self.types[name], has_nan=number in (2, 3)))
        places = self._laid_out(rng, rng.integers(0, 3 if number < 4 else 2, rows).astype(np.int32))
        return made | {
            "places": places,
            "n": int(rng.integers(0, 4)),
            "m": 1 + number % 2,
            "flag": number % 4 in (0, 3),
        }

    def _laid_out(self, rng, array):
        if not self.is_strided:
            return array
        order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 2, -1], array.ndim)
        room = np.zeros([2 * array.shape[axis] for axis in order], array.dtype).transpose(np.argsort(order))
        view = room[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, array.shape))]
        view[...] = array
        return view


def _shape(name, rows, columns):
    declared = ARRAYS[name][1:]
    if ":" in declared:
        return (rows, columns)[-len(declared) :]
    return tuple({"N": rows, "M": columns}.get(length, length) for length in declared)


def _values(rng, shape, name, has_nan):
    whole = rng.integers(0 if name[0] == "u" else -3, 4, shape)
    values = whole > 0 if name == "bool" else whole + 1j * rng.integers(-2, 3, shape) if name[0] == "c" else whole
    array = values.astype(NAMES[name])
    if has_nan and "f" in name:
        array[rng.random(shape) < 0.1] = np.nan
    return array
