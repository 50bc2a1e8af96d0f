"""A launch as the structs of `native/workers/xla.h`, from which the native handler repeats it on other buffers."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Collection, Iterator, Mapping
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from typing import Any, TypeAlias

from kernelmacro.functions.forms import Spec
from kernelmacro.functions.held_numbers import held_in
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.launch.full import Launch

Buffers: TypeAlias = Mapping[Path, tuple[int, Spec]]  # each one's number counts a call's operands and then its results

_PATCHABLE = {"value", "pointer", "length", "stride", "extent"}
_UNTIMED = 1e9  # nanoseconds for each unit of work, so that the first launch asks for help


class _Map(ctypes.Structure):
    _fields_ = (
        *(("buffer", c_int64), ("skip", c_int64), ("type", c_int), ("rank", c_uint)),
        *(("lengths", POINTER(c_uint64)), ("strides", POINTER(c_uint64))),
        *(("box", POINTER(c_uint32)), ("steps", POINTER(c_uint32)), ("modes", c_int * 4)),
    )


class Site(ctypes.Structure):
    _fields_ = (
        *(("id", c_uint64), ("next", c_void_p), ("arguments", c_char_p), ("argument_bytes", c_size_t)),
        *(("patches", POINTER(c_int * 4)), ("patch_count", c_size_t), ("sizes", POINTER(c_int64))),
        *(("block", c_int * 3), ("shared_bytes", c_uint), ("entry", c_void_p), ("threads", c_int)),
        *(("unit_cost", c_double), ("context", c_void_p), ("has_fault", c_void_p)),
        *(("current_context", c_void_p), ("launch", c_void_p), ("maps", POINTER(_Map)), ("map_count", c_size_t)),
        *(("offsets", POINTER(c_size_t)), ("argument_count", c_size_t), ("encode", c_void_p)),
    )


def can_replay(launch: Launch) -> bool:
    loaded = launch.loaded
    is_simple = (
        not (loaded.prints or loaded.instance.cooperative) and {slot.role for slot in loaded.slots} <= _PATCHABLE
    )
    return is_simple and bool(loaded.function.handle)


def replay(site_id: int, launch: Launch, buffers: Buffers, held: Collection[Path]) -> Site:
    """`held` are the numbers that lie in buffers. A CUDA launch's context must be current."""
    loaded, state, (sizes, block, shared_bytes) = launch.loaded, launch.queue.state, launch.shape
    codes, values, patches = loaded.instance.argument_format, list(launch.values), list[Any]()
    offsets = [struct.calcsize(codes[: at + 1]) - struct.calcsize(code) for at, code in enumerate(codes)]
    for at, slot in enumerate(loaded.slots):
        if path := slot.path if slot.role == "pointer" else held_in(slot, held):
            (number, spec), values[at] = buffers[path], 0
            skip = spec.dtype.itemsize // 2 if slot.path != path and slot.path[-1] == "imag" else 0
            is_copied = slot.role == "value" and state.device.on_host
            patches.append((number, offsets[at], skip, struct.calcsize(codes[at]) * is_copied))
    packed = loaded.pack(*values, state.default.record.address)
    site = Site(site_id, None, packed, len(packed), _array(c_int * 4, patches), len(patches))
    site.sizes, site.block, site.shared_bytes = _array(c_int64, sizes), block, shared_bytes
    site.entry, site.threads, site.unit_cost = loaded.function.handle, getattr(state.device, "threads", 0), _UNTIMED
    if not state.device.on_host:
        from kernelmacro.runtime.backends.cuda import context, libcuda

        site.context = context.current_handle()
        site.has_fault = ctypes.addressof(c_uint.from_buffer(state.default.record.words))
        site.current_context, site.launch = map(libcuda.address_of, ("cuCtxGetCurrent", "cuLaunchKernelEx"))
        if maps := list(_maps(launch, buffers)):
            site.maps, site.map_count = _array(_Map, maps), len(maps)
            site.offsets, site.argument_count = _array(c_size_t, offsets), len(offsets)
            site.encode = libcuda.address_of("cuTensorMapEncodeTiled")
    return site


def _maps(launch: Launch, buffers: Buffers) -> Iterator[_Map]:
    from kernelmacro.runtime.backends.cuda import tensor_maps

    pointers = [(at, slot.path) for at, slot in enumerate(launch.loaded.slots) if slot.role == "pointer"]
    for array, itemsize, box, span in launch.loaded.instance.tensor_maps:
        ((at, path),) = (pointer for pointer in pointers if f"arguments[{pointer[0]}]" in array)
        address, shape, strides = tensor_maps.array_of(array, itemsize, launch.values)
        described = tensor_maps.description(itemsize, shape, strides, box, span)
        yield _Map(buffers[path][0], address - launch.values[at], *described[:-4], described[-4:])


def _array(element: Any, items: Collection[Any]) -> Any:
    return (element * len(items))(*items)
