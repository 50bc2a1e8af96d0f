"""A launch's shape, variant and shared memory, and the device's limits on them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from kernelmacro.model.instance import Instance
from kernelmacro.model.layout import NARROW_LIMIT, WIDE_LIMIT, in_shared_memory, most_lanes
from kernelmacro.model.records import NamedTuple
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.model.types import Formula, ceil_div
from kernelmacro.runtime.backends.protocol import Dim3, Function, Limits, RangeSizes
from kernelmacro.runtime.errors import LaunchError, ShapeError
from kernelmacro.runtime.guards import formulas
from kernelmacro.runtime.guards.binding import Bound
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.guards.scalars import shown
from kernelmacro.runtime.memory import Borrowed, is_dense, span

if TYPE_CHECKING:
    from kernelmacro.model.tiles import Tiles

GridAndBlock: TypeAlias = tuple[Dim3, Dim3]

_OVER_THREADS = 256
_I32_MAX = 2**31 - 1


class Geometry(NamedTuple):
    grid: Dim3
    block: Dim3
    over: tuple[int, ...] | None
    cluster: Dim3 | None
    covers: bool  # an `over` launch has a thread for every point; any other has no more blocks than `grid=` declares

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid or 0 in self.block


def dim3(kernel: str, what: str, sizes: Any) -> Dim3:
    """An int or up to three of them, as (x, y, z)."""
    try:
        axes = [operator.index(size) for size in (sizes if isinstance(sizes, tuple | list) else [sizes])]
    except TypeError:
        axes = []
    if not 1 <= len(axes) <= 3 or min(axes) < 0:
        raise ShapeError(f"{kernel}: the {what} must be one to three ints, none negative, but got {shown(sizes)}")
    x, y, z = (*axes, 1, 1)[:3]
    return x, y, z


def evaluate(bound: Bound, option: str, formula: Formula, *exact: str) -> Any:
    """The value of an option's formula. Bindings, and the names in `exact`, may be past the range of `int`."""
    try:
        return formulas.value_in_kernel(formula, bound.names, (*bound.bindings, *exact))
    except (ArithmeticError, TypeError, ValueError, IndexError) as error:
        problem = f"{option}={formula} cannot be worked out{where_clause(formula, bound)}"
        raise ShapeError(f"{bound.description.name}(): {problem}: {error}") from None


def where_clause(formula: Formula, bound: Bound) -> str:
    """The end of a message, which gives the values that the formula reads."""
    values = ((name, bound.names.get(name)) for name in formulas.names_in(formula))
    told = [f"len({name}) is {len(v)}" if isinstance(v, range) else f"{name} is {v!r}" for name, v in values]
    return f" where {', '.join(told)}" if told else ""


def _declared(bound: Bound, option: str, axes: Iterable[Formula]) -> Dim3:
    return dim3(bound.description.name, option, tuple(evaluate(bound, option, axis) for axis in axes))


def resolve(bound: Bound, explicit: GridAndBlock | None, limits: Limits) -> Geometry:
    """The launch's shape, if it is within the limits. `explicit` is that of `kernel[grid, block]`."""
    kernel, options = bound.description.name, bound.description.options
    # A block that depends on run-time values is only a default, so an explicit shape does not work it out.
    known_early = options.block and all(n in bound.bindings for axis in options.block for n in formulas.names_in(axis))
    block = _declared(bound, "block", options.block) if options.block and (known_early or not explicit) else None
    cluster = _declared(bound, "cluster", options.cluster) if options.cluster else None
    if options.tile is not None:
        found, block = _block_for_each(_over_sizes(bound), limits), None
    elif options.over is not None:
        found = cover(_over_sizes(bound), limits)
    elif explicit is not None:
        found = Geometry(*explicit, None, cluster, _is_within(bound, options.grid, explicit[0]))
    elif options.grid is None or block is None:
        missing = "launch shape" if options.grid is None and block is None else "grid" if block else "block"
        raise ShapeError(
            f"{kernel}() declares no {missing}: launch it as {kernel}[grid, block](...), "
            "or give its annotation over=, or grid= and block="
        )
    else:
        found = Geometry(_declared(bound, "grid", options.grid), block, None, cluster, True)
    _check_limits(kernel, found, limits)
    check_block(kernel, block, found.block)
    return found


def _is_within(bound: Bound, declared: Iterable[Formula] | None, grid: Dim3) -> bool:
    try:
        return declared is None or all(map(operator.le, grid, _declared(bound, "grid", declared)))
    except ShapeError:  # that is no error, as the call gave a shape of its own
        return False


def check_block(kernel: str, compiled: Dim3 | None, launched: Dim3) -> None:
    if compiled is not None and compiled != launched:
        raise ShapeError(f"{kernel} is compiled for the block {compiled}, but was launched with {launched}")


def check_unread_axes(kernel: str, axes: Iterable[int], geometry: Geometry) -> None:
    for axis in axes:
        if (threads := geometry.grid[axis] * geometry.block[axis]) > 1:
            name = "xyz"[axis]
            raise ShapeError(
                f"{kernel} never reads its position along {name}, so {threads} threads along it would race for each "
                f"element that it updates; launch one, read km.global_id.{name}, or use km.atomic_add"
            )


def over_ranges(bound: Bound) -> list[range | Tiles]:
    """The indices along each axis of `over`."""
    kernel, over, tile = bound.description.name, bound.description.options.over, bound.description.options.tile
    found = []
    for axis in (over,) if isinstance(over, str) else over or ():
        if isinstance(points := evaluate(bound, "over", axis), int):
            points = range(points)
        elif not isinstance(points, range):
            raise ShapeError(f"{kernel}(): over={axis} must be an int, but is {points!r}; divide with //")
        elif points and abs(points.stop - points.start) > WIDE_LIMIT:
            raise LaunchError(f"{kernel}: the ends of over={points} are more than {WIDE_LIMIT} apart")
        found.append(points)
    return [*found] if tile is None else [_tiled(bound, *pair) for pair in zip(found, tile, strict=True)]


def _tiled(bound: Bound, points: range, written: Formula) -> range | Tiles:
    from kernelmacro.model.tiles import Tiles

    if (size := evaluate(bound, "tile", written)) is None:
        return points
    if not isinstance(size, int) or size < 1:
        raise ShapeError(f"{bound.description.name}(): tile={written} must be an int of at least 1, but is {size!r}")
    return Tiles(points, size)


def _over_sizes(bound: Bound) -> tuple[int, ...]:
    """With no axes, as for `over=B` where `B` is empty, there is one point."""
    kernel, ranges = bound.description.name, over_ranges(bound)
    starts = [axis if isinstance(axis, range) else axis.starts for axis in ranges]
    sizes = [max(0, ceil_div(axis.stop - axis.start, axis.step)) for axis in starts] or [1]
    if prod(sizes) > WIDE_LIMIT:
        raise LaunchError(f"{kernel}: over has {prod(sizes)} points, past the limit of {WIDE_LIMIT}")
    if all(isinstance(axis, range) and axis.start == 0 and axis.step == 1 for axis in ranges):
        return tuple(sizes)
    counted = RangeSizes(sizes)
    counted.ranges = ranges
    return counted


def cover(over: tuple[int, ...], limits: Limits) -> Geometry:
    """The grid and block for an `over` kernel. The last axis goes on x, the one before on y and the rest on z."""
    *rest, height, width = 1, 1, *over
    depth, most = prod(rest), limits.grid
    bits = (width - 1).bit_length(), (height - 1).bit_length(), (depth - 1).bit_length()
    x, y, z = block = _over_block(*bits, limits.block[2])
    x, y, z = -(-width // x), -(-height // y), -(-depth // z)
    if x <= most[0] and y <= most[1] and z <= most[2]:
        return Geometry((x, y, z), block, over, None, True)
    return Geometry((min(x, most[0]), min(y, most[1]), min(z, most[2])), block, over, None, False)


def _block_for_each(over: tuple[int, ...], limits: Limits) -> Geometry:
    """A block for each tile. The instance says how many threads it has."""
    return Geometry((min(prod(over), limits.grid[0]), 1, 1), (1, 1, 1), over, None, prod(over) <= limits.grid[0])


@lru_cache(maxsize=1024)
def _over_block(width_bits: int, height_bits: int, depth_bits: int, deepest: int) -> Dim3:
    """Gives x up to a warp, then y and z as many threads as they can use, and then x any threads that are left."""
    x = min(1 << width_bits, WARP_SIZE)
    y = min(1 << height_bits, _OVER_THREADS // x)
    z = min(1 << depth_bits, deepest, _OVER_THREADS // (x * y))
    return min(1 << width_bits, _OVER_THREADS // (y * z)), y, z


def _check_limits(kernel: str, geometry: Geometry, limits: Limits) -> None:
    grid, block = geometry.grid, geometry.block
    check_threads(kernel, block, limits.threads, "the device's limit")
    for what, sizes, most in (("block", block, limits.block), ("grid", grid, limits.grid)):
        if any(map(operator.gt, sizes, most)):
            axis, size, limit = next(each for each in zip("xyz", sizes, most, strict=True) if each[1] > each[2])
            raise LaunchError(f"{kernel}: the {what} has size {size} along {axis}, past the device's limit of {limit}")
    if geometry.cluster and (blocks := prod(geometry.cluster)) > limits.cluster:
        raise LaunchError(f"{kernel}: a cluster has {blocks} blocks, past the device's limit of {limits.cluster}")
    if geometry.cluster and any(not part or size % part for size, part in zip(grid, geometry.cluster, strict=True)):
        raise ShapeError(f"{kernel}: the grid {grid} is not a whole number of clusters of {geometry.cluster}")


def check_threads(kernel: str, block: Dim3, limit: int, why: str) -> None:
    if (threads := prod(block)) > limit:
        raise LaunchError(f"{kernel}: the block {block} has {threads} threads, past {why} of {limit}")


def most_resident(function: Function | None, block: Dim3, shared: int, limits: Limits) -> int:
    """How many blocks the device can run at once."""
    if function is not None and function.most_resident is not None:
        return function.most_resident(prod(block), shared)
    return min(limits.resident_blocks, limits.resident_threads // prod(block))


def check_resident(kernel: str, geometry: Geometry, limit: int) -> None:
    if (blocks := prod(geometry.grid)) > limit:
        raise LaunchError(
            f"{kernel}: km.sync_grid() needs all {blocks} blocks to run at once, past the device's limit of {limit} "
            f"for the block {geometry.block}; launch at most {kernel}.max_grid(block) blocks, and loop over the rest"
        )


def needs_general(bound: Bound, geometry: Geometry, arrays: Mapping[Path, Borrowed], on_host: bool) -> bool:
    """Whether the contiguous variant cannot serve a launch that is not empty. It refuses sizes that neither can.

    `arrays` are as the device will see them, after any copies.
    """
    description, address_type = bound.description, bound.description.options.address_type
    grid, block, over, _, covers = geometry
    has_grid = not (on_host and over)  # the host runs an `over` kernel as plain loops
    largest = max(prod(over or ()), *map(operator.mul, grid, block)) if has_grid else prod(over or ())
    for path, shape in bound.shapes.items():
        size = prod(filter(None, shape))  # an empty array has strides too
        if size > WIDE_LIMIT:
            raise description.refusal(path, f"expected at most {WIDE_LIMIT} elements, but got shape {shape}")
        is_plain = not (bound.elements[path].shape or bound.elements[path].names)
        largest = max(largest, size if is_plain else size * most_lanes(bound.elements[path]))
    for name, extent in bound.extents.items():
        if extent > WIDE_LIMIT:
            raise description.refusal((), f"expected an extent of at most {WIDE_LIMIT}, but {name} is {extent}")
        largest = max(largest, extent)
    dense = all(map(is_dense, arrays.values()))
    if address_type == "i32" and (largest > _I32_MAX or not dense):
        _check_i32(bound, geometry)
    return (largest > NARROW_LIMIT and address_type != "i64") or not dense or (has_grid and not covers)


def _check_i32(bound: Bound, geometry: Geometry) -> None:
    reason = 'expected at most {} {}, since address_type is "i32", but got {}; use address_type="dynamic"'
    for path, array in bound.arrays.items():
        low, high = span(array)
        if (
            size := max(prod(array.shape), (high - low) // array.dtype.itemsize * most_lanes(array.dtype), *array.shape)
        ) > _I32_MAX:
            raise bound.description.refusal(path, reason.format(_I32_MAX, "elements from first to last", size))
    if (size := max(geometry.over or map(operator.mul, geometry.grid, geometry.block))) > _I32_MAX:
        raise bound.description.refusal((), reason.format(_I32_MAX, "threads along an axis", size))


def shared_bytes(kernel: str, instance: Instance, arguments: Any, block: Dim3, limits: Limits) -> int:
    """The dynamic shared memory that the launch needs. `arguments` gives the sizes by the numbers of their slots."""

    def buffer(itemsize: int, *shape: int) -> int:
        if min(shape, default=0) < 0:
            raise ShapeError(f"{kernel}(): a shared array would have the shape {shape}, with a negative length")
        return in_shared_memory(itemsize * prod(shape))

    dynamic = 0
    if instance.dynamic_shared is not None:
        try:
            dynamic = formulas.value_of(
                instance.dynamic_shared, {"arguments": arguments, "block": block, "buffer": buffer}
            )
        except ArithmeticError as error:
            raise ShapeError(f"{kernel}(): the shape of a shared array cannot be worked out: {error}") from None
    if (total := instance.static_shared + dynamic) > limits.shared_bytes:
        raise LaunchError(
            f"{kernel}: a block needs {total} bytes of shared memory, past the device's limit of {limits.shared_bytes}"
        )
    return dynamic
