"""Evaluates the expressions of a kernel's annotation, and solves array lengths for extents."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from functools import lru_cache
from math import inf
from types import CodeType
from typing import Any

from kernelmacro.model.types import FORMULA_FUNCTIONS, Formula

_INT_LIMIT = 1 << 63
_MOST_BITS = 1 << 16


def _within_int(value: Any) -> Any:
    if isinstance(value, int) and not -_INT_LIMIT <= value < _INT_LIMIT:
        raise OverflowError("a value in it does not fit in a 64-bit int")
    return value


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        if exponent < 0:
            raise ValueError("negative integer power")
        if abs(base) > 1 and exponent > _MOST_BITS:
            raise OverflowError("a power in it is too large")
    return base**exponent


def _shift(value: Any, count: Any) -> Any:
    if value and count > _MOST_BITS:
        raise OverflowError("a shift in it is too large")
    return value << count


_FUNCTIONS = FORMULA_FUNCTIONS | {"range": range}  # for an axis of `over`
# No parameter can have these names.
_GLOBALS = {"__builtins__": _FUNCTIONS, "<int>": _within_int, "<Pow>": _power, "<LShift>": _shift}


def _guarded(node: ast.AST, run_time: frozenset[str]) -> Any:
    """The expression with no unbounded power or shift, and with a check on each step that reads `run_time`."""
    is_step = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call | ast.Subscript | ast.Name)
    is_checked = is_step and any(isinstance(part, ast.Name) and part.id in run_time for part in ast.walk(node))
    for name, part in ast.iter_fields(node):
        if isinstance(part, list):
            setattr(node, name, [_guarded(item, run_time) for item in part])
        elif isinstance(part, ast.expr):
            setattr(node, name, _guarded(part, run_time))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.LShift):
        node = _call(f"<{type(node.op).__name__}>", node.left, node.right)
    return _call("<int>", node) if is_checked else node


def _call(name: str, *arguments: Any) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


@lru_cache(maxsize=4096)
def _compiled(formula: Formula, run_time: frozenset[str]) -> CodeType:
    tree = _guarded(ast.parse(formula, mode="eval"), run_time)
    return compile(ast.fix_missing_locations(tree), "<annotation>", "eval")


@lru_cache(maxsize=4096)
def names_in(formula: Formula) -> tuple[str, ...]:
    """The extents and parameters that the formula reads. That of `*B` is `B`."""
    if (name := formula.lstrip("*")).isidentifier():
        return (name,)
    called = [name for name in _FUNCTIONS if f"{name}(" in formula]  # else a parameter may have that name
    return tuple(name for name in compile(formula, "<annotation>", "eval").co_names if name not in called)


def value_of(formula: Formula, names: Mapping[str, Any]) -> Any:
    """The formula's exact value."""
    return names[formula] if formula in names else eval(_compiled(formula, frozenset()), _GLOBALS, names)


def value_in_kernel(formula: Formula, names: Mapping[str, Any], exact: Collection[str]) -> Any:
    """The exact value, or OverflowError where the kernel, whose `int` wraps, might find another.

    The compiler takes these formulas as facts, so the two must agree. It folds the names in `exact` as Python does.
    """
    if formula in names:
        return names[formula]
    return eval(_compiled(formula, frozenset(names_in(formula)).difference(exact)), _GLOBALS, names)


def solve(formula: Formula, unknown: str, length: int, names: Mapping[str, Any]) -> int | None:
    """The least extent for which a rising or a falling formula equals the length, if there is one."""

    def at(extent: int) -> Any:
        try:
            return value_of(formula, {**names, unknown: extent})
        except (OverflowError, ZeroDivisionError):
            return inf

    guess = length - at(0)  # right for `N + c`
    if guess >= 0 and at(guess) == length and (guess == 0 or at(guess - 1) != length):
        return int(guess)
    sign = 1 if at(_INT_LIMIT) >= at(1) else -1
    low, high = 0, _INT_LIMIT
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sign * at(middle) < sign * length else (low, middle)
    return low if at(low) == length else None
