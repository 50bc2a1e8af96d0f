"""What happens to a tile that is too large for a block."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.tiles.planning import TooLarge, planned
from kernelmacro.compiler.tiles.writing import share_among_threads
from kernelmacro.frontend.limits import SMALLER_TILE
from kernelmacro.model.diagnostics import CompileError, Diagnostic
from kernelmacro.model.instance import Request

_MOST_TRIALS = 8
_THREADS_FOR_ALL_REGISTERS = 256  # fewer cannot use all those of a block


def fitted(kernel: ir.Kernel, compiled: Callable[[Request], ir.Kernel]) -> ir.Kernel:
    """`compiled` takes another request as far as this kernel has come."""
    request = kernel.request
    try:
        return share_among_threads(kernel)
    except TooLarge as excess:
        if request.variant.bounds:  # rows that cannot be held after all are streamed
            unbounded = compiled(request._replace(variant=request.variant._replace(bounds=())))
            return replace(fitted(unbounded, compiled), request=request)
        if request.options.block is None and kernel.block and kernel.block[0] < _THREADS_FOR_ALL_REGISTERS:
            options = request.options._replace(block=(str(_THREADS_FOR_ALL_REGISTERS), "1", "1"))
            with suppress(TooLarge):
                return replace(share_among_threads(compiled(request._replace(options=options))), request=request)
        sizes = (tuple(map(str, each)) for each in _halved(kernel.tile))
        remedy = _smaller_tile(request, sizes, compiled) or _smaller_array(excess.array)
        raise CompileError([Diagnostic(excess.span, excess.problem, remedy)]) from None


def with_a_size(error: CompileError, request: Request, compiled: Callable[[Request], ir.Kernel]) -> CompileError:
    """For an array that lowering refuses to hold. Only the formulas of the tile's sizes are then known."""
    sizes = (
        tuple(each if each == "None" else f"({each} - 1) // {2 << halvings} + 1" for each in request.options.tile or ())
        for halvings in itertools.count()
    )
    remedy = _smaller_tile(request, sizes, compiled) or SMALLER_TILE
    return CompileError(
        [each._replace(remedy=remedy) if each.remedy == SMALLER_TILE else each for each in error.diagnostics]
    )


def _halved(sizes: Sequence[int | None]) -> Iterator[list[int | None]]:
    sizes = list(sizes)
    while (largest := max(size or 0 for size in sizes)) > 1:
        sizes[sizes.index(largest)] = -(-largest // 2)
        yield sizes


def _smaller_tile(
    request: Request, sizes: Iterable[tuple[str, ...]], compiled: Callable[[Request], ir.Kernel]
) -> str | None:
    derived = request.options.derived  # whose scratch memory changes with the tile
    options = request.options._replace(derived=derived and derived._replace(parts=()))
    for tile in itertools.islice(sizes, _MOST_TRIALS):
        if len(tile) == len(request.options.tile or ()):
            with suppress(TooLarge, CompileError):
                found = planned(compiled(request._replace(options=options._replace(tile=tile)))).kernel.tile
                return f"`tile={found if len(found) > 1 else found[0]}` fits"
    return None


def _smaller_array(shape: tuple[int, ...]) -> str:
    smaller = next((sizes for sizes in _halved(shape) if 4 * math.prod(filter(None, sizes)) <= math.prod(shape)), shape)
    return f"its largest array has the shape {shape}: work on parts such as {tuple(smaller)}, with `km.tiles`"
