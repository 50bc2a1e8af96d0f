"""Neighbouring threads run a long loop in SIMD lanes, one iteration at a time. Such a group of threads is a gang.

The body is cut into three phases: `start` runs up to the loop, `step` runs one iteration, and `finish` runs the
rest. Between phases, a thread's variables are kept in its lane of the gang's arrays. The first array holds its status.

If the active lanes of an iteration are always the first n, none needs a mask. A fourth phase, `count`, then runs in the
first lane before each iteration, and stores n in place of the status.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.arrays.inlining import inlined
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.vectorise.hoisting import with_loads_hoisted
from kernelmacro.compiler.vectorise.long_loop import (
    IsWanted,
    Level,
    RowValues,
    Spread,
    has_scattered_access,
    is_heavy_loop,
    is_long_loop,
    levels_to_loop,
    long_loops,
    with_loop_inlined,
)
from kernelmacro.model.types import BOOL, I32, I64, ScalarType

# A lane's status. Only _LOOPING is odd, as rows.h expects. After _ENDED comes one for each label that may be left.
_RETURNED, _LOOPING, _ENDED = 0, 1, 2
_MOST_ARRAYS, _MOST_LANES = 24, 1024
_MOST_INLINED_LEVELS = 3
_EFFECTS = (ir.Check, ir.Print, ir.Intrinsic)


class Lockstep(NamedTuple):
    parameters: tuple[ir.Var, ...]  # after the kernel's own: the lane, the iteration's number, and the gang's arrays
    phases: tuple[ir.Function, ...]  # start, step, finish and perhaps count


def in_lockstep(kernel: ir.Kernel, function: ir.Function) -> Lockstep | None:
    """The function's phases, if it has one long loop that is likely to gain by it."""
    is_wanted: IsWanted = is_long_loop
    if not any(long_loops(function.body, is_wanted)) and has_scattered_access(kernel, function):
        is_wanted = is_heavy_loop
    if len(list(islice(long_loops(function.body, is_wanted), 2))) != 1:
        return None
    body = with_loop_inlined(function.body, is_wanted)
    for _ in range(_MOST_INLINED_LEVELS):  # so that the loop's loads are in sight
        body = inlined(body, _only_reads)
    body = with_loads_hoisted(kernel, body, levels_to_loop(body, is_wanted))
    levels = levels_to_loop(body, is_wanted)
    nodes = walk.nodes_in(body)
    has_own_memory = any(isinstance(node, ir.Buffer) and node.space == "local" for node in nodes)
    if has_own_memory or levels[-1].statement is not next(long_loops(body, is_wanted)):
        return None
    cutter = _Cutter(kernel, body, levels)
    return cutter.phases(function) if cutter.is_worthwhile() else None


def _number(value: int, of: ir.ValueType = I32) -> ir.Const:
    assert isinstance(of, ScalarType)
    return ir.Const(of.python_type(value), of)


def _goes_on(loop: ir.While | ir.For) -> ir.Expr:
    if isinstance(loop, ir.While):
        return loop.condition
    rising, falling = (ir.Op(name, (loop.counter, loop.stop), BOOL) for name in ("less", "greater"))
    rises = ir.Op("greater", (loop.step, _number(0, loop.counter.type)), BOOL)
    return {1: rising, -1: falling}.get(loop.direction) or ir.Select(rises, rising, falling, BOOL)


def _reads(block: ir.Block) -> set[ir.Var]:
    return {variable for statement in walk.statements(block) for variable in walk.variables(*walk.operands(statement))}


def _can_recount(loop: ir.For) -> bool:
    """Whether each iteration's counter can be computed afresh from the loop's start."""
    is_loaded = any(isinstance(node, ir.Load) for node in walk.nodes(loop.start))
    return loop.exact and not is_loaded and walk.assigned(loop.body).isdisjoint(walk.variables(loop.start))


def _is_pure(function: ir.Function) -> bool:
    """Whether it only computes, and touches no memory."""
    return not effects.of_function(function) and not any(isinstance(n, ir.Load) for n in walk.every_node(function))


def _only_reads(function: ir.Function) -> bool:
    return not effects.of_function(function) and not _is_pure(function)


class _Cutter:
    def __init__(self, kernel: ir.Kernel, body: ir.Block, levels: list[Level]) -> None:
        loop = levels[-1].statement
        assert isinstance(loop, ir.While | ir.For)
        self._body, self._loop, self._span, self._levels = body, loop, loop.span, levels
        self._parameters = kernel.function.parameters
        self._values = RowValues(kernel, body, levels)
        self._values.follow(loop)
        self._lane, self._iteration, self._status = ir.Var("lane", I32), ir.Var("iteration", I64), ir.Var("status", I32)
        self._end = ir.Label("end_of_iteration")
        labels = (level.statement.label for level in levels if isinstance(level.statement, ir.Labelled))
        self._exits = {label: _ENDED + 2 * number for number, label in enumerate(labels, 1)}
        self._exits_early = False
        self._iteration_body = self._without_jumps(loop.body, is_inner=False)

        before = [statement for level in levels for statement in level.before]
        after = [statement for level in levels for statement in level.after]
        kept = (walk.assigned(before) & _reads([loop, *after])) | (walk.assigned(loop.body) & _reads(after))
        kept |= walk.assigned(loop.body) & set(self._parameters)
        kept -= {statement.target for statement in self._values.definitions}
        kept -= {statement.counter for statement in walk.statements(body) if isinstance(statement, ir.For)}
        in_order = (target for statement in walk.statements(body) for target in walk.targets(statement))
        self._kept = [self._status, *dict.fromkeys(target for target in in_order if target in kept)]
        self._arrays: dict[ir.Var, ir.Var] = {}

        always_runs = len(levels) == 1 and not any(isinstance(each, ir.Return) for each in walk.statements(before))
        self._is_counted = always_runs and not self._exits_early and isinstance(loop, ir.For) and self._is_even(loop)

    def _is_even(self, loop: ir.For) -> bool:
        """Whether the active lanes of every iteration are the first n, for some n."""
        start, stop, step = map(self._values.spread, walk.operands(loop))
        is_grid_stride = start is Spread.CONSECUTIVE and self._rises_from_zero(loop)
        return stop is step is Spread.SAME and (start is Spread.SAME or is_grid_stride)

    def _rises_from_zero(self, loop: ir.For) -> bool:
        return loop.direction > 0 and self._values.is_natural(loop.start)

    def is_worthwhile(self) -> bool:
        """Checks, atomics and scattered accesses prevent vectorising, and so does a uniform load under a mask."""
        loop, inner = self._loop, list(walk.statements([self._loop]))
        if len(self._kept) > _MOST_ARRAYS or any(isinstance(each.type, ir.Pointer) for each in self._kept):
            return False
        if any(isinstance(each, _EFFECTS) for each in inner) or (isinstance(loop, ir.For) and not _can_recount(loop)):
            return False
        callees = (each.function for each in inner if isinstance(each, ir.Call))
        if not all(isinstance(callee, ir.Function) and _is_pure(callee) for callee in callees):
            return False
        nodes = walk.nodes_in([loop])
        places = [node for node in nodes if isinstance(node, ir.Load)]
        places += (each.target for each in inner if isinstance(each, ir.Store))
        spreads = {self._values.spread(place.pointer) + self._values.spread(place.offset) for place in places}
        return spreads <= ({Spread.SAME, Spread.CONSECUTIVE} if self._is_counted else {Spread.CONSECUTIVE})

    def phases(self, function: ir.Function) -> Lockstep:
        for variable in self._kept:
            assert isinstance(variable.type, ScalarType)
            array = ir.Allocation(f"gang_{variable.name}", "local", writable=True)
            self._arrays[variable] = ir.Var(array.name, ir.Pointer(variable.type.sized, True, (array,), alignment=64))
        added = (self._lane, self._iteration, *self._arrays.values())
        bodies = {"start": self._start(), "step": self._step(), "finish": self._finish()}
        if self._is_counted and isinstance(self._loop, ir.For):
            bodies["count"] = self._count(self._loop)
        return Lockstep(
            added,
            tuple(
                replace(function, name=f"{function.name}_{name}", parameters=(*self._parameters, *added), body=body)
                for name, body in bodies.items()
            ),
        )

    def _place(self, variable: ir.Var) -> ir.Load:
        assert isinstance(variable.type, ScalarType)
        return ir.Load(self._arrays[variable], self._lane, (), variable.type)

    def _load(self, variables: list[ir.Var]) -> ir.Block:
        return [ir.Assign(self._span, variable, self._place(variable)) for variable in variables]

    def _save(self, variables: list[ir.Var]) -> ir.Block:
        return [ir.Store(self._span, self._place(variable), variable) for variable in variables]

    def _set(self, status: int) -> ir.Statement:
        return ir.Assign(self._span, self._status, _number(status))

    def _if(self, status: int, then: ir.Block) -> ir.Statement:
        return ir.If(self._span, ir.Op("equal", (self._status, _number(status)), BOOL), then, [])

    def _start(self) -> ir.Block:
        """The arrays start as zeros, which serve for the variables that are not yet set."""

        def up_to_loop(block: ir.Block) -> ir.Block:
            if self._loop not in block:
                return [walk.map_blocks(statement, up_to_loop) for statement in block]
            return [*self._levels[-1].before, self._set(_LOOPING), *self._save(self._kept), ir.Return(self._span)]

        return [*self._load([each for each in self._kept if each not in self._parameters]), *up_to_loop(self._body)]

    def _step(self) -> ir.Block:
        span, loop = self._span, self._loop
        body: ir.Block = [ir.Labelled(span, self._end, self._iteration_body)]
        if self._is_counted:
            iteration = [*self._opening(), *body]
        else:
            iteration = [self._if(_LOOPING, [*self._opening(), ir.If(span, _goes_on(loop), body, [self._set(_ENDED)])])]
        changed = walk.assigned(iteration)
        return [*self._load(self._kept), *iteration, *self._save([each for each in self._kept if each in changed])]

    def _opening(self) -> ir.Block:
        """The counter is computed from the iteration's number, so that the host compiler sees consecutive values."""
        loop = self._loop
        if isinstance(loop, ir.While):
            return [*self._values.definitions]
        of = loop.counter.type
        distance = ir.Op("multiply", (ir.Op("convert", (self._iteration,), of), loop.step), of)
        counter = ir.Op("add", (loop.start, distance), of, exact=self._rises_from_zero(loop))
        return [*self._values.definitions, ir.Assign(loop.span, loop.counter, counter)]

    def _count(self, loop: ir.For) -> ir.Block:
        count: ir.Expr = _number(_MOST_LANES)
        if self._values.spread(loop.start) is Spread.CONSECUTIVE:
            of = loop.counter.type
            left = ir.Op("subtract", (loop.stop, loop.counter), of)
            count = ir.Op("convert", (ir.Op("minimum", (left, _number(_MOST_LANES, of)), of),), I32)
        taking = ir.Select(_goes_on(loop), count, _number(0), I32)
        return [*self._opening(), ir.Store(loop.span, self._place(self._status), taking)]

    def _without_jumps(self, block: ir.Block, *, is_inner: bool) -> ir.Block:
        """The loop's body, in which each way out sets the status and ends the iteration."""
        out: ir.Block = []
        for statement in block:
            match statement:
                case ir.Continue() if not is_inner:
                    status = _LOOPING
                case ir.Break() if not is_inner:
                    status = _ENDED
                case ir.Leave(_, label) if label in self._exits:
                    status = self._exits[label]
                case ir.Return():
                    status = _RETURNED
                case _:
                    inner = is_inner or isinstance(statement, ir.For)
                    out.append(walk.map_blocks(statement, partial(self._without_jumps, is_inner=inner)))
                    continue
            self._exits_early |= status != _LOOPING
            out += [*[self._set(status)] * (status != _LOOPING), ir.Leave(statement.span, self._end)]
        return out

    def _finish(self) -> ir.Block:
        block: ir.Block = [self._if(status, [ir.Leave(self._span, label)]) for label, status in self._exits.items()]
        for level in reversed(self._levels):
            if isinstance(level.statement, ir.Labelled):
                block = [replace(level.statement, body=block)]
            block = [*block, *level.after]
        skip = [] if self._is_counted else [self._if(_RETURNED, [ir.Return(self._span)])]
        return [*self._load(self._kept), *skip, *self._values.definitions, *block]
