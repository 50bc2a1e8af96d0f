"""A kernel's own function: its arguments, what the host's guards promise of them, and its launch shape."""

from __future__ import annotations

import ast
import operator
import struct
from collections.abc import Sequence
from contextlib import suppress

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir import number_type, walk
from kernelmacro.compiler.lower import promises
from kernelmacro.compiler.lower.calling.notes import describe_bindings
from kernelmacro.compiler.lower.data import over
from kernelmacro.compiler.lower.data.arithmetic import as_int, compute, integer, product
from kernelmacro.compiler.lower.data.coercion import coerce, formula_value
from kernelmacro.compiler.lower.data.constants import lift
from kernelmacro.compiler.lower.flow.structure import simplified
from kernelmacro.compiler.lower.lints import doubts, precision, snapshots
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import CallPath, Frame, Unresolved
from kernelmacro.compiler.lower.state.unit import Unit
from kernelmacro.compiler.lower.storage.addresses import contiguous_strides, to_address
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.identity import Home
from kernelmacro.compiler.lower.values.kinds import Origin, Path, Struct, Tuple, Unknown, Value, Vector, View, is_none
from kernelmacro.compiler.lower.values.leaves import axis_name, leaf_name
from kernelmacro.compiler.lower.values.numbers import is_number
from kernelmacro.compiler.lower.values.types import type_value
from kernelmacro.compiler.ranges import premises
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model import types
from kernelmacro.model.cases import Case
from kernelmacro.model.layout import MAX_ARGUMENT_BYTES, NARROW_LIMIT, WIDE_LIMIT, pack_format
from kernelmacro.model.signature import Parameter
from kernelmacro.model.types import INT, ArrayType, ScalarType, Type, TypeVariable, VectorType


class KernelLowering:
    def __init__(self, unit: Unit) -> None:
        self.unit, self.bindings = unit, unit.request.bindings
        self.case = Case(unit.kernel.signature, self.bindings)
        self.signature = self.case.signature
        self.options = self.case.options(unit.options) if unit.kernel.signature.has_cases else unit.options
        self.frame = Frame(unit, unit.kernel, CallPath(unit.kernel.lint_levels), {})
        self.variables: dict[tuple[str, Path, int], ir.Var] = {}
        self.facts: list[ir.Expr] = []
        self.aligned: tuple[int, ...] = ()
        self.views: list[View] = []
        self.tile: list[int | None] = []

    def lower(self, is_trial: bool) -> ir.Kernel | None:
        """None if the signature or the options hold a mistake. Those of the body are only reported."""
        frame, unit, item, options = self.frame, self.unit, self.unit.kernel, self.options
        try:
            with frame.at(item.span):
                self._bind_signature(is_trial)
                arguments = self._arguments()
            with frame.at(item.options_span):
                block = self._shape(options.block, "block" if unit.in_tiles else "")
                cluster = self._shape(options.cluster, "cluster")
                min_blocks = self._shape((options.min_blocks,), "min_blocks") if options.min_blocks else None
                sizes, indices, index = self._over()
                self._assume_requirement()
                grid = self._grid()
        except Unresolved:
            return None
        unit.set_launch(block, index)
        self._gather_axes()
        frame.run(item.node.body)
        for edge, _ in frame.flow.returns:
            edge.block.append(ir.Return(edge.span))
        body = simplified(frame.block)
        function = ir.Function(item.name, item.span, (*arguments, *indices), (), body, True, item.lint_levels)
        snapshots.report_lost(frame)
        if not frame.flow.is_incomplete:
            unit.diagnostics.errors.extend(doubts.used(function, unit.evidence.doubts))
        facts = tuple(fact for fact in dict.fromkeys(self.facts) if not isinstance(fact, ir.Const))
        return ir.Kernel(
            unit.request,
            function,
            arguments,
            facts,
            sizes,
            indices,
            block,
            cluster,
            min_blocks and min_blocks[0],
            shared=tuple(buffer for buffer in unit.buffers.values() if buffer.space == "shared"),
            grid=grid,
            aligned=self.aligned,
            strides=tuple(variable for (role, *_), variable in self.variables.items() if role == "stride"),
            lengths=tuple(variable for (role, *_), variable in self.variables.items() if role in ("length", "extent")),
            views=tuple(ir.View(arguments.index(v.pointer), v.shape, v.strides) for v in self.views),
            tile=tuple(self.tile),
        )

    def _variable(self, role: str, path: Path, of: ir.ValueType, axis: int = 0, name: str = "") -> ir.Var:
        is_in_index = role in ("value", "length", "extent") and path[0] in over.names_in_index(self.options)
        is_in_index |= role in ("length", "extent") and self.unit.in_tiles
        name = name or leaf_name(str(path[0]), path[1:])
        bound = promises.bound_of(self.unit.request, role, path, axis)
        variable = self.variables[role, path, axis] = ir.Var(name, of, ambient=is_in_index, capacity=bound)
        self.frame.add_parameter(variable, variable)
        return variable

    def _length(self, length: ir.Expr) -> ir.Expr:
        """The length as an `int`, with what the variant promises of it."""
        frame, limit = self.frame, WIDE_LIMIT if self.unit.request.wide else NARROW_LIMIT
        length = operations.convert(frame, length, INT, explicit=True)
        self.facts += compute(frame, operator.ge, length, 0), compute(frame, operator.le, length, limit)
        return length

    def _bind_signature(self, is_trial: bool) -> None:
        item, env = self.unit.kernel, self.frame.flow.env
        self._bind_generics()
        for parameter in sorted(self.signature.parameters, key=lambda p: isinstance(p.type, ArrayType)):
            home = Home("kernel parameter" if parameter.role == "value" else "constant", parameter.name)
            env[parameter.name] = objects.fresh(self._parameter(parameter), home)
        if self.bindings and not is_trial:
            bound = {name: env[name] for name in self.bindings if name in env}
            bound |= {f"len({name})": integer(len(axes)) for name, axes in self.case.axes.items()}
            self.frame.add_note(f"in `{item.name}`{describe_bindings(bound)}")

    def _bind_generics(self) -> None:
        frame = self.frame
        for generic in self.signature.generics:
            name, bound = generic.name, self.bindings.get(generic.name)
            if generic.kind == "extent":
                passed = self._variable("extent", (name,), self.unit.address_type)
                frame.flow.env[name] = self._length(passed) if bound is None else integer(int(bound))
            elif bound is None:
                frame.flow.env[name] = Unknown(compile_time=True)
            else:
                frame.flow.env[name] = type_value(bound) if generic.kind == "type" else integer(int(bound))
                precision.note_type(frame, bound if generic.kind == "type" else None)
        frame.add_generics(frame.flow.env)

    def _gather_axes(self) -> None:
        """The body sees each `*B` as one tuple, and not the extents that stand for it in formulas."""
        env, generics = self.frame.flow.env, self.frame.generics
        for name, axes in self.case.axes.items():
            env[name] = generics[name] = Tuple(tuple(map(env.pop, axes)))

    def _parameter(self, parameter: Parameter) -> Value:
        frame, name = self.frame, parameter.name
        declared = types.substitute(parameter.type, self.bindings) if isinstance(parameter.type, Type) else None
        precision.note_type(frame, declared)
        if parameter.role == "type":
            return frame.flow.env[str(parameter.type)] if isinstance(parameter.type, TypeVariable) else Unknown()
        is_passed = parameter.role == "value"
        passed = self._passed((name,), declared) if is_passed and declared else Unknown(compile_time=True)
        if name not in self.bindings:
            return passed
        fixed = lift(frame, frame.scope.thaw(self.bindings[name]), name)
        is_converted = (isinstance(declared, ScalarType) or is_passed) and self.bindings[name] is not None
        return coerce(frame, fixed, declared, f"`{name}`", truncates=True) if declared and is_converted else fixed

    def _passed(self, path: Path, declared: Type, is_row: bool = False) -> Value:
        frame = self.frame
        if isinstance(declared, TypeVariable):
            return Unknown()
        if isinstance(declared, VectorType) and isinstance(declared.length, str):
            return Unknown(compile_time=True)
        if isinstance(declared, ArrayType):
            array = self._array(path, declared)
            return Unknown(compile_time=True) if self._awaits_binding(declared) else array
        if isinstance(declared, types.EnumType):
            return self._variable("value", path, INT)
        if not isinstance(declared, ScalarType):
            has_rows = isinstance(declared, types.TensorType)
            items = tuple(self._passed((*path, key), member, has_rows) for key, member in types.members(declared))
            if unknowns := [item for item in items if isinstance(item, Unknown)]:
                return Unknown(any(unknown.compile_time for unknown in unknowns))
            if isinstance(declared, types.StructType):
                return Struct(declared, items)
            if isinstance(declared, types.TensorType) and not is_row:
                return coerce(frame, Tuple(items), declared, f"`{path[0]}`")
            return Vector(items) if type(declared) is VectorType else Tuple(items)
        if declared.kind == "c":
            parts = [self._variable("value", (*path, part), types.real_type(declared)) for part in ("real", "imag")]
            return operations.convert(frame, compute(frame, complex, *parts), declared, explicit=True)
        passed = self._variable("value", path, types.F32 if declared.is_narrow_float else declared)
        return operations.convert(frame, passed, declared, explicit=True)

    def _awaits_binding(self, declared: ArrayType) -> bool:
        """Whether one of its lengths will be a constant, once the kernel has its bindings."""
        written = (ast.parse(length, mode="eval") for length in declared.shape if isinstance(length, str))
        names = (node.id for tree in written for node in ast.walk(tree) if isinstance(node, ast.Name))
        return any(self.frame.flow.env.get(name) == Unknown(compile_time=True) for name in names)

    def _array(self, path: Path, declared: ArrayType) -> View:
        frame, address, name = self.frame, self.unit.address_type, ".".join(map(str, path))
        pointer = self._variable("pointer", path, ir.Pointer(declared.element, declared.writable))
        rank, shape = len(declared.shape), []

        def axis_variable(role: str, word: str, axis: int) -> ir.Var:
            return self._variable(role, path, address, axis, leaf_name(pointer.name, (axis_name(word, axis, rank),)))

        for axis, written in enumerate(declared.shape):
            known = None if written is None else self._formula(str(written))
            length = axis_variable("length", "len", axis) if known is None else as_int(frame, known, "a length")
            shape.append(self._length(length))
        if self.unit.request.strided:
            form = self.unit.request.form(path)
            strides = promises.strides_in(form, [axis_variable("stride", "stride", axis) for axis in range(rank)])
            self.facts += promises.multiples(form, declared.element, shape, strides)
        else:
            strides = contiguous_strides(frame, shape, lambda stride: stride)
        for axis in range(0 if self.unit.request.wide else rank - 1):  # the size, and that of each row or plane
            self._length(product(frame, shape[axis:]))
        if self.unit.request.target.traces:
            axes = [leaf for axis in zip(shape, strides, strict=True) for leaf in axis]
            frame.intrinsic("declare_argument", [pointer, *axes], constants=[name])
        origins = frozenset([Origin(name, "argument")])
        self.views.append(View(pointer, tuple(shape), strides, declared.element, declared.writable, origins, name))
        return self.views[-1]

    def _arguments(self) -> tuple[ir.Var, ...]:
        """The variables in the order of the slots. A kernel that is only checked has no complete layout."""
        request, signature = self.unit.request, self.signature
        if any(generic.kind != "extent" and generic.name not in self.bindings for generic in signature.generics):
            return tuple(self.variables.values())
        if any(p.role == "comptime" and p.name not in self.bindings for p in signature.parameters):
            return tuple(self.variables.values())
        layout = request.slots(signature)
        size = struct.calcsize(pack_format(layout))
        if size > MAX_ARGUMENT_BYTES:
            message = f"the parameters take {size:,} bytes, which is past CUDA's limit of {MAX_ARGUMENT_BYTES:,}"
            raise NotUsable(message, "pass the large ones in arrays")
        arguments = tuple(self.variables[slot.role, slot.path, slot.axis] for slot in layout[:-1])
        self.facts += promises.bounds(request, layout, arguments)
        self.aligned = promises.aligned_arguments(request, layout)
        return arguments

    def _formula(self, formula: types.Formula) -> Value | None:
        """The formula over the arguments, as on the host: on Python's numbers. None while a binding is missing."""
        frame = self.frame
        names: Env = {name: value for name, value in frame.flow.env.items() if not isinstance(value, Unknown)}
        for name, given in names.items():
            if is_number(given) and (kind := number_type(given).kind) in "iuf":
                names[name] = operations.convert(frame, given, types.FLOAT if kind == "f" else INT, explicit=True)
        with frame.writing([]) as steps, frame.unchecked(), self.unit.diagnostics.without_lints():
            value = formula_value(frame, formula, names)
        return _without_temporaries(value, steps) if value is not None and is_number(value) else value

    def _shape(self, formulas: Sequence[types.Formula] | None, required: str = "") -> tuple[int, int, int] | None:
        """A launch shape, if it is known at compile time."""
        values = [self._formula(formula) for formula in formulas or ()]
        sizes = [int(v.value) for v in values if isinstance(v, ir.Const) and v.type.is_integer and v.value > 0]
        if not values or len(sizes) != len(values):
            if required and values and None not in values:
                remedy = "use constants or `Comptime` parameters"
                raise NotUsable(f"`{required}` must be positive and known at compile time", remedy)
            return None
        x, y, z = (*sizes, 1, 1)[:3]
        return x, y, z

    def _over(self) -> tuple[tuple[ir.Expr, ...], tuple[ir.Var, ...], Value | None]:
        """The sizes, the variables that count up to them, and what `km.index()` gives."""
        frame, written = self.frame, self.options.over
        if written is None:
            return (), (), None
        axes = over.axes_of(written) or [over.Axis("0", "1", "1")]  # with no axes, there is one point
        sizes, indices = [], []
        points: list[Value] = []
        for number, (axis, tile) in enumerate(zip(axes, self.options.tile or ["None"] * len(axes), strict=True)):
            start, stop, step = (self._bound_of_axis(formula) for formula in axis)
            size = None if tile == "None" else self._tile_size(tile)
            self.tile.append(size if isinstance(size, int) else None)
            counted = over.in_tiles(axis, step, size) if isinstance(size, int) else axis
            count = over.size_of(counted, step if counted is axis else integer(int(counted.step)))
            sizes.append(to_address(frame, self._length(self._bound_of_axis(count))))
            indices.append(ir.Var(f"index{number}" if axes[1:] else "index", self.unit.address_type, ambient=True))
            if isinstance(size, int) and isinstance(step, ir.Const):
                points.append(over.tile(frame, indices[-1], start, stop, step.value, size))
            else:
                points.append(size if isinstance(size, Unknown) else over.point(frame, indices[-1], start, stop, step))
        return (
            tuple(sizes),
            tuple(indices),
            points[0] if isinstance(written, str) else Tuple((*points[: len(written)],)),
        )

    def _tile_size(self, formula: types.Formula) -> int | Unknown | None:
        known = self._formula(formula)
        if known is None or is_none(known):
            return Unknown(compile_time=True) if known is None else None
        if not (isinstance(known, ir.Const) and known.type.is_integer and 0 < known.value <= NARROW_LIMIT):
            message = f"a tile's size must be a positive integer that is known at compile time, and `{formula}` is not"
            raise NotUsable(message, "use constants or `Comptime` parameters")
        return int(known.value)

    def _bound_of_axis(self, formula: types.Formula) -> ir.Expr:
        known = self._formula(formula)
        return ir.Var("unknown", INT) if known is None else as_int(self.frame, known, "a size in `over`")

    def _exact_formula(self, formula: types.Formula) -> ir.Expr | None:
        """The formula, if host and device compute it alike: with no float and no `u64`."""
        known = self._formula(formula)
        if known is None or not is_number(known):
            return None
        used = map(number_type, walk.nodes(known))
        return known if all(each.kind in "iub" and each is not types.U64 for each in used) else None

    def _grid(self) -> tuple[ir.Expr | None, ...]:
        """The declared grid. A formula that only the host can compute is allowed, but gives no fact."""
        if not self.options.grid:
            return ()
        sizes: list[ir.Expr | None] = []
        for axis, formula in enumerate((*self.options.grid, "1", "1")[:3]):
            mark, size = self.unit.diagnostics.mark(), None
            with suppress(NotUsable, Unresolved):
                known = self._exact_formula(formula)
                size = None if known is None else operations.convert(self.frame, known, INT)
            self.unit.diagnostics.rewind(mark)
            if size is not None and not self.unit.request.general:
                self.facts.append(premises.grid_is_within(axis, size))
            sizes.append(size)
        return tuple(sizes)

    def _assume_requirement(self) -> None:
        if self.options.requires is None:
            return
        whole = ast.parse(self.options.requires, mode="eval").body
        for part in whole.values if isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And) else [whole]:
            if (known := self._exact_formula(ast.unparse(part))) is not None:
                self.facts.append(operations.truth(known))


def _without_temporaries(value: ir.Expr, steps: ir.Block) -> ir.Expr:
    """The value as one expression, given the assignments that lowering it made."""
    definitions: dict[ir.Expr, ir.Expr] = {}

    def expand(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.After):
            return _without_temporaries(expand(node.value), [walk.map_operands(s, expand) for s in node.statements])
        return definitions.get(node, node) if isinstance(node, ir.Var) else walk.map_children(node, expand)

    for step in steps:
        if isinstance(step, ir.Assign):
            definitions[step.target] = expand(step.value)
        elif any(walk.blocks(step)) or walk.targets(step):
            remedy = "compute it on the host, and pass it as a parameter"
            raise NotUsable("this is too involved for a launch option", remedy)
    return expand(value)
