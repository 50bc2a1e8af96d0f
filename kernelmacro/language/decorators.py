"""The decorator forms of the annotations. Expansion reads and removes them, so they run only in unexpanded code."""

from __future__ import annotations

from typing import Any


def _unexpanded(name: str) -> RuntimeError:
    return RuntimeError(
        f"@km.{name} is running as plain Python, so nothing has expanded it. Put it at the top level of a .kpy file, "
        "and import that file or start it with `kernelmacro run FILE` (not `python FILE`)."
    )


def _unchanged(function: Any) -> Any:
    """Works both as `@name` and as `@name(...)`."""
    return function if callable(function) else lambda decorated: decorated


def kernel(
    function: Any = None,
    /,
    *,
    over: Any = None,
    tile: Any = ...,
    grid: Any = None,
    block: Any = None,
    requires: Any = None,
    min_blocks: int | None = None,
    cluster: Any = None,
    unchecked: bool = False,
    may_alias: bool = False,
    address_type: str = "dynamic",
    fast_math: bool | tuple[str, ...] = False,
    strict_math: bool = False,
    debug_symbols: bool = True,
    debug: bool = False,
) -> Any:
    """`#[kernel(...)]`: makes a module-level function launchable from the host."""
    raise _unexpanded("kernel")


def device(function: Any = None, /, *, inline: bool | None = None, fast_math: bool | tuple[str, ...] = False) -> Any:
    """`#[device]`: makes a function callable from kernels. From the host it stays plain Python."""
    return _unchanged(function)


def derivative(*, of: Any) -> Any:
    """`#[derivative(of=g)]`: makes a device function that gives the partial derivatives of `g`, as a tuple."""
    return _unchanged(None)


def comptime(function: Any = None, /) -> Any:
    """`#[comptime]`: lets the compiler run a plain Python function on compile-time values."""
    return _unchanged(function)


def struct(cls: Any = None, /) -> Any:
    """`#[struct]`: makes a class with annotated fields a dataclass that kernels can use."""
    raise _unexpanded("struct")


def link(**bindings: Any) -> Any:
    """`#[link(T=f32)]`: generates an instance of a kernel at expansion. A list gives every combination."""
    raise _unexpanded("link")


def extern(*, source: str, name: str | None = None) -> Any:
    """`#[extern(source="x.cu")]`: declares a hand-written `__device__` function from a file beside the module."""
    raise _unexpanded("extern")


def autotune(*, key: Any = (), **candidates: Any) -> Any:
    """`#[autotune(TILE=[8, 16], key=(M, N))]`: times the candidates, and keeps the fastest for each size."""
    raise _unexpanded("autotune")


def allow(*lints: Any) -> Any:
    """`#[allow(...)]`: silences these lints in an item."""
    return _unchanged(None)


def warn(*lints: Any) -> Any:
    """`#[warn(...)]`: reports these lints in an item as `LintWarning`s."""
    return _unchanged(None)


def deny(*lints: Any) -> Any:
    """`#[deny(...)]`: makes these lints in an item `CompileError`s."""
    return _unchanged(None)


def forbid(*lints: Any) -> Any:
    """`#[forbid(...)]`: like `deny`, and nothing may lower it."""
    return _unchanged(None)
