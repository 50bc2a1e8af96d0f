"""The handler of XLA's custom calls. Nothing here needs JAX itself.

Each call in a program has a `Site`, which its one attribute names. The native handler, in `native/workers/xla.h`,
replays a launch that the site has worked out. It passes to `_in_python` what it cannot replay: a kernel that prints or
waits for the whole grid, `sanitize` and `python`, and a scalar that a guard has to read. That also works in XLA's own
buffers and on its stream, and serves alone on a machine with neither a C++ compiler nor a package built for the CPU.
"""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import CFUNCTYPE, c_void_p
from functools import cache
from types import SimpleNamespace
from typing import Any

from kernelmacro.functions import held_numbers
from kernelmacro.functions.forms import Form, Spec
from kernelmacro.functions.libraries import DEVICE_ARRAYS
from kernelmacro.integrations.jax import replays
from kernelmacro.integrations.jax.frames import Frame
from kernelmacro.model.targets import CPU
from kernelmacro.runtime import backends
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.current import Destination, moved_to
from kernelmacro.runtime.device.queues import Queue, state_of
from kernelmacro.runtime.device.reports import Record
from kernelmacro.runtime.errors import BackendError
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.launch.family import content_key
from kernelmacro.runtime.memory import Borrowed, contiguous_strides
from kernelmacro.toolchain import host
from kernelmacro.toolchain.errors import ToolchainError

_APART = 1 << 48  # between the made-up addresses with which a launch is planned


class Site:
    """A launch in a compiled program. Its operands are constants, or lie in buffers whose shapes are known."""

    def __init__(
        self,
        form: Form,
        backend: str,
        constants: Mapping[Path, Any],
        buffers: Mapping[Path, tuple[int, Spec]],
        unchecked: Sequence[Path],
    ) -> None:
        """A buffer's number counts the call's operands and then its results.

        `unchecked` are the numbers in buffers that have the type which the kernel loads, and that no guard reads.
        """
        self._form, self._backend, self._constants, self._buffers = form, backend, constants, buffers
        self._held, self._native = unchecked, dict[Device, replays.Site | None]()
        self._numbers = [each.path for each in form.operands if not each.is_array and each.path in buffers]
        kernel, bindings = form.kernel, frozen.spell_bindings(form.bindings or form.kernel._description.fixed)
        launch = kernel.signature, kernel._description.compiler_options(), kernel._shape, form.arguments
        # The same in each process, so that JAX's persistent cache of programs works.
        text = content_key(kernel._family.ref, bindings, repr((launch, backend, buffers, unchecked)))
        digest = hashlib.sha256(f"{text} {frozen.spell(tuple(constants.items()))}".encode()).digest()
        self.id = int.from_bytes(digest[:8], "little") >> 1  # JAX refuses the top bit

    def register(self) -> int:
        """Compiles the kernel now, so that its errors are raised where the program is traced."""
        site = _sites.setdefault(self.id, self)
        if site is self and self._form.bindings is not None:  # else autotuning needs real arrays
            try:
                with self._entered(None) as queue:
                    last = max(number for number, _ in self._buffers.values())
                    self._plan(self._values(queue.device, range(_APART, _APART * (last + 2), _APART)), queue)
            except BaseException:
                del _sites[self.id]
                raise
        return self.id

    def run(self, frame: Frame) -> None:
        with self._entered(frame) as queue:
            if queue.state.default.record.words[0]:
                queue.state.wait()  # raises the fault of an earlier launch
            values = self._values(queue.device, frame.addresses())
            self._plan(values, queue)
            DEVICE_ARRAYS.launch(self._form, values)

    @contextmanager
    def _entered(self, frame: Frame | None) -> Iterator[Queue]:
        state = state_of(backends.start(self._backend).device())
        stream = 0 if frame is None or state.device.on_host else frame.stream()
        queue = state.queue_on(stream) if stream else state.default
        with moved_to(Destination(self._backend, queue)):
            yield queue

    def _values(self, device: Device, addresses: Sequence[int]) -> dict[Path, Any]:
        values = dict(self._constants)
        for path, (number, (shape, dtype)) in self._buffers.items():
            strides, owner = contiguous_strides(shape, dtype.itemsize), SimpleNamespace(lent=False)
            values[path] = DeviceArray(device, Borrowed(addresses[number], shape, strides, dtype, True, owner))
        return values

    def _plan(self, values: dict[Path, Any], queue: Queue) -> None:
        device, launch = queue.device, None
        if device in self._native:
            return
        if device.target is None or len(self._held) < len(self._numbers):
            self._form.instance(device.target or (self._form.origin and CPU))  # where derived kernels run then
        else:
            with suppress(held_numbers.NeedsValues):
                launch = held_numbers.prepare(self._form, values, self._held, queue)
        library, replay = _native_library(), None
        if launch and library and replays.can_replay(launch):
            replay = replays.replay(self.id, launch, self._buffers, self._held)
        if self._native.setdefault(device, replay) is replay and library and replay:
            library.km_xla_add_v1(ctypes.byref(replay))


_sites: dict[int, Site] = {}


def _in_python(address: int, fault: int | None = None) -> int | None:
    """Gives XLA's error, or None. `fault` is the record of a launch that the native handler has run."""
    frame = Frame.from_address(address)
    try:
        if fault:
            record = Record(backends.start("cpu").device())
            ctypes.memmove(record.address, fault, record.words.nbytes)
            raise record.take() or MemoryError("there is no memory for the stacks of a kernel's block")
        if not frame.answer_if_asked():
            if (site := _sites.get(frame.site_id())) is None:
                raise BackendError(
                    "this program was lowered in another process: lower it in this one too, with jax.jit"
                )
            site.run(frame)
    except BaseException as error:  # ctypes would drop it, and XLA would go on with unwritten results
        return frame.error(f"{type(error).__name__}: {error}")
    return None


_FALLBACK = CFUNCTYPE(c_void_p, c_void_p, c_void_p)(_in_python)
PYTHON_HANDLER = CFUNCTYPE(c_void_p, c_void_p)(_in_python)


@cache
def _native_library() -> ctypes.PyDLL | None:
    try:
        loaded = host.load_pool("km_xla_start_v1")
    except ToolchainError:
        return None
    library = ctypes.PyDLL(loaded._name, handle=loaded._handle)  # its calls keep Python's lock
    library.km_xla_start_v1(_FALLBACK)
    return library


def handler(platform: str) -> Any:
    """The C function for XLA to call on "cpu" or "cuda"."""
    library = _native_library()
    return PYTHON_HANDLER if library is None else library[f"km_xla_{platform}_v1"]
