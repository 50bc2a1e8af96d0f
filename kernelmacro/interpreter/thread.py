"""A thread of a running kernel, which implements the intrinsics, and its block."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from kernelmacro.frontend.items import NotUsable
from kernelmacro.frontend.project import is_library_code
from kernelmacro.frontend.values import sized
from kernelmacro.interpreter import atomics, collectives
from kernelmacro.interpreter.arrays.conversions import Memory
from kernelmacro.interpreter.arrays.indexing import resolve
from kernelmacro.interpreter.hooks import RAISED
from kernelmacro.interpreter.items import Globals
from kernelmacro.interpreter.scheduler import Scheduler, Task
from kernelmacro.interpreter.values import named_type, own
from kernelmacro.interpreter.views import View, array_of, as_view, store
from kernelmacro.interpreter.wrapped import IntOverflow
from kernelmacro.language import WARP_SIZE, Vector
from kernelmacro.language.running import KERNEL_THREAD
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.layout import layout
from kernelmacro.runtime.backends.protocol import Call, Dim3
from kernelmacro.runtime.errors import BackendError, KernelFault, LaunchError, kernel_fault

# A thread yields after this many atomics. One that changed nothing counts for more, as it may be a spin-wait.
_ATOMICS_BUDGET, _IDLE_COST = 1024, 128
_UNINITIALISED = 0xFF  # NaN in every float type, so that a read shows in the result
_MISTAKES = (AttributeError, NameError, RecursionError, TypeError)  # not faults: compiled code never raises these


@dataclass
class Launch:
    """What the threads of a launch have in common."""

    call: Call
    body: Callable[[], object]
    checked: bool
    shared_limit: int
    scheduler: Scheduler = field(init=False)
    live: int = 0  # in a cooperative launch, the threads that have not returned
    at_grid_barrier: list[Thread] = field(default_factory=list)

    def release_grid_if_complete(self) -> None:
        if len(self.at_grid_barrier) == self.live:
            for thread in self.at_grid_barrier:
                self.scheduler.wake(thread)
            self.at_grid_barrier.clear()


@dataclass
class Block:
    position: Dim3
    live: set[int]  # the threads that have not returned
    shared: dict[tuple[Any, ...], Memory | View] = field(default_factory=dict)
    # The threads that wait at a collective, by group: None for the whole block, else a warp's number and mask.
    arrivals: dict[tuple[int, int] | None, dict[int, Thread]] = field(default_factory=dict)


def _kernel_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames that run users' lines, innermost first."""
    while frame is not None:
        if isinstance(frame.f_globals, Globals):
            yield frame
        frame = frame.f_back


def _is_users(frame: FrameType) -> bool:
    return isinstance(frame.f_globals, Globals) and not is_library_code(frame.f_globals.scope)


def _span(frame: Any, line: int) -> Span:
    span = Span(frame.f_globals.scope.source, line)
    return span._replace(column=len(span.text) - len(span.text.lstrip()), end_column=len(span.text))


class Thread(Task):
    """`number` counts the threads of a block, x first. `point` is that of an `over` kernel."""

    def __init__(self, launch: Launch, block: Block, number: int, position: Dim3, point: Any = None) -> None:
        self.launch = launch
        self.block = block
        self.number = number
        self.point = point
        self.checked = launch.checked
        self._position = position
        self._budget = _ATOMICS_BUDGET
        self._request: tuple[str, tuple[Any, ...], FrameType]
        self._result: Any = None

    @property
    def lane(self) -> int:
        return self.number % WARP_SIZE

    def position(self, name: str, axis: int) -> int:
        """`km.thread_idx` or a similar position, along an axis."""
        call = self.launch.call
        thread, block, threads, blocks = (
            of[axis] for of in (self._position, self.block.position, call.block, call.grid)
        )
        return {
            **{"thread_idx": thread, "block_idx": block, "block_dim": threads, "grid_dim": blocks},
            "global_id": block * threads + thread,
            "global_size": blocks * threads,
            "cluster_idx": block // call.cluster[axis] if call.cluster else block,
        }[name]

    def index(self) -> Any:
        return self.point

    def run(self) -> None:
        token = KERNEL_THREAD.set(self)
        try:
            with np.errstate(all="ignore"):
                self.launch.body()
                self.block.live.discard(self.number)
                for group in list(self.block.arrivals):
                    self._finish_if_complete(group)
                self.launch.live -= 1
                self.launch.release_grid_if_complete()
        except (KernelFault, BackendError, LaunchError, CompileError):
            raise
        except Exception as error:
            raise self._explain(error) from None
        finally:
            KERNEL_THREAD.reset(token)

    def _explain(self, error: Exception) -> BaseException:
        """The fault or the compile error for an exception, with a traceback that ends on the user's line."""
        entry, blamed = error.__traceback__, None
        while entry is not None:
            blamed = entry if _is_users(entry.tb_frame) else blamed
            entry = entry.tb_next
        if blamed is None:
            return error
        span = _span(blamed.tb_frame, blamed.tb_lineno)
        if isinstance(error, IntOverflow):
            return self._fault("OverflowError", str(error), _span(*error.origin))
        if isinstance(error, NotUsable):
            return CompileError([Diagnostic(span, error.message, error.remedy)])
        if isinstance(error, _MISTAKES) and not hasattr(error, RAISED):
            return CompileError([Diagnostic(span, str(error))])
        if type(error).__module__.partition(".")[0] not in ("builtins", "numpy"):  # such as the debugger's own
            return error
        known = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins" or cls is np.linalg.LinAlgError)
        blamed.tb_next = None
        return self._fault(known.__name__, str(error), span).with_traceback(error.__traceback__)

    def _fault(self, error: str, message: str, span: Span) -> KernelFault:
        message = message or ("assertion failed" if error == "AssertionError" else error)
        path = span.source.path
        return kernel_fault(error, message, path, span.line, span.text, self._position, self.block.position)

    def stuck(self) -> KernelFault:
        """The fault of a thread that waits for others that will never come."""
        name, _, frame = self._request
        message = f"km.{name} waits for threads that wait somewhere else; all that take part must reach the same call"
        return self._fault("RaceError", message, _span(frame, frame.f_lineno))

    def local(self, element: Any, shape: Any, limit: Callable[[int], None] = lambda size: None) -> Memory | View:
        stored = named_type(element)
        assert stored is not None
        stored = sized(stored)
        lengths = tuple(map(operator.index, shape if isinstance(shape, tuple) else (shape,)))
        if min(lengths, default=0) < 0:
            raise LaunchError(f"an array cannot have the negative shape {lengths}")
        limit(math.prod(lengths) * layout(stored).itemsize)
        memory = np.empty(lengths, layout(stored))
        memory.reshape(-1).view(np.uint8).fill(_UNINITIALISED)
        return array_of(memory, stored)

    def shared(self, element: Any, shape: Any) -> Memory | View:
        calls = tuple((frame.f_code, frame.f_lasti) for frame in _kernel_frames(sys._getframe()))
        key = (calls, element, shape)  # the iterations of an unrolled loop may differ in these
        if key not in self.block.shared:
            self.block.shared[key] = self.local(element, shape, self._limit_shared)
        return self.block.shared[key]

    def _limit_shared(self, size: int) -> None:
        total = size + sum(as_view(array).memory.nbytes for array in self.block.shared.values())
        if total > self.launch.shared_limit:
            raise LaunchError(
                f"{self.launch.call.kernel.name} needs {total} bytes of shared memory for a block, but the device's "
                f"limit is {self.launch.shared_limit}"
            )

    def atomic(self, name: str, array: Any, index: Any, *operands: Any) -> Any:
        part = atomics.selected(array, index)
        before = part.memory.tobytes()
        old = atomics.apply(name, part, list(operands))
        self._spend_budget(_IDLE_COST if part.memory.tobytes() == before else 1)
        return old

    def thread_fence(self) -> None:
        self._spend_budget(_IDLE_COST)

    def _spend_budget(self, cost: int) -> None:
        self._budget -= cost
        if self._budget <= 0:
            self._budget = _ATOMICS_BUDGET
            self.launch.scheduler.spin(self)

    def _lanes(self, array: Memory, index: Any, count: int) -> Memory:
        *outer, first = index if type(index) is tuple else (index,)
        row = as_view(array).locate(tuple(outer))
        start = resolve(first, len(row))
        if not isinstance(start, int) or start + count > len(row):
            raise IndexError(f"{count} elements from index {start} are out of bounds for length {len(row)}")
        return row[start : start + count]

    def load_vector(self, array: Memory, index: Any, count: int) -> Vector:
        return Vector(*self._lanes(array, index, count))

    def store_vector(self, array: Memory, index: Any, vector: Vector) -> None:
        store(self._lanes(array, index, len(vector)), ..., vector)

    def warp_collective(self, name: str, mask: Any, *arguments: Any) -> Any:
        mask, lane = operator.index(mask) & 0xFFFFFFFF, self.number % WARP_SIZE
        if not mask >> lane & 1:
            mask = 1 << lane  # a lane that is missing from its own mask acts alone
        return self._collective((self.number // WARP_SIZE, mask), name, arguments)

    def block_collective(self, name: str, *arguments: Any) -> Any:
        return self._collective(None, name, arguments)

    def sync_grid(self) -> None:
        self._collective(None, "sync_grid", ())
        self.launch.at_grid_barrier.append(self)
        self.launch.release_grid_if_complete()
        self.launch.scheduler.wait(self)

    def _collective(self, group: tuple[int, int] | None, name: str, arguments: tuple[Any, ...]) -> Any:
        self._request = (name, own(arguments), next(_kernel_frames(sys._getframe())))
        present = self.block.arrivals.setdefault(group, {})
        if present and next(iter(present.values()))._request[0] != name:
            raise self.stuck()
        present[self.number] = self
        self._finish_if_complete(group)
        self.launch.scheduler.wait(self)
        return own(self._result)

    def _finish_if_complete(self, group: tuple[int, int] | None) -> None:
        present, live = self.block.arrivals[group], self.block.live
        first, mask = (group[0] * WARP_SIZE, group[1]) if group else (0, 0)
        expected = sum(first + lane in live for lane in range(WARP_SIZE) if mask >> lane & 1) if group else len(live)
        if len(present) < expected:
            return
        del self.block.arrivals[group]
        threads = [present[number] for number in sorted(present)]
        arguments = {thread.number - first: thread._request[1] for thread in threads}
        results = collectives.results(threads[0]._request[0], arguments)
        for thread in threads:
            thread._result = results[thread.number - first]
            self.launch.scheduler.wake(thread)
