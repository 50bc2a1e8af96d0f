"""Joins the many small sweeps that going back through array expressions gives.

An array that starts as zeros takes its first term as a store. One that is read once is computed where it is read.
Sweeps over the same points become one, which writes each element once.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.autodiff.pruning import root_of, stored_by
from kernelmacro.compiler.autodiff.storage import ADD
from kernelmacro.compiler.autodiff.terms import Term, is_inexact
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations import equals

_LINEAR = ("add", "subtract", "multiply", "convert")


class _Effects(NamedTuple):
    named: frozenset[ir.Expr]  # variables and arrays
    changed: frozenset[ir.Expr]
    is_plain: bool  # it neither jumps nor meets other threads


class _Use(NamedTuple):
    statement: ir.Statement
    place: ir.Load
    axes: tuple[ir.Axis, ...]  # of the sweeps around it
    is_sure: bool  # nothing else lies around it


def fused(block: ir.Block) -> ir.Block:
    return _Fuser(block).block(block) if any(isinstance(each, ir.Each) for each in walk.statements(block)) else block


def _write(statement: ir.Statement) -> tuple[ir.Load, ir.Expr] | None:
    """The place and the value of a store or of an addition."""
    match statement:
        case ir.Store(_, place, value):
            return place, value
        case ir.Intrinsic(_, _, name, (ir.Load() as place, value)) if name == ADD:
            return place, value
    return None


def _places(statement: ir.Statement) -> list[ir.Load]:
    loads = [node for node in walk.nodes(*walk.operands(statement)) if isinstance(node, ir.Load)]
    return [statement.target, *loads] if isinstance(statement, ir.Store) else loads


def _effects(statement: ir.Statement) -> _Effects:
    inner = list(walk.statements([statement]))
    changed = frozenset(filter(None, (x for each in inner for x in (*walk.targets(each), stored_by(each)))))
    named = (node for node in walk.nodes_in([statement]) if isinstance(node, ir.Var | ir.Buffer))
    is_plain = not any(isinstance(each, ir.Break | ir.Call | ir.Intrinsic) and not _write(each) for each in inner)
    return _Effects(changed.union(named), changed, is_plain)


def _is_straight(statement: ir.Statement) -> bool:
    body = statement.body if isinstance(statement, ir.Each) else []
    return bool(body) and all(_write(x) or (isinstance(x, ir.Assign) and _is_number(x.target)) for x in body)


def _is_number(variable: ir.Var) -> bool:
    return not isinstance(variable.type, ir.ArrayValue) and variable.capacity is None


def _counters(offset: ir.Expr, stride: int = 1) -> list[tuple[int, ir.Expr]]:
    """The terms of a sum, each with its constant factor."""
    match offset:
        case ir.Op("add", (left, right)):
            return [*_counters(left, stride), *_counters(right, stride)]
        case ir.Op("multiply", (left, ir.Const(factor))):
            return _counters(left, stride * int(factor))
        case ir.Op("convert", (inner,)):
            return _counters(inner, stride)
    return [(stride, offset)]


def _axes_of(use: _Use) -> list[ir.Axis] | None:
    """Those of the sweeps, if one runs along each axis of the array value."""
    of = use.place.pointer.type
    assert isinstance(of, ir.ArrayValue)
    lengths, around = [n for n in of.shape if n != 1], {axis.counter: axis for axis in use.axes}
    terms = sorted(_counters(use.place.offset), key=lambda term: -term[0])
    axes = [around[counter] for _, counter in terms if isinstance(counter, ir.Var) and counter in around]
    strides = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
    return axes if [stride for stride, _ in terms] == strides and len(set(axes)) == len(terms) else None


class _Fuser:
    def __init__(self, block: ir.Block) -> None:
        statements = list(walk.statements(block))
        self._writes = Counter(target for each in statements for target in walk.targets(each))
        self._effects = cache(_effects)
        self._integers: dict[ir.Expr, ir.Expr] = {}
        for each in statements:
            if isinstance(each, ir.Assign) and self._writes[each.target] == 1 and not is_inexact(each.target.type):
                nodes = walk.nodes(each.value)
                if not any(isinstance(x, ir.Load) or (isinstance(x, ir.Var) and self._writes[x] > 1) for x in nodes):
                    self._integers[each.target] = each.value

    def _expanded(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Var):
            return self._expanded(self._integers[value]) if value in self._integers else value
        return walk.map_children(value, self._expanded)

    def block(self, block: ir.Block) -> ir.Block:
        block = [walk.map_blocks(each, self.block) for each in block]
        for start in [each for each in block if isinstance(each, ir.Assign) and self._is_new_array(each)]:
            self._without_zeros(block, start.target)
            self._computed_where_read(block, start.target)
        for sweep in range(len(block)):
            self._join_with_later(block, sweep)
        return [each for each in block if not isinstance(each, ir.Each) or each.body]

    def _is_new_array(self, start: ir.Assign) -> bool:
        is_blank = isinstance(start.value, ir.Op) and isinstance(start.target.type, ir.ArrayValue)
        return is_blank and self._writes[start.target] == 1

    def _users(self, block: ir.Block, array: ir.Var) -> list[int]:
        """The positions of the statements that name the array, after the one that makes it."""
        return [at for at, each in enumerate(block) if array in self._effects(each).named][1:]

    def _uses(
        self, block: ir.Block, array: ir.Var, axes: tuple[ir.Axis, ...] = (), is_sure: bool = True
    ) -> Iterator[_Use | None]:
        """None stands for a use of the whole array."""
        for each in (each for each in block if array in self._effects(each).named):
            places = [place for place in _places(each) if place.pointer is array]
            yield from (_Use(each, place, axes, is_sure) for place in places)
            if walk.variables(*walk.operands(each)).count(array) > len(places):
                yield None
            for side, inner in enumerate(walk.blocks(each)):
                own = each.axes if isinstance(each, ir.Sweep) else ()
                own = (own[side], own[2]) if isinstance(each, ir.Product) else own
                yield from self._uses(inner, array, (*axes, *own), is_sure and isinstance(each, ir.Sweep))

    def _region(self, use: _Use | None) -> list[ir.Expr] | None:
        axes = use and _axes_of(use)
        return None if axes is None else [self._expanded(axis.length) for axis in axes]

    def _only_write(self, sweep: ir.Statement, array: ir.Var) -> _Use | None:
        """If all that the sweep does with the array is to write one element at each of its points."""
        use, *others = self._uses([sweep], array)
        if others or not (use and use.is_sure and isinstance(sweep, ir.Each) and stored_by(use.statement) is array):
            return None
        return use if len(_axes_of(use) or ()) == len(use.axes) else None

    def _stay_within(self, block: ir.Block, first: _Use, array: ir.Var) -> bool:
        """Whether the statements use only the elements that the first use does."""
        region = self._region(first) or []
        changed = frozenset[ir.Expr]().union(*(self._effects(each).changed for each in block))
        is_steady = changed.isdisjoint(walk.variables(*region))
        return is_steady and all(self._region(use) == region for use in self._uses(block, array))

    def _without_zeros(self, block: ir.Block, array: ir.Var) -> None:
        match [block[at] for at in self._users(block, array)[:2]]:
            case [ir.Each(body=[ir.Store(_, _, zero)]) as fill, sweep] if equals(zero, 0):
                use = self._only_write(fill, array) and self._only_write(sweep, array)
            case _:
                return
        if use and (written := _write(use.statement)):
            store = ir.Store(use.statement.span, use.place, Term(written[1]).to(use.place.type).expr)
            at = block.index(sweep)
            (block[at],) = _with([sweep], use.statement, [store])
            if self._stay_within(block[at:], use, array):
                block.remove(fill)

    def _computed_where_read(self, block: ir.Block, array: ir.Var) -> None:
        first, *later = self._users(block, array) or [0]
        if not (later and _is_straight(sweep := block[first]) and isinstance(sweep, ir.Each)):
            return
        *opening, last = sweep.body
        made, effects, rest = self._only_write(sweep, array), self._effects(sweep), block[first + 1 : later[-1] + 1]
        if not (made and made.statement is last and isinstance(last, ir.Store)) or any(map(_write, opening)):
            return
        uses = [use for use in self._uses(rest, array) if use]
        is_copy = all(isinstance(each, ir.Assign) and isinstance(each.value, ir.Load) for each in opening[:1])
        is_copy &= not opening[1:] and isinstance(last.value, ir.Var | ir.Load)
        is_once = len(uses) == 1 and uses[0].is_sure and len(uses[0].axes) == len(sweep.axes)
        sources = [x for x in effects.named - {array} if getattr(x.type, "count", 0) >= getattr(array.type, "count", 0)]
        is_steady = all((found := self._effects(x)).is_plain and found.changed.isdisjoint(effects.named) for x in rest)
        if not ((is_copy or (is_once and not sources[1:])) and is_steady and self._stay_within(rest, made, array)):
            return

        def reading(statement: ir.Statement) -> ir.Block:
            before: ir.Block = []
            for use in (use for use in uses if use.statement is statement):
                pairs = zip(_axes_of(made) or (), _axes_of(use) or (), strict=True)
                own = {target: replace(target) for target in walk.assigned(opening)}
                counters = {old.counter: new.counter for old, new in pairs}
                *steps, store = substituted(sweep.body, {**own, **counters})
                assert isinstance(store, ir.Store)
                before += [*steps, ir.Assign(store.span, held := ir.Var("t", use.place.type, True), store.value)]
                statement = walk.map_operands(statement, lambda x, old=use.place, new=held: _replaced(x, old, new))  # type: ignore[misc]
            return [*before, statement]

        for statement in dict.fromkeys(use.statement for use in uses):
            block[:] = _with(block, statement, reading(statement))
        block.remove(sweep)
        block[:] = [each for each in block if array not in walk.targets(each)]

    def _join_with_later(self, block: ir.Block, at: int) -> None:
        if not (_is_straight(first := block[at]) and isinstance(first, ir.Each)):
            return
        named, changed, _ = self._effects(first)
        for position, other in enumerate(block[at + 1 :], at + 1):
            effects = self._effects(other)
            is_related = not (changed.isdisjoint(effects.named) and named.isdisjoint(effects.changed))
            if is_related and _is_straight(other) and isinstance(other, ir.Each) and (both := self._both(first, other)):
                block[at], block[position] = replace(first, body=[]), both
            if is_related or not effects.is_plain:
                return

    def _both(self, first: ir.Each, second: ir.Each) -> ir.Each | None:
        """One sweep, if what one writes of an array is used only at the same point."""
        lengths = [[self._expanded(axis.length) for axis in each.axes] for each in (first, second)]
        if lengths[0] != lengths[1]:
            return None
        counters = {old.counter: new.counter for old, new in zip(first.axes, second.axes, strict=True)}
        body = [*substituted(first.body, counters), *second.body]
        self._integers.update(counters.items())
        one, other = self._effects(first), self._effects(second)
        for root in (one.changed & other.named) | (one.named & other.changed):
            places = [place for each in body for place in _places(each) if root_of(place) is root]
            offsets = {(place.pointer, place.path, self._expanded(place.offset)) for place in places}
            nodes = walk.nodes(*(offset for *_, offset in offsets))
            is_linear = all(isinstance(x, ir.Var | ir.Const) or getattr(x, "name", "") in _LINEAR for x in nodes)
            is_own = walk.assigned(body).isdisjoint(nodes) and set(counters.values()).issubset(nodes)
            is_stored = any(isinstance(each, ir.Store) and stored_by(each) is root for each in body)
            are_sums = not is_stored and len(places) == sum(stored_by(each) is root for each in body)
            is_apart = is_stored or isinstance(root.type, ir.ArrayValue)
            if not places or not (are_sums or (len(offsets) == 1 and is_linear and is_own and is_apart)):
                self._integers = {name: value for name, value in self._integers.items() if name not in counters}
                return None
        return replace(second, body=self._with_one_write(body))

    def _with_one_write(self, body: ir.Block) -> ir.Block:
        """A write waits for a later addition to the same element."""
        out: ir.Block = []
        for statement in body:
            root, added = stored_by(statement), _write(statement)
            before = next((each for each in reversed(out) if root in self._effects(each).named), None)
            earlier = before and _write(before)
            if before and earlier and added and isinstance(statement, ir.Intrinsic):
                (place, one), (other_place, other) = earlier, added
                is_same = self._expanded(place) == self._expanded(other_place) and one.type is other.type is place.type
                if is_same and root not in walk.nodes(other):
                    out[out.index(before)] = ir.Assign(before.span, held := ir.Var("t", one.type, True), one)
                    total = (Term(held) + other).expr
                    is_store = isinstance(before, ir.Store)
                    statement = (
                        ir.Store(statement.span, place, total)
                        if is_store
                        else replace(statement, arguments=(place, total))
                    )
            out.append(statement)
        return out


def _replaced(value: ir.Expr, old: ir.Expr, new: ir.Expr) -> ir.Expr:
    return new if value == old else walk.map_children(value, lambda child: _replaced(child, old, new))


def _with(block: ir.Block, old: ir.Statement, new: ir.Block) -> ir.Block:
    """Only the statements around the old one are made anew."""
    out: ir.Block = []
    for each in block:
        is_around = each is not old and old in walk.statements([each])
        out += (
            new if each is old else [walk.map_blocks(each, lambda inner: _with(inner, old, new)) if is_around else each]
        )
    return out
