"""Values of the type `Tensor`, and the numbers of vectors and tensors in memory, seen as arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.addresses import member_offset
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import address_of, address_product
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import Aggregate, AnyArray, Place, Struct, Tensor, Tuple, Value, View
from kernelmacro.compiler.operations.table import typed
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.layout import layout
from kernelmacro.model.types import INT, ScalarType, TensorType, TupleType, Type, VectorType, members


def lengths_of(of: VectorType) -> tuple[ir.Const, ...]:
    return tuple(ir.Const(length, INT) for length in layout(of).shape)


def made_of(frame: Frame, numbers: Sequence[ir.Expr], of: TensorType) -> Tensor:
    return sweeps.tensor(frame, frame.holding(numbers, of), lengths_of(of))


def loaded(frame: Frame, place: Place) -> Tensor:
    """As `objects.element` gives a struct."""
    assert isinstance(place.type, TensorType)
    held = sweeps.tensor(frame, frame.load_tensor(place), lengths_of(place.type))
    return replace(held, identity=objects.identity_at(place), place=place)


def numbers_of(frame: Frame, array: AnyArray) -> list[ir.Expr]:
    """In C order, and as they are now. The shape is a constant."""
    points = np.ndindex(tuple(count.constant or 0 for count in sweeps.lengths_of(frame, array)))
    return [frame.saved_leaf(sweeps.element(frame, array, [ir.Const(k, INT) for k in point])) for point in points]


def map_numbers(frame: Frame, value: Value, change: Callable[[ir.Expr], ir.Expr], of: Type | None = None) -> Value:
    """The value with each number changed, among them those of a struct's tensors."""
    if isinstance(value, AnyArray):
        if not isinstance(of, TensorType):
            raise NotUsable("threads cannot exchange an array", "put it in a struct's `Tensor` field, or pass an index")
        return made_of(frame, [change(number) for number in numbers_of(frame, value)], of)
    if not isinstance(value, Aggregate):
        return change(value) if isinstance(value, ir.Expr) else value
    of = value.type if isinstance(value, Struct) else of
    known = dict(enumerate(member for _, member in members(of))) if of else {}
    return replace(value, items=tuple(map_numbers(frame, v, change, known.get(n)) for n, v in enumerate(value.items)))


def own_copy(frame: Frame, value: Value, of: Type | None = None, *, only_views: bool = False) -> Value:
    """The value with a new array in each field of the type `Tensor`."""
    if isinstance(value, AnyArray):
        is_kept = not isinstance(of, TensorType) or (only_views and isinstance(value, Tensor))
        return value if is_kept else sweeps.held(frame, value)
    if not isinstance(value, Struct | Tuple):
        return value
    of = value.type if isinstance(value, Struct) else of if isinstance(of, TupleType) else None
    known = dict(enumerate(member for _, member in members(of))) if of else {}
    items = (own_copy(frame, item, known.get(n), only_views=only_views) for n, item in enumerate(value.items))
    return replace(value, items=tuple(items))


def in_memory(frame: Frame, value: Value) -> Value:
    """A tensor that lies in an array's element is a view, as in NumPy. Any other value is left as it is."""
    place = objects.as_place(value)
    if not (isinstance(place, Place) and isinstance(place.type, TensorType)):
        return value
    name = ".".join([f"{place.name}[...]", *(key for key in place.path if isinstance(key, str))])
    pointer = address_of(place.pointer, place.offset)
    return opened(frame, View(pointer, (), (), place.type, place.writable, place.origins, name, place.path))


def has_lanes(value: Value) -> bool:
    return isinstance(value, View) and isinstance(value.element, VectorType)


def as_numbers(frame: Frame, value: Value) -> Value:
    """An array of vectors or tensors as the array with more axes that it is. Any other value is left as it is."""
    return opened(frame, value) if isinstance(value, View) and has_lanes(value) else value


def opened(frame: Frame, view: View) -> View:
    of, whole, address = view.element, view.pointer.type, frame.unit.address_type
    assert isinstance(of, VectorType) and isinstance(whole, ir.Pointer)
    number = of.number if isinstance(of, TensorType) else of.element
    if not isinstance(number, ScalarType):
        raise Unresolved
    size, shape = number.dtype.itemsize, layout(of).shape
    start, ragged_start = divmod(member_offset(whole.element, view.path), size)
    step, ragged_step = divmod(layout(whole.element).itemsize, size)
    if ragged_start or (ragged_step and view.shape):
        message = f"the numbers of `{view.name}` do not lie at multiples of their size"
        raise NotUsable(message, f"put that field first, and make the struct's size a multiple of {size} bytes")
    first = ir.Op("reinterpret", (view.pointer,), ir.Pointer(number.sized, whole.writable))
    strides = [frame.reusable(address_product(stride, typed(step, address))) for stride in view.strides]
    strides += (typed(math.prod(shape[axis + 1 :]), address) for axis in range(len(shape)))
    pointer, lengths = address_of(first, typed(start, address)), (*view.shape, *lengths_of(of))
    return View(
        pointer, lengths, tuple(strides), number.sized, view.writable, view.origins, view.name, within=view.path
    )
