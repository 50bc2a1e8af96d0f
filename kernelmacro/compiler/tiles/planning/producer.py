"""Gives the copies of a kernel to the copy engine, which one more thread drives.

That producer follows the tile's scalar statements too, and runs ahead as far as there are free slots. So no branch may
depend on what only the others know.
"""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.host_text import host_can_compute, host_text
from kernelmacro.compiler.operations.table import both
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import add, as_expr, less, plain
from kernelmacro.compiler.tiles.planning.operands import closed
from kernelmacro.compiler.tiles.planning.plan import (
    Box,
    Copy,
    Drain,
    Excess,
    Fetch,
    Plan,
    Release,
    Ring,
    new_barriers,
    products_in,
)
from kernelmacro.compiler.tiles.polynomials import Polynomial, Values, summed
from kernelmacro.model.types import I32, U8

_MOST_AXES, _LONGEST_BOX = 5, 256
_JUMPS = ir.Break | ir.Continue | ir.Leave | ir.Return


class Knowledge:
    """Which statements the producer can follow."""

    def __init__(self, values: Values, block: ir.Block) -> None:
        self._values, self._unknown = values, set[ir.Var]()
        count = -1
        while count != (count := len(self._unknown)):
            hidden = [each for each in steps.outer_statements(block) if not self.follows(each)]
            self._unknown |= walk.assigned([each for each in hidden if not isinstance(each, steps.Node)])
        stops = any(
            isinstance(each, ir.Check) or steps.checks_for_others(each) for each in steps.outer_statements(hidden)
        )
        hidden = [each for each in hidden if not steps.is_leaf(each)]
        self.is_enough = not stops and not steps.jumps_out(hidden)

    def knows(self, *values: ir.Expr) -> bool:
        return not any(
            node in self._unknown
            if isinstance(node, ir.Var)
            else isinstance(node, steps.TileArray)
            or (isinstance(node, ir.Load) and not self._values.is_read_only(node.pointer))
            for node in walk.nodes(*values)
        )

    def follows(self, statement: ir.Statement) -> bool:
        return not steps.is_leaf(statement) and self.knows(*walk.operands(statement))

    def own_part(self, block: ir.Block) -> ir.Block:
        kept = (each for each in block if isinstance(each, Fetch) or self.follows(each))
        return [steps.with_blocks(each, self.own_part) for each in kept]


def with_fetches(plan: Plan, block: ir.Block, stages: int, *, repeats: bool) -> ir.Block:
    """`repeats` says that a block runs several tiles."""
    knowledge = Knowledge(plan.values, block)
    if plan.kernel.request.wide or not knowledge.is_enough:
        return block
    block = _Fetcher(plan, knowledge, stages).block(block, min(stages, 2) if repeats else 1)
    if plan.rings and any(
        steps.is_leaf(each) and steps.has([each], ir.Check) for each in steps.outer_statements(block)
    ):
        plan.stop = new_barriers("stop", 1)
    return block


def producers_part(plan: Plan, block: ir.Block) -> ir.Block:
    return substituted(Knowledge(plan.values, block).own_part(block), {})


class _Fetcher:
    def __init__(self, plan: Plan, knowledge: Knowledge, stages: int) -> None:
        self._plan, self._values, self._knowledge, self._stages = plan, plan.values, knowledge, stages

    def block(self, block: ir.Block, stages: int, *, is_one_ring: bool = False) -> ir.Block:
        out = [new for statement in block for new in self._inside(statement, stages)]
        boxes = {
            each: box for at, each in enumerate(out) if isinstance(each, Copy) and (box := self._box(each, out[at:]))
        }
        groups: list[list[Copy]] = []
        is_open = False
        for statement in out:
            if isinstance(statement, Copy) and statement in boxes:
                groups += [] if is_open else [[]]
                groups[-1].append(statement)
            is_open = statement in boxes or (is_open and (is_one_ring or isinstance(statement, ir.Assign)))
        for group in groups:
            ring, span = Ring(stages, barriers=new_barriers("barriers", 2 * stages)), group[0].span
            self._plan.rings |= {copy.target: ring for copy in group}
            out.insert(_last_use(out, group) + 1, Release(span, (), [], ring=ring))
            out[out.index(group[0])] = Fetch(span, (), [], ring=ring, boxes=tuple(boxes[copy] for copy in group))
            out = [each for each in out if each not in group]
        return out

    def _inside(self, statement: ir.Statement, stages: int) -> ir.Block:
        if not self._knowledge.follows(statement):
            return [statement]
        if not isinstance(statement, ir.For | ir.While):
            return [steps.with_blocks(statement, lambda inner: self.block(inner, stages))]
        only_multiplies = all(_is_part_of_a_product(self._values, each) for each in statement.body)
        body = self.block(statement.body, self._stages, is_one_ring=only_multiplies)
        statement = (
            replace(statement, body=body, unroll=statement.unroll or 1)
            if isinstance(statement, ir.For) and steps.has(body, Fetch)
            else replace(statement, body=body)
        )
        releases = [each for each in body if isinstance(each, Release)]
        if not only_multiplies or self._stages < 2 or len(releases) != 1 or steps.has(body, Copy):
            return [statement]
        # Its products run on while the next iteration starts its own.
        products, ring, span = products_in(body), releases[0].ring, statement.span
        body = [replace(each, waits=False) if isinstance(each, steps.Multiply) else each for each in body]
        body = [*(each for each in body if each is not releases[0]), replace(releases[0], running=len(products))]
        sums = tuple(dict.fromkeys(each.target for each in products))
        start = ir.Assign(span, ring.previous, as_expr(-1))
        return [start, replace(statement, body=body), Drain(span, (), [], ring=ring, sums=sums)]

    def _box(self, copy: Copy, rest: ir.Block) -> Box | None:
        array, kernel = copy.target, self._plan.kernel
        users = [each for each in products_in(rest) if array in each.operands]
        is_for_wgmma = users and all(each.form.feature == "wgmma" for each in users)
        if not is_for_wgmma or steps.jumps_out(rest[: _last_use(rest, [copy]) + 1]) or len(copy.body) > 1:
            return None
        load = closed(self._values, copy).last_store.value
        assert isinstance(load, ir.Load)
        root, offset = self._values.address(load)
        source = next((each for each in kernel.views if kernel.arguments[each.pointer] is root), None)
        if (
            source is None
            or not (found := self._corner(source, offset, copy.axes))
            or not self._knowledge.knows(*walk.children(load))
        ):
            return None
        order, starts = found
        if len(order) > _MOST_AXES or not all(map(host_can_compute, source.shape)):
            return None
        height, _ = steps.dims_of(array)
        rows = max(count for count in range(8, _LONGEST_BOX + 1, 8) if height % count == 0)
        shape, strides = (
            ", ".join(host_text(parts[axis], kernel.arguments) for axis in order)
            for parts in (source.shape, source.strides)
        )
        box = (*[1] * (len(order) - 2), rows, array.panels.span // array.itemsize)
        text = f"arguments[{source.pointer}], ({shape}), ({strides})"
        described = ir.TensorMap(text, array.itemsize, box, array.panels.span)
        tensor_map = self._plan.tensor_maps.setdefault(described, ir.Var(f"{root.name}_map", ir.Pointer(U8, False)))  # type: ignore[union-attr]
        summed_over = {
            int(not each.transposed[side]) for each in users for side in (0, 1) if each.operands[side] is array
        }
        excesses = (
            self._excess(copy, axis, starts[axis - 2], source.shape[order[axis - 2]]) for axis in sorted(summed_over)
        )
        corner = tuple(self._values.expression(start, I32) for start in starts)
        return Box(array, tensor_map, corner, rows, tuple(filter(None, excesses)))

    def _corner(
        self, source: ir.View, offset: Polynomial, axes: tuple[ir.Axis, ...]
    ) -> tuple[list[int], list[Polynomial]] | None:
        """The argument's axes, ending with those of the copy, and the first index along each."""
        values, indices = self._values, {}
        for axis, stride in enumerate(source.strides):
            if not isinstance(stride, ir.Const):
                indices[axis], offset = values.split(offset, stride)
        indices |= {axis: offset for axis, stride in enumerate(source.strides) if plain(stride) == 1}
        own = []
        for counter in steps.counters(axes):
            along = [axis for axis, index in indices.items() if counter in values.variables(index)]
            if len(along) != 1 or along[0] in own:
                return None
            factor, indices[along[0]] = values.split(indices[along[0]], counter)
            if factor != {(): 1} or counter in values.variables(indices[along[0]]):
                return None
            own += along
        if len(indices) != len(source.strides) or plain(source.strides[own[1]]) != 1:
            return None
        order = [*(axis for axis in sorted(indices) if axis not in own), *own]
        return order, [indices[axis] for axis in order]

    def _excess(self, copy: Copy, axis: int, start: Polynomial, extent: ir.Expr) -> Excess | None:
        """The copy engine itself puts zeros past the argument's end."""
        values, (_, length, size) = self._values, copy.axes[axis]
        length = values.expanded(length)
        is_least = isinstance(length, ir.Op) and length.name == "minimum"
        harmless = [{(): size}, summed(values.polynomial(extent), start, -1)]
        if all(values.polynomial(each) in harmless for each in (walk.children(length) if is_least else [length])):
            return None
        ends_early = less(add(values.expression(start, I32), length), as_expr(extent))
        return Excess(axis, length, both(less(length, size or 0), ends_early))


def _last_use(block: ir.Block, copies: list[Copy]) -> int:
    arrays = {copy.target for copy in copies}
    return max(at for at, each in enumerate(block) if not arrays.isdisjoint(steps.arrays_in([each])))


def _is_part_of_a_product(values: Values, statement: ir.Statement) -> bool:
    if isinstance(statement, steps.Multiply):
        return statement.form.feature == "wgmma" and statement.adds and not statement.operands[0].is_packed
    if isinstance(statement, Copy):
        return values.is_stable(*walk.nodes_in([ir.Give(statement.span, statement.last_store.value)]))
    return isinstance(statement, ir.Assign) and values.is_stable(statement.value)
