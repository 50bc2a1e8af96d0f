"""The launch shapes that a plan knows, and how it finds one for new sizes without a full launch.

The stub has checked dtypes, layouts, lengths and overlaps by then. Only the steps that depend on sizes run again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from kernelmacro.model.layout import Slot
from kernelmacro.runtime.backends.protocol import LaunchShape
from kernelmacro.runtime.errors import LaunchError
from kernelmacro.runtime.guards import geometry
from kernelmacro.runtime.guards.binding import Bound, Scalar, length_of
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.guards.scalars import convert
from kernelmacro.runtime.guards.size_guards import SIZE_GUARDS, check_sizes
from kernelmacro.runtime.launch.full import Launch, fit, prepare
from kernelmacro.runtime.memory import Shape, contiguous_strides, is_dense, span

Resize: TypeAlias = Callable[[Any, Any], Any]  # from a key of `Shapes` to its value, or to None

_MOST_SIZES = 4096


class Shapes:
    """`known` goes from an explicit shape or None, and the sizes, to `(start, launch shape, pack)`."""

    def __init__(self) -> None:
        self.known: dict[Any, Any] = {}
        self.resize: Resize | None = None

    def add(self, key: Any, found: Any) -> None:
        if len(self.known) >= _MOST_SIZES:
            self.known.clear()
        self.known[key] = found

    def work_out(self, key: Any) -> Any:
        """For a key that is not known. Raises KeyError if only the full guards can decide."""
        if (found := self.resize and self.resize(*key)) is None:
            raise KeyError(key)
        self.add(key, found)
        return found


def entry(launch: Launch) -> tuple[Callable[..., object], LaunchShape, Callable[..., bytes]]:
    """A value of `Shapes.known`. It completes the stub's values, if the variant takes strides."""
    slots, arrays = launch.loaded.slots, launch.bound.arrays
    start, pack = launch.loaded.function.launch, launch.loaded.pack
    strides = [(at, launch.values[at]) for at, slot in enumerate(slots) if slot.role == "stride"]
    if not strides:
        return start, launch.shape, pack
    firsts = [(at, arrays[slot.path]) for at, slot in enumerate(slots) if slot.role == "pointer"]
    offsets = [(at, offset) for at, array in firsts if (offset := array.address - span(array)[0])]

    def complete(given: Sequence[Any]) -> list[Any]:
        """Adds the strides, and turns each array's lowest address, which the stub gives, into its first element's."""
        values = list(given)
        for at, stride in strides:
            values.insert(at, stride)
        for at, offset in offsets:
            values[at] += offset
        return values

    if launch.queue.device.on_host:
        return start, launch.shape, lambda *given: pack(*complete(given))
    return lambda shape, given, record, stream: start(shape, complete(given), record, stream), launch.shape, pack


def resizer(launch: Launch, positions: Sequence[int]) -> Resize | None:
    """The function that repeats this launch with other values in the slots at these positions, if that is possible."""
    description, slots = launch.bound.description, [slot for slot in launch.loaded.slots if slot.role != "stride"]
    has_tiles, is_fixed = description.options.has_tiles, any(slot.path[0] in description.fixed for slot in slots)
    if (launch.loaded.variant.general and not has_tiles) or description.autotune or is_fixed:
        return None
    read = description.names_read
    measured = {path: array.shape[0] for path, array in description.arrays.items() if path[0] in read and array.shape}
    inputs = [*measured, *(slots[at].path for at in positions if slots[at].role == "value")]
    if any(len(path) > 1 for path in inputs) or any("len(" in str(length) for length in measured.values()):
        return None  # a formula reads part of a tuple, or a length that follows from another
    sizes = {at: slots[at] for at in positions}
    return _TileResizer(launch, sizes, measured).resize if has_tiles else _Resizer(launch, sizes, measured).quickest()


class _Resizer:
    """Repeats a launch on contiguous arrays with other sizes. It keeps none of that launch's arrays alive."""

    def __init__(self, launch: Launch, slots: dict[int, Slot], measured: dict[Path, Any]) -> None:
        self._device, self._loaded, self._bound = launch.queue.device, launch.loaded, launch.bound._replace(arrays={})
        self._slots = slots  # those that hold sizes, by their positions among the stub's values
        self._measured = measured  # the declared first length of each array whose `len` a formula may read

    def resize(self, explicit: geometry.GridAndBlock | None, sizes: Any) -> Any:
        """None leaves the call to a full launch, which gives the reason if a guard fails."""
        device, slots = self._device, self._slots
        values = dict(zip(slots, sizes, strict=True)) if len(slots) > 1 else dict.fromkeys(slots, sizes)
        try:
            bound = self._rebind(values)
            check_sizes(bound)
            shape = geometry.resolve(bound, explicit, device.limits)
            return None if shape.is_empty else self._entry(bound, shape, values)
        except (LaunchError, ArithmeticError, TypeError, ValueError):
            return None

    def _entry(self, bound: Bound, shape: geometry.Geometry, values: dict[int, Any]) -> Any:
        device, loaded = self._device, self._loaded
        if geometry.needs_general(bound, shape, {}, device.on_host):
            return None
        return loaded.function.launch, fit(bound.description.name, loaded, shape, values, device), loaded.pack

    def _rebind(self, values: dict[int, Any]) -> Bound:
        """The call with these values in its slots. The scalars among them are converted in place."""
        description, bindings, _, elements, _, scalars, extents, names = self._bound
        scalars, extents, names = {**scalars}, {**extents}, {**names}
        unnamed = {}  # the lengths that are written `:`
        for at, (role, path, _, axis) in self._slots.items():
            size = values[at]
            if role == "value":
                declared = scalars[path].type
                names[str(path[0])] = values[at] = convert(size, declared)
                scalars[path] = Scalar(declared, size, values[at])
            elif role == "length":
                unnamed[path, axis] = size
            elif size < 0:  # the stub solved a length such as `N + 3`
                raise ValueError("no extent gives that length")
            else:
                names[str(path[0])] = extents[str(path[0])] = size
        for path, first in self._measured.items():
            names[str(path[0])] = range(unnamed[path, 0] if first is None else length_of(first, names, bindings))
        shapes = {}
        for path, array in description.arrays.items():
            shape: Shape = ()
            for axis, wanted in enumerate(array.shape):
                shape += (unnamed[path, axis] if wanted is None else length_of(wanted, names, bindings),)
            shapes[path] = shape
        return Bound(description, bindings, {}, elements, shapes, scalars, extents, names)

    def quickest(self) -> Resize:
        """`resize`, or a quicker function that agrees with it, for an `over` kernel with no formula to evaluate.

        Such a kernel has only upper limits on its sizes. So `resize` runs once, on the sizes rounded up to powers of
        two, and answers for all that round to the same.
        """
        description, device, in_full = self._bound.description, self._device, self.resize
        over, start, pack = description.options.over, self._loaded.function.launch, self._loaded.pack
        names = [slot.path[0] if slot.role == "extent" else None for slot in self._slots.values()]
        axes = (over,) if isinstance(over, str) else over or ()
        named = [length.wanted for length in description.lengths if isinstance(length.wanted, str)]
        has_scalars = any(slot.role == "value" for slot in self._slots.values())
        if not axes or has_scalars or any(name not in names for name in (*axes, *named)):
            return in_full
        if any(guard.applies(description) for guard in SIZE_GUARDS):
            return in_full
        order, limits, on_host = [names.index(axis) for axis in axes], device.limits, device.on_host

        @cache
        def block_for(*bits: int) -> Any:
            found = in_full(None, tuple(1 << count for count in bits) if len(bits) > 1 else 1 << bits[0])
            return found and found[1][1]

        def resize_one(explicit: None, size: int) -> Any:
            if size < 1 or (block := block_for((size - 1).bit_length())) is None:
                return in_full(explicit, size)
            return start, ((size,) if on_host else ((size - 1) // block[0] + 1, 1, 1), block, 0), pack

        def resize_several(explicit: None, sizes: tuple[int, ...]) -> Any:
            if min(sizes) < 1 or block_for(*[(size - 1).bit_length() for size in sizes]) is None:
                return in_full(explicit, sizes)
            grid, block, points, _, covers = geometry.cover(tuple([sizes[axis] for axis in order]), limits)
            return (start, (points if on_host else grid, block, 0), pack) if on_host or covers else None

        return resize_several if len(names) > 1 else resize_one if len(axes) == 1 else in_full


class _TileResizer(_Resizer):
    """A tile kernel's variant depends on its sizes, so it is chosen again."""

    def __init__(self, launch: Launch, slots: dict[int, Slot], measured: dict[Path, Any]) -> None:
        super().__init__(launch, slots, measured)
        self._family, self._queue = launch.family, launch.queue.state.default
        self._arrays = {path: array._replace(owner=None, host=None) for path, array in launch.bound.arrays.items()}
        self._dense = [path for path, array in self._arrays.items() if is_dense(array)]  # the key fixes the others

    def _entry(self, bound: Bound, shape: geometry.Geometry, values: dict[int, Any]) -> Any:
        arrays = dict(self._arrays)
        for path in self._dense:
            array, lengths = arrays[path], bound.shapes[path]
            arrays[path] = array._replace(shape=lengths, strides=contiguous_strides(lengths, array.dtype.itemsize))
        return entry(prepare(self._family, self._queue, bound._replace(arrays=arrays), shape))
