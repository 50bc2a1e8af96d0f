"""Replaces each pointer variable by an offset, and by a tag too if it may point into several arrays.

Afterwards an access names its array, its *base*, and an intrinsic's address is `element_address(base, offset)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.analysis.addresses import member_offset
from kernelmacro.compiler.arrays.rewriting import rewritten
from kernelmacro.compiler.autodiff.program.steps import element_type, number_at, number_paths
from kernelmacro.compiler.autodiff.terms import Term, Writer, blank, refusal
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.members import member_address, member_path
from kernelmacro.compiler.operations.table import both, typed
from kernelmacro.model.derivatives import Path, widened
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.layout import layout
from kernelmacro.model.types import I32, ScalarType, Type, VectorType, members


class _Case(NamedTuple):
    condition: ir.Expr  # which need hold only if no earlier case's does
    base: ir.Expr
    offset: Term
    path: Path = ()


def without_pointers(body: ir.Block, address: ScalarType) -> ir.Block:
    return rewritten(body, _Offsets(body, address).statement)


def _is_pointer(value: ir.Expr) -> bool:
    return type(value.type) is ir.Pointer


class _Offsets:
    def __init__(self, body: ir.Block, address: ScalarType) -> None:
        assigned = [each for each in walk.statements(body) if isinstance(each, ir.Assign) and _is_pointer(each.target)]
        self._address = address
        self._bases: dict[ir.Expr, list[ir.Expr]] = {each.target: [] for each in assigned}
        self._offsets = {each.target: ir.Var(f"{each.target.name}_at", address) for each in assigned}
        self._tags = {each.target: ir.Var(f"{each.target.name}_in", I32) for each in assigned}
        self._opened: defaultdict[ir.Expr, set[Type]] = defaultdict(set)  # the arrays whose lanes are seen as an axis
        self._span: Span
        is_growing = True
        while is_growing:
            is_growing = False
            for each in assigned:
                self._span, known = each.span, self._bases[each.target]
                for base in dict.fromkeys(case.base for case in self._cases(each.value) if case.base not in known):
                    known.append(base)
                    is_growing = True
        for statement in walk.statements(body):
            self._span = statement.span
            for node in walk.nodes(*walk.operands(statement)):
                if isinstance(node, ir.Op) and node.name == "reinterpret":
                    list(self._cases(node))

    def _cases(self, pointer: ir.Expr) -> Iterator[_Case]:
        match pointer:
            case ir.Var() if pointer in self._bases:
                for tag, base in enumerate(self._bases[pointer]):
                    is_chosen = (Term(self._tags[pointer]) == tag).expr if self._bases[pointer][1:] else ir.TRUE
                    yield _Case(is_chosen, base, Term(self._offsets[pointer]))
            case ir.Var() | ir.Buffer():
                yield _Case(ir.TRUE, pointer, Term(typed(0, self._address)))
            case ir.Select(condition, one, other):
                test = self._value(condition)
                yield from (case._replace(condition=both(test, case.condition)) for case in self._cases(one))
                yield from self._cases(other)
            case ir.Op("member_address", (whole, _)):
                key = member_path(pointer)[-1]
                yield from (case._replace(path=(*case.path, key)) for case in self._cases(whole))
            case ir.Op("reinterpret", (whole,)):
                yield from (self._flat(case, element_type(pointer)) for case in self._cases(whole))
            case ir.Op("element_address", (start, offset)):
                distance = Term(self._value(offset)).to(self._address)
                for case in self._cases(start):
                    if case.path:  # a run-time lane
                        case = self._flat(case, element_type(start))
                    yield case._replace(offset=case.offset + distance)

    def _flat(self, case: _Case, number: Type) -> _Case:
        """The same address, counted in numbers of that type."""
        whole, size = element_type(case.base), layout(number).itemsize
        is_uniform = all(number_at(whole, path) is number for path in number_paths(whole))
        start = member_offset(whole, case.path)
        if layout(whole).itemsize % size or start % size or not (is_uniform or widened(whole) == whole):
            message = "the vectors or tensors of this struct have no derivative where they are used as arrays"
            raise refusal(self._span, message, "keep them in an array of their own")
        self._opened[case.base].add(number)
        base = ir.Op("reinterpret", (case.base,), ir.Pointer(number, ir.is_writable(case.base)))
        return _Case(case.condition, base, case.offset * (layout(whole).itemsize // size) + start // size)

    def _settled(self, case: _Case) -> _Case:
        """An array's lanes are all reached in one way."""
        part, is_lane = element_type(case.base), False
        for key in case.path:
            part, is_lane = dict(members(part))[key], is_lane or isinstance(part, VectorType)
        return self._flat(case, part) if is_lane and part in self._opened.get(case.base, ()) else case

    def _places(self, load: ir.Load) -> list[tuple[ir.Expr, ir.Load]]:
        pointer = ir.Op("element_address", (load.pointer, load.offset), load.pointer.type)
        cases = (self._settled(case._replace(path=load.path)) for case in self._cases(pointer))
        return [(case.condition, ir.Load(case.base, case.offset.expr, case.path, load.type)) for case in cases]

    def _value(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Load):
            return _chosen([*self._places(expr)], expr.type)
        return walk.map_children(expr, self._value)

    def statement(self, statement: ir.Statement) -> ir.Block:
        writer = Writer(statement.span, self._address)
        self._span = statement.span
        match statement:
            case ir.Assign(_, target, value) if _is_pointer(target):
                cases = list(self._cases(value))
                offset = _chosen([(case.condition, case.offset.expr) for case in cases], self._address)
                if self._bases[target][1:]:
                    tags = [(case.condition, typed(self._bases[target].index(case.base), I32)) for case in cases]
                    offset = writer.copy(offset)
                    writer.set(self._tags[target], _chosen([*tags], I32))
                writer.set(self._offsets[target], offset)
            case ir.Store(span, target, value):
                stored = self._value(value)
                return _branches(span, [(test, [ir.Store(span, at, stored)]) for test, at in self._places(target)])
            case ir.Intrinsic(name="declare_local"):
                return [statement]
            case ir.Intrinsic() | ir.Call():
                return self._call(
                    statement.span, statement.arguments, lambda given: replace(statement, arguments=given)
                )
            case _:
                return [walk.map_operands(statement, self._value)]
        return writer.block

    def _call(
        self, span: Span, left: tuple[ir.Expr, ...], make: Callable[..., ir.Statement], done: tuple[ir.Expr, ...] = ()
    ) -> ir.Block:
        if not left:
            return [make(done)]
        if not _is_pointer(left[0]):
            return self._call(span, left[1:], make, (*done, self._value(left[0])))
        calls = []
        for condition, base, offset, path in map(self._settled, self._cases(left[0])):
            address = member_address(ir.Op("element_address", (base, offset.expr), base.type), path)
            calls.append((condition, self._call(span, left[1:], make, (*done, address))))
        return _branches(span, calls)


def _chosen(choices: list[tuple[ir.Expr, ir.Expr]], of: ScalarType) -> ir.Expr:
    value = choices[-1][1] if choices else blank(of)
    for condition, other in reversed(choices[:-1]):
        value = operations.select(condition, other, value)
    return value


def _branches(span: Span, choices: list[tuple[ir.Expr, ir.Block]]) -> ir.Block:
    block = choices[-1][1] if choices else []
    for condition, other in reversed(choices[:-1]):
        block = [ir.If(span, condition, other, block)]
    return block
