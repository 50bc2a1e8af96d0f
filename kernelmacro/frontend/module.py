"""Reading a module: the front end's entry points."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelmacro.frontend.comptime.journal import Journal
from kernelmacro.frontend.declarations import links
from kernelmacro.frontend.items import Item, KernelItem, NotUsable, Scope, TopLevelLink
from kernelmacro.frontend.parse.annotations import read_comments
from kernelmacro.frontend.parse.outline import Definition
from kernelmacro.frontend.parse.sources import read_source, snapshot_of, text_source
from kernelmacro.frontend.project import Baked, Project, is_comparable, project_of, read_project
from kernelmacro.frontend.scope import ModuleScope, lock
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.imports import Dependency
from kernelmacro.model.signature import Bindings
from kernelmacro.model.snapshot import ItemRef, Outcome, Snapshot, Source

if TYPE_CHECKING:
    from kernelmacro.frontend.parse.concrete import ConcreteSyntax


@dataclass(frozen=True, eq=False)
class Module:
    """All that is known of a module before any body is compiled."""

    source: Source
    scope: Scope
    snapshot: Snapshot
    diagnostics: tuple[Diagnostic, ...]
    syntax: ast.Module
    concrete: ConcreteSyntax
    definitions: tuple[Definition, ...]
    items: dict[str, Item]  # in source order, without those that have errors too serious to build them
    links: tuple[TopLevelLink, ...]
    constants: tuple[Baked, ...]
    dependencies: tuple[Dependency, ...]
    journal: Journal  # which grows as instances are compiled


def read_module(path: str | os.PathLike[str], name: str, search_path: Sequence[str] | None = None) -> Module:
    """Reads a `.kpy` file. Raises CompileError only if it cannot be parsed; other errors are in `diagnostics`."""
    return _read(read_source(os.fspath(path), name), search_path)


def read_text(text: str, name: str, path: str, search_path: Sequence[str] | None = None) -> Module:
    """Reads text as if it were the file at `path`."""
    return _read(text_source(text, name, os.fspath(path)), search_path)


def module_of(reference: ItemRef) -> Module:
    """The module that holds the item, from the reference's snapshot alone."""
    assert reference.snapshot is not None
    sources = sorted(reference.snapshot.sources, key=lambda source: source.module != reference.module)
    is_first = sources[0] is reference.snapshot.sources[0]
    return _module(project_of(reference.snapshot if is_first else snapshot_of(sources)), ())


def find_item(reference: ItemRef) -> Item:
    """The item that the reference names, from its snapshot alone."""
    assert reference.snapshot is not None
    project = project_of(reference.snapshot)
    if project.diagnostics:  # as when a `#[comptime]` function imports something that this process lacks
        try:
            return project.item(reference)
        except NotUsable:
            raise CompileError(project.diagnostics) from None
    return project.item(reference)


def read_link(kernel: KernelItem, text: str) -> list[Bindings]:
    """The combinations that `#[link(text)]` would give on this kernel. Raises CompileError."""
    home = kernel.scope
    assert isinstance(home, ModuleScope)
    written = home.with_text(text_source(f"#[link({' '.join(text.split())})]\n", home.source.module, "<link>"))
    annotation = next(read_comments(written.source, written.syntax))
    if annotation.mistakes:
        raise CompileError(annotation.mistakes)
    return links.read_link(written, kernel.signature, annotation)


def outcomes_of(snapshot: Snapshot) -> tuple[Outcome, ...]:
    """What the snapshot's compile-time code has given in this process, if it reads anything outside the program."""
    return project_of(snapshot).journal.outcomes()


def snapshot_repeats(snapshot: Snapshot, outcomes: Iterable[Outcome]) -> bool:
    """Whether the snapshot's compile-time code still gives these outcomes."""
    with lock:
        return project_of(snapshot).journal.repeats(outcomes)


def file_repeats(path: str, name: str, outcomes: Iterable[Outcome]) -> bool:
    """Whether the compile-time code of a `.kpy` file still gives these outcomes."""
    return read_project(read_source(path, name), None)[0].journal.repeats(outcomes)


def changed_since_build(snapshot: Snapshot, outcomes: Iterable[Outcome]) -> list[Span]:
    """The spans in a built module whose compile-time code now gives other values."""
    with lock:
        return project_of(snapshot).journal.changed(outcomes)


def _read(source: Source, search_path: Sequence[str] | None) -> Module:
    return _module(*read_project(source, search_path))


def _module(project: Project, dependencies: tuple[Dependency, ...]) -> Module:
    from kernelmacro.frontend.parse.concrete import ConcreteSyntax

    assert project.snapshot is not None
    root = project.root
    definitions = tuple(root.outline.definitions.values())
    return Module(
        source=root.source,
        scope=root,
        snapshot=project.snapshot,
        diagnostics=project.diagnostics,
        syntax=root.syntax.tree,
        concrete=ConcreteSyntax(root.source, root.syntax.tree),
        definitions=definitions,
        items={definition.name: definition.item for definition in definitions if definition.item},
        links=tuple(project.links),
        constants=tuple(constant for constant in project.baked.values() if is_comparable(constant.value)),
        dependencies=dependencies,
        journal=project.journal,
    )
