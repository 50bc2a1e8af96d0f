"""A program's integers as polynomials, and the *coordinates* that each value depends on.

The coordinates say which run of a step is meant: they are the thread's position, and the numbers of the iterations.
"""

from __future__ import annotations

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.overlap import counted_axes
from kernelmacro.compiler.arrays.packing import capacity
from kernelmacro.compiler.autodiff.program.polynomials import Polynomial, constant, unknown
from kernelmacro.compiler.autodiff.program.steps import Body, Branch, Call, Let, Loop, Program, Read, Step, Sweep
from kernelmacro.compiler.autodiff.program.tidying import sources
from kernelmacro.compiler.ir import walk
from kernelmacro.model.types import I32, ScalarType

Coordinates = frozenset[int]
_NONE: Coordinates = frozenset()


class Integers:
    def __init__(self, kernel: ir.Kernel, program: Program) -> None:
        self.kernel, self.program = kernel, program
        self._numbers: dict[ir.Expr, int] = {}
        self._unknowns: list[ir.Expr] = []
        self._polynomials: dict[ir.Var, Polynomial] = {}
        self._depends: dict[ir.Var, Coordinates] = {}
        self._of_unknowns: dict[int, Coordinates] = {}
        self.limits: dict[int, list[Polynomial]] = {}  # each coordinate lies from 0 to below these, the exact one first
        self.axes = [] if kernel.over else counted_axes(kernel) or [0]
        self.blocks = self._positions("block_idx", "grid_dim")
        self.threads = self.blocks | self._positions("thread_idx", "block_dim")
        for index, size in zip(kernel.indices, kernel.over, strict=True):
            if self.polynomial(size) != constant(1):
                self._depends[index] = self._coordinate(index, self.polynomial(size))
                self.threads |= self._depends[index]
        self._follow(program.body, self.threads)

    def number(self, value: ir.Expr) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._unknowns)
            self._unknowns.append(value)
        return self._numbers[value]

    def unknown(self, number: int) -> ir.Expr:
        return self._unknowns[number]

    def _coordinate(self, value: ir.Expr, *limits: Polynomial) -> Coordinates:
        self.limits[self.number(value)] = list(limits)
        return frozenset([self.number(value)])

    def _positions(self, register: ir.Register, count: ir.Register) -> Coordinates:
        sizes = ((axis, self.polynomial(ir.Position(count, axis, I32))) for axis in self.axes)
        found = (self._coordinate(ir.Position(register, axis, I32), n) for axis, n in sizes if n != constant(1))
        return _NONE.union(*found)

    def polynomial(self, value: ir.Expr) -> Polynomial:
        match value:
            case ir.Const(number):
                return constant(int(number))
            case ir.Position():
                return self._position(value.register, value.axis)
            case ir.Var():
                if value not in self._polynomials:
                    self._polynomials[value] = self._of_variable(value)
                return self._polynomials[value]
            case ir.Op("convert", (operand,), ScalarType(kind="i", bits=32 | 64)):
                if ir.number_type(operand).is_integer:
                    return self.polynomial(operand)
            case ir.Op(name, operands, ScalarType(kind="i", bits=32 | 64)):
                if name in ("add", "subtract", "multiply"):
                    left, right = map(self.polynomial, operands)
                    return left.times(right) if name == "multiply" else left.plus(right, 1 if name == "add" else -1)
                if name == "negative":
                    return constant(0).plus(self.polynomial(operands[0]), -1)
        return unknown(self.number(value))

    def _position(self, register: ir.Register, axis: int) -> Polynomial:
        grid, block = self.kernel.grid, self.kernel.block
        match register:
            case "global_id":
                start = self._position("block_idx", axis).times(self._position("block_dim", axis))
                return start.plus(self._position("thread_idx", axis))
            case "global_size":
                return self._position("grid_dim", axis).times(self._position("block_dim", axis))
            case "block_dim" if block:
                return constant(block[axis])
            case "grid_dim" if grid and (size := grid[axis]) is not None:
                return self.polynomial(size)
            case "thread_idx" | "block_idx":
                if self._position("block_dim" if register == "thread_idx" else "grid_dim", axis) == constant(1):
                    return constant(0)
        return unknown(self.number(ir.Position(register, axis, I32)))

    def _of_variable(self, variable: ir.Var) -> Polynomial:
        match self.program.definition.get(variable):
            case Let(_, _, value):
                return self.polynomial(value)
            case Loop(_, number, ir.For(_, counter, start, _, step)) if variable is counter is not number:
                return self.polynomial(start).plus(self.polynomial(step).times(self.polynomial(number)))
        return unknown(self.number(variable))

    def depends(self, *values: ir.Expr) -> Coordinates:
        found = _NONE
        for node in walk.nodes(*values):
            if isinstance(node, ir.Var):
                found |= self._depends.get(node, _NONE)
            elif isinstance(node, ir.Position) and node.register in ("lane_id", "cluster_idx"):
                found |= self.threads - self.blocks if node.register == "lane_id" else self.blocks
            elif isinstance(node, ir.Position):
                found |= self.threads & {n for monomial, _ in self.polynomial(node).terms for n in monomial}
        return found

    def is_settled(self, number: int, known: Coordinates | set[int]) -> bool:
        """Whether an unknown has one value wherever those that are known do."""
        if number not in self._of_unknowns:
            self._of_unknowns[number] = self.depends(self._unknowns[number])
        return number in known or self._of_unknowns[number] <= known

    def own_coordinates(self, step: Step) -> Coordinates:
        counters = [axis.counter for axis in step.form.axes] if isinstance(step, Sweep) else []
        return frozenset(map(self.number, [step.number] if isinstance(step, Loop) else counters))

    def _follow(self, body: Body, around: Coordinates) -> None:
        for step in body.steps:
            if isinstance(step, Loop | Sweep):
                self._repeated(step, around)
                continue
            for inner in step.bodies:
                self._follow(inner, around)
            is_opaque = isinstance(step, Call) or (isinstance(step, Read) and self._may_change(step))
            for output in step.outputs:
                given = sources(output, step) if isinstance(step, Branch) else ()
                self._depends[output] = around if is_opaque else self.depends(*step.inputs, *given)

    def _may_change(self, read: Read) -> bool:
        return read.memory.space == "value" or ir.is_writable(read.memory.root)

    def _repeated(self, step: Loop | Sweep, around: Coordinates) -> None:
        own = self.own_coordinates(step)
        if isinstance(step, Sweep):
            for axis in step.form.axes:
                most = [] if capacity(axis) is None else [constant(capacity(axis) or 0)]
                self._depends[axis.counter] = self._coordinate(axis.counter, self.polynomial(axis.length), *most)
            for part in step.parts:
                self._follow(part, around | own)
            results = [step.target] if step.target else []
        else:
            self._iterations(step, around | own)
            results = step.results
        for result in results:
            self._depends[result] = self.depends(*step.inputs, *sources(result, step)) - own

    def _iterations(self, loop: Loop, around: Coordinates) -> None:
        own = self._depends[loop.number] = self._coordinate(loop.number)
        if loop.range:
            self._depends[loop.range.counter] = own | self.depends(loop.range.start, loop.range.step)
            if self.polynomial(loop.range.step) == constant(1):
                self._coordinate(
                    loop.number, self.polynomial(loop.range.stop).plus(self.polynomial(loop.range.start), -1)
                )
        before = None
        while before != (before := [own | self.depends(*sources(each, loop)) for each in loop.carried]):
            self._depends.update(zip(loop.carried, before, strict=True))
            self._follow(loop.body, around)
