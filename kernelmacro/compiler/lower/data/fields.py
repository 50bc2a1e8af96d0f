"""Views of one field of each element of an array: `a["mass"]` and `a.mass`."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler.lower.data.structs import member_key
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.values.kinds import View
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.types import ScalarType, StructType, TensorType, TupleType, Type, TypeVariable, members


def field_key(element: Type, name: str) -> str | int | None:
    """The field or the lane of that name. A tuple's items have the names that its dtype gives them."""
    if isinstance(element, TypeVariable):
        raise Unresolved
    if isinstance(element, TupleType):
        return {f"f{number}": number for number in range(len(element.items))}.get(name)
    return member_key(element, name)


def required_key(element: Type, name: str) -> str | int:
    key = field_key(element, name)
    if key is None:
        known = [field for field, _ in element.fields] if isinstance(element, StructType) else []
        otherwise = f"its fields are {', '.join(known)}" if known else "index it with an integer"
        raise NotUsable(f"`{element}` has no field `{name}`", did_you_mean(name, known) or otherwise)
    return key


def field_view(frame: Frame, array: View, name: str) -> View:
    key = required_key(array.element, name)
    field = dict(members(array.element))[key]
    element = field.sized if isinstance(field, ScalarType) else field
    view = replace(array, element=element, path=(*array.path, key), name=f"{array.name}.{name}")
    return tensors.opened(frame, view) if isinstance(field, TensorType) else view
