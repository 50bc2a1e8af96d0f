"""Compares kernels with NumPy."""

import re
import traceback
import warnings
from typing import NamedTuple

import numpy as np
from plain_oracle.batch import Cases

import kernelmacro as km
from array_oracle.expressions import kind_of
from array_oracle.program import ARRAYS, FUNCTIONS, NAMES, NARROW, PRELUDE, SHAPES, Arguments, Program

AGREES, BOTH_RAISE, INEXACT = "same values", "both raise", "too large to be exact"
_LOG_LENGTH = 1 << 19
_ROUNDINGS = 16


class Verdict(NamedTuple):
    """On one run of one program."""

    program: Program
    arguments: Arguments
    number: int  # of the set of arguments
    kind: str  # one of the above, or "refused: ...", "fault: ..." or "mismatch: ..."
    detail: str = ""

    @property
    def is_mismatch(self):
        return self.kind.startswith("mismatch")

    def __str__(self):
        given = self.arguments.make(self.number)
        shown = (
            f"{name}: {self.arguments.annotations[name]} = {getattr(given[name], 'shape', given[name])}"
            for name in self.program.parameters
            if name in given
        )
        where = f"seed {self.arguments.seed}, set {self.number}{', strided' * self.arguments.is_strided}"
        return "\n    ".join([f"{self.kind}: {self.detail}", f"# {where}; {'; '.join(shown)}", *self.program.body])


def judge(arguments, programs, prelude=PRELUDE):
    """A verdict for each run of each program, on the current back end."""
    try:
        generics = "" if arguments.is_static else "[N, M]"
        cases = Cases(programs, prelude, arguments.annotations, generics, "over=1, strict_math")
        runs = [(case, number) for case in range(len(programs)) for number in range(len(SHAPES))]
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return [
                Verdict(programs[case], arguments, number, *_verdict(cases, case, programs[case], arguments, number))
                for case, number in runs
            ]
    except Exception:
        if half := len(programs) // 2:
            return judge(arguments, programs[:half], prelude) + judge(arguments, programs[half:], prelude)
        return [Verdict(programs[0], arguments, 0, "mismatch: a crash", traceback.format_exc(-3, chain=False)[-900:])]


def _with_numpy(program, given):
    """The arrays that it keeps, or its error."""
    kept = []
    names = NAMES | {"keep": lambda log, x: kept.append(x.copy())}
    exec(FUNCTIONS + "\n".join(program.definition("program")), names)
    for name, (kind, *_) in ARRAYS.items():
        given[name].flags.writeable = kind == "MutArray"
    try:
        names["program"](*(given.get(name) for name in program.parameters))
    except (ArithmeticError, ValueError, IndexError, TypeError) as error:
        return error
    return kept + [given[name] for name in ARRAYS]


def _general(message):
    return re.sub(r"`[^`]*`|-?\d+", "_", message.splitlines()[0])[:100]


def _verdict(cases, case, program, arguments, number):
    if case in cases.refused:
        return f"refused: {_general(cases.refused[case])}", cases.refused[case]
    types = {*re.findall(r"\w+", "\n".join(program.body)), *map(arguments.types.get, program.parameters)}
    is_narrow = not types.isdisjoint(NARROW)
    if is_narrow and max(arguments.shape(number)) > 10:  # NumPy rounds such sums at each step
        return INEXACT, ""
    expected, given, log = _with_numpy(program, arguments.make(number)), arguments.make(number), np.zeros(_LOG_LENGTH)
    try:
        cases.kernel(case, **given, log=log)
    except km.KernelFault as fault:
        return BOTH_RAISE if isinstance(expected, Exception) else f"fault: {_general(str(fault))}", str(fault)
    if isinstance(expected, Exception):
        return "mismatch: no error", f"NumPy raises {expected!r}"
    found = [*_read(log), *(_recorded(given[name]) for name in ARRAYS)]
    if len(found) != len(expected):
        return "mismatch: another path", f"{len(found)} results, and {len(expected)} in NumPy"
    labels = [*(f"result {n}" for n in range(len(found) - len(ARRAYS))), *ARRAYS]
    for label, array, record in zip(labels, expected, found, strict=True):
        if difference := _difference(array, record, is_narrow):
            return f"mismatch: another {difference[0]}", f"{label} has {difference[1]}, and {difference[2]} in NumPy"
    return AGREES, ""


def _recorded(array):
    """What the prelude's `keep` writes: a type, a shape, and two numbers for each element."""
    flat = array.ravel()
    first = (flat.real if kind_of(flat) == "c" else flat).astype(float)
    second = flat.imag if kind_of(flat) == "c" else flat.astype(np.int64) & 0xFFFF if kind_of(flat) in "iu" else 0
    return ord(array.dtype.kind) * 100 + array.itemsize, array.shape, np.stack(np.broadcast_arrays(first, second), 1)


def _read(log):
    at = 1
    while at <= log[0]:
        start = at + 2 + int(log[at + 1])
        shape = tuple(map(int, log[at + 2 : start]))
        code, at = int(log[at]), start + 2 * int(np.prod(shape))
        yield code, shape, log[start:at].reshape(-1, 2)


def _difference(array, record, is_narrow):
    (code, shape, numbers), (found_code, found_shape, found) = _recorded(array), record
    if found_code != code:
        return "type", *(f"{chr(each // 100)}{each % 100}" for each in (found_code, code))
    if found_shape != shape:
        return "shape", found_shape, shape
    # A wide result may have been computed from narrower ones.
    step = 0 if kind_of(array) in "biu" else 2**-8 if is_narrow else 2**-23
    is_near = np.isclose(found, numbers, rtol=_ROUNDINGS * step, atol=step, equal_nan=True)
    if kind_of(array) == "c":  # which of its parts are NaN or infinite depends on the order of the operations
        is_near |= ~np.isfinite(found).all(1, keepdims=True) & ~np.isfinite(numbers).all(1, keepdims=True)
    if not is_near.all():
        first = int(np.argmin(is_near.all(1)))
        return "value", f"{found[first].tolist()} at {first} of {shape}", numbers[first].tolist()
    return None
