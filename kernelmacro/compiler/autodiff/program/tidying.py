"""Drops the values that branches and loops pass on for nothing, and gives counters that step evenly a formula."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress
from typing import Any

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.steps import (
    Body,
    Branch,
    Call,
    Guard,
    Let,
    Loop,
    Program,
    Step,
    Sweep,
    Write,
)
from kernelmacro.compiler.ir import walk
from kernelmacro.model.types import INT


def tidied(body: Body) -> Program:
    program = Program(body)
    used = _used(program)
    _drop(body, used)
    for step in program.steps:
        if isinstance(step, Loop):
            _find_inductions(step, program)
    return Program(body)


def sources(variable: ir.Var, step: Step) -> list[ir.Expr]:
    """The values that a step with bodies may give the variable."""
    if isinstance(step, Branch):
        return [arm.gives[step.results.index(variable)] for arm in step.arms]
    if isinstance(step, Sweep):
        return [part.gives[0] for part in step.parts] if variable is step.target else []
    assert isinstance(step, Loop)
    if variable in step.results:
        return [step.carried[step.results.index(variable)]]
    if variable in step.carried:
        return [step.initial[at := step.carried.index(variable)], step.body.gives[at]]
    return []


def passed_lists(step: Branch | Loop) -> list[list[Any]]:
    """Each has an item for every value that the step passes on."""
    lists: list[list[Any]] = [step.results, *(body.gives for body in step.bodies)]
    return [*lists, step.carried, step.initial] if isinstance(step, Loop) else lists


def _used(program: Program) -> set[ir.Var]:
    rooted = (step for step in program.steps if step.bodies or isinstance(step, Write | Call | Guard))
    pending = walk.variables(*(value for step in rooted for value in _all_inputs(step)))
    pending += (step.target for step in program.steps if isinstance(step, Sweep) and step.target)
    used: set[ir.Var] = set()
    for variable in pending:
        if variable not in used and (step := program.definition.get(variable)):
            pending += walk.variables(*(sources(variable, step) if step.bodies else _all_inputs(step)))
        used.add(variable)
    return used


def _all_inputs(step: Step) -> list[ir.Expr]:
    memory = getattr(step, "memory", None)
    return [step.value] if isinstance(step, Let) else [*step.inputs, *([memory.root] if memory else ())]


def _drop(body: Body, used: set[ir.Var]) -> None:
    body.steps = [
        step
        for step in body.steps
        if step.bodies or isinstance(step, Call) or not step.outputs or step.outputs[0] in used
    ]
    for step in body.steps:
        if isinstance(step, Branch | Loop):
            kept = [each in used for each in (step.results if isinstance(step, Branch) else step.carried)]
            for values in passed_lists(step):
                values[:] = compress(values, kept)
        for inner in step.bodies:
            _drop(inner, used)


def _find_inductions(loop: Loop, program: Program) -> None:
    """Then `i += step` in a `while` needs no checkpoint, and its offsets can be told apart."""
    for at, (carried, given) in enumerate(zip(loop.carried, loop.body.gives, strict=True)):
        match program.expanded(given, loop) if carried.type is INT else None:
            case ir.Op("add" | "subtract" as name, (left, step)) as total if left is carried:
                if not program.inner_variables(step, loop):
                    distance = replace(total, name="multiply", operands=(loop.number, step), exact=False)
                    value = replace(total, name=name, operands=(loop.initial[at], distance), exact=False)
                    loop.body.steps.insert(0, Let(loop.span, carried, value))
                    loop.carried[at] = replace(carried)
