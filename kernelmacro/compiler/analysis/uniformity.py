"""Which threads agree on a value, and which reach a statement together."""

from __future__ import annotations

import math
from collections.abc import Hashable

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect, Group
from kernelmacro.model.types import ScalarType

_Jumps = dict[Hashable, Group]  # for each target of a jump, the threads that take it together


def uniformity_of(kernel: ir.Kernel) -> Uniformity:
    """The findings for the kernel's own function. Its statements must hold no After."""
    arguments = (Group.THREAD if each in kernel.indices else Group.BLOCK for each in kernel.function.parameters)
    control = Group.THREAD if kernel.over else Group.BLOCK
    return _Context(kernel).call(kernel.function, tuple(arguments), control)


class _Context:
    """What the analyses of all calls share."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.block, self.warp_size = kernel.block, kernel.request.target.warp_size
        # Under a lock, one element can show each thread a different value. Otherwise only a race could do that.
        self.may_lock = bool(effects.of_function(kernel.function) & (Effect.FENCE | Effect.WARP_BARRIER))
        self._calls: dict[Hashable, Uniformity] = {}

    def call(self, function: ir.Function, arguments: tuple[Group, ...], control: Group) -> Uniformity:
        key = function, arguments, control
        if key not in self._calls:
            self._calls[key] = Uniformity(self, *key)
        return self._calls[key]


class Uniformity:
    """The findings for one call of a function. A variable has one group: the narrowest that any assignment gives it."""

    def __init__(self, context: _Context, function: ir.Function, arguments: tuple[Group, ...], control: Group) -> None:
        self.function = function
        self.control: dict[ir.Statement, Group] = {}  # the threads that reach each statement together
        self.callees: dict[ir.Statement, Uniformity] = {}
        self._context = context
        # Of variables, of the iterations of loops, and of the results.
        self._groups: dict[Hashable, Group] = dict(zip(function.parameters, arguments, strict=True))
        writes, statements = walk.write_counts(function), walk.statements(function.body)
        self._definitions = {
            s.target: s.value for s in statements if isinstance(s, ir.Assign) and writes[s.target] == 1
        }
        before = None
        while before != self._groups:
            before = dict(self._groups)
            self._block(function.body, control, {})

    def of(self, expr: ir.Expr) -> Group:
        """The threads that agree on the value. A load is as uniform as its address, unless there may be a lock."""
        block, warp_size = self._context.block, self._context.warp_size
        match expr:
            case ir.Var():
                return self._groups.get(expr, Group.BLOCK)
            case ir.Load() if self._context.may_lock:
                return Group.THREAD
            case ir.Buffer(space="local") | ir.Position("lane_id"):
                return Group.THREAD
            case ir.Position("thread_idx" | "global_id", axis) if not block or block[axis] > 1:
                return Group.WARP if block and math.prod(block[:axis]) % warp_size == 0 else Group.THREAD
            case ir.Op(name, (left, ir.Const(number, of))) if of.is_integer and self._counts_lanes(left):
                in_warps = name in ("floor_divide", "less", "greater_equal") and number > 0 and number % warp_size == 0
                if in_warps or (name == "right_shift" and number >= math.log2(warp_size)):
                    return Group.WARP
        return min(map(self.of, walk.children(expr)), default=Group.BLOCK)

    def is_converged(self, call: ir.Intrinsic) -> bool:
        """Whether every thread of the warp or block that the intrinsic meets is sure to take part."""
        pairs = zip(call.spec.operands, call.arguments, strict=False)
        masks = (mask.value if isinstance(mask, ir.Const) else None for kind, mask in pairs if kind == "mask")
        every_lane = (1 << self._context.warp_size) - 1
        return self.control[call] >= call.spec.meets and all(mask == every_lane for mask in masks)

    def _narrow(self, key: Hashable, *groups: Group) -> Group:
        narrowest = self._groups[key] = min(self._groups.get(key, Group.BLOCK), *groups)
        return narrowest

    def _block(self, block: ir.Block, control: Group, outer: _Jumps) -> None:
        for statement in block:
            jumps: _Jumps = {}
            self.control[statement] = min(control, self.control.get(statement, control))
            self._statement(statement, control, jumps)
            control = min([control, *jumps.values()])
            outer.update({target: min(group, outer.get(target, group)) for target, group in jumps.items()})

    def _statement(self, statement: ir.Statement, control: Group, jumps: _Jumps) -> None:
        operands = tuple(map(self.of, walk.operands(statement)))
        group = min([control, *operands])
        match statement:
            case ir.If() | ir.Labelled():
                for inner in walk.blocks(statement):
                    self._block(inner, group, jumps)
                jumps.pop(getattr(statement, "label", None), None)
            case ir.While() | ir.For():
                self._block(statement.body, self._narrow(statement, group), jumps)
                self._narrow(statement, group, *jumps.values())
                jumps.pop(ir.Break, None)
            case ir.Break() | ir.Continue():
                jumps[ir.Break] = control
            case ir.Leave():
                jumps[statement.label] = control
            case ir.Return():
                jumps[ir.Return] = control
                self._narrow(ir.Return, group)
            case ir.Call(function=ir.Function() as callee):
                found = self.callees[statement] = self._context.call(callee, operands, control)
                group = found._groups.get(ir.Return, Group.BLOCK)
            case ir.Intrinsic() if statement.spec.is_uniform and self.is_converged(statement):
                group = statement.spec.meets
            case ir.Call() | ir.Intrinsic() | ir.Reduce():
                group = Group.THREAD
        for target in walk.targets(statement):
            self._narrow(target, group, control)

    def _counts_lanes(self, expr: ir.Expr) -> bool:
        """Whether it is the lane's number plus a multiple of the warp's size, on which the warp agrees."""
        match expr:
            case ir.Var() if expr in self._definitions:
                return self._counts_lanes(self._definitions[expr])
            case ir.Op("convert", (operand,), ScalarType(is_integer=True)):
                return self._counts_lanes(operand)
            case ir.Position("thread_idx" | "global_id", 0) if self._context.block:
                return self._context.block[0] % self._context.warp_size == 0
        return False
