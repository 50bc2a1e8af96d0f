"""The sidecar of a built module: its snapshot, its instances and their machine code.

Built packages are stored data, so every later release must go on reading formats 1 and 2:

    header    MAGIC, then little-endian: u32 format, u32 CRC-32 of the rest, u64 length of the manifest
    manifest  JSON: {"digest", "sources", "instances", "binaries"}, and perhaps {"checksums", "unbuilt", "derived"}
    blobs     the binaries, each at the [offset, length] that the manifest gives

An instance's target is a `Target` in format 2, and only the name of its back end in format 1. Format 2 gives
its "variant" and "arch", and format 1 only whether it is "general".
Libraries for the `cpu` back end are files in a folder beside it, where the tools that audit wheels see them.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelmacro.model.instance import Instance, Lint, Site, stored_instance
from kernelmacro.model.records import NamedTuple
from kernelmacro.model.signature import Bindings
from kernelmacro.model.snapshot import Snapshot, Source
from kernelmacro.model.targets import CPU
from kernelmacro.model.variants import FIRST, GENERAL, Variant
from kernelmacro.toolchain import prebuilt

SUFFIX = ".kernelmacro"
LIBRARIES = ".cpu"  # the suffix of that folder
FORMAT = 2
MAGIC = b"kernelmacro\0"
_HEADER = struct.Struct(f"<{len(MAGIC)}sIIQ")
_RECORDS: dict[str, Any] = {"sites": Site, "warnings": Lint}  # the fields of Instance that hold records


class Shipped(NamedTuple):
    variant: Variant
    arch: int  # of the request, which only a tile kernel's names
    instance: Instance


Variants = Sequence[Shipped]  # of one binding


class Derivative(NamedTuple):
    """A derived kernel. It and the kernel that it comes from go by their numbers among the instances."""

    origin: int
    number: int
    derivation: tuple[Any, ...]
    stub: str
    uses_float_atomics: bool


def pack(
    snapshot: Snapshot,
    instances: Sequence[Variants],
    binaries: Mapping[str, Mapping[str, bytes]],
    libraries: Mapping[str, bytes],
    unbuilt: Sequence[str],
    derived: Sequence[Derivative] = (),
) -> bytes:
    """The content of a sidecar.

    `binaries` is what `prebuilt.register` takes, by name. `libraries` has the files of the folder beside it, and
    `unbuilt` names the generic kernels that have no instance.
    """
    blobs = bytearray()

    def add(blob: bytes) -> tuple[int, int]:
        blobs.extend(blob)
        return len(blobs) - len(blob), len(blob)

    def describe(variant: Variant, arch: int, instance: Instance) -> dict[str, Any]:
        records = {name: [record._asdict() for record in getattr(instance, name)] for name in _RECORDS}
        return {"variant": variant, "arch": arch, **instance._asdict(), **records}

    manifest = {
        "digest": snapshot.digest,
        "sources": [source._asdict() for source in snapshot.sources],
        "instances": [[describe(*variant) for variant in variants] for variants in instances],
        "binaries": {name: {label: add(b) for label, b in found.items()} for name, found in binaries.items()},
        "checksums": {file: zlib.crc32(library) for file, library in libraries.items()},
        "unbuilt": unbuilt,
        "derived": derived,
    }
    text = json.dumps(manifest, separators=(",", ":")).encode()
    return _HEADER.pack(MAGIC, FORMAT, zlib.crc32(text + blobs), len(text)) + text + blobs


class Sidecar:
    """Reads the sidecar of the module whose globals are `namespace`, and offers its binaries to the back ends."""

    def __init__(self, namespace: Mapping[str, Any], digest: str | None) -> None:
        self._module = namespace["__name__"]
        self._loader = namespace.get("__loader__")
        stem = os.path.splitext(namespace["__file__"])[0]
        self._path = stem + SUFFIX
        try:
            manifest, blobs = self._unpack(self._read(self._path))
        except OSError as error:
            raise self._error(f"cannot be read ({error.strerror or 'not found'})") from None
        if digest not in (None, manifest["digest"]):
            raise self._error("belongs to another build of this module")
        self.snapshot = Snapshot(tuple(Source(**source) for source in manifest["sources"]), manifest["digest"])
        self.unbuilt: list[str] = manifest.get("unbuilt", [])
        self._instances, self._derived = manifest["instances"], manifest.get("derived", [])
        self._libraries = prebuilt.Folder(stem + LIBRARIES, self._read, manifest.get("checksums", {}))
        for name, spans in manifest["binaries"].items():
            prebuilt.register(name, {label: blobs[start : start + size] for label, (start, size) in spans.items()})

    def embed(self, kernel: Any, bindings: Bindings, number: int) -> None:
        """Gives the kernel every variant of the sidecar's instance with this number."""
        for variant, arch, instance in self._variants(number):
            kernel._embed(bindings, instance, variant, arch)
        for each in (Derivative(*_tuples(each)) for each in self._derived if each[0] == number):
            kernel._family.ship(bindings, kernel._description.options, (self, each))

    def instances(self, arch: int) -> list[Instance]:
        """Of those that differ only in their architecture, it gives the one that a GPU of this one would use."""
        found: dict[tuple[int, Variant, str], Instance] = {}
        for number in range(len(self._instances)):
            for variant, _, instance in sorted(self._variants(number), key=lambda each: each.arch):
                if (key := (number, variant, instance.target.backend)) not in found or prebuilt.gpu_image(
                    instance, arch
                ):
                    found[key] = instance
        return list(found.values())

    def _variants(self, number: int) -> Iterator[Shipped]:
        for described in self._instances[number]:
            fields = {name: _tuples(value) for name, value in described.items()}
            for name, record in _RECORDS.items():
                fields[name] = tuple(record(**{key: _tuples(v) for key, v in each.items()}) for each in fields[name])
            variant = Variant(*fields.pop("variant", GENERAL if fields.pop("general", False) else FIRST))
            arch = fields.pop("arch", 0)
            instance = stored_instance(**fields)
            if instance.target == CPU:
                prebuilt.register_folder(instance.entry_point, self._libraries)
                prebuilt.register_folder(prebuilt.POOL, self._libraries)
            yield Shipped(variant, arch, instance)

    def _read(self, path: str) -> bytes:
        if os.path.exists(path) or not hasattr(self._loader, "get_data"):
            with open(path, "rb") as file:
                return file.read()
        try:
            return bytes(self._loader.get_data(path))  # type: ignore[union-attr]
        except OSError:  # a zip file's has no error number
            raise FileNotFoundError(path) from None

    def _unpack(self, data: bytes) -> tuple[dict[str, Any], bytes]:
        if len(data) < _HEADER.size or not data.startswith(MAGIC):
            raise self._error("is damaged")
        _, version, checksum, length = _HEADER.unpack_from(data)
        if version > FORMAT:
            problem = f"has the newer format {version}, and this kernelmacro reads up to format {FORMAT}"
            raise self._error(problem, "upgrade with `pip install -U kernelmacro`")
        body = data[_HEADER.size :]
        if version < 1 or zlib.crc32(body) != checksum:
            raise self._error("is damaged")
        try:
            return json.loads(body[:length]), body[length:]
        except ValueError:
            raise self._error("is damaged") from None

    def _error(self, problem: str, remedy: str = "reinstall the package, or build it again") -> ImportError:
        message = f"the sidecar {self._path} of the built module {self._module} {problem}: {remedy}"
        return ImportError(message, name=self._module, path=self._path)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
