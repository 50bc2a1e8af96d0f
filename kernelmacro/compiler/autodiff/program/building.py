"""Turns prepared IR into steps. It computes equal values once, and moves unchanging floats out of loops."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.packing import capacity
from kernelmacro.compiler.arrays.unrolling import folded
from kernelmacro.compiler.autodiff.program import tidying
from kernelmacro.compiler.autodiff.program.accesses import Contents, addressed, memory_of, touched
from kernelmacro.compiler.autodiff.program.steps import (
    Body,
    Branch,
    Call,
    Fresh,
    Guard,
    Let,
    Loop,
    Memory,
    Program,
    Read,
    Step,
    Sweep,
    Write,
)
from kernelmacro.compiler.autodiff.terms import ASSUMPTION, blank, is_inexact, wide
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.table import any_of, both
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.types import INT, ScalarType

_CHEAP = ("add", "subtract", "multiply", "negative", "convert", "absolute")
_SUMS = ("add", "strict_add", "subtract", "strict_subtract")
_ZERO, _ONE = ir.Const(0, INT), ir.Const(1, INT)


def built(block: ir.Block, parameters: Sequence[ir.Var], span: Span) -> Program:
    builder = _Builder(block, parameters, span)
    builder.block(block)
    return tidying.tidied(builder.open[0][0])


class _Builder:
    def __init__(self, block: ir.Block, parameters: Sequence[ir.Var], span: Span) -> None:
        self.open: list[tuple[Body, bool]] = [(Body(), False)]  # each with whether it repeats
        self._span = span
        self._values: ChainMap[ir.Var, ir.Expr] = ChainMap({each: each for each in parameters})
        self._numbered: ChainMap[Hashable, ir.Var] = ChainMap()
        self._depth: dict[ir.Var, int] = {}
        self._made: dict[ir.Expr, Step] = {}
        self._capacities: dict[ir.Expr, int] = {}  # of counters
        self._contents = Contents(block)
        self._reads = Counter(walk.variables(*_operands_in(block)))
        self._writes = Counter(target for each in walk.statements(block) for target in walk.targets(each))

    def _add(self, step: Step, depth: int | None = None) -> None:
        depth = len(self.open) - 1 if depth is None else depth
        self.open[depth][0].steps.append(step)
        self._depth.update(dict.fromkeys(step.outputs, depth))
        self._made.update(dict.fromkeys(step.outputs, step))

    @contextmanager
    def _within(self, *, repeats: bool, own: Sequence[ir.Var] = ()) -> Iterator[Body]:
        outer = self._values, self._numbered, self._span
        self._values, self._numbered = self._values.new_child(), self._numbered.new_child()
        self._depth.update(dict.fromkeys(own, len(self.open)))
        self.open.append((body := Body(), repeats))
        with self._contents.on_a_path():
            yield body
        self.open.pop()
        self._values, self._numbered, self._span = outer

    def _let(self, value: ir.Expr, like: ir.Var | None = None) -> ir.Var:
        of = like.type if like else value.type
        if (key := (value, of)) in self._numbered:
            return self._numbered[key]
        depth = len(self.open) - 1
        least = max((self._depth.get(each, 0) for each in walk.variables(value)), default=0)
        while depth > least and self.open[depth][1] and is_inexact(of):
            depth -= 1
        self._add(Let(self._span, target := replace(like, ambient=False) if like else _new(of), value), depth)
        self._numbered.maps[len(self.open) - 1 - depth][key] = target
        return target

    def _atom(self, expr: ir.Expr, like: ir.Var | None = None) -> ir.Expr:
        value = self._value(expr, like)
        is_plain = isinstance(value, ir.Var | ir.Const) and (like is None or value.type == like.type)
        return value if is_plain else self._let(value, like)

    def _value(self, expr: ir.Expr, like: ir.Var | None = None) -> ir.Expr:
        match expr:
            case ir.Var():
                return self._values.get(expr) or blank(expr.type)
            case ir.Load():
                return self._read(self._memory(expr), self._value(expr.offset), expr.type)
            case ir.Select(condition, one, other, of):
                return self._chosen(self._value(condition), one, other, of)
            case ir.Logical(operator, left, right) if self._is_safe(right):
                return (both if operator == "and" else any_of)(self._value(left), self._value(right))
            case ir.Logical(operator, left, right, of):
                one, other = (right, ir.FALSE) if operator == "and" else (ir.TRUE, right)
                return self._chosen(self._value(left), one, other, of)
            case ir.Op(_, operands, of) if is_inexact(of) and operands:
                return self._let(replace(expr, operands=tuple(map(self._atom, operands))), like)
        value = walk.map_children(expr, self._value)
        return folded(value, {}) if all(isinstance(each, ir.Const) for each in walk.children(value)) else value

    def _is_safe(self, expr: ir.Expr) -> bool:
        """Whether it may be evaluated where the program would not have, at little cost."""
        if isinstance(expr, ir.Load):
            if not all(map(self._is_safe, walk.children(expr))):
                return False
            memory, offset = self._memory(expr), self._value(expr.offset)
            is_inside = isinstance(of := memory.root.type, ir.ArrayValue) and self._reach(offset) < of.count
            return is_inside or self._contents.known(memory, offset) is not None
        if isinstance(expr, ir.Op) and is_inexact(expr.type):
            are_simple = (is_inexact(each.type) or not walk.children(each) for each in expr.operands)
            if expr.name not in _CHEAP or not all(are_simple):  # an integer may overflow, or be divided by zero
                return False
        return all(map(self._is_safe, walk.children(expr)))

    def _reach(self, offset: ir.Expr) -> float:
        """The greatest value of an offset that is made of counters."""
        match offset:
            case ir.Const(value) if value >= 0:
                return int(value)
            case ir.Op("convert" | "add" | "multiply" as name, operands):
                one, other = (*map(self._reach, operands), 0)[:2]
                return one * other if name == "multiply" and one and other else one + other
        return self._capacities.get(offset, float("inf")) - 1

    def _chosen(self, condition: ir.Expr, one: ir.Expr, other: ir.Expr, of: ir.ValueType) -> ir.Expr:
        if isinstance(condition, ir.Const):
            return self._value(one if condition.value else other)
        if isinstance(of, ir.ArrayValue) or not (self._is_safe(one) and self._is_safe(other)):
            result = _new(of)
            self._branch(condition, [[ir.Assign(self._span, result, arm)] for arm in (one, other)], [result])
            return self._values[result]
        if not is_inexact(of):
            return ir.Select(condition, self._value(one), self._value(other), of)
        test = condition if isinstance(condition, ir.Var) else self._let(condition)
        return self._let(ir.Select(test, self._atom(one), self._atom(other), of))

    def _memory(self, place: ir.Load) -> Memory:
        if not isinstance(place.pointer.type, ir.ArrayValue):
            return memory_of(place.pointer, place.path)
        array = self._atom(place.pointer)
        assert isinstance(array, ir.Var)
        return Memory(array)

    def _read(self, memory: Memory, offset: ir.Expr, of: ir.ValueType) -> ir.Expr:
        if (value := self._contents.known(memory, offset)) is None:
            self._add(Read(self._span, self._contents.source(memory), offset, value := _new(of)))
            self._contents.note(memory, offset, value)
        return value if value.type is of else self._let(value, _new(of))

    def _store(self, memory: Memory, offset: ir.Expr, value: ir.Expr) -> None:
        increment = self._increment(value, self._contents.known(memory, offset))
        self._add(Write(self._span, memory, offset, increment or value, adds=increment is not None))
        self._contents.change(memory.root)
        if increment is None:
            self._contents.note(memory, offset, value)

    def _unconverted(self, value: ir.Expr, of: ScalarType) -> ir.Expr:
        """What the value is computed by, without the conversions that lose nothing of that type."""
        step = self._made.get(value) if isinstance(value, ir.Var) else None
        inner = step.value if isinstance(step, Let) else value
        if isinstance(inner, ir.Op) and inner.name == "convert":
            types = ir.number_type(inner), ir.number_type(inner.operands[0])
            is_harmless = all(each.kind == of.kind and each.bits >= of.bits for each in types)
            return self._unconverted(inner.operands[0], of) if is_harmless else inner
        return self._unconverted(inner, of) if isinstance(inner, ir.Var) and inner is not value else inner

    def _increment(self, value: ir.Expr, old: ir.Expr | None) -> ir.Expr | None:
        """What is added, if the new value is a sum with the old one."""
        if old is None or not isinstance(self._made.get(old), Read):
            return None
        match self._unconverted(value, kept := ir.number_type(old)):
            case ir.Op(name, (left, right), of) if name in _SUMS:
                if name.endswith("add") and self._unconverted(right, kept) is old:
                    left, right = right, left
                if self._unconverted(left, kept) is old:
                    change = right if name.endswith("add") else ir.Op("negative", (right,), of)
                    return change if isinstance(change, ir.Var | ir.Const) else self._let(change)
        return None

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self._span = statement.span
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(span, ir.Var(type=ir.ArrayValue()) as target, value):
                self._add(Let(span, array := replace(target), source := self._value(value)))
                self._contents.copy(array, source)
                self._values[target] = array
            case ir.Assign(_, target, value):
                self._values[target] = self._atom(value, target)
            case ir.Store(_, place, value):
                self._store(self._memory(place), self._value(place.offset), self._atom(value))
            case ir.Check(span):
                check = walk.map_operands(statement, self._value)
                assert isinstance(check, ir.Check)
                if check.condition != ir.TRUE and (check.kind != ASSUMPTION or check.condition != ir.FALSE):
                    self._add(Guard(span, check))
            case ir.If(_, condition, then, otherwise):
                if isinstance(test := self._value(condition), ir.Const):
                    self.block(then if test.value else otherwise)
                else:
                    self._branch(test, [then, otherwise], self._lasting(statement))
            case ir.For() | ir.While():
                self._loop(statement)
            case ir.Each() | ir.Reduce() | ir.Product():
                self._sweep(statement)
            case ir.Give(_, value):
                self.open[-1][0].gives.append(self._atom(value))
            case ir.Intrinsic(span, name="declare_local", arguments=(ir.Buffer() as root, *_)):
                self._add(Fresh(span, root))
            case ir.Intrinsic(span, results, "atomic_add" | "atomic_sub" as name, (address, value)):
                memory, offset = addressed(address)
                change = self._atom(value if name == "atomic_add" else ir.Op("negative", (value,), value.type))
                self._add(Write(span, memory, self._value(offset), change, adds=True, is_atomic=True))
                self._contents.change(memory.root)
                if self._reads[results[0]]:
                    self._call(ir.Intrinsic(span, results, "atomic_load", (address,)))
            case ir.Intrinsic() | ir.Call():
                self._call(statement)

    def _call(self, call: ir.Intrinsic | ir.Call) -> None:
        results = tuple(map(replace, call.results))
        values = [
            self._value(each) if isinstance(each.type, ir.Pointer) else self._atom(each) for each in call.arguments
        ]
        self._add(Call(call.span, replace(call, arguments=tuple(values), results=results), *touched(call)))
        self._contents.forget([call], self._values)
        self._values.update(zip(call.results, results, strict=True))

    def _lasting(self, statement: ir.Statement) -> list[ir.Var]:
        """The variables that it assigns, but for those that are sure to matter only inside it."""
        inner = list(walk.statements([statement]))
        reads = Counter(walk.variables(*_operands_in([statement])))
        counters = {each for step in inner if isinstance(step, ir.For) for each in walk.targets(step)}
        counters.update(axis.counter for step in inner if isinstance(step, ir.Sweep) for axis in step.axes)
        assigned = dict.fromkeys(each for step in inner for each in walk.targets(step) if each not in counters)
        return [
            x for x in assigned if self._reads[x] > reads[x] or (reads[x] and self._writes[x] > 1 and x in self._values)
        ]

    def _branch(self, condition: ir.Expr, blocks: Sequence[ir.Block], lasting: list[ir.Var]) -> None:
        arms = []
        for block in blocks:
            with self._within(repeats=False) as arm:
                self.block(block)
                arm.gives += (self._atom(each) for each in lasting)
            arms.append(arm)
        self._contents.forget([each for block in blocks for each in block], self._values)
        branch = Branch(self._span, condition, (Body(arms[0].steps), Body(arms[1].steps)), [])
        for variable, one, other in zip(lasting, arms[0].gives, arms[1].gives, strict=True):
            if one == other or (one, other) == (ir.TRUE, ir.FALSE):
                self._values[variable] = one if one == other else self._let(condition)
            else:
                branch.arms[0].gives.append(one)
                branch.arms[1].gives.append(other)
                branch.results.append(result := replace(variable, ambient=False))
                self._values[variable] = result
        self._add(branch)

    def _loop(self, loop: ir.For | ir.While) -> None:
        """Prepared, a loop has no `break` but in a last statement `if until: break`, and a `while` has no condition."""
        lasting, statements, until, counted, number = self._lasting(loop), loop.body, None, None, ir.Var("k", INT)
        match statements:
            case [*others, ir.If(_, condition, [ir.Break()], [])]:
                statements, until = others, condition
        if isinstance(loop, ir.For):
            start, stop, step = map(self._value, walk.operands(loop))
            counted = replace(loop, counter=replace(loop.counter), start=start, stop=stop, step=step, body=[])
            number = counted.counter if (start, step) == (_ZERO, _ONE) else number
        initial, carried = [self._atom(each) for each in lasting], [replace(each, ambient=False) for each in lasting]
        self._contents.forget([loop], self._values)
        with self._within(repeats=True, own=[number, *carried, *([counted.counter] if counted else ())]) as body:
            self._values.update(zip(lasting, carried, strict=True))
            if isinstance(loop, ir.For) and counted:
                self._values[loop.counter] = counted.counter
            self.block(statements)
            until = until and self._value(until)
            body.gives += (self._atom(each) for each in lasting)
        results = [replace(each) for each in carried]
        self._add(
            Loop(loop.span, number, counted, None if until == ir.FALSE else until, body, carried, initial, results)
        )
        self._depth.update(dict.fromkeys(results, len(self.open) - 1))
        self._values.update(zip(lasting, results, strict=True))

    def _sweep(self, sweep: ir.Sweep) -> None:
        axes = tuple(ir.Axis(replace(counter), self._value(length), most) for counter, length, most in sweep.axes)
        self._capacities.update((axis.counter, most) for axis in axes if (most := capacity(axis)) is not None)
        parts = []
        with self._contents.sweeping(sweep, self._values):
            for block in walk.blocks(sweep):
                with self._within(repeats=True, own=[axis.counter for axis in axes]) as body:
                    self._values.update((old.counter, new.counter) for old, new in zip(sweep.axes, axes, strict=True))
                    self.block(block)
                    if not isinstance(sweep, ir.Each) and not body.gives:  # after a check that always fails
                        body.gives.append(blank(wide(sweep.target.type)))
                parts.append(body)
        form = walk.map_blocks(replace(sweep, axes=axes), lambda _: [])
        assert isinstance(form, ir.Sweep)
        if not isinstance(form, ir.Each):
            self._values[form.target] = target = replace(form.target)
            form = replace(form, target=target)
        self._add(Sweep(sweep.span, form, tuple(parts)))


def _new(of: ir.ValueType) -> ir.Var:
    return ir.Var("t", of, temporary=not isinstance(of, ir.ArrayValue))


def _operands_in(block: ir.Block) -> list[ir.Expr]:
    return [operand for each in walk.statements(block) for operand in walk.operands(each)]
