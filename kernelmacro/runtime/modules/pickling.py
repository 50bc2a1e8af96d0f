"""Pickles kernels and structs: by reference where their module can be imported, else with their source.

A pickle names only functions of `kernelmacro.abi.v1`, so that moving a private module does not make it unreadable.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any
from weakref import WeakValueDictionary

from kernelmacro.model.signature import EnumMember, NamedValue, SliceValue
from kernelmacro.model.snapshot import ItemRef, Snapshot, Source
from kernelmacro.model.types import (
    SCALARS,
    ArrayType,
    EnumType,
    ScalarType,
    StructType,
    TensorType,
    TupleType,
    TypeVariable,
    VectorType,
)
from kernelmacro.runtime.errors import named_in_pickles
from kernelmacro.runtime.modules import items

_RECORDS: tuple[Any, ...] = (
    Snapshot,
    Source,
    EnumMember,
    NamedValue,
    SliceValue,
    EnumType,
    ArrayType,
    TupleType,
    VectorType,
    TensorType,
    StructType,
    TypeVariable,
)
_CONSTRUCTORS: dict[str, Any] = {record.__name__: record for record in _RECORDS} | {
    "ItemRef": ItemRef,
    "ScalarType": SCALARS.__getitem__,
}

_revived: dict[str, dict[str, Any]] = {}
_pickled: WeakValueDictionary[str, Any] = WeakValueDictionary()  # so that an item comes back to its process as itself


def encode(value: Any) -> Any:
    """A compile-time value with each of kernelmacro's records as a list of its class's name and its fields."""
    if isinstance(value, ScalarType):
        return ["ScalarType", value.name]
    if isinstance(value, ItemRef):
        return ["ItemRef", value.module, value.name, value.text_digest, encode(value.snapshot)]
    if isinstance(value, _RECORDS):
        return [type(value).__name__, *(encode(getattr(value, field)) for field in value.__match_args__)]
    return tuple(map(encode, value)) if isinstance(value, tuple) else value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return _CONSTRUCTORS[value[0]](*map(decode, value[1:]))
    return tuple(map(decode, value)) if isinstance(value, tuple) else value


def reduce_item(item: object, namespace: dict[str, Any], ref: ItemRef) -> tuple[Any, ...]:
    """The `__reduce__` value of a kernel or struct class that was defined with these globals."""
    name = namespace.get("__name__", "")
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    is_importable = spec is not None and spec.name == name and name != "__main__" and vars(module) is namespace
    if is_importable and "__kpy_source__" not in namespace and _item_in(namespace, ref.name) is item:
        return import_item, (name, ref.name)
    _pickled[f"{_module_key(ref)} {ref.name}"] = item
    return revive_item, (encode(ref),)


@named_in_pickles
def import_item(module: str, name: str) -> Any:
    """Unpickles by reference."""
    item = _item_in(vars(importlib.import_module(module)), name)
    if item is None:
        raise AttributeError(f"the module {module} has no `{name}` any more")
    return item


@named_in_pickles
def revive_item(encoded: Any) -> Any:
    """Unpickles from source."""
    ref = decode(encoded)
    return _pickled.get(f"{_module_key(ref)} {ref.name}") or items.find(ref) or _item_in(_revive(ref), ref.name)


def _revive(ref: ItemRef) -> dict[str, Any]:
    """Globals with the items and constants of the reference's module, made from its snapshot without host code."""
    key = _module_key(ref)
    if key not in _revived:
        from kernelmacro.macro.revive import revive_module

        _revived[key] = revive_module(ref)
    return _revived[key]


def _module_key(ref: ItemRef) -> str:
    assert ref.snapshot is not None
    return f"{ref.snapshot.digest} {ref.module}"


def _item_in(namespace: dict[str, Any], name: str) -> Any:
    return namespace.get(items.undecorated_name(name), namespace.get(name))


class Reference:
    """Stands for a struct class in a pickle, and is that class when it is loaded."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __reduce__(self) -> tuple[Any, ...]:
        ref = self.item.__km_item__
        return reduce_item(self.item, items.namespace_of(ref), ref)
