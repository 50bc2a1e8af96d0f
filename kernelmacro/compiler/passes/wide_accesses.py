"""On a GPU, merges a thread's neighbouring loads, and its neighbouring stores, where their alignment is proved.

It notes the arguments whose promised alignment it used. If there are none, the instance needs no unaligned variant.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.addresses import member_offset
from kernelmacro.compiler.analysis.divisors import Divisors, power_in
from kernelmacro.compiler.analysis.neighbours import WIDTHS, Access, Neighbours, Run
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Derivative, Effect, define
from kernelmacro.model.layout import layout
from kernelmacro.model.types import I32, ScalarType
from kernelmacro.model.variants import WIDEST_ACCESS

_MOST_ITERATIONS = 16  # of a loop that is unrolled because its accesses then merge
_MOST_UNROLLED = 128  # statements

# The numbers fill one aligned word. The constant is the bytes from the pointer to that word.
define("load_wide", "*any -> number, ...", Effect.READS, Derivative.LINEAR, constants=(int,))
define("store_wide", "*any, number, ...", Effect.WRITES, Derivative.LINEAR, constants=(int,))


def widen_accesses(kernel: ir.Kernel) -> ir.Kernel:
    if not kernel.request.target.on_gpu:
        return kernel
    widener = _Widener(kernel)
    function = widener.function(kernel.function)
    used = (number for number in kernel.aligned if widener.used.intersection(ir.arrays_of(kernel.arguments[number])))
    return replace(kernel, function=function, needs_aligned=tuple(sorted({*kernel.needs_aligned, *used})))


class _Widener:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.used: set[ir.Allocation] = set()  # those that are accessed more widely than their elements are aligned
        self._divisors = cache(partial(Divisors, kernel))
        self._neighbours = Neighbours(kernel, self._divisors)
        self._functions: dict[ir.Function, ir.Function] = {}

    def function(self, function: ir.Function) -> ir.Function:
        if function not in self._functions:
            body = walk.map_statements(self._block(function.body), self._relinked)
            self._functions[function] = replace(function, body=body)
        return self._functions[function]

    def _relinked(self, statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Call) and isinstance(statement.function, ir.Function):
            return replace(statement, function=self.function(statement.function))
        return statement

    def _block(self, block: ir.Block) -> ir.Block:
        block = [walk.map_blocks(part, self._block) for statement in block for part in self._parts(statement)]
        block = self._with_wide_loads(block, self._neighbours.loads(block))
        return self._with_wide_stores(block, self._neighbours.stores(block))

    def _parts(self, statement: ir.Statement) -> ir.Block:
        """The statement, or its single accesses if they will merge."""
        if isinstance(statement, ir.Intrinsic) and statement.name in ("load_vector", "store_vector"):
            return self._lanes(statement)
        if isinstance(statement, ir.For) and (steps := _unrolled(statement)):
            for run in (*self._neighbours.loads(steps), *self._neighbours.stores(steps)):
                if _is_worth_unrolling(run, len(statement.body)):
                    return steps
        return [statement]

    def _lanes(self, call: ir.Intrinsic) -> ir.Block:
        """A vector access whose alignment is not proved stays as it is, and tests its address as it runs."""
        (first, *values), span, count = call.arguments, call.span, int(call.constants[0])
        assert isinstance(first.type, ir.Pointer)
        element = first.type.element
        assert isinstance(element, ScalarType)
        width = min(WIDEST_ACCESS, power_in(count * element.bits // 8))
        if self._divisors().of(first) < width or element.bits // 8 < width < min(WIDTHS):
            return [call]
        start = ir.Var("first", first.type, temporary=True)
        places = [ir.Load(start, ir.Const(I32.python_type(lane), I32), (), element) for lane in range(count)]
        lanes = call.results or tuple(ir.Var("lane", element, temporary=True) for _ in values)
        steps: ir.Block = [ir.Assign(span, start, first)]
        steps += (ir.Assign(span, lane, value) for lane, value in zip(lanes, values or places, strict=True))
        return steps + [ir.Store(span, place, lane) for place, lane in zip(places, lanes, strict=True) if values]

    def _with_wide_loads(self, block: ir.Block, runs: list[Run]) -> ir.Block:
        before: defaultdict[int, ir.Block] = defaultdict(list)
        loaded: defaultdict[int, dict[ir.Expr, ir.Expr]] = defaultdict(dict)
        # An address may hold a load of another run, which must come first.
        for run in sorted(runs, key=lambda run: len(walk.nodes(_earliest(run).place))):
            lanes = {each.address.constant: ir.Var("lane", each.place.type, temporary=True) for each in run}
            for member in run:
                loaded[member.position][member.place] = lanes[member.address.constant]
            at = _earliest(run).position
            load = self._wide("load_wide", block[at], _earliest(run), run)
            before[at].append(replace(load, results=tuple(lanes.values())))
        out: ir.Block = []
        for position, statement in enumerate(block):
            if position not in loaded:
                out.append(statement)
                continue
            here = walk.assigned(before[position])
            ready = {place: lane for place, lane in loaded[position].items() if lane not in here}
            for wide in before[position]:
                out.append(_with_lanes(wide, ready))
                ready |= {place: lane for place, lane in loaded[position].items() if lane in walk.targets(wide)}
            out.append(_with_lanes(statement, ready))
        return out

    def _with_wide_stores(self, block: ir.Block, runs: list[Run]) -> ir.Block:
        changed: dict[int, ir.Block] = {}
        for run in runs:
            lanes = [ir.Var("lane", member.place.type, temporary=True) for member in run]
            for member, lane in zip(run, lanes, strict=True):
                store = block[member.position]
                assert isinstance(store, ir.Store)
                changed[member.position] = [ir.Assign(store.span, lane, store.value)]
            last = max(run, key=lambda member: member.position)
            wide = self._wide("store_wide", block[last.position], last, run)
            changed[last.position].append(replace(wide, arguments=(*wide.arguments, *lanes)))
        return [each for position, statement in enumerate(block) for each in changed.get(position, [statement])]

    def _wide(self, name: str, at: ir.Statement, member: Access, run: Run) -> ir.Intrinsic:
        """The access without its lanes. It finds the run's start from the address of the member that is there."""
        pointer, offset, path = member.place.pointer, member.place.offset, member.place.path
        assert isinstance(pointer.type, ir.Pointer)
        element, start = pointer.type.element, run[0].address.constant
        if run[-1].address.constant + run[-1].size - start > layout(element).alignment:
            self.used.update(ir.arrays_of(pointer))
        address = ir.Op(
            "element_address", (pointer, offset), replace(pointer.type, alignment=layout(element).alignment)
        )
        further = member_offset(element, path) + start - member.address.constant
        return ir.Intrinsic(at.span, (), name, (address,), (further,))


def _earliest(run: Run) -> Access:
    return min(run, key=lambda member: member.position)


def _is_worth_unrolling(run: Run, period: int) -> bool:
    """nvcc knows how shared arrays are aligned, so it unrolls their loops and merges their accesses by itself."""
    is_argument = any(array.space == "argument" for array in ir.arrays_of(run[0].place.pointer))
    return is_argument and len({each.position // period for each in run}) > 1 and run[0].address != run[-1].address


def _with_lanes(statement: ir.Statement, lanes: dict[ir.Expr, ir.Expr]) -> ir.Statement:
    """The statement with those values in place of its loads. An element that is updated atomically stays a place."""

    def change(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Op) and node.name == "read_atomically":
            return node
        return (isinstance(node, ir.Load) and lanes.get(node)) or walk.map_children(node, change)

    if isinstance(statement, ir.Intrinsic) and "place" in statement.spec.operands:
        place, *rest = statement.arguments
        return replace(statement, arguments=(walk.map_children(place, change), *map(change, rest)))
    return walk.map_operands(statement, change)


def _unrolled(loop: ir.For) -> ir.Block | None:
    """The iterations of a short loop without branches, one after another."""
    limits = [int(each.value) for each in (loop.start, loop.stop, loop.step) if isinstance(each, ir.Const)]
    if len(limits) < 3 or not all(isinstance(each, ir.Assign | ir.Store | ir.Check) for each in loop.body):
        return None
    values = range(*limits)[: _MOST_ITERATIONS + 1]
    most = min(loop.unroll or _MOST_ITERATIONS, _MOST_ITERATIONS)
    if len(values) > most or len(values) * len(loop.body) > _MOST_UNROLLED:
        return None
    of = ir.number_type(loop.counter)

    def at(value: int, node: ir.Expr) -> ir.Expr:
        return (
            ir.Const(of.python_type(value), of) if node is loop.counter else walk.map_children(node, partial(at, value))
        )

    return [walk.map_operands(statement, partial(at, value)) for value in values for statement in loop.body]
