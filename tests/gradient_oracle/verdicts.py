"""Compares a program's two derivatives with each other, and with the oracle's slopes."""

import itertools
import re
import traceback
import warnings
from contextlib import nullcontext
from typing import NamedTuple
from unittest import mock

import numpy as np
from plain_oracle.batch import little_optimisation

import kernelmacro as km
from gradient_oracle import machine
from gradient_oracle.oracle import Oracle
from gradient_oracle.program import INTEGERS, PAIR, PRELUDE, Program
from gradient_oracle.statements import draw_blocks, draw_threads
from gradient_oracle.tiles import draw_tiles
from kernelmacro import frontend
from kernelmacro.compiler import pipeline, signature_of
from kernelmacro.compiler.autodiff.reverse import checkpoints
from kernelmacro.compiler.ir.flow_verifier import verify_flow
from kernelmacro.compiler.ir.verifier import Stage, verify
from kernelmacro.model.derivatives import Derivation
from kernelmacro.model.instance import Request
from kernelmacro.model.targets import CPU
from kernelmacro.model.variants import GENERAL

AGREES, NO_ORACLE, REFUSED = "all three agree", "the modes agree, and the oracle is doubtful", "rightly refused"
FAMILIES = {"threads": draw_threads, "blocks": draw_blocks, "tiles": draw_tiles}
_module_names = (f"gradient_oracle_{number}" for number in itertools.count())


def draw(seed):
    return (draw_threads, draw_blocks, draw_threads, draw_tiles, draw_threads)[seed % 5](seed)


class Verdict(NamedTuple):
    program: Program
    kind: str  # one of the above, or "invalid: ...", "refused: ..." or "mismatch: ..."
    detail: str = ""

    @property
    def is_right(self):
        return self.kind in (AGREES, NO_ORACLE, REFUSED)

    def __str__(self):
        program = self.program
        about = f"seed {program.seed}, {program.extents}, {program.outputs} by {program.inputs}"
        return f"{self.kind}: {self.detail}\n# {about}\n{program.text}"


def derived_ir(item, program, mode):
    wanted = Derivation(mode, *(tuple((name,) for name in names) for names in (program.inputs, program.outputs)))
    request = Request(item.ref, {"ONE": 1}, item.options._replace(derived=wanted), GENERAL, CPU)
    kernel = pipeline._lowered(request).kernel
    verify(kernel, Stage.ARRAYS)
    verify_flow(kernel, Stage.ARRAYS)
    return kernel


def _interpreted(program, prelude, arguments, given):
    module = frontend.read_text(prelude + program.text, "program", "program.kpy")
    if module.diagnostics:
        raise km.CompileError(module.diagnostics)
    for mode, seeds in given.items():
        kernel = derived_ir(module.items["program"], program, mode)
        passed, parts = dict(arguments), kernel.request.options.derived.parts
        for part in parts:
            (name,) = part.leaf or [None]
            shape = program.shape(name) if name else (-(-program.extents["N"] // program.tile), part.layers)
            shape = shape[:-1] if part.element not in ("", "wide") and name in ("pairs", "lanes") else shape
            of = "f8" if part.element in ("", "wide") else part.element[0] + str(int(part.element[1:]) // 8)
            made = np.zeros((part.layers, *shape) if part.layers and name else shape, of)
            if part.source == "anything" and of == "f8":
                made += np.nan
            held = {"argument": arguments, "cotangent": seeds, "tangent": seeds}.get(part.source, {})
            passed[part.place[0]] = np.array(held.get(name, made))
        machine.run(kernel, signature_of(kernel.request), passed, program.extents, program.block)
        yield {part.leaf[0]: passed[part.place[0]] for part in parts if part.gives}


def _compiled(program, prelude, arguments, given):
    module = km.load_source(prelude + program.text, next(_module_names))

    def typed(name, value):
        return value.view(module.Pair.dtype)[:, 0] if name == "pairs" and value is not None else value

    def plain(names, values):
        values = values if isinstance(values, tuple) else (values,)
        pairs = ((name, np.asarray(value)) for name, value in zip(names, values, strict=True) if name not in INTEGERS)
        return {name: value.view("f8").reshape(-1, 2) if value.dtype == PAIR else value for name, value in pairs}

    f, inputs = module.program.function(), tuple(typed(name, arguments[name]) for name in program.inputs)
    others = {name: typed(name, value) for name, value in arguments.items() if name not in program.inputs} | {"ONE": 1}
    pullback = km.vjp(f, *inputs, **others)[1]
    yield plain(program.inputs, pullback(tuple(typed(name, given["vjp"].get(name)) for name in program.written)))
    tangents = tuple(typed(name, given["jvp"][name]) for name in program.inputs)
    yield plain(program.written, km.jvp(f, inputs, tangents, **others)[1])


def judge(program, *, compiles=False, prelude=PRELUDE):
    """If it compiles the program, it uses the current back end. Half the programs get very few checkpoints."""
    arguments, given = program.draw(program.names, 3), {"vjp": program.draw(program.outputs, 4)}
    given["jvp"] = program.draw(program.inputs, 5)
    few = mock.patch.multiple(checkpoints, _FEWEST=3, _MOST=3, _MOST_LOGGED=3)
    try:
        with few if program.seed % 4 < 2 else nullcontext(), warnings.catch_warnings(), little_optimisation():
            warnings.simplefilter("ignore", km.LintWarning)
            gradients, tangents = (_compiled if compiles else _interpreted)(program, prelude, arguments, given)
    except km.CompileError as error:
        found = error.diagnostics[0]
        if "derivative" in found.message and program.may_be_refused:
            return Verdict(program, REFUSED)
        kind = "refused" if "derivative" in found.message else "invalid"
        return Verdict(program, f"{kind}: {re.sub('`[^`]*`', '_', found.message)[:90]}", str(error))
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return Verdict(program, f"mismatch: {type(error).__name__} in {where.name}", f"{error} (line {where.lineno})")
    forward = np.concatenate([np.ravel(tangents.get(name, 0 * seed)) for name, seed in given["vjp"].items()])
    terms = forward * np.concatenate([seed.ravel() for seed in given["vjp"].values()])
    backward = sum(np.sum(gradients.get(name, 0) * seed) for name, seed in given["jvp"].items())
    slopes = Oracle(program).slopes(arguments, given["jvp"])
    if slopes is not None and not np.allclose(forward, slopes, rtol=1e-5, atol=1e-6 * (1 + abs(slopes).max())):
        return Verdict(program, "mismatch: forward mode", f"{forward}, where the oracle has {slopes}")
    if abs(backward - terms.sum()) <= 1e-9 * (1 + abs(terms).sum()):
        return Verdict(program, NO_ORACLE if slopes is None else AGREES)
    if slopes is None and not abs(terms).sum() < 1e100:
        return Verdict(program, NO_ORACLE)
    return Verdict(program, "mismatch: reverse mode", f"{backward}, where forward mode has {terms.sum()}")
