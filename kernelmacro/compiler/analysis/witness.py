"""Proves a race by example: it runs a few threads of a launch, with the integers that do not depend on data.

A race is proved when one thread is sure to write an element, another is sure to read it for a store of its own, and no
barrier lies between. Sizes are tried equal, rising and falling, so that a race which needs one of those is no proof.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from itertools import count, product
from typing import Any, NamedTuple, TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.ranges.ranged import whole_type

_SIZES = (2100, 40, 6)  # the first fills several of the largest blocks; the others are for a strict `requires`
_MOST_STEPS, _MOST_ITERATIONS, _MOST_READS, _MOST_THREADS = 400, 4, 32, 16
_FAR = 1 << 40  # its powers serve as strides, under which no two indices meet
_ORDERING = Effect.ATOMIC | Effect.FENCE  # with which a loop may be taking a lock
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "ceil_div": lambda a, b: -(-a // b),
    "left_shift": lambda a, b: a << min(b, 64), "right_shift": operator.rshift, "absolute": abs, "convert": int,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor, "minimum": min,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "equal": operator.eq, "not_equal": operator.ne, "logical_not": operator.not_, "maximum": max,
    "in_range": lambda index, length: 0 <= index < length,
}  # fmt: skip


class Race(NamedTuple):
    array: ir.Allocation
    store: ir.Store
    reader: ir.Statement
    is_common_element: bool  # both threads read the element and write it back


class _Address(NamedTuple):
    array: ir.Allocation
    offset: int


class _Touch(NamedTuple):
    element: tuple[ir.Allocation, Hashable]
    statement: ir.Statement
    is_update: bool
    thread: tuple[Hashable, Hashable]  # its block, and its place there
    phase: Hashable  # equal for two threads of a block only if no barrier lies between
    grid_phase: Hashable  # the same for any two threads, and barriers of the whole grid


# A number that depends on data is the set of the reads that it is sure to depend on.
_Data: TypeAlias = frozenset[_Touch]
_Value: TypeAlias = int | _Address | _Data
_UNKNOWN: _Data = frozenset()


class _LostTrack(Exception):
    """Nothing more is sure of this thread."""


class _Faulted(Exception):
    """The kernel cannot be launched with these sizes."""


def proved_race(
    kernel: ir.Kernel,
    arrays: Collection[ir.Allocation],
    updates: Collection[ir.Statement],
    their_loads: Collection[int],
) -> Race | None:
    """A race on one of the arrays, which are both read and written.

    `updates` do not race with each other. `their_loads` holds the `id` of each Load of their old values.
    """
    named = set(walk.variables(*kernel.facts, *kernel.over, *filter(None, kernel.grid)))
    sizes = [argument for argument in kernel.arguments if argument in named and whole_type(argument)]
    common: dict[ir.Statement, Race] | None = None
    for order in ([], sizes, sizes[::-1])[: 3 if len(sizes) > 1 else 1]:
        for size in _SIZES:
            values = {each: size * (1 + 3 * order.index(each) if order else 1) for each in sizes}
            with suppress(_Faulted):
                races = _Launch(kernel, values, arrays, updates, their_loads).races()
                common = races if common is None else {store: race for store, race in common.items() if store in races}
                break
        if common == {}:
            break
    return min(common.values(), key=lambda race: race.store.span.line) if common else None


class _Launch:
    def __init__(
        self,
        kernel: ir.Kernel,
        sizes: dict[ir.Var, int],
        arrays: Collection[ir.Allocation],
        updates: Collection[ir.Statement],
        their_loads: Collection[int],
    ) -> None:
        self._kernel, self._updates, self._their_loads = kernel, updates, their_loads
        self._arrays = arrays
        self._effects = effects.of_each_function(kernel.function)
        self._arguments: dict[ir.Var, _Value] = {
            each: _Address(array, 0) for each in kernel.arguments for array in ir.arrays_of(each)
        }
        self._arguments |= sizes
        self._arguments |= {stride: _FAR**number for number, stride in enumerate(kernel.strides, 1)}
        # Shared memory's races all show within one block.
        self._blocks = 2 if any(array.space == "argument" for array in arrays) else 1
        self._reads: set[_Touch] = set()
        self._writes: list[tuple[_Touch, list[_Touch]]] = []  # each with the reads of its element that led to it
        # The state of the running thread.
        self._values = dict(self._arguments)
        self._registers: dict[tuple[str, int], int] = {}
        self._thread: tuple[Hashable, Hashable] = (), ()
        self._doubts: list[_Data] = []  # the conditions that decide whether it has come here
        self._phase: Hashable = 0
        self._grid_phase: Hashable = 0
        self._steps = 0
        self._statement: ir.Statement = kernel.function.body[0]

    def races(self) -> dict[ir.Statement, Race]:
        if any(self._evaluate(fact) == 0 for fact in self._kernel.facts):
            raise _Faulted
        for thread, indices, registers in self._points() if self._kernel.over else self._threads():
            self._thread, self._registers = thread, registers
            self._values, self._doubts, self._phase, self._steps = self._arguments | indices, [], 0, 0
            self._grid_phase = 0
            with suppress(_LostTrack):
                self._block(self._kernel.function.body)
        readers = defaultdict(list)
        for read in sorted(self._reads, key=lambda read: read.statement.span.line):
            readers[read.element].append(read)
        found: dict[ir.Statement, Race] = {}
        written_back = {read for _, reads in self._writes for read in reads}
        for write, own_reads in self._writes:
            for read in readers[write.element]:
                is_unordered = read.thread[0] != write.thread[0] or read.phase == write.phase
                is_unordered &= read.grid_phase == write.grid_phase
                if read.thread != write.thread and is_unordered and not (read.is_update and write.is_update):
                    assert isinstance(write.statement, ir.Store)
                    is_mutual = bool(own_reads) and read in written_back
                    found.setdefault(
                        write.statement, Race(write.element[0], write.statement, read.statement, is_mutual)
                    )
        return found

    def _points(self) -> Iterator[tuple[Any, ...]]:
        sizes = [size if isinstance(size, int) else 0 for size in map(self._evaluate, self._kernel.over)]
        for point in _some_points(sizes):
            yield (point, ()), dict(zip(self._kernel.indices, point, strict=True)), {}

    def _threads(self) -> Iterator[tuple[Any, ...]]:
        """Where the annotation gives no size, there are two blocks, or threads, if the kernel tells them apart."""
        kernel, nodes = self._kernel, walk.every_node(self._kernel.function)
        read = {(node.register, node.axis) for node in nodes if isinstance(node, ir.Position)}

        def assumed(register: str) -> list[int]:
            return [2 if read & {(register, axis), ("global_id", axis)} else 1 for axis in range(3)]

        declared = [size and self._evaluate(size) for size in kernel.grid]
        grid = [size if isinstance(size, int) else 1 for size in declared] or assumed("block_idx")
        block = list(kernel.block or assumed("thread_idx"))
        for at, own in product(_some_points(grid)[: self._blocks], _some_points(block)[:5]):
            registers = {
                ("lane_id", 0): (own[0] + block[0] * (own[1] + block[1] * own[2])) % kernel.request.target.warp_size
            }
            for axis, (b, t, blocks, threads) in enumerate(zip(at, own, grid, block, strict=True)):
                named = {"block_idx": b, "thread_idx": t, "grid_dim": blocks, "block_dim": threads}
                named |= {"global_id": b * threads + t, "global_size": blocks * threads}
                registers |= {(name, axis): value for name, value in named.items()}
            yield (at, own), {}, registers

    def _block(self, block: ir.Block) -> ir.Statement | None:
        """Returns the jump that leaves it, if there is one."""
        return next(filter(None, map(self._run, block)), None)

    def _run(self, statement: ir.Statement) -> ir.Statement | None:
        self._statement, self._steps = statement, self._steps + 1
        if self._steps > _MOST_STEPS:
            raise _LostTrack
        match statement:
            case ir.Assign(_, target, value):
                self._values[target] = self._evaluate(value)
            case ir.Store():
                self._store(statement)
            case ir.Check(_, condition) if self._evaluate(condition) == 0:
                raise _LostTrack if self._doubts else _Faulted
            case ir.If():
                return self._if(statement)
            case ir.While() | ir.For():
                return self._loop(statement)
            case ir.Labelled(_, label, body):
                jump = self._block(body)
                return None if isinstance(jump, ir.Leave) and jump.label is label else jump
            case ir.Break() | ir.Continue() | ir.Leave() | ir.Return():
                return statement
            case ir.Call(_, results, ir.Function() as callee, arguments):
                self._values.update(zip(callee.parameters, list(map(self._evaluate, arguments)), strict=True))
                jump = self._block(callee.body)
                returned = list(map(self._evaluate, jump.values)) if isinstance(jump, ir.Return) else []
                self._values |= dict.fromkeys(results, _UNKNOWN) | dict(zip(results, returned, strict=False))
            case ir.Call() | ir.Intrinsic():
                does = effects.of_block([statement], {})
                if Effect.FENCE in does:
                    raise _LostTrack
                self._values |= dict.fromkeys(statement.results, _UNKNOWN)
                if Effect.GRID_BARRIER in does:
                    self._grid_phase = object() if self._doubts else (self._grid_phase,)
                if Effect.BLOCK_BARRIER in does:
                    self._phase = object() if self._doubts else (self._phase,)
                elif Effect.WARP_BARRIER in does:
                    self._phase = object()
        return None

    def _if(self, branch: ir.If) -> ir.Statement | None:
        condition = self._evaluate(branch.condition)
        if not isinstance(condition, frozenset):
            return self._block(branch.then if condition else branch.otherwise)
        self._doubts.append(condition)
        depth, jumps = len(self._doubts), []
        for arm in walk.blocks(branch):
            jumps.append(self._block(arm))
            self._values |= dict.fromkeys(walk.assigned(arm), condition)
        if all(jumps):
            raise _LostTrack
        if not any(jumps) and len(self._doubts) == depth:
            self._doubts.pop()
        return None

    def _loop(self, loop: ir.While | ir.For) -> ir.Statement | None:
        bounds: list[Any] = [self._evaluate(bound) for bound in walk.operands(loop)]
        for iteration in count():
            goes_on: _Value = _UNKNOWN
            if isinstance(loop, ir.While):
                self._statement, goes_on = loop, self._evaluate(loop.condition)
            elif all(isinstance(bound, int) for bound in bounds) and bounds[2]:
                self._values[loop.counter] = counter = bounds[0] + iteration * bounds[2]
                goes_on = counter in range(*bounds)
            if goes_on == 0:
                return None
            if iteration == _MOST_ITERATIONS or not isinstance(goes_on, int):
                break
            jump = self._block(loop.body)
            if jump and not isinstance(jump, ir.Continue):
                return None if isinstance(jump, ir.Break) else jump
        does = effects.of_block(loop.body, self._effects)
        if does & _ORDERING or any(isinstance(each, ir.Leave | ir.Return) for each in walk.statements(loop.body)):
            raise _LostTrack
        self._values |= dict.fromkeys(walk.assigned(loop.body), _UNKNOWN)
        self._phase = object() if Effect.MEETS in does else self._phase
        self._grid_phase = object() if Effect.GRID_BARRIER in does else self._grid_phase
        return None

    def _touch(self, place: ir.Load, is_update: bool) -> _Touch | _Data:
        """If the element is not known, the reads that decide it."""
        pointer, offset = self._evaluate(place.pointer), self._evaluate(place.offset)
        if not isinstance(pointer, _Address) or not isinstance(offset, int) or pointer.array not in self._arrays:
            return _joined([pointer, offset])
        copy = self._thread[0] if pointer.array.space == "shared" else None
        element = pointer.array, (copy, pointer.offset + offset, place.path)
        return _Touch(element, self._statement, is_update, self._thread, self._phase, self._grid_phase)

    def _store(self, store: ir.Store) -> None:
        write = self._touch(store.target, store in self._updates)
        element = write.element if isinstance(write, _Touch) else None
        # A store that only the element's own value decides, as in `if v > top[0]`, is there to be run.
        if all(any(read.element == element for read in doubt) for doubt in self._doubts):
            reads = _joined([self._evaluate(store.value), *self._doubts])
            self._reads |= reads
            if isinstance(write, _Touch):
                self._writes.append((write, [read for read in reads if read.element == element]))

    def _evaluate(self, expr: ir.Expr) -> _Value:
        match expr:
            case ir.Const(value):
                return int(value) if whole_type(expr) else _UNKNOWN
            case ir.Var():
                return self._values.get(expr, _UNKNOWN)
            case ir.Position(register, axis):
                return self._registers.get((register, axis), _UNKNOWN)
            case ir.Buffer():
                return _Address(ir.arrays_of(expr)[0], 0)
            case ir.Load():
                read = self._touch(expr, id(expr) in self._their_loads)
                return frozenset([read]) if isinstance(read, _Touch) else read
            case ir.Select(condition, if_true, if_false):
                test = self._evaluate(condition)
                return self._evaluate(if_true if test else if_false) if isinstance(test, int) else test
            case ir.Logical(word, left, right):
                test = self._evaluate(left)
                return self._evaluate(right) if isinstance(test, int) and bool(test) == (word == "and") else test
        assert isinstance(expr, ir.Op)
        operands, whole = list(map(self._evaluate, expr.operands)), whole_type(expr)
        match operands:
            case [_Address(array, start), int(offset)]:
                return _Address(array, start + offset)
        if whole and expr.name in _OPERATIONS and all(isinstance(operand, int) for operand in operands):
            with suppress(ArithmeticError, ValueError):
                result, (low, high) = _OPERATIONS[expr.name](*operands), whole.limits
                if whole.kind == "b":
                    return int(bool(result))
                return int(result if expr.exact else (result - low) % (high - low + 1) + low)
        return _joined(operands)


def _joined(values: list[_Value]) -> _Data:
    reads = _UNKNOWN
    for value in values:
        if isinstance(value, frozenset) and len(reads) < _MOST_READS:
            reads |= value
    return reads


def _some_points(shape: list[int]) -> list[tuple[int, ...]]:
    """The first point and the last, an inner one, and their neighbours along each axis."""
    inner = [min(1, size - 1) for size in shape]
    points = [[0] * len(shape), inner, [size - 1 for size in shape]]
    for axis, size in enumerate(shape):
        points += ([*inner[:axis], at, *inner[axis + 1 :]] for at in (0, 2, size - 1, 3))
    inside = (tuple(point) for point in points if all(0 <= at < size for at, size in zip(point, shape, strict=True)))
    return list(dict.fromkeys(inside))[:_MOST_THREADS]
