"""Takes an argument apart into its leaves, which are arrays and numbers, and puts one like it together."""

from __future__ import annotations

import copy
import enum
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernelmacro.model.types import ArrayType, StructType, TensorType, TupleType, VectorType, is_vector, members
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import Path, path_text
from kernelmacro.runtime.guards.scalars import shown

Leaves: TypeAlias = dict[Path, Any]


class Node(NamedTuple):
    """An argument without its leaves. `lanes` is an array that was given for a vector or a tensor."""

    kind: Literal["array", "number", "constant", "tuple", "list", "lanes", "vector", "record", "struct"]
    path: Path
    tag: Any = None  # a constant's value, a vector's class, a record's dtype, or a struct whose fields are None
    members: tuple[Node, ...] = ()


def flatten(value: Any, declared: Any, path: Path, leaves: Leaves) -> Node:
    """Adds the value's leaves to `leaves`. What does not fit the declared type is left for the guards to refuse."""
    if value is None or isinstance(value, enum.Enum | type):
        return Node("constant", path, value)
    kind, tag, keys = _container(value, declared)
    if kind in ("array", "number"):
        leaves[path] = value
        return Node(kind, path)
    inner = dict(members(value.__km_type__ if kind == "struct" else declared))
    parts = (flatten(_member(value, key), inner.get(key), (*path, key), leaves) for key in keys)
    return Node(kind, path, tag, tuple(parts))


def _container(value: Any, declared: Any) -> tuple[Any, Any, Any]:
    if isinstance(declared, ArrayType):
        return "array", None, ()
    if hasattr(value, "__km_type__"):
        blank, names = copy.copy(value), [name for name, _ in value.__km_type__.fields]
        vars(blank).update(dict.fromkeys(names))
        return "struct", blank, names
    if isinstance(value, np.void) and value.dtype.names:
        is_named = isinstance(declared, StructType) or not isinstance(declared, TupleType)
        return "record", value.dtype, value.dtype.names if is_named else range(len(value.dtype.names))
    if is_vector(value):
        return "vector", type(value), range(len(value))
    if isinstance(value, tuple | list):
        return "tuple" if isinstance(value, tuple) else "list", None, range(len(value))
    rank = len(declared.shape) if isinstance(declared, TensorType) else 1
    if isinstance(declared, VectorType | None) and len(getattr(value, "shape", ())) == rank:
        return "lanes", None, range(len(value))
    return "number", None, ()


def _member(value: Any, key: str | int) -> Any:
    return value[key] if isinstance(key, int) or isinstance(value, np.void | Mapping) else getattr(value, key)


def leaf_nodes(node: Node) -> list[Node]:
    return [node] if node.kind in ("array", "number") else [leaf for part in node.members for leaf in leaf_nodes(part)]


def rebuild(node: Node, leaves: Mapping[Path, Any]) -> Any:
    """The argument with these leaves."""
    if node.kind in ("array", "number"):
        return leaves[node.path]
    return node.tag if node.kind == "constant" else _joined(node, [rebuild(part, leaves) for part in node.members])


def _joined(node: Node, parts: list[Any]) -> Any:
    if node.kind == "struct":
        made = copy.copy(node.tag)
        vars(made).update((str(member.path[-1]), part) for member, part in zip(node.members, parts, strict=True))
        return made
    if node.kind == "record":
        return np.array(tuple(parts), node.tag)[()]
    return node.tag(*parts) if node.kind == "vector" else parts if node.kind == "list" else tuple(parts)


def gradient_like(node: Node, gradients: Mapping[Path, Any]) -> Any:
    """The argument's structure with these leaves, and None for each part that has none."""
    parts = [gradient_like(part, gradients) for part in node.members]
    if all(part is None for part in parts):
        return gradients.get(node.path)
    if node.kind == "record":
        record = np.zeros((), node.tag)
        for name, part in zip(node.tag.names, parts, strict=True):
            record[name] = 0 if part is None else part
        return record[()]
    if node.kind in ("vector", "lanes") and all(isinstance(part, np.generic | np.ndarray) for part in parts):
        if node.kind == "lanes":
            return np.array(parts)
        is_alike = np.dtype(node.tag.element) == parts[0].dtype  # the caller may have given ints for floats
        return (node.tag if is_alike else node.tag[type(parts[0]), len(parts)])(*parts)
    return tuple(parts) if node.kind == "vector" else _joined(node, parts)


def leaves_like(node: Node, value: Any, what: str) -> Leaves:
    """The leaves of a tangent or a gradient that has the argument's structure. Any part of it may be None."""
    if value is None or node.kind == "constant":
        return {}
    if node.kind in ("array", "number"):
        return {node.path: value}
    try:
        if isinstance(node.members and node.members[0].path[-1], int) and len(value) != len(node.members):
            raise IndexError
        parts = [_member(value, member.path[-1]) for member in node.members]
    except (AttributeError, LookupError, TypeError, ValueError):
        wanted = ", ".join(f"`{path_text(member.path)}`" for member in node.members)
        raise ArgumentError(
            f"expected the {what} of `{path_text(node.path)}` to have parts for {wanted}, but got {shown(value)}"
        ) from None
    found = (leaves_like(member, part, what) for member, part in zip(node.members, parts, strict=True))
    return {path: leaf for leaves in found for path, leaf in leaves.items()}


def constant(value: Any) -> Any:
    """A compile-time value, with no array in it and none of PyTorch's symbolic numbers."""
    if type(value) is tuple:
        return tuple(map(constant, value))
    if isinstance(value, np.ndarray):
        return value[()]
    plain = {"SymInt": int, "SymFloat": float, "SymBool": bool}.get(type(value).__name__)
    return plain(value) if plain else value
