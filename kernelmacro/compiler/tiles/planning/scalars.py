"""Makes scalar statements take effect once. One thread runs those that touch mutable memory, and tells the others.

Every thread runs the rest, and so all agree on each variable and each branch.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder, new_temporary
from kernelmacro.compiler.tiles import steps


def with_one_thread_for_effects(kernel: ir.Kernel, block: ir.Block) -> ir.Block:
    return _Leader(kernel, block).block(block)


def _reads(block: ir.Block) -> Counter[ir.Var]:
    return Counter(node for node in walk.nodes_in(block) if isinstance(node, ir.Var))


class _Leader:
    def __init__(self, kernel: ir.Kernel, block: ir.Block) -> None:
        self._may_alias, self._reads = kernel.request.options.may_alias, _reads(block)
        self._arrays = {allocation for array in steps.arrays_in(block) for allocation in array.type.arrays}

    def _may_change(self, pointer: ir.Expr) -> bool:
        """Other tiles may write it too, so two threads might read different values."""
        return any(each.space == "argument" and (each.writable or self._may_alias) for each in ir.arrays_of(pointer))

    def _is_common(self, pointer: ir.Expr) -> bool:
        return self._may_change(pointer) or not self._arrays.isdisjoint(ir.arrays_of(pointer))

    def _has_effects(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.Store):
            return self._is_common(statement.target.pointer)
        passes_memory = isinstance(statement, ir.Call) and any(map(self._is_common, statement.arguments))
        return passes_memory or not effects.is_harmless(statement)

    def _is_for_one_thread(self, statement: ir.Statement) -> bool:
        inside = list(walk.statements([statement]))
        if any(isinstance(each, steps.Node) for each in inside) or steps.jumps_out([statement]):
            return False
        if not any(map(self._has_effects, inside)) and not any(
            self._may_change(load.pointer) for load in steps.loads_in([statement])
        ):
            return False
        return not any(isinstance(each.type, ir.Pointer) for each in self._results([statement]))

    def _results(self, block: ir.Block) -> list[ir.Var]:
        own, assigned = _reads(block), (target for each in walk.statements(block) for target in walk.targets(each))
        return [each for each in dict.fromkeys(assigned) if self._reads[each] > own[each]]

    def block(self, block: ir.Block) -> ir.Block:
        out: ir.Block = []
        group: ir.Block = []
        passed: ir.Block = []  # since the group's last member
        for statement in (part for each in block for part in self._with_plain_operands(each)):
            if self._is_for_one_thread(statement):
                group, passed = [*group, *passed, statement], []
            elif group and isinstance(statement, ir.Assign | ir.Check) and not _gives_pointer(statement):
                passed.append(statement)
            else:
                out += [*self._alone(group), *passed, steps.with_blocks(statement, self.block)]
                group, passed = [], []
        return [*out, *self._alone(group), *passed]

    def _alone(self, group: ir.Block) -> ir.Block:
        if not group:
            return []
        span, results = group[-1].span, self._results(group)
        places = [
            replace(steps.element(steps.new_array(v.name, of := ir.number_type(v), ())), type=of) for v in results
        ]
        told = [ir.Store(span, place, variable) for variable, place in zip(results, places, strict=True)]
        heard = [ir.Assign(span, variable, place) for variable, place in zip(results, places, strict=True)]
        return [steps.Alone(span, ir.Label("alone"), [*group, *told]), *heard]

    def _loads_common(self, value: ir.Expr) -> bool:
        return any(isinstance(node, ir.Load) and self._is_common(node.pointer) for node in walk.nodes(value))

    def _with_plain_operands(self, statement: ir.Statement) -> ir.Block:
        """What every thread must evaluate gets its loads from assignments of their own."""
        span, is_for_all = statement.span, bool(walk.blocks(statement)) or _gives_pointer(statement)
        if isinstance(statement, steps.Node) or not is_for_all or self._is_for_one_thread(statement):
            return [statement]
        if not any(map(self._loads_common, walk.operands(statement))):
            return [statement]
        if isinstance(statement, ir.While):
            test = ir.If(span, ir.negation(statement.condition), [ir.Break(span)], [])
            return [ir.While(span, ir.TRUE, [test, *statement.body])]
        builder = Builder(span, [])
        builder.emit(walk.map_operands(statement, lambda value: self._loaded_first(builder, value)))
        return builder.block

    def _loaded_first(self, builder: Builder, value: ir.Expr) -> ir.Expr:
        if not self._loads_common(value):
            return value
        if isinstance(value.type, ir.Pointer) and not isinstance(value, ir.Select):
            return walk.map_children(value, lambda child: self._loaded_first(builder, child))
        self._reads[result := new_temporary(value.type)] += 1
        if isinstance(value, ir.Select) and isinstance(value.type, ir.Pointer):
            arms: list[ir.Block] = [[ir.Assign(builder.span, result, arm)] for arm in (value.if_true, value.if_false)]
            builder.emit(ir.If(builder.span, self._loaded_first(builder, value.condition), *arms))
        else:
            builder.emit(ir.Assign(builder.span, result, value))
        return result


def _gives_pointer(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Assign) and isinstance(statement.target.type, ir.Pointer)
