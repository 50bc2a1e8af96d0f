"""The Python constructs that a kernel cannot hold, each with what to write instead."""

from __future__ import annotations

import ast
from typing import NoReturn

from kernelmacro.frontend.items import KernelItem, NotUsable

_AT_MODULE_LEVEL = "move it to the top level of the module"
_USE_A_LOOP = "write a `for` loop, or a generator inside `sum`, `min`, `max`, `any`, `all` or `tuple`"

_CONSTRUCTS = {
    "List": ("a list", "use a tuple, or `km.local(T, n)` for an array that changes"),
    "Dict": ("a dict", "use a `#[struct]`, a `match`, or a constant table"),
    "Set": ("a set", "use a tuple: `x in (1, 2, 3)` works"),
    "ListComp": ("a list comprehension", _USE_A_LOOP),
    "SetComp": ("a set comprehension", _USE_A_LOOP),
    "DictComp": ("a dict comprehension", _USE_A_LOOP),
    "GeneratorExp": ("a generator expression here", _USE_A_LOOP),
    "Await": ("`await`", "threads wait for each other with `km.sync_threads()`"),
    "Yield": ("`yield`", "write the values to an array"),
    "YieldFrom": ("`yield from`", "write the values to an array"),
    "Starred": ("`*` unpacking here", "it works in a tuple, a call and an assignment's targets"),
    "Slice": ("a slice here", "slice an array or a tuple directly, as in `a[lo:hi]`"),
    "AsyncFunctionDef": ("an `async` function", "remove `async`"),
    "ClassDef": ("a nested class", f"{_AT_MODULE_LEVEL}, under `#[struct]`"),
    "Delete": ("`del`", "remove it: a kernel's names hold no memory"),
    "AsyncFor": ("`async for`", "use a plain `for`"),
    "With": ("`with`", "write out what happens on entry and on exit"),
    "AsyncWith": ("`async with`", "write out what happens on entry and on exit"),
    "Try": ("`try`", "test the condition with `if`; an error ends the thread, and is raised on the host"),
    "TryStar": ("`try` with `except*`", "test the condition with `if`; an error is raised on the host"),
    "Import": ("`import`", _AT_MODULE_LEVEL),
    "ImportFrom": ("`from ... import`", _AT_MODULE_LEVEL),
    "Global": ("`global`", "constants can be read without it; pass a `MutArray` for what changes"),
    "Nonlocal": (
        "`nonlocal`",
        "return the new value, or change an enclosing array or struct",
    ),
    "TypeAlias": ("a `type` statement", "assign the type to a name, as in `Real = f32`"),
    "MatchSequence": ("a sequence pattern", "`match` works on integers and enums; unpack the tuple first"),
    "MatchMapping": ("a mapping pattern", "`match` works on integers and enums"),
    "MatchClass": ("a class pattern", "`match` works on integers and enums; test a type with `isinstance`"),
}


def refusal_to_launch(kernel: KernelItem) -> NotUsable:
    remedy = "move the shared code to a `#[device]` function"
    return NotUsable(f"`{kernel.name}` is a kernel, which only the host can launch", remedy)


def refuse(_: object, node: ast.AST) -> NoReturn:
    what, remedy = _CONSTRUCTS.get(type(node).__name__, ("this construct", "see the language reference"))
    raise NotUsable(f"a kernel cannot use {what}", remedy)
