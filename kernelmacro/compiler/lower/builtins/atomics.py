"""The atomics. On a vector or a row, each lane is an atomic of its own."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from kernelmacro import language
from kernelmacro.compiler import ir
from kernelmacro.compiler.ir.intrinsics import TABLE, Effect
from kernelmacro.compiler.ir.members import member_address
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.data import elements, fields, series
from kernelmacro.compiler.lower.data.arithmetic import any_of, compute, integer
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.storage.addresses import address_of, to_address
from kernelmacro.compiler.lower.syntax import array_indexing, keys, subscripts
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import NONE, Place, Static, Struct, Tuple, Unknown, Value, Vector, View
from kernelmacro.compiler.lower.values.leaves import origins_of
from kernelmacro.compiler.lower.values.numbers import as_number, is_scalar
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.compiler.operations import select
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import I32, INT, EnumType, ScalarType, StructType, Type, TypeVariable, VectorType, members

_LONGEST_UNROLLED = 16


@builtin(*(getattr(language, name) for name, row in TABLE.items() if row.effects & Effect.ATOMIC))
def _atomic(site: CallSite, target: Value, index: Value, *operands: Value) -> Value:
    frame, writes = site.frame, Effect.WRITES in TABLE[site.name].effects
    whole = objects.as_place(target)
    if not isinstance(whole, View | Place):
        remedy = f"pass the array and the index apart, as in `km.{site.name}(a, i, ...)`"
        remedy += f" or `km.{site.name}(a.field, i, ...)`" if isinstance(whole, Struct) else ""
        raise NotUsable(f"`km.{site.name}` needs an array first, not {describe(whole)}", remedy)
    if writes:
        elements.require_writable(whole)
    if any(origin.space in ("local", "table") for origin in whole.origins):
        remedy = "index it in the ordinary way"
        raise NotUsable(f"no other thread can write `{whole.name}`, so it has no atomics", remedy)
    part, lane = _selected(frame, whole, keys.key_of(frame, index, site.written(1, "index")))
    number, rank = _number_type(site, _element(part)), _rank(part) - (lane is not None)
    if rank and site.function is language.atomic_cas:
        raise NotUsable("`km.atomic_cas` works on one number, and this selects several", "give an index for each axis")
    if any(_depth(frame, value) > rank for value in operands):
        message = f"the value has more axes than the part of `{part.name}` that it updates"
        raise NotUsable(message, "index the value, or add up its items first")
    is_statement = isinstance(frame.statement, ast.Expr) and frame.statement.value is site.node
    update = _Update(site, number, gives_old=bool(TABLE[site.name].results) and not is_statement)
    if rank:  # an operand may be read from a lane that is updated before its own
        part = _saved(frame, part)
        operands = tuple(_read_first(frame, part, frame.saved(value)) for value in operands)
    old = update.apply(part, operands) if lane is None else update.on_number(part, operands, lane)
    for written in _numbers_in(part) if writes else ():
        changes.note_store(frame, written, Tuple(operands))
    return old


def _selected(frame: Frame, whole: View | Place, key: keys.Key) -> tuple[View | Place, ir.Expr | None]:
    """What the index selects. After an element's own indices may come a field's name, or a vector's lane."""
    axes = len(whole.shape) if isinstance(whole, View) else 0
    if isinstance(whole, View):
        if isinstance(whole.element, TypeVariable):
            raise Unresolved
        is_plain = not any(isinstance(each, keys.Index) and (each.is_(None) or each.is_(...)) for each in key)
        if len(key) <= axes or not (is_plain and members(whole.element)):
            return _indexed(frame, whole, key), None
        whole = _indexed(frame, whole, key[:axes])
    match whole, key[axes:]:
        case Place() as place, [keys.Index(Static(str(name)))]:
            field = tensors.in_memory(frame, elements.member(place, fields.required_key(place.type, name)))
            assert isinstance(field, View | Place)
            return field, None
        case Place(type=VectorType(length=int(length))), lane:
            return whole, subscripts.sequence_position(frame, length, lane)
    raise NotUsable(f"this is not the name of a field of `{whole.name}`", f'pass `{whole.name}["field"]` as the array')


def _indexed(frame: Frame, array: View, key: keys.Key) -> View | Place:
    if array_indexing.has_arrays(key):
        raise NotUsable("an atomic takes single indices, not arrays of them", "write `np.add.at(a, indices, v)`")
    part = array_indexing.sliced(frame, array, key)
    assert isinstance(part, View | Place)
    return part.at(integer(0)) if isinstance(part, View) and not part.shape else part


def _saved(frame: Frame, part: View | Place) -> View | Place:
    saved = frame.saved(part)
    assert isinstance(saved, View | Place)
    return saved


def _element(part: View | Place) -> Type:
    return part.element if isinstance(part, View) else part.type


def _rank(part: View | Place) -> int:
    return (len(part.shape) if isinstance(part, View) else 0) + isinstance(_element(part), VectorType)


def _numbers_in(part: View | Place) -> list[Place]:
    """The places of the numbers in its first element, which stand for those of every element."""
    place = part.at(integer(0)) if isinstance(part, View) else part
    return [elements.member(place, lane) for lane, _ in members(place.type)] or [place]


def _number_type(site: CallSite, element: Type) -> ScalarType:
    stored = element.element if isinstance(element, VectorType) else element
    if isinstance(stored, TypeVariable):
        raise Unresolved
    number, kinds = INT if isinstance(stored, EnumType) else stored, TABLE[site.name].kinds
    if not isinstance(number, ScalarType):
        field = number.fields[0][0] if isinstance(number, StructType) else "f0"
        remedy = f'name a field, as in `km.{site.name}(a["{field}"], ...)`'
        raise NotUsable(f"`km.{site.name}` works on numbers and vectors, not `{number}`", remedy)
    is_sum = "c" in kinds
    if number.kind not in kinds or (number.bits < 32 and not (is_sum and number.is_narrow_float)):
        others = ", and on floats and complex numbers" if is_sum else " and floats" * ("f" in kinds)
        message = f"`km.{site.name}` works on 32- and 64-bit integers{others}, not `{number}`"
        raise NotUsable(message, "use an array of one of those")
    return number if isinstance(stored, EnumType) else number.sized


def _depth(frame: Frame, value: Value) -> int:
    """The number of axes of an operand."""
    if isinstance(value, Unknown):
        raise Unresolved
    if is_scalar(value) or isinstance(value, Static | Struct):
        return 0
    if isinstance(value, Tuple | Vector):
        return 1 + max((_depth(frame, item) for item in value.items), default=0)
    with frame.writing([]):
        series.length(frame, value)  # which refuses what is no sequence
        return 1 + _depth(frame, series.item(frame, value, integer(0)))


def _read_first(frame: Frame, part: View | Place, value: Value) -> Value:
    """The operand, in a form that the updates do not change."""
    origins = origins_of(value)
    may_alias = frame.unit.options.may_alias and any(origin.space == "argument" for origin in origins)
    if not (origins & part.origins or may_alias):
        return value
    if isinstance(value, View) and isinstance(part, View):
        if not changes.writing(frame, part.origins, part.path).overlaps(value):
            return value
        is_short = all(isinstance(length, ir.Const) and length.value <= _LONGEST_UNROLLED for length in value.shape)
        if not is_short and _rank(value) - len(value.shape) == _rank(part) - len(part.shape):
            _check_order(frame, part, value)
            return value
    if not isinstance(series.length(frame, value), ir.Const):
        message = f"the value may overlap the part of `{part.name}` that is updated"
        raise NotUsable(message, "write a loop, with an atomic for each element")
    return Tuple(tuple(_read_first(frame, part, frame.saved(item)) for item in series.unpacked(frame, value)))


def _check_order(frame: Frame, part: View, value: View) -> None:
    """No element of the value may be updated before it is read."""
    still = integer(0, frame.unit.address_type)
    pairs = zip(value.shape, value.strides, strict=True)
    strides = [select(compute(frame, operator.eq, length, 1), still, stride) for length, stride in pairs]
    strides[:0] = [still] * (len(part.shape) - len(strides))
    axes = [leaf for axis in zip(part.shape, part.strides, strides, strict=True) for leaf in axis]
    (order,) = frame.intrinsic("copy_order", [part.pointer, value.pointer, *axes], [I32])
    message = f"the value overlaps the part of `{part.name}` that is updated: copy it to a `km.local` first"
    frame.check(compute(frame, operator.gt, order, 0), "value", "ValueError", message)


@dataclass(frozen=True)
class _Update:
    site: CallSite
    number: ScalarType
    gives_old: bool

    def apply(self, part: View | Place, operands: Sequence[Value]) -> Value:
        """The operands are broadcast, as in NumPy."""
        frame, rank = self.site.frame, _rank(part)
        if not rank:
            return self.on_number(part, operands)
        count = part.shape[0] if isinstance(part, View) else integer(len(members(part.type)))
        lengths = [series.length(frame, value) if _depth(frame, value) == rank else None for value in operands]
        for length in filter(None, lengths):
            count = self._matched(part, count, frame.saved_leaf(length))

        def at(position: ir.Expr) -> Value:
            pairs = zip(operands, lengths, strict=True)
            items = [_broadcast_item(frame, value, length, position) if length else value for value, length in pairs]
            return self.apply(_lane(frame, part, position), items)

        must_unroll = self.gives_old or isinstance(part, Place) or any(map(series.holds_tuple, operands))
        if isinstance(count, ir.Const) and (must_unroll or count.value <= _LONGEST_UNROLLED):
            frame.unit.reserve_statements(count.value, frame.span)
            old = tuple(at(integer(position)) for position in range(count.value))
            return NONE if not self.gives_old else Vector(old) if rank == 1 and old else Tuple(old)
        if self.gives_old:
            message = f"this row of `{part.name}` has a run-time length, so its old values cannot be returned"
            raise NotUsable(message, "make the call a statement of its own, or give the axis a constant length")
        with frame.counting(count) as position:
            at(position)
        return NONE

    def _matched(self, part: View | Place, count: ir.Expr, length: ir.Expr) -> ir.Expr:
        """Checks an operand's length. Gives the count, as a constant if the operand makes it one."""
        frame = self.site.frame
        if length in (count, integer(1)):
            return count
        message = f"a value of length {{0}} does not fit a row of `{part.name}` with length {{1}}"
        if isinstance(count, ir.Const) and isinstance(length, ir.Const):
            raise NotUsable(message.format(length.value, count.value), "give one value for each lane, or one for all")
        fits = any_of([compute(frame, operator.eq, length, other) for other in (count, integer(1))])
        frame.check(fits, "value", "ValueError", message, (length, count))
        return length if isinstance(length, ir.Const) else count

    def on_number(self, place: View | Place, operands: Sequence[Value], lane: ir.Expr | None = None) -> Value:
        """With a `lane`, the place is a vector."""
        assert isinstance(place, Place)
        frame, name, what = self.site.frame, self.site.name, f"an element of `{place.name}`"
        place = place if lane is None else elements.member(place, 0)
        values = [as_number(coerce(frame, value, place.type, what, truncates=True)) for value in operands]
        address = member_address(address_of(place.pointer, place.offset), place.path)
        address = address if lane is None else address_of(address, to_address(frame, lane))
        old = frame.intrinsic(name, [address, *values], [self.number] * len(TABLE[name].results))
        return old[0] if old else NONE


def _broadcast_item(frame: Frame, value: Value, length: ir.Expr, position: ir.Expr) -> Value:
    if not (isinstance(length, ir.Const) and length.value > 1):
        position = select(compute(frame, operator.eq, length, 1), integer(0), position)
    return frame.saved(series.item(frame, value, frame.reusable(position)))


def _lane(frame: Frame, part: View | Place, position: ir.Expr) -> View | Place:
    if isinstance(part, View):
        with frame.unchecked():
            return _saved(frame, _indexed(frame, part, [keys.Index(position)]))
    assert isinstance(position, ir.Const)
    return elements.member(part, position.value)
