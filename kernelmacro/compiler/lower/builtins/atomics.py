"""The atomics."""

from __future__ import annotations

from kernelmacro import language
from kernelmacro.compiler.ir.intrinsics import TABLE, Effect
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.data import elements
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.state.frame import Unresolved
from kernelmacro.compiler.lower.syntax import subscripts
from kernelmacro.compiler.lower.values.kinds import NONE, Place, Value, View
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import ScalarType, TypeVariable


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


@builtin(*(getattr(language, name) for name, row in TABLE.items() if row.effects & Effect.ATOMIC))
def _atomic(site: CallSite, target: Value, index: Value, *operands: Value) -> Value:
    frame, row = site.frame, TABLE[site.name]
    array, element = _array(site, target, writes=Effect.WRITES in row.effects)
    kinds = "integers and floats" if "f" in row.kinds else "integers"
    if element.bits < 32 or element.kind not in row.kinds:
        remedy = "use an array of one of those"
        raise NotUsable(f"`km.{site.name}` works on 32- and 64-bit {kinds}, not `{element}`", remedy)
    if any(origin.space in ("local", "table") for origin in array.origins):
        remedy = "index it in the ordinary way"
        raise NotUsable(f"no other thread can write `{array.name}`, so it has no atomics", remedy)
    place = subscripts.index_array(frame, array, subscripts.key_of(index, site.written(1, "index")))
    if not isinstance(place, Place):
        raise NotUsable(f"`{array.name}` has {len(array.shape)} dimensions", "give a tuple with an index for each")
    values = [as_number(coerce(frame, v, element, f"an element of `{array.name}`", truncates=True)) for v in operands]
    results = [element] * len(row.results)
    old = frame.intrinsic(site.name, [elements.address_of(place.pointer, place.offset), *values], results)
    return old[0] if old else NONE
