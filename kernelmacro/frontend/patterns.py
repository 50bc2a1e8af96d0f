"""Operations on types that mention generics."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelmacro.model.types import (
    ArrayType,
    Formula,
    StructType,
    TupleType,
    Type,
    VectorType,
    evaluate,
    substitute,
)


def fill(pattern: Type, arguments: Mapping[str, Any]) -> Type:
    """Puts a struct's arguments into a pattern. Unlike `substitute`, this rewrites the lengths of arrays too."""
    if isinstance(pattern, ArrayType):
        shape = tuple(_fill_length(length, arguments) for length in pattern.shape)
        return substitute(ArrayType(fill(pattern.element, arguments), shape, pattern.writable), {})
    if isinstance(pattern, TupleType):
        return TupleType(tuple(fill(item, arguments) for item in pattern.items))
    if isinstance(pattern, VectorType):
        return type(pattern)(fill(pattern.element, arguments), _fill_length(pattern.length, arguments) or 0)
    if isinstance(pattern, StructType):
        filled = tuple(
            _fill_length(given, arguments) if given is None or isinstance(given, int | str) else fill(given, arguments)
            for given in pattern.arguments
        )
        return StructType(pattern.item, filled, tuple((name, fill(field, arguments)) for name, field in pattern.fields))
    return substitute(pattern, arguments)


def _fill_length(length: int | Formula | None, arguments: Mapping[str, Any]) -> int | Formula | None:
    if not isinstance(length, str) or length.startswith("*"):
        return length
    if any(arguments.get(name, "") is None for name in names_in(length)):
        return None

    class Replace(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.parse(str(arguments.get(node.id, node.id)), mode="eval").body

    filled = ast.unparse(Replace().visit(ast.parse(length, mode="eval")))
    try:
        return filled if names_in(filled) else int(evaluate(filled, {}))
    except (ArithmeticError, ValueError, MemoryError):  # the guard reports it, as for a length that is an argument
        return filled


def names_in(formula: Formula) -> set[str]:
    """The extents and parameters that a formula reads."""
    nodes = list(ast.walk(ast.parse(f"({formula},)", mode="eval")))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}


def parts(whole: Type) -> Iterator[Type]:
    """The type and every type within it."""
    waiting = [whole]
    while waiting:
        yield (part := waiting.pop())
        waiting += directly_within(part)


def directly_within(whole: Type) -> Sequence[Type]:
    """The type's element, items or fields."""
    if isinstance(whole, ArrayType | VectorType):
        return [whole.element]
    if isinstance(whole, StructType):
        return [field for _, field in whole.fields]
    return whole.items if isinstance(whole, TupleType) else ()
