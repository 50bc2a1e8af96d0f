"""Shared and local arrays, and vector accesses."""

from __future__ import annotations

import ast
import math
import operator

from kernelmacro import language
from kernelmacro.compiler import ir
from kernelmacro.compiler.ir.host_text import host_can_compute
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.data import elements, positions, structs
from kernelmacro.compiler.lower.data.arithmetic import all_of, as_int, compile_time_int, compute, integer
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage.addresses import (
    address_of,
    address_product,
    contiguous_strides,
    in_range,
    to_address,
)
from kernelmacro.compiler.lower.syntax import keys
from kernelmacro.compiler.lower.values.kinds import NONE, Origin, Place, Tuple, Value, Vector, View
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe, named_type
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.layout import layout
from kernelmacro.model.types import ScalarType, Type, TypeVariable, VectorType

_MOST_LOCAL = 512 * 1024


def _name_for(site: CallSite) -> str:
    """The name that the statement gives to the array, for the generated code."""
    statement = site.frame.statement
    if isinstance(statement, ast.Assign):
        pairs = [(statement.targets[0], statement.value)]
        if isinstance(statement.targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = list(zip(statement.targets[0].elts, statement.value.elts, strict=False))
        for target, value in pairs:
            if value is site.node and isinstance(target, ast.Name):
                return target.id
    return site.name


def _declared(site: CallSite, of: Value, shape: Value) -> tuple[Type, int, tuple[ir.Expr, ...]]:
    """The element type, its size, and the lengths."""
    frame, element = site.frame, named_type(of)
    if element is None:
        raise NotUsable(f"`km.{site.name}` needs a type first, not {describe(of)}", f"write `km.{site.name}(f32, 32)`")
    element = element.sized if isinstance(element, ScalarType) else element
    try:
        itemsize = layout(element).itemsize
    except TypeError as error:
        raise NotUsable(str(error), "use numbers, or a struct of them with its generics given") from None
    written = shape.items if isinstance(shape, Tuple) else (shape,)
    lengths = tuple(frame.saved_leaf(as_int(frame, length, "a length")) for length in written)
    if not lengths or any(isinstance(length, ir.Const) and length.value < 0 for length in lengths):
        raise NotUsable("a shape has at least one length, and none is negative", "use `1` for a single element")
    return element, itemsize, lengths


def _new_array(site: CallSite, pointer: ir.Expr, element: Type, shape: tuple[ir.Expr, ...]) -> View:
    frame, name = site.frame, _name_for(site)
    strides = contiguous_strides(frame, shape, frame.reusable)
    if frame.unit.request.target.traces:
        frame.intrinsic(f"declare_{site.name}", [pointer, *shape], constants=[name])
    origin = Origin(name, "shared" if site.function is language.shared else "local", (*frame.call.chain, frame.span))
    return View(pointer, shape, strides, element, True, frozenset([origin]), name)


@builtin(language.local)
def _local(site: CallSite, of: Value, shape: Value) -> Value:
    frame = site.frame
    element, itemsize, lengths = _declared(site, of, shape)
    count = math.prod(compile_time_int(frame, length, "the shape of `km.local`") for length in lengths)
    if count * itemsize > _MOST_LOCAL:
        message = f"{count * itemsize:,} bytes are past the limit of {_MOST_LOCAL:,} for a thread's local memory"
        raise NotUsable(message, "pass a scratch `MutArray` instead")
    buffer = ir.Buffer(_name_for(site), ir.Pointer(element, writable=True), "local", count)
    return _new_array(site, frame.unit.buffers.setdefault((frame, site.node, element, count), buffer), element, lengths)


@builtin(language.shared)
def _shared(site: CallSite, of: Value, shape: Value) -> Value:
    frame, unit = site.frame, site.frame.unit
    positions.require_blocks(frame, "shared")
    element, _, lengths = _declared(site, of, shape)
    known = map(frame.launch_values.of, lengths)
    at_launch = tuple(length for length in known if length is not None and host_can_compute(length))
    if len(at_launch) != len(lengths):
        message = "the shape of `km.shared` must be known before the launch"
        parts = "constants, extents, scalar parameters and `km.block_dim`"
        raise NotUsable(message, f"build it from {parts}, in names that are assigned once")
    unit.shared_uses.append(frame.span)
    sizes = [int(length.value) if isinstance(length, ir.Const) else 0 for length in at_launch]
    pointer, row = ir.Pointer(element, writable=True), sizes[-1] if sizes[1:] else 0
    buffer = ir.Buffer(_name_for(site), pointer, "shared", math.prod(sizes), row=row, shape=at_launch)
    buffer = unit.buffers.setdefault((frame.call.chain, site.node, element, at_launch), buffer)
    for length in lengths:
        frame.assume(compute(frame, operator.ge, length, 0))
    return _new_array(site, buffer, element, lengths)


def _array(site: CallSite, array: Value, *, writes: bool) -> tuple[View, ScalarType]:
    if not isinstance(array, View):
        remedy = f"pass the array and the index apart, as in `km.{site.name}(a, i, ...)`"
        raise NotUsable(f"`km.{site.name}` needs an array first, not {describe(array)}", remedy)
    if writes:
        elements.require_writable(array)
    if isinstance(array.element, TypeVariable):
        raise Unresolved
    if not isinstance(array.element, ScalarType):
        remedy = "keep them in an array of their own"
        raise NotUsable(f"`km.{site.name}` works on numbers, not `{array.element}`", remedy)
    return array, array.element


def _lanes_in_memory(site: CallSite, array: View, index: Value, length: int) -> list[Place]:
    frame = site.frame
    if len(array.shape) != 1:
        remedy = f"take a row first, as in `{array.name}[i]`"
        raise NotUsable(f"`km.{site.name}` needs an array of one dimension", remedy)
    if length < 1:
        raise NotUsable("a vector has at least one item", "use a length such as 4")
    frame.unit.reserve_statements(length, frame.span)
    written = keys.Index(index, keys.has_leading_minus(site.written(1, "i")))
    first = keys.from_start(frame, written, array.shape[0])
    message = f"{length} elements from index {{0}} are out of bounds for `{array.name}` with length {{1}}"
    ends = [in_range(end, array.shape[0]) for end in (first, compute(frame, operator.add, first, length - 1))]
    frame.check(all_of(ends), "bounds", "IndexError", message, (first, array.shape[0]))
    indices = (to_address(frame, compute(frame, operator.add, first, k)) for k in range(length))
    return [array.at(address_product(index, array.strides[0])) for index in indices]


def _moves_at_once(frame: Frame, array: View) -> bool:
    """A wide access needs adjacent elements, and memory whose address is not kept in registers."""
    adjacent = not array.path and array.strides[0] == integer(1, frame.unit.address_type)
    is_in_memory = all(origin.space in ("argument", "shared") for origin in array.origins)
    return adjacent and is_in_memory and frame.unit.request.target.on_gpu


@builtin(language.load_vector)
def _load_vector(site: CallSite, source: Value, index: Value, length: Value) -> Value:
    frame = site.frame
    array, element = _array(site, source, writes=False)
    lanes = _lanes_in_memory(site, array, index, compile_time_int(frame, length, "a vector's length"))
    if not _moves_at_once(frame, array):
        return Vector(tuple(elements.read(frame, lane) for lane in lanes))
    address = address_of(lanes[0].pointer, lanes[0].offset)
    return Vector(frame.intrinsic("load_vector", [address], [element] * len(lanes), [len(lanes)]))


@builtin(language.store_vector)
def _store_vector(site: CallSite, target: Value, index: Value, vector: Value) -> Value:
    frame = site.frame
    array, element = _array(site, target, writes=True)
    if not isinstance(vector, Vector | Tuple):
        raise NotUsable(f"`km.store_vector` stores a vector, not {describe(vector)}", "make one with `km.Vector(...)`")
    lanes = _lanes_in_memory(site, array, index, len(vector.items))
    converted = structs.make_vector(frame, [vector], VectorType(element, len(lanes)))
    if _moves_at_once(frame, array):
        address = address_of(lanes[0].pointer, lanes[0].offset)
        frame.intrinsic("store_vector", [address, *map(as_number, converted.items)], constants=[len(lanes)])
    else:
        for lane, value in zip(lanes, [frame.saved(item) for item in converted.items], strict=True):
            elements.write(frame, lane, value)
    return NONE
