"""Removes copies of whole arrays. Two variables become one, unless one is written while the other is still needed."""

from __future__ import annotations

from collections import defaultdict

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import rewritten, substituted
from kernelmacro.compiler.ir import walk

Live = frozenset[ir.Var]


def without_needless_copies(body: ir.Block) -> ir.Block:
    """Afterwards, an array is assigned only `undefined` or another variable, and only variables are loaded from."""
    body = rewritten(body, _without_selections)
    liveness = _Liveness()
    liveness.block(body, frozenset())
    groups: dict[ir.Var, list[ir.Var]] = {}
    for target, source in liveness.copies.values():
        one, other = groups.setdefault(target, [target]), groups.setdefault(source, [source])
        if one is not other and all(liveness.conflicts[each].isdisjoint(other) for each in one):
            merged = [*other, *one]
            groups.update(dict.fromkeys(merged, merged))
    chosen = {
        each: min(group, key=lambda member: member.temporary or member.name == "array")
        for each, group in groups.items()
    }
    dead = {each for each in walk.statements(body) if _is_copy(each) and each not in liveness.copies}
    body = substituted(_without(body, dead), chosen)
    return rewritten(body, lambda each: [] if isinstance(each, ir.Assign) and each.value is each.target else [each])


def _without(block: ir.Block, dead: set[ir.Statement]) -> ir.Block:
    return rewritten(block, lambda statement: [] if statement in dead else [statement])


def _is_copy(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Var) and _is_array(statement.value)


def _is_array(value: ir.Expr) -> bool:
    return isinstance(value.type, ir.ArrayValue)


def _without_selections(statement: ir.Statement) -> ir.Block:
    def loaded(value: ir.Expr) -> ir.Expr:
        match value := walk.map_children(value, loaded):
            case ir.Load(ir.Select(test, one, other, ir.ArrayValue()), offset, path, of):
                one, other = (loaded(ir.Load(arm, offset, path, of)) for arm in (one, other))
                return ir.Select(test, one, other, of)
        return value

    match statement:
        case ir.Assign(span, target, ir.Select(test, one, other, ir.ArrayValue())):
            arms = [_without_selections(ir.Assign(span, target, arm)) for arm in (one, other)]
            return [ir.If(span, test, arms[0], arms[1])]
    has_selection = any(
        isinstance(node, ir.Select) and _is_array(node) for node in walk.nodes(*walk.operands(statement))
    )
    return [walk.map_operands(statement, loaded) if has_selection else statement]


class _Liveness:
    """Goes backwards with the arrays that are still needed."""

    def __init__(self) -> None:
        self.conflicts: defaultdict[ir.Var, set[ir.Var]] = defaultdict(set)
        self.copies: dict[ir.Statement, tuple[ir.Var, ir.Var]] = {}  # those whose targets are needed
        self._at: dict[object, Live] = {}  # where each kind of jump leads
        self._heads: dict[ir.Statement, Live] = {}

    def block(self, block: ir.Block, live: Live) -> Live:
        for statement in reversed(block):
            live = self._statement(statement, live)
        return live

    def _write(self, target: ir.Var, others: Live) -> None:
        for other in others - {target}:
            self.conflicts[target].add(other)
            self.conflicts[other].add(target)

    def _statement(self, statement: ir.Statement, live: Live) -> Live:
        match statement:
            case ir.Assign(_, target, ir.Var() as source) if _is_array(target):
                if target not in live:
                    return live
                self.copies[statement] = target, source
                self._write(target, live - {source})
                return (live - {target}) | {source}
            case ir.Assign(_, target) if _is_array(target):
                self._write(target, live)
                return live - {target}
            case ir.Store(_, ir.Load(ir.Var(type=ir.ArrayValue()) as target)):
                self._write(target, live)
            case ir.Product():
                live |= self.block(statement.left, live) | self.block(statement.right, live)
                self._write(statement.target, live)
                live -= {statement.target}
            case ir.If():
                live = self.block(statement.then, live) | self.block(statement.otherwise, live)
            case ir.For() | ir.While() | ir.Each() | ir.Reduce():
                return self._loop(statement, live)
            case ir.Labelled():
                self._at[statement.label] = live
                return self.block(statement.body, live)
            case ir.Leave():
                return self._at[statement.label]
            case ir.Break() | ir.Continue():
                return self._at[type(statement)]
            case ir.Return():
                live = frozenset()
        return self._operands(statement, live)

    def _operands(self, statement: ir.Statement, live: Live) -> Live:
        operands = walk.operands(statement)
        afters = [after for operand in operands for after in walk.afters(operand)]
        inner = {target for after in afters for target in walk.assigned(after.statements)}
        read = frozenset(filter(_is_array, walk.variables(*operands)))
        before = live | (read - inner)
        for after in reversed(afters):
            before |= self.block(after.statements, before | read) - (inner - live)
        return before

    def _loop(self, loop: ir.For | ir.While | ir.Each | ir.Reduce, after: Live) -> Live:
        outer: dict[object, Live] = {jump: self._at.get(jump, frozenset()) for jump in (ir.Break, ir.Continue)}
        head = self._heads.get(loop, frozenset()) | after
        while True:
            self._at.update({ir.Break: after, ir.Continue: head})
            live = self._operands(loop, head | self.block(loop.body, head))
            if live == head:
                break
            head = live
        self._heads[loop] = head
        self._at.update(outer)
        return head
