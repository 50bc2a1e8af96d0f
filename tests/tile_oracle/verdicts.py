"""Compares a tile kernel with NumPy."""

import itertools
import re
import traceback
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.special

import kernelmacro as km
from tile_oracle.program import FUNCTIONS, PRELUDE, TYPES, Program

AGREES, BOTH_RAISE = "same values", "the same fault"
_RAISED = {FloatingPointError: ZeroDivisionError, IndexError: IndexError, ValueError: ValueError}
_module_names = (f"tile_oracle_{number}" for number in itertools.count())


class Verdict(NamedTuple):
    """On one launch."""

    program: Program
    run: int
    kind: str  # one of the above, or "refused: ..." or "mismatch: ..."
    detail: str = ""

    @property
    def is_right(self):
        return self.kind in (AGREES, BOTH_RAISE)

    def __str__(self):
        forms = ", ".join(f"{each.name} {each.form}" for each in self.program.parameters if each.form != "contiguous")
        where = f"seed {self.program.seed}, n = {_scalar(self.program, self.run)}, {self.program.runs[self.run]}"
        return f"{self.kind}: {self.detail}\n# {where}; {forms}\n{self.program.text}"


def judge(program, prelude=PRELUDE):
    """A verdict on each launch, on the current back end. The first that is not right is the last."""
    verdicts = []
    launches = [(0, True)] * program.may_fault + [(0, False), (1, False)]  # a fault must not harm the next launch
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", km.LintWarning)
        warnings.filterwarnings("error", "a small product on the tensor cores")  # else plain code would stand in
        kernel = None
        for run, is_spoilt in launches:
            try:
                kernel = kernel or km.load_source(prelude + program.text, next(_module_names)).program
                found = _compared(kernel, program, run, is_spoilt, prelude.count("\n"))
            except km.CompileError as error:
                found = f"refused: {re.sub(r'`[^`]*`|[0-9,]{2,}', '_', error.diagnostics[0].message)[:90]}", str(error)
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                found = f"mismatch: {type(error).__name__}", f"{error} ({where.filename}:{where.lineno})"
            verdicts.append(Verdict(program, run, *found))
            if not verdicts[-1].is_right:
                break
    return verdicts


def _scalar(program, run):
    return (program.seed + 2 * run) % 4


def _slices(*bounds):
    start, stop, size = (0, *bounds)[-3:]
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]


def _with_numpy(program, run, arrays):
    """Runs each tile. Returns the class and the line of each tile's error, counted from the annotation."""
    extents, faults = program.runs[run], set()
    names = {"np": np, "scipy": scipy, **TYPES, **extents, **arrays, "n": _scalar(program, run)}
    names["km"] = SimpleNamespace(tiles=_slices, random=km.random, bitcast=np.ndarray.view)
    exec(FUNCTIONS, names)
    exec(compile("\ndef program():" + "".join(f"\n    {line}" for line in program.body), "tile", "exec"), names)
    axes = [_slices(extents[name], size) if size else range(extents[name]) for name, size in program.over.items()]
    for index in itertools.product(*axes):
        names["km"].index = lambda index=index: index if index[1:] else index[0]
        try:
            with np.errstate(all="ignore", divide="raise"):
                names["program"]()
        except tuple(_RAISED) as error:
            (line,) = (each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == "tile")
            faults.add((_RAISED[type(error)], line))
    return faults


def _compared(kernel, program, run, is_spoilt, lines_before):
    stored = program.arguments(run, is_spoilt=is_spoilt)
    memory = {name: km.to_device(each.memory) for name, each in stored.items()}
    faults = _with_numpy(program, run, {name: each.view(each.memory) for name, each in stored.items()})
    try:
        kernel(*(each.view(memory[name]) for name, each in stored.items()), _scalar(program, run), 1)
        km.synchronize()
    except km.KernelFault as fault:
        if any(isinstance(fault, kind) and fault.lineno - lines_before == line for kind, line in faults):
            return (BOTH_RAISE,)
        return "mismatch: another fault", f"{fault}\nNumPy raises {faults or 'nothing'}"
    if faults:
        return "mismatch: no fault", f"NumPy raises {faults}"
    for each in (each for each in program.parameters if each.is_written):
        found, expected = memory[each.name].numpy().astype("f8"), stored[each.name].memory.astype("f8")
        is_same = np.isclose(found, expected, rtol=1e-5 * (each.role == "rounded"), atol=1e-30)
        if not is_same.all():
            at = tuple(np.argwhere(~is_same)[0].tolist())
            detail = f"the memory of {each.name}, {found.shape}, has {found[at]} at {at}, and {expected[at]} in NumPy"
            return "mismatch: another value", f"{detail}; {(~is_same).sum()} differ"
    return (AGREES,)
