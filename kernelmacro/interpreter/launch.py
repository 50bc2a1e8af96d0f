"""Turns a launch into threads that call the kernel's body."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import Any, cast

import numpy as np

from kernelmacro import frontend
from kernelmacro.frontend.items import KernelItem
from kernelmacro.interpreter.items import adopt, function_of
from kernelmacro.interpreter.scheduler import Scheduler, Task
from kernelmacro.interpreter.thread import Block, Launch, Thread
from kernelmacro.interpreter.values import coerce, own
from kernelmacro.model.types import substitute
from kernelmacro.runtime.backends.protocol import Call, Dim3, Limits


def launch(call: Call, limits: Limits) -> None:
    """Runs the kernel to its end, or to its first fault."""
    checked = not call.options.unchecked
    running = Launch(call, _body(call, checked), checked, limits.shared_bytes)
    threads = _blocks(running) if call.over is None else _points(running, call.over)
    if call.cooperative:
        threads = iter([list(chain.from_iterable(threads))])
        running.live = math.prod(call.grid + call.block)
    running.scheduler = Scheduler(threads, lambda task: cast(Thread, task).stuck())
    running.scheduler.run()


def _body(call: Call, checked: bool) -> Callable[[], object]:
    """Calls the kernel's body, with its own copy of each argument."""
    item = cast(KernelItem, frontend.find_item(call.kernel))
    function = function_of(item)
    body = function.checked_body if checked else function.unchecked_body

    def bound(name: str) -> Any:
        return adopt(item.scope.thaw(call.bindings[name]))

    values = {g.name: bound(g.name) if g.kind == "type" else call.extents[g.name] for g in call.signature.generics}
    for name, declared, role, *_ in call.signature.parameters:
        if role == "value" and declared is not None and not isinstance(declared, str):
            values[name] = coerce(call.arguments[name], substitute(declared, call.bindings))
        else:
            values[name] = bound(name if role == "comptime" else str(declared))
    positional = [values.pop(p.name) for p in call.signature.parameters if p.passing != "keyword"]
    return lambda: body(*map(own, positional), **{name: own(value) for name, value in values.items()})


def _positions(shape: Dim3) -> Iterator[Dim3]:
    """With x changing fastest. Unlike `product`, it holds nothing in proportion to the grid."""
    return ((x, y, z) for z in range(shape[2]) for y in range(shape[1]) for x in range(shape[0]))


def _blocks(running: Launch) -> Iterator[list[Task]]:
    shape = running.call.block
    for position in _positions(running.call.grid):
        block = Block(position, set(range(math.prod(shape))))
        yield [Thread(running, block, number, place) for number, place in enumerate(_positions(shape))]


def _points(running: Launch, over: tuple[range, ...]) -> Iterator[list[Task]]:
    """A thread for each point, placed as on a GPU: the last axis on x, the one before on y, and the rest on z."""
    shape, as_tuple = running.call.block, isinstance(running.call.options.over, tuple)
    sizes = [len(axis) for axis in over]
    for counts, point in zip(product(*map(range, sizes)), product(*over), strict=True):
        x, y = (0, 0, *counts)[:-3:-1]
        z = int(np.ravel_multi_index(counts[:-2], sizes[:-2])) if len(over) > 2 else 0
        block = Block((x // shape[0], y // shape[1], z // shape[2]), set())
        place = (x % shape[0], y % shape[1], z % shape[2])
        number = place[0] + shape[0] * (place[1] + shape[1] * place[2])
        yield [Thread(running, block, number, place, point if as_tuple else point[0])]
