"""A tile kernel's text, and its arguments."""

from typing import NamedTuple

import numpy as np

import kernelmacro as km

# Up to this size, the type holds every whole number.
EXACT = {"f8e5m2": 8, "f8e4m3": 16, "i8": 127, "u8": 255, "bf16": 256, "f16": 2048}
EXACT |= dict.fromkeys(("f32", "f64", "i32", "i64"), 1 << 24)
TYPES = {name: getattr(km, name) for name in EXACT}
FORMS = ("contiguous", "transposed", "padded", "odd", "strided")
PLACES = "P"  # the extent that gathers and scatters index
_ROOM = 16  # elements: a multiple of 16 bytes in every type

FUNCTIONS = """
#[device]
def halvings(n):
    count = 0
    while abs(n) > 1:
        n, count = n // 2 if n > 0 else -n - 1, count + 1
    return i32(count)

#[device]
def larger(x, y):
    return np.where(x > y, x, y)

#[device]
def either(condition, x, y):
    if condition:
        return x.copy()
    return y.copy()
"""
PRELUDE = f"""
import numpy as np
import scipy.special
import kernelmacro as km
from kernelmacro import Array, MutArray, Comptime, {", ".join(TYPES)}
{FUNCTIONS}
"""


class Parameter(NamedTuple):
    name: str
    type: str
    extents: tuple[str, ...]
    role: str  # "data", "divisors", "places", "output", or "rounded" for an output that need not be exact
    form: str

    @property
    def is_written(self):
        return self.role in ("output", "rounded")

    def __str__(self):
        return f"{self.name}: {'Mut' * self.is_written}Array[{self.type}, {', '.join(self.extents)}]"


class Stored(NamedTuple):
    """An array, as a view of memory that must stay as it is around the array."""

    memory: np.ndarray
    key: tuple[slice, ...]
    is_transposed: bool

    def view(self, memory):
        return memory[self.key].T if self.is_transposed else memory[self.key]


class Program(NamedTuple):
    seed: int
    over: dict[str, int | None]  # each extent, with its tile's size
    options: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    body: tuple[str, ...]
    runs: tuple[dict[str, int], ...]  # the extents of each launch

    @property
    def text(self):
        """`ONE` keeps the kernel generic, so that only the instance that runs is compiled."""
        extents = dict.fromkeys(name for each in self.parameters for name in each.extents if name.isalpha())
        sizes = (f"{size} * ONE" if size else "None" for size in self.over.values())
        shape = (f"({', '.join(each)})" if len(self.over) > 1 else next(iter(each)) for each in (self.over, sizes))
        options = ", ".join(["over={}, tile={}".format(*shape), *self.options])
        declared = ", ".join([*map(str, self.parameters), "n: int", "ONE: Comptime[int]"])
        head = [f"#[kernel({options})]", f"def program[{', '.join(extents)}]({declared}):"]
        return "\n".join([*head, *(f"    {line}" for line in self.body), ""])

    @property
    def may_fault(self):
        """An index of an empty selection reaches no element, so only NumPy checks it."""
        return all(self.runs[0].values()) and any(each.role in ("divisors", "places") for each in self.parameters)

    def arguments(self, run, *, is_spoilt=False):
        """Spoiling puts one zero among divisors, or one index out of bounds."""
        rng, extents = np.random.default_rng([self.seed, run]), self.runs[run]
        made = {each.name: _stored(rng, each, extents) for each in self.parameters}
        if is_spoilt:
            victims = [each for each in self.parameters if each.role in ("divisors", "places")]
            victim = victims[rng.integers(len(victims))]
            if (array := made[victim.name].view(made[victim.name].memory)).size:
                array[tuple(rng.integers(array.shape))] = extents[PLACES] if victim.role == "places" else 0
        return made


def _stored(rng, parameter, extents):
    shape = [eval(extent, {"km": km}, extents) for extent in parameter.extents]
    is_transposed = parameter.form == "transposed" and len(shape) > 1
    lengths = shape[::-1] if is_transposed else shape
    room, key = [lengths[0] + 1, *(n or 1 for n in lengths[1:])], [slice(0, length) for length in lengths]
    match parameter.form, lengths[-1]:
        case "padded", last:
            room[-1], key[-1] = km.ceil_div(last + 2 * _ROOM, _ROOM) * _ROOM, slice(_ROOM, _ROOM + last)
        case "odd", last:
            room[-1], key[-1] = last + 2 | 1, slice(1, 1 + last)
        case "strided", last:
            room[-1], key[-1] = 2 * last + 1, slice(-2, None, -2) if rng.random() < 0.5 else slice(1, None, 2)
    # What lies around an input would spoil any result, or fault, if it were read.
    is_float = "f" in parameter.type
    around = 5 if parameter.is_written else np.nan if is_float else 0 if parameter.role == "divisors" else 101
    stored = Stored(np.full(room, around).astype(TYPES[parameter.type]), tuple(key), is_transposed)
    if parameter.role == "divisors":
        values = rng.choice([-2, -1, 1, 2, 3], shape)
    elif parameter.role == "places":
        values = rng.integers(0, extents[PLACES], shape)
    else:
        values = rng.integers(0 if parameter.type == "u8" else -3, 4, shape)
    stored.view(stored.memory)[...] = values
    return stored
