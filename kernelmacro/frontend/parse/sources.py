"""The only reader of users' files. Modules come from the disk at import, and from a snapshot ever after."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Sequence
from importlib.util import decode_source, resolve_name
from typing import Protocol

from kernelmacro.frontend.errors import error
from kernelmacro.frontend.items import NotUsable
from kernelmacro.frontend.limits import MAX_SOURCE_BYTES
from kernelmacro.model.diagnostics import CompileError, Span
from kernelmacro.model.imports import Dependency, Resolver, digest_of, is_package_file
from kernelmacro.model.library import UNREAD
from kernelmacro.model.snapshot import Outcome, Snapshot, Source

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_ORIGINAL_TEXT = re.compile(r"^__kpy_text__\b", re.MULTILINE)
_paths_read: dict[str, str] = {}  # by module


def read_source(path: str, name: str) -> Source:
    """Reads a `.kpy` file by Python's rules for encodings and line ends."""
    with open(path, "rb") as file:
        return _decode(file.read(MAX_SOURCE_BYTES + 1), name, path)


def text_source(text: str, name: str, path: str) -> Source:
    """Treats text as if it had been read from a file."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        _check_size(text.encode(), name, path)
    except UnicodeEncodeError as failure:
        raise _undecodable(text.encode(errors="replace"), text.count("\n", 0, failure.start), name, path) from None
    return Source(name, path, text, is_package_file(path))


def is_plain_python(source: Source) -> bool:
    """Whether annotations in this file are only comments."""
    return source.path.endswith(".py")


def is_host_library(path: str) -> bool:
    """Whether the file is part of an installed package, and holds no kernels."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)) and not path.endswith(".kpy")


def absolute_name(importer: Source, name: str) -> str:
    """The full name of a module that the source imports. Raises ImportError."""
    return resolve_name(name, importer.module if importer.is_package else importer.module.rpartition(".")[0])


def snapshot_of(sources: Sequence[Source], outcomes: Sequence[Outcome] = ()) -> Snapshot:
    """The first source is the module's own. The same text with other constants gets another digest."""
    ordered = (sources[0], *sorted(sources[1:]))
    return Snapshot(ordered, digest_of(ascii([tuple(source) for source in (*ordered, *outcomes)]).encode())[:32])


def file_of(source: Source) -> str:
    """The module's `__file__`. The paths in a built module's snapshot are relative, and no use for that."""
    if os.path.isabs(source.path):
        return source.path
    imported = getattr(sys.modules.get(source.module), "__file__", None)
    return _paths_read.get(source.module) or imported or source.path


def _check_size(content: bytes, name: str, path: str) -> None:
    if len(content) > MAX_SOURCE_BYTES:
        first_line = content[:200].decode(errors="replace").partition("\n")[0]
        message = f"this file is past the limit of 1 MB ({MAX_SOURCE_BYTES:,} bytes)"
        raise error(Span(Source(name, path, first_line), 1), message, "split it, and pass large tables as arrays")


def _decode(content: bytes, name: str, path: str) -> Source:
    if not path.endswith(".py"):
        _check_size(content, name, path)
    _paths_read[name] = os.path.abspath(path)
    try:
        return Source(name, path, decode_source(content), is_package_file(path))
    except UnicodeDecodeError as failure:
        raise _undecodable(content, content.count(b"\n", 0, failure.start), name, path, failure) from None
    except (SyntaxError, LookupError, UnicodeError) as failure:
        raise _undecodable(content, 0, name, path, failure) from None


def _undecodable(content: bytes, lines_before: int, name: str, path: str, cause: object = "") -> CompileError:
    shown = Source(name, path, content.decode(errors="replace").replace("\0", "").replace("\r", ""))
    remedy = "save it as UTF-8, or name its encoding on the first line, as in `# coding: latin-1`"
    return error(Span(shown, lines_before + 1), f"this file cannot be decoded: {cause or 'not Unicode'}", remedy)


class Files(Protocol):
    """Where imported modules and `.cu` files come from."""

    def module(self, name: str) -> Source | None:
        """None if there is no such module, or it is part of Python, or it has no source."""

    def is_host_module(self, name: str) -> bool:
        """Whether this is an installed or missing module that holds no kernels, so it need not be read."""

    def is_kpy(self, name: str) -> bool:
        """Whether this module is a `.kpy` file."""

    def beside(self, owner: Source, file_name: str) -> Source:
        """A text file in the owner's folder. Raises NotUsable if it cannot be read."""

    def is_beside(self, owner: Source, file_name: str) -> bool:
        """Whether there is such a file."""


class DiskFiles:
    """Reads each file once, and remembers what each import resolved to."""

    def __init__(self, root: Source, search_path: Sequence[str] | None) -> None:
        self._resolver = Resolver(root.module, root.path, search_path)
        self._read: dict[str, Source | None] = {root.module: root}
        self.dependencies: list[Dependency] = []

    @property
    def sources(self) -> list[Source]:
        return [source for source in self._read.values() if source]

    def module(self, name: str) -> Source | None:
        if name not in self._read:
            self._read[name] = self._read_module(name)
        return self._read[name]

    def _read_module(self, name: str) -> Source | None:
        location = self._resolver.locate(name)
        if _is_standard(name, location.path if location else None):
            return None
        if location is None or not location.path.endswith((".py", ".kpy")) or name in UNREAD:
            self.dependencies.append(Dependency(name, location.path if location else None, ""))
            if location and (os.path.isdir(location.path) or name in UNREAD):
                return Source(name, location.path, "", is_package=True)
            in_memory = getattr(sys.modules.get(name), "__dict__", {}).get("__kpy_source__")
            return in_memory._replace(module=name) if isinstance(in_memory, Source) else None
        return _unexpanded(_decode(self._content(name, location.path), name, location.path))

    def is_host_module(self, name: str) -> bool:
        location = self._resolver.locate(name)
        if location is None or _is_standard(name, location.path):
            return not hasattr(sys.modules.get(name), "__kpy_source__")
        return is_host_library(location.path) or name in UNREAD

    def is_kpy(self, name: str) -> bool:
        location = self._resolver.locate(name)
        return location is not None and location.path.endswith(".kpy")

    def beside(self, owner: Source, file_name: str) -> Source:
        name, path = f"{owner.module}:{file_name}", os.path.join(os.path.dirname(owner.path), file_name)
        if (known := self._read.get(name)) is None:
            content = self._content(name, path)
            _check_size(content, name, path)
            try:
                text = content.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise NotUsable(f"`{file_name}` is not UTF-8 text", "save it as UTF-8") from None
            known = self._read[name] = text_source(text, name, path)
        return known

    def is_beside(self, owner: Source, file_name: str) -> bool:
        path = os.path.join(os.path.dirname(owner.path), file_name)
        if not (exists := os.path.isfile(path)):
            self.dependencies.append(Dependency(f"{owner.module}:{file_name}", path, ""))
        return exists

    def _content(self, name: str, path: str) -> bytes:
        try:
            if not os.path.isfile(path):
                raise NotUsable(f"there is no file {path}", "a source file is named relative to its module's folder")
            with open(path, "rb") as file:
                content = file.read(-1 if path.endswith(".py") else MAX_SOURCE_BYTES + 1)
        except OSError as failure:
            raise NotUsable(f"{path} cannot be read: {failure.strerror}", "check its permissions") from None
        self.dependencies.append(Dependency(name, path, digest_of(content)))
        return content


class SnapshotFiles:
    """The files as they were at import."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._sources = {source.module: source for source in snapshot.sources}

    def module(self, name: str) -> Source | None:
        return self._sources.get(name)

    def is_host_module(self, name: str) -> bool:
        return name not in self._sources or name in UNREAD

    def is_kpy(self, name: str) -> bool:
        return name in self._sources and not is_plain_python(self._sources[name])

    def beside(self, owner: Source, file_name: str) -> Source:
        if (source := self._sources.get(f"{owner.module}:{file_name}")) is None:
            raise NotUsable(f"`{file_name}` was not read when its module was imported", "import the module again")
        return source

    def is_beside(self, owner: Source, file_name: str) -> bool:
        return f"{owner.module}:{file_name}" in self._sources


def _is_standard(name: str, path: str | None) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names and (path is None or path.startswith(_STANDARD_LIBRARY))


def _unexpanded(source: Source) -> Source:
    """The `.kpy` text that an expanded module carries, or else the source itself."""
    if is_plain_python(source) and (found := _ORIGINAL_TEXT.search(source.text)):
        line = source.text.count("\n", 0, found.start()) + 1
        for statement in ast.parse(source.text).body:
            if statement.lineno == line and isinstance(statement, ast.Assign):
                return source._replace(path=source.path[:-2] + "kpy", text=ast.literal_eval(statement.value))
    return source
