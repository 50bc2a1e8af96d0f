"""The analysis of expressions: each gives its value, and itself with the claims that were proved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ranges.arithmetic import Arithmetic
from kernelmacro.compiler.ranges.linear import Linear, unknown
from kernelmacro.compiler.ranges.premises import confine_index, positions
from kernelmacro.compiler.ranges.ranged import decided, ranged, whole_type
from kernelmacro.compiler.ranges.rewrites import range_test, without_division
from kernelmacro.compiler.ranges.state import Join, State, Value
from kernelmacro.model.targets import WARP_SIZE


class Analysed(NamedTuple):
    expr: ir.Expr
    value: Value


class Expressions(ABC):
    """Starts from what the launch promises of the kernel's arguments and of the thread's position."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.state = State()
        self.facts = self.state.facts
        self.arithmetic = Arithmetic(self.facts)
        self._afters = 0
        self._tables: dict[ir.Buffer, Value] = {}
        only_lanes = [{"lane_id": unknown((0, kernel.request.target.warp_size - 1))}]  # a derived kernel reads it
        self._positions = only_lanes if kernel.over else [positions(self.facts, kernel, axis) for axis in range(3)]
        for argument in kernel.arguments:
            self.state.forget(argument)
        with self.facts.without_overflow():
            for fact in kernel.facts:
                self.assume(self.evaluate(fact).value, True)
        sizes = [self.integer(size) for size in kernel.over]
        self.over = tuple(size for size, _ in sizes)
        for index, (_, size) in zip(kernel.indices, sizes, strict=True):
            confine_index(self.facts, self.integer(index)[1], size, index in kernel.self_guarded)

    @abstractmethod
    def block(self, statements: ir.Block) -> tuple[ir.Block, bool]:
        """The statements with their claims, and whether any path runs past their end."""

    def assume(self, condition: Value, holds: bool) -> None:
        assert condition is not None
        self.facts.learn(condition - 1 if holds else -condition)

    def integer(self, expr: ir.Expr) -> tuple[ir.Expr, Linear]:
        """`evaluate`, for an integer or a bool."""
        claimed, value = self.evaluate(expr)
        assert value is not None
        return claimed, value

    def evaluate_all(self, exprs: tuple[ir.Expr, ...]) -> tuple[ir.Expr, ...]:
        return tuple(self.evaluate(expr).expr for expr in exprs)

    def evaluate(self, expr: ir.Expr) -> Analysed:
        whole = whole_type(expr)
        if isinstance(expr, ir.Const):
            return Analysed(expr, Linear(int(expr.value)) if whole else None)
        afters, same_as, cheaper = self._afters, None, None
        if isinstance(expr, ir.Op):
            expr, value, same_as, cheaper = self._operation(expr)
        else:
            written, (expr, value) = expr, self._other(expr)
            cheaper = self._one_comparison(written, expr)
        if whole is None:
            return Analysed(expr, value)
        value = value or unknown(whole.limits)
        if self._afters != afters:  # its statements must run, whatever its value is
            return Analysed(expr, value)
        low, high = self.state.interval(value, whole) if whole.bits == 64 else self.facts.bounds(value)
        if low == high and whole.limits[0] <= low <= whole.limits[1]:
            return Analysed(ranged(expr, (low, high)), Linear(low))
        if whole.bits == 64:
            return Analysed(ranged(expr, (low, high), same_as, cheaper), value)
        is_plain = same_as is None and cheaper is None
        return Analysed(expr if is_plain else ranged(expr, whole.limits, same_as, cheaper), value)

    def _operation(self, op: ir.Op) -> tuple[ir.Expr, Value, int | None, ir.Expr | None]:
        operands = [self.evaluate(operand) for operand in op.operands]
        claimed = tuple(operand.expr for operand in operands)
        known = [value for expr, value in operands if value is not None and whole_type(expr)]
        whole = whole_type(op)
        if whole is None or len(known) < len(operands):
            pointee = operands[0].value if op.name == "element_address" else None
            return ir.Op(op.name, claimed, op.type, op.exact), pointee, None, None
        cheaper = None
        if op.name == "remainder" and not self.facts.ideal and (rewritten := without_division(self.facts, op, *known)):
            cheaper = self.evaluate(rewritten).expr
        outcome = self.arithmetic.apply(op.name, known, whole, op.exact)
        claim = ir.Op(op.name, claimed, whole, outcome.exact, overflow=op.overflow)
        return claim, outcome.value, outcome.same_as, cheaper

    def _other(self, expr: ir.Expr) -> Analysed:
        match expr:
            case ir.Var():
                return Analysed(expr, self.state.read(expr))
            case ir.Position("lane_id") if not self._positions:  # which a derived `over` kernel reads
                return Analysed(expr, unknown((0, WARP_SIZE - 1)))
            case ir.Position():
                return Analysed(expr, self._positions[expr.axis][expr.register])
            case ir.Buffer():
                return Analysed(expr, self._table(expr))
            case ir.Load():
                pointer, element = self.evaluate(expr.pointer)
                load = ir.Load(pointer, self.evaluate(expr.offset).expr, expr.path, expr.type)
                return Analysed(load, unknown(self.facts.bounds(element)) if element and whole_type(expr) else None)
            case ir.Select():
                condition, if_true, if_false, value = self._choose(expr.condition, expr.if_true, expr.if_false)
                return Analysed(ir.Select(condition, if_true, if_false, expr.type), value)
            case ir.Logical(operator="and"):
                left, right, _, value = self._choose(expr.left, expr.right, ir.FALSE)
                return Analysed(ir.Logical("and", left, right), value)
            case ir.Logical():
                left, _, right, value = self._choose(expr.left, ir.TRUE, expr.right)
                return Analysed(ir.Logical("or", left, right), value)
        assert isinstance(expr, ir.After)
        return self._after(expr)

    def _one_comparison(self, written: ir.Expr, claimed: ir.Expr) -> ir.Expr | None:
        """Only for a GPU: the host compiler needs both comparisons to split a loop."""
        if not isinstance(written, ir.Logical) or written.operator != "and" or not self.kernel.request.target.on_gpu:
            return None
        if any(decided(side) is not None for side in walk.children(claimed)) or not (parts := range_test(written)):
            return None
        (index, _), (length, size) = map(self.integer, parts)
        return ir.Op("in_range", (index, length), written.type) if self.facts.bounds(size)[0] >= 0 else None

    def _table(self, buffer: ir.Buffer) -> Value:
        if buffer not in self._tables:
            known = buffer.space == "table" and buffer.data.dtype.kind in "iu" and buffer.data.size
            self._tables[buffer] = unknown((int(buffer.data.min()), int(buffer.data.max()))) if known else None
        return self._tables[buffer]

    def _choose(self, test: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr, Value]:
        test, condition = self.integer(test)
        if (taken := decided(test)) is not None:
            arm, value = self.evaluate(if_true if taken else if_false)
            return (test, arm, if_false, value) if taken else (test, if_true, arm, value)
        result = ir.Var("result", if_true.type)
        join = Join(self.state)
        arms = []
        for holds, arm in ((True, if_true), (False, if_false)):
            join.restart()
            self.assume(condition, holds)
            arm, value = self.evaluate(arm)
            arms.append(arm)
            self.state.assign(result, value)
            join.arrive()
        join.close()
        value = self.state.values.get(result)
        self.state.assign(result, None)
        return test, arms[0], arms[1], value

    def _after(self, after: ir.After) -> Analysed:
        self._afters += 1
        statements, finishes = self.block(after.statements)
        if not finishes:  # what follows may still name its variables, so it is kept whole
            return Analysed(after, None)
        claimed, value = self.evaluate(after.value)
        return Analysed(ir.After(statements, claimed, after.type), value)
