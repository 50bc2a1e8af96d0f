"""The parts of XLA's C API that a handler needs. XLA only ever adds fields at the end of a struct."""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_VERSION = 0, 1  # the oldest that has all of these
_METADATA, _INVALID_ARGUMENT = 1, 3
_HEAD: list[Any] = [("size", c_size_t), ("extension", c_void_p)]


class Metadata(Structure):
    _fields_ = (("size", c_size_t), ("head", c_size_t * 2), ("version", c_int * 2), ("traits", c_uint))


class Extension(Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", POINTER(Metadata)))


class Buffer(Structure):
    _fields_ = (*_HEAD, ("dtype", c_int), ("data", c_size_t))


class Buffers(Structure):
    _fields_ = (*_HEAD, ("count", c_int64), ("types", c_void_p), ("items", POINTER(POINTER(Buffer))))


class Scalar(Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_uint64)))


class Attributes(Structure):
    _fields_ = (
        *_HEAD,
        ("count", c_int64),
        ("types", c_void_p),
        ("names", c_void_p),
        ("items", POINTER(POINTER(Scalar))),
    )


class NewError(Structure):
    _fields_ = (*_HEAD, ("message", c_char_p), ("code", c_int))


class StreamQuery(Structure):
    _fields_ = (*_HEAD, ("context", c_void_p), ("stream", c_size_t))


class Api(Structure):
    _fields_ = (
        *_HEAD,
        ("version", c_size_t * 3),
        ("internal", c_void_p),
        ("new_error", CFUNCTYPE(c_void_p, POINTER(NewError))),
        ("others", c_void_p * 3),
        ("get_stream", CFUNCTYPE(c_void_p, POINTER(StreamQuery))),
    )


class Frame(Structure):
    """One call of a handler."""

    _fields_ = (
        *_HEAD,
        ("api", POINTER(Api)),
        ("context", c_void_p),
        ("stage", c_int),
        ("arguments", Buffers),
        ("results", Buffers),
        ("attributes", Attributes),
    )

    def answer_if_asked(self) -> bool:
        """XLA first calls a handler to ask for its version."""
        if not self.extension or (extension := Extension.from_address(self.extension)).type != _METADATA:
            return False
        metadata = extension.metadata.contents
        metadata.head[:], metadata.version[:], metadata.traits = (3 * ctypes.sizeof(c_size_t), 0), _VERSION, 0
        return True

    def site_id(self) -> int:
        return int(self.attributes.items[0].contents.value[0])

    def addresses(self) -> list[int]:
        """Those of the operands, and then of the results."""
        return [part.items[at].contents.data for part in (self.arguments, self.results) for at in range(part.count)]

    def stream(self) -> int:
        query = StreamQuery(ctypes.sizeof(StreamQuery), None, self.context)
        if self.api.contents.get_stream(query):
            raise RuntimeError("XLA gave this call no CUDA stream")
        return int(query.stream)

    def error(self, message: str) -> int:
        described = NewError(ctypes.sizeof(NewError), None, message.encode(errors="replace"), _INVALID_ARGUMENT)
        return int(self.api.contents.new_error(described))
