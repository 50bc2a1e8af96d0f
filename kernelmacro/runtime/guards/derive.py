"""Checks what `link` and `with_options` are given, and lets a call leave out the arguments that are fixed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

from kernelmacro.model.signature import FAST_MATH, FAST_MATH_CHOICES, Bindings, Options, Signature
from kernelmacro.model.types import INT, EnumType, ScalarType, TypeVariable
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.guards.geometry import dim3
from kernelmacro.runtime.guards.scalars import convert, shown

_ADDRESS_TYPES = ("dynamic", "i32", "i64")
_MOST_AXES = 32
_OPTIONS = tuple(name for name in Options._fields if name != "derived")
_FLAGS = ("unchecked", "may_alias", "strict_math", "debug_symbols", "debug", "audit_ranges")


def _unknown(what: str, name: str, known: Iterable[str]) -> ArgumentError:
    from kernelmacro.model.diagnostics import did_you_mean

    known = list(known)
    return ArgumentError(f"{what}; {did_you_mean(name, known) or 'choose from: ' + (', '.join(known) or 'nothing')}")


def link(kernel: str, signature: Signature, fixed: Bindings, values: Mapping[str, Any]) -> Bindings:
    """`fixed` with these further names."""
    generics = {generic.name: generic for generic in signature.generics}
    scalar = ScalarType | EnumType | TypeVariable
    parameters = {p.name: p for p in signature.parameters if p.role != "value" or isinstance(p.type, scalar)}
    bindings, name = dict(fixed), ""
    try:
        for name, value in values.items():
            if name in parameters and parameters[name].role == "type":
                name = str(parameters[name].type)
            if name in generics and generics[name].kind == "type":
                new = frozen.type_argument(generics[name], value)
            elif name in generics and generics[name].kind == "axes":
                if type(new := value) is not int or not 0 <= value <= _MOST_AXES:
                    raise ArgumentError(f"expected its number of axes, up to {_MOST_AXES}, but got {shown(value)}")
            elif value is None and name in signature.optional:
                new = None
            elif name in generics:
                if (new := convert(value, INT)) < 0:
                    raise ArgumentError(f"expected a length, but got {new}")
            elif name in parameters:
                new = frozen.settle(signature, name, {**bindings, name: frozen.freeze(value)})
            elif name in signature.optional:
                raise ArgumentError(f"expected None, as only a scalar can be fixed to a value, but got {shown(value)}")
            else:
                raise _unknown(
                    "the kernel has no generic, Comptime or scalar of that name", name, generics | parameters
                )
            if frozen.key(bindings.setdefault(name, new)) != frozen.key(new):
                raise ArgumentError(f"it is already fixed to {bindings[name]}")
        for name in bindings:
            bindings[name] = frozen.settle(signature, name, bindings)
    except ArgumentError as reason:
        raise ArgumentError(f"{kernel}.link(): `{name}`: {reason}") from None
    return bindings


def with_options(kernel: str, options: Options, changes: Mapping[str, Any]) -> Options:
    for name, value in changes.items():
        try:
            checked: dict[str, Any] = {name: _option(name, value)}
        except ArgumentError as reason:
            raise ArgumentError(f"{kernel}.with_options(): `{name}`: {reason}") from None
        options = options._replace(**checked)
    if options.tile is not None and options.block and set(options.block[1:]) - {"1"}:
        raise ArgumentError(f"{kernel}.with_options(): the block of a tile kernel is one number of threads")
    block = options.block if options.tile is None else None
    if options.over is not None and (options.grid or block or options.cluster or options.min_blocks):
        raise ArgumentError(f"{kernel}.with_options(): a kernel with over= chooses its own launch shape")
    if options.fast_math and options.strict_math:
        if {"fast_math", "strict_math"} <= changes.keys():
            raise ArgumentError(f"{kernel}.with_options(): fast_math and strict_math contradict each other; choose one")
        return options._replace(fast_math=()) if "strict_math" in changes else options._replace(strict_math=False)
    return options


def _option(name: str, value: Any) -> Any:
    if name in _FLAGS:
        if not isinstance(value, bool):
            raise ArgumentError(f"expected True or False, but got {shown(value)}")
        return value
    if name == "address_type":
        if not isinstance(value, str) or value not in _ADDRESS_TYPES:
            raise ArgumentError(f"expected one of {_ADDRESS_TYPES}, but got {shown(value)}")
        return value
    if name == "fast_math":
        chosen = FAST_MATH if value is True else () if value is False else [value] if isinstance(value, str) else value
        if not isinstance(chosen, tuple | list) or any(part not in FAST_MATH_CHOICES for part in chosen):
            raise ArgumentError(f"expected True, False or some of {FAST_MATH_CHOICES}, but got {shown(value)}")
        return tuple(part for part in FAST_MATH_CHOICES if part in chosen)
    if name in ("grid", "block", "cluster", "min_blocks"):
        if value is None:
            return None
        sizes = dim3("", name, value) if name != "min_blocks" else (convert(value, INT),)
        if name != "grid" and min(sizes) < 1:
            raise ArgumentError(f"expected sizes of at least 1, but got {shown(value)}")
        return str(sizes[0]) if name == "min_blocks" else tuple(map(str, sizes))
    if name in _OPTIONS:
        raise ArgumentError("the kernel's body relies on this option, so only its annotation can set it")
    raise _unknown("there is no such option", name, _OPTIONS)


def with_defaults(stub: Any, signature: Signature, defaults: Mapping[str, Any]) -> Callable[..., Any]:
    """A launcher stub for which the parameters in `defaults` may be left out."""
    positional = [parameter.name for parameter in signature.parameters if parameter.passing != "keyword"]
    merged = dict(zip(reversed(positional), reversed(stub.__defaults__ or ()), strict=False)) | dict(defaults)
    required = [name for name in positional if name not in merged]

    copy = FunctionType(stub.__code__, stub.__globals__, stub.__name__, stub.__defaults__)
    copy.__qualname__ = stub.__qualname__
    copy.__kwdefaults__ = (stub.__kwdefaults__ or {}) | {n: v for n, v in defaults.items() if n not in positional}
    last_required = positional.index(required[-1]) if required else -1
    copy.__defaults__ = tuple(merged[name] for name in positional[last_required + 1 :])
    early = [name for name in positional[: last_required + 1] if name in defaults]
    if not early:
        return copy

    def fill_in(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Python has no default before a required parameter, so a call that is too short skips the fixed ones."""
        given = list(args)
        for name in early:
            is_short = any(other not in kwargs for other in positional[len(given) :] if other in required)
            at = positional.index(name)
            if name not in kwargs and at <= len(given) and (is_short or at == len(given)):
                given.insert(at, defaults[name])
            elif at >= len(given):
                kwargs.setdefault(name, defaults[name])
        return copy(kernel, *given, **kwargs)

    return fill_in
