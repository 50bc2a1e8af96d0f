"""Finds the sweeps that write a whole array, and lets a product in a loop add straight to such an array."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.polynomials import Polynomial, Values

# For each array of which it is known, the lengths within which its elements are defined. There are none at first.
_Regions: TypeAlias = dict[ir.Expr, list[Polynomial] | None]


@dataclass(frozen=True, slots=True, eq=False)
class Accumulation(ir.Product):
    """Adds the product to what its target holds."""


def _long(axes: tuple[ir.Axis, ...]) -> list[ir.Axis]:
    return [axis for axis in axes if steps.capacity_of(axis) != 1]


def _written(block: ir.Block) -> set[ir.Expr]:
    return {*walk.assigned(block), *(place.pointer for place in steps.stores_in(block))}


def _is_in_step(values: Values, place: ir.Load, sweep: ir.Each) -> bool:
    """Whether the array's axes are the sweep's."""
    axes = _long(sweep.axes)
    found = values.within(sweep.body).axes_of(place, axes)
    return found == tuple(range(len(axes))) and list(steps.dims_of(place.pointer)) == list(map(steps.capacity_of, axes))


class WholeStores:
    """`found` has each sweep whose last statement writes all that is defined of an array."""

    def __init__(self, values: Values, block: ir.Block) -> None:
        self._values = values
        self.found: set[ir.Statement] = set()
        self._block(block, {})

    def _lengths(self, axes: list[ir.Axis]) -> list[Polynomial]:
        return [self._values.polynomial(axis.length) for axis in axes]

    def _forget(self, regions: _Regions, changed: set[ir.Expr]) -> None:
        for array, lengths in list(regions.items()):
            if array in changed or any(not changed.isdisjoint(self._values.variables(each)) for each in lengths or ()):
                del regions[array]

    def _block(self, block: ir.Block, regions: _Regions) -> _Regions:
        for statement in block:
            before = dict(regions)
            self._forget(regions, _written([statement]))
            match statement:
                case ir.Assign(_, target, ir.Op("undefined")):
                    regions[target] = None
                case ir.Assign(_, target, source) if source in before:
                    regions[target] = before[source]
                case ir.Product():
                    regions[statement.target] = self._lengths(_long(statement.axes[:2]))
                case ir.Each(body=[*_, ir.Store(_, place)]) if place.pointer in before:
                    lengths = self._lengths(_long(statement.axes))
                    is_only = [each.pointer for each in steps.stores_in(statement.body)] == [place.pointer]
                    self.found.discard(statement)
                    if (
                        is_only
                        and before[place.pointer] in (None, lengths)
                        and _is_in_step(self._values, place, statement)
                    ):
                        self.found.add(statement)
                        regions[place.pointer] = lengths
                case ir.For() | ir.While() if not steps.jumps_out(statement.body):
                    regions.update(self._loop(statement, before))
                case ir.If() if not walk.afters(statement.condition):
                    one, other = (self._block(arm, dict(before)) for arm in walk.blocks(statement))
                    regions.update(_common(one, other))
                case _:
                    self.found.discard(statement)
                    for inner in steps.blocks_of(statement):
                        self._block(inner, dict(regions))
        return regions

    def _loop(self, loop: ir.For | ir.While, regions: _Regions) -> _Regions:
        self._forget(regions, {each for each in walk.assigned([loop]) if not steps.is_array(each)})
        while (kept := _common(regions, self._block(loop.body, dict(regions)))) != regions:
            regions = kept
        return regions


def _common(one: _Regions, other: _Regions) -> _Regions:
    return {array: lengths for array, lengths in one.items() if array in other and other[array] == lengths}


class Accumulator:
    """Turns `total = term + a @ b` into `total = term`, followed by an Accumulation."""

    def __init__(
        self, values: Values, block: ir.Block, whole: set[ir.Statement], can_add: Callable[[ir.Product], bool]
    ) -> None:
        self._values, self._whole, self._can_add = values, whole, can_add
        self._uses: Counter[ir.Expr] = Counter(node for node in walk.nodes_in(block) if isinstance(node, ir.Var))

    def block(self, block: ir.Block, *, is_in_loop: bool = False) -> ir.Block:
        out: ir.Block = []
        for statement in block:
            loops = is_in_loop or isinstance(statement, ir.For | ir.While)
            statement = steps.with_blocks(statement, lambda inner: self.block(inner, is_in_loop=loops))  # noqa: B023
            is_candidate = is_in_loop and isinstance(statement, ir.Each) and statement in self._whole
            if not (is_candidate and isinstance(statement, ir.Each) and self._fuses(statement, out)):
                out.append(statement)
        return out

    def _fuses(self, sweep: ir.Each, before: ir.Block) -> bool:
        *others, store = sweep.body
        assert isinstance(store, ir.Store)
        target, products = store.target.pointer, list[ir.Product]()
        assert isinstance(target, ir.Var)

        def without_products(value: ir.Expr) -> ir.Expr | None:
            if isinstance(value, ir.Op) and value.name == "add":
                one, other = map(without_products, value.operands)
                return replace(value, operands=(one, other)) if one and other else one or other
            if isinstance(value, ir.Load) and (product := self._product(value, sweep, before)):
                products.append(product)
                return None
            return value

        rest = without_products(store.value)
        if not products or rest is None or len(sweep.axes) != 2:
            return False
        before[:] = [each for each in before if each not in products]
        if not (isinstance(rest, ir.Load) and rest.pointer.type == target.type and not others) or not _is_in_step(
            self._values, rest, sweep
        ):
            before.append(start := replace(sweep, body=[*others, replace(store, value=rest)]))
            self._whole.add(start)
        elif rest.pointer is not target:
            if isinstance(last := before[-1] if before else None, ir.Assign) and last.target is target:
                before.pop()
            before.append(ir.Assign(sweep.span, target, rest.pointer))
        before += (Accumulation(p.span, target, p.axes, p.left, p.right, p.fast_math) for p in products)
        return True

    def _product(self, load: ir.Load, sweep: ir.Each, before: ir.Block) -> ir.Product | None:
        """The product that gave these elements, if nothing else needs them and it can wait until after the sweep."""
        (target,) = (place.pointer for place in steps.stores_in(sweep.body))
        if (
            load.pointer.type != target.type
            or self._uses[load.pointer] != 1
            or not _is_in_step(self._values, load, sweep)
        ):
            return None
        for position, product in reversed(list(enumerate(before))):
            if type(product) is ir.Product and product.target is load.pointer:
                passed = [*before[position + 1 :], sweep]
                is_free = all(map(_is_passable, passed)) and _written(passed).isdisjoint(
                    {product.target, *steps.variables_in([product])}
                )
                return product if is_free and self._can_add(product) else None
        return None


def _is_passable(statement: ir.Statement) -> bool:
    """Whether it changes only variables and arrays."""
    return all(
        steps.is_array(each.target.pointer)
        if isinstance(each, ir.Store)
        else isinstance(each, ir.Assign | ir.Assume | ir.Check | ir.Sweep | ir.Give)
        for each in walk.statements([statement])
    )
