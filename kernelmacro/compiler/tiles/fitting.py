"""What happens to a tile that is too large for a block."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.tiles.planning import TooLarge, planned
from kernelmacro.compiler.tiles.writing import share_among_threads
from kernelmacro.model.diagnostics import CompileError, Diagnostic
from kernelmacro.model.instance import Request

_MOST_TRIALS = 8


def fitted(kernel: ir.Kernel, compiled: Callable[[Request], ir.Kernel]) -> ir.Kernel:
    """`compiled` takes another request as far as this kernel has come."""
    request = kernel.request
    try:
        return share_among_threads(kernel)
    except TooLarge as excess:
        if request.variant.bounds:  # rows that cannot be held after all are streamed
            unbounded = compiled(request._replace(variant=request.variant._replace(bounds=())))
            return replace(fitted(unbounded, compiled), request=request)
        remedy = _smaller_tile(kernel, compiled) or _smaller_array(excess.array)
        raise CompileError([Diagnostic(excess.span, excess.problem, remedy)]) from None


def _halved(sizes: Sequence[int | None]) -> Iterator[list[int | None]]:
    sizes = list(sizes)
    while (largest := max(size or 0 for size in sizes)) > 1:
        sizes[sizes.index(largest)] = -(-largest // 2)
        yield sizes


def _smaller_tile(kernel: ir.Kernel, compiled: Callable[[Request], ir.Kernel]) -> str | None:
    request = kernel.request
    if len(kernel.tile) != len(request.options.tile or ()):
        return None
    for _, sizes in zip(range(_MOST_TRIALS), _halved(kernel.tile), strict=False):
        with suppress(TooLarge, CompileError):
            planned(compiled(request._replace(options=request.options._replace(tile=tuple(map(str, sizes))))))
            return f"`tile={tuple(sizes) if len(sizes) > 1 else sizes[0]}` fits"
    return None


def _smaller_array(shape: tuple[int, ...]) -> str:
    smaller = next((sizes for sizes in _halved(shape) if 4 * math.prod(filter(None, sizes)) <= math.prod(shape)), shape)
    return f"its largest array has the shape {shape}: work on parts such as {tuple(smaller)}, with `km.tiles`"
