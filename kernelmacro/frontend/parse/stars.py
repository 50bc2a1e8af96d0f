"""Parses `x[*b, j]` and `Array[T, *B]` on Python 3.10, whose grammar has no star in a subscript."""

from __future__ import annotations

import ast
import keyword
import sys
from collections.abc import Iterable, Iterator
from tokenize import TokenInfo

HAS_STARS = sys.version_info >= (3, 11)

_Position = tuple[int, int]  # a line, and a column in bytes


def hide_stars(text: str, tokens: Iterable[TokenInfo]) -> tuple[str, list[_Position]]:
    """The text with a space for each star that this Python cannot parse, and where they stood.

    `tokens` are those of the text, or of one with the same byte columns, without comments and line breaks.
    """
    stars = [] if HAS_STARS else [(t.start[0], len(t.line[: t.start[1]].encode())) for t in _in_subscripts(tokens)]
    if not stars:
        return text, stars
    lines = [bytearray(line.encode()) for line in text.split("\n")]
    for line, column in stars:
        lines[line - 1][column] = ord(" ")
    return b"\n".join(lines).decode(), stars


def _in_subscripts(tokens: Iterable[TokenInfo]) -> Iterator[TokenInfo]:
    is_subscript: list[bool] = []  # of each open bracket
    earlier = last = ""
    for token in tokens:
        if token.string in ("(", "[", "{"):
            is_statement = last in ("match", "case") and not earlier.strip()
            is_name = last.isidentifier() and not keyword.iskeyword(last) and earlier not in ("def", "class")
            is_subscript.append(token.string == "[" and not is_statement and (is_name or last in (")", "]")))
        elif token.string in (")", "]", "}"):
            del is_subscript[-1:]
        elif token.string == "*" and last in ("[", ",") and is_subscript[-1:] == [True]:
            yield token
        earlier, last = last, token.string


def restore_stars(tree: ast.AST, stars: list[_Position]) -> None:
    """Gives the tree of a text from `hide_stars` the nodes that a later Python would."""
    waiting = set(stars)
    subscripts = [node for node in ast.walk(tree) if isinstance(node, ast.Subscript)] if stars else []
    for node in reversed(subscripts):  # inner ones take their stars first
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        before, restored = _end(node.value), []
        for item in items:
            star = next((at for at in waiting if before <= at < (item.lineno, item.col_offset)), None)
            before = _end(item)
            if star:
                waiting.remove(star)
                item = ast.copy_location(ast.Starred(item, ast.Load()), item)
                item.lineno, item.col_offset = star
            restored.append(item)
        if restored != items:
            node.slice = ast.copy_location(ast.Tuple(restored, ast.Load()), node.slice)


def _end(node: ast.expr) -> _Position:
    return node.end_lineno or 0, node.end_col_offset or 0
