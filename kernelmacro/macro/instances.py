"""Which instances a module gets at expansion, and the statement that embeds each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from kernelmacro.compiler import check_generic, specialise
from kernelmacro.compiler.optional_cases import optional_cases, unavoidable
from kernelmacro.frontend import Module, TopLevelLink
from kernelmacro.frontend.items import KernelItem
from kernelmacro.macro.literal import ABI, arguments, literal, long_string
from kernelmacro.macro.reserved import reserved_names
from kernelmacro.macro.wrapping import wrapped
from kernelmacro.model.cases import undecided
from kernelmacro.model.diagnostics import CompileError, Diagnostic
from kernelmacro.model.instance import Instance, Request
from kernelmacro.model.signature import Bindings, EnumMember, Frozen, Signature
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.types import TypeVariable


class Linked(NamedTuple):
    """The contiguous `cuda` instance of a concrete or linked kernel."""

    kernel: KernelItem
    bindings: Bindings
    instance: Instance
    link: TopLevelLink | None = None  # if a statement asked for it, not the kernel's own definition

    @property
    def name(self) -> str:
        """The global that launches it."""
        return self.link.name if self.link else self.kernel.name

    @property
    def request(self) -> Request:
        return Request(self.kernel.ref, self.bindings, self.kernel.options)

    def __str__(self) -> str:
        bound = ", ".join(f"{name}={_shown(value)}" for name, value in self.bindings.items())
        return f"{self.kernel.name}[{bound}]" if bound else self.kernel.name


def specialise_module(module: Module) -> tuple[list[Linked], list[Diagnostic]]:
    """Every instance that the module asks for, and every error in it, in the order of the text."""
    linked: list[Linked] = []
    errors = [*module.diagnostics, *reserved_names(module)]
    for kernel in module.items.values():
        if isinstance(kernel, KernelItem):
            if open_names(kernel.signature, {}):
                errors += check_generic(kernel)
            for fixed in [bindings for bindings, _ in kernel.links] or [{}]:
                linked += specialise_link(kernel, fixed, errors)
    for link in module.links:
        linked += (found._replace(link=link) for found in specialise_link(link.kernel, link.bindings, errors))
    errors.sort(key=lambda error: (error.span.source.path != module.source.path, error.span.line, error.span.column))
    return linked, errors


def specialise_link(kernel: KernelItem, fixed: Bindings, errors: list[Diagnostic]) -> list[Linked]:
    """An instance for each choice of optional arguments and each tuning candidate; none while a name is open."""
    linked: list[Linked] = []
    outcomes: list[tuple[Bindings, list[Diagnostic]]] = []
    for case in optional_cases(kernel.signature, fixed):
        count, failures = len(linked), list[Diagnostic]()
        for bindings in completions(kernel, fixed | case):
            try:
                linked.append(Linked(kernel, bindings, specialise(Request(kernel.ref, bindings, kernel.options))))
            except CompileError as error:
                failures += error.diagnostics
        outcomes.append((case, failures if len(linked) == count else []))  # autotuning skips a candidate that fails
    errors += unavoidable(outcomes, strictly=not fixed)
    return linked


def completions(kernel: KernelItem, fixed: Bindings) -> Iterator[Bindings]:
    """The bindings with defaults and tuning candidates filled in, if that leaves nothing open."""
    defaults = {}
    for parameter in kernel.signature.parameters:
        if parameter.default and parameter.role == "comptime":
            defaults[parameter.name] = parameter.default[0]
        elif parameter.default and parameter.role == "type" and isinstance(parameter.type, TypeVariable):
            defaults[parameter.type.name] = parameter.default[0]
    tuned = {
        name: values for name, values in (kernel.autotune.candidates if kernel.autotune else ()) if name not in fixed
    }
    for candidate in itertools.product(*tuned.values()):
        bindings = defaults | dict(zip(tuned, candidate, strict=True)) | fixed
        if not open_names(kernel.signature, bindings):
            # A call decides these in its own way, unless it is a call of `k.link(...)`.
            left_open = undecided(kernel.signature, [n for n in kernel.signature.optional if fixed.get(n, 0) is None])
            yield dict(sorted((left_open | bindings).items()))
            if bindings | left_open != left_open | bindings:
                yield dict(sorted((bindings | left_open).items()))


def open_names(signature: Signature, bindings: Bindings) -> list[str]:
    """The names that must still be bound before there is an instance."""
    needed = [generic.name for generic in signature.generics if generic.kind != "extent"]
    needed += [parameter.name for parameter in signature.parameters if parameter.role == "comptime"]
    return [name for name in needed if name not in bindings]


def embedded_instance(variable: str, linked: Linked) -> str:
    """The statement that gives the instance to its kernel. The CUDA text comes last, unescaped."""
    instance = linked.instance
    required = len(Instance._fields) - len(Instance._field_defaults)
    rest = arguments(instance._replace(sites=(), warnings=()))[required:]
    fields = [
        f"entry_point={instance.entry_point!r}, target={literal(instance.target)}, tag={instance.tag:#x}",
        f"path={instance.path!r}, line={instance.line}",
        ", ".join([f"argument_format={instance.argument_format!r}", *rest]),
    ]
    lines = [f"    {field}" for field in fields]
    for name in ("sites", "warnings"):
        if records := getattr(instance, name):
            lines.append(wrapped(literal(records), f"    {name}="))
    lines.append(f"    source={long_string(instance.source)}")
    opening = f"{ABI}.embed({variable}, {literal(linked.bindings)}, {ABI}.Instance("
    return "\n".join([f"# The CUDA function {linked}", opening, *(f"{line}," for line in lines), "))"])


def _shown(value: Frozen) -> str:
    if isinstance(value, EnumMember):
        return f"{value.enum.name}.{value.name}"
    if type(value) is tuple:
        return f"({', '.join(map(_shown, value))})"
    return value.name if isinstance(value, ItemRef) else repr(value) if isinstance(value, str) else str(value)
