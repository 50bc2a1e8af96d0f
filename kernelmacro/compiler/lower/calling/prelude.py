"""The built-in functions that loop. They are written in the kernel language, and blame the line that calls them."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Iterable
from typing import Any

from kernelmacro import language
from kernelmacro.frontend.items import FunctionItem
from kernelmacro.model.diagnostics import LINT_DEFAULTS, Span
from kernelmacro.model.signature import Frozen, Signature
from kernelmacro.model.snapshot import ItemRef, Source

_TEXT = """
def sum(items, /, start=0):
    total = start
    for item in items:
        total = total + item
    return total

def prod(items, /, *, start=1):
    total = start
    for item in items:
        total = total * item
    return total

def sumprod(p, q, /):
    return sum(a * b for a, b in zip(p, q, strict=True))

def dist(p, q, /):
    length = 0.0
    for a, b in zip(p, q, strict=True):
        difference = math.ldexp(a, 0) - b  # in the type in which `math` computes
        length = math.hypot(type(difference)(length), difference)
    return length

def fsum(items, /):
    # Shewchuk's method: the total so far is exactly the sum of these parts, whose digits do not overlap.
    parts, count, unbounded = km.local(float, 64), 0, 0.0
    for item in items:
        x, kept = float(item), 0
        for part in parts[:count]:
            high, low = (part, x) if abs(x) < abs(part) else (x, part)
            x = high + low
            parts[kept] = low - (x - high)
            kept += parts[kept] != 0
        if math.isfinite(x):
            parts[kept], count = x, kept + 1
        else:
            unbounded, count = unbounded + (x if math.isfinite(item) else float(item)), 0
    total = lost = 0.0
    for part in reversed(parts[:count]):
        if lost == 0:
            total, lost = total + part, part - (total + part - total)
        elif part != 0:
            if (lost < 0) == (part < 0) and total + 2 * lost - total == 2 * lost:  # it only seemed a tie
                total += 2 * lost
            break
    return unbounded + total if unbounded == 0 else unbounded

def any(items, /):
    for item in items:
        if item:
            return True
    return False

def all(items, /):
    for item in items:
        if not item:
            return False
    return True

def extreme(choose, items, key, default):
    if len(items) == 0:
        if default is None:
            raise ValueError(f"{choose.__name__}() of an empty sequence")
        return default
    best = first(items)
    if key is None:
        for item in items:
            best = choose(best, item)
        return best
    best_key = key(best)
    for position, item in enumerate(items):
        if position:
            item_key = key(item)
            if item_key < best_key if choose is min else item_key > best_key:
                best, best_key = item, item_key
    return best

def lesser(first, second):
    return second if second < first else first

def greater(first, second):
    return second if second > first else first

def contains(items, wanted):
    for item in items:
        if item == wanted:
            return True
    return False
"""


def first(items: Iterable[Any], /) -> Any:
    return next(iter(items))


_GLOBALS = vars(builtins) | {"first": first, "math": math, "km": language}


class _BuiltinsScope:
    source = Source("builtins", "<builtins>", _TEXT)

    def lookup(self, name: str) -> Any:
        return _GLOBALS[name]

    def names(self) -> Iterable[str]:
        return ()

    def span(self, node: ast.AST) -> Span:
        return Span(self.source, getattr(node, "lineno", 1))

    def struct_with_dtype(self, dtype: object) -> None:
        return None

    def thaw(self, frozen: Frozen) -> Any:
        raise KeyError(frozen)


SCOPE = _BuiltinsScope()


def define(text: str) -> dict[str, FunctionItem]:
    """The functions of a text in the kernel language, by name."""
    return {
        node.name: FunctionItem(
            name=node.name,
            scope=SCOPE,
            ref=ItemRef("builtins", node.name, ""),
            span=Span(SCOPE.source, 1),
            lint_levels=LINT_DEFAULTS,
            node=node,
            signature=Signature((), ()),
        )
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef)
    }


def provide(**names: Any) -> None:
    """Lets built-in functions use these names."""
    _GLOBALS.update(names)


FUNCTIONS = define(_TEXT)
