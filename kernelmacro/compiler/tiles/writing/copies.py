"""One thread's share of an operand that `cp.async` fetches. That instruction fills what lies outside with zeros."""

from __future__ import annotations

from kernelmacro.compiler import ir
from kernelmacro.compiler.operations.table import select
from kernelmacro.compiler.tiles.instructions import CHUNK
from kernelmacro.compiler.tiles.integers import Int, as_expr, least, mul, sub
from kernelmacro.compiler.tiles.planning.plan import Copy
from kernelmacro.compiler.tiles.writing.context import address_in
from kernelmacro.compiler.tiles.writing.points import Point, StepWriter
from kernelmacro.model.types import I32, I64, U32


class CopyWriter(StepWriter):
    def _source(self, step: Copy, point: Point) -> tuple[ir.Block, ir.Expr]:
        """The statements that find where a run starts, and that address."""
        load, found = step.last_store.value, dict[ir.Var, ir.Expr]()
        assert isinstance(load, ir.Load)
        source = ir.Var("source", load.pointer.type)
        finding = [*step.body[:-1], ir.Assign(step.span, source, address_in(load.pointer, load.offset))]
        stride, rest = self._values.split(self._values.address(load).offset, step.axes[0].counter)
        if finding[1:] or step.axes[0].counter in self._values.variables(stride) | self._values.variables(rest):
            return self._at(finding, point, found), found[source]
        # Each row then takes one instruction, and no register.
        self._builder.extend(self._at(finding, Point({}, 0), found))
        of = I64 if self._context.plan.kernel.request.wide else I32
        rows = mul(as_expr(self._values.expression(stride, of), I64), as_expr(self._fixed(point, 0), I64))
        return [], address_in(address_in(self._context.opaque(found[source]), rows), self._fixed(point, 1))

    def _write_run(self, points: list[Point]) -> None:
        step, point = self._step, points[0]
        assert isinstance(step, Copy)
        context, array, load = self._context, step.target, step.last_store.value
        assert isinstance(load, ir.Load)
        size: Int = CHUNK
        if not self._has_whole_runs():
            size = mul(least(sub(self._rooms[1], self._fixed(point, 1)), self._run), array.itemsize)
        inside, given = self._is_inside(point, [0, 1]), ir.Var("given", U32)
        with context.when(self._is_in_array(point)):
            finding, source = self._source(step, point)
            if isinstance(source, ir.Var) and finding:
                context.assign(source, self._values.address(load).root)
                context.assign(given, as_expr(0, U32))
                with context.when(inside), context.surviving_faults():
                    self._builder.extend(finding)
                    context.assign(given, as_expr(size, U32))
            else:
                context.assign(given, select(inside, as_expr(size, U32), as_expr(0, U32)))
            to = context.element_address(array, self._offset(array, point, (0, 1)), step.slot)
            context.call("cp_async", to, source, given, constants=[CHUNK])
