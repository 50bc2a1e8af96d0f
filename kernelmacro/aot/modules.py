"""Makes the files that stand for `.kpy` modules in a built package: a `.py`, a `.pyi` and a sidecar for each."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelmacro.aot.binaries import Targets, assembler_lints, compile_all, driver_needs
from kernelmacro.compiler import specialise, uses_float_atomics
from kernelmacro.frontend import Module, module_of, read_module, snapshot_of
from kernelmacro.frontend.items import KernelItem
from kernelmacro.macro.derivatives import described, planned, usual_derivations
from kernelmacro.macro.expansion import expand
from kernelmacro.macro.instances import Linked, open_names
from kernelmacro.macro.literal import ABI, SNAPSHOT, literal
from kernelmacro.macro.pyi import is_generated, pyi
from kernelmacro.macro.splice import Splice
from kernelmacro.macro.wrapping import wrapped
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.instance import Instance, Request
from kernelmacro.model.snapshot import ItemRef, Source
from kernelmacro.model.targets import CPU, CUDA, Target
from kernelmacro.model.variants import FIRST, GENERAL, UNALIGNED
from kernelmacro.runtime.modules import shipped
from kernelmacro.toolchain import gpu, prebuilt
from kernelmacro.toolchain.prebuilt import SIDECAR

_PORTABLE_ARCH = 80  # whose PTX serves later GPUs, where a kernel's own code runs on one architecture alone


class Built(NamedTuple):
    """The result of a build. `outputs` has the files for each source, keyed by their suffix, such as `.pyi`."""

    outputs: dict[Path, dict[str, bytes]]
    externs: list[Path]  # the `.cu` files that the modules name
    instances: int
    warnings: list[str]
    driver_needs: list[str]


def build_modules(names: Mapping[Path, str], search_path: Sequence[str], targets: Targets) -> Built:
    """Builds each file as the module of that name. Raises one CompileError with the mistakes of all."""
    modules: dict[Path, _BuiltModule] = {}
    errors: list[Diagnostic] = []
    for path, name in names.items():
        try:
            modules[path] = _BuiltModule(read_module(str(path), name, search_path), targets)
        except CompileError as error:
            errors += error.diagnostics
    if errors:
        raise CompileError(errors)

    originals = {place: source for module in modules.values() for place, source in module.originals.items()}
    everything = [each for module in modules.values() for variants in module.variants for each in variants]
    try:
        binaries = compile_all(everything, targets)
    except CompileError as error:
        raise CompileError(_on_original(diagnostic, originals) for diagnostic in error.diagnostics) from None
    first = [each for each in everything if each.variant == FIRST and each.instance.target.on_gpu]
    lints = [(level, _on_original(found, originals)) for level, found in assembler_lints(first, targets)]
    if denied := [diagnostic for level, diagnostic in lints if level != "warn"]:
        raise CompileError(denied)
    warnings = [
        lint.rendered.replace(lint.path, originals[lint.path].path, 1)
        for module in modules.values()
        for lint in module.expansion.lints
    ]
    warnings += [diagnostic.render("warning") for _, diagnostic in lints]
    unbuilt = _unbuilt(list(modules.values()))
    if targets.archs or targets.cpu:
        warnings += [_not_built(kernel).render("warning") for kernel in unbuilt]
    return Built(
        {path: module.files(path, binaries, unbuilt) for path, module in modules.items()},
        [extern for module in modules.values() for extern in module.externs],
        sum(len(module.variants) for module in modules.values()),
        list(dict.fromkeys(warnings)),
        driver_needs(binaries),
    )


def _unbuilt(modules: Sequence[_BuiltModule]) -> list[KernelItem]:
    """The generic kernels of which no module has an instance."""
    linked = {(found.kernel.ref.module, found.kernel.name) for module in modules for found in module.expansion.linked}
    return [k for module in modules for k in module.kernels if (k.ref.module, k.name) not in linked]


def _not_built(kernel: KernelItem) -> Diagnostic:
    names = open_names(kernel.signature, {})
    return Diagnostic(
        kernel.span,
        f"the generic kernel `{kernel.name}` is not built, so its users will need a compiler",
        f"add `#[link({', '.join(f'{name}=...' for name in names)})]` with the values to build it for",
    )


class _BuiltModule:
    """One module of a build. It is also the Storage that puts its snapshot and instances in the sidecar."""

    portable = True

    def __init__(self, original: Module, targets: Targets) -> None:
        own = f"{original.source.module}:"
        self.externs = [Path(source.path) for source in original.snapshot.sources if source.module.startswith(own)]
        self.kernels = [item for item in original.items.values() if isinstance(item, KernelItem)]
        placed = _with_relative_paths(original.snapshot.sources)
        self.originals = dict(placed)
        snapshot = snapshot_of([source._replace(path=path) for path, source in placed])
        relocated = ItemRef(original.source.module, "", "", snapshot)
        try:
            self.expansion = expand(original if original.diagnostics else module_of(relocated))
            self.expansion.code()
        except CompileError:
            expand(original).code()  # the same errors, with the paths that the user can open
            raise
        self.variants = [_variants(linked.request, targets, linked.instance) for linked in self.expansion.linked]
        self._numbers = {id(linked): number for number, linked in enumerate(self.expansion.linked)}
        self._derived: list[shipped.Derivative] = []
        for number, linked in enumerate(self.expansion.linked):
            try:
                for request in _derived_requests(linked):
                    facts = *described(request), uses_float_atomics(request)
                    self._derived.append(shipped.Derivative(number, len(self.variants), *facts))
                    self.variants.append(_variants(request, targets))
            except CompileError as error:
                raise CompileError(_on_original(each, self.originals) for each in error.diagnostics) from None

    def instances(self) -> Iterator[Instance]:
        return (each.instance for variants in self.variants for each in variants)

    def snapshot(self, module: Module) -> str:
        sidecar = f"{ABI}.Sidecar({ABI}.namespace(), {module.snapshot.digest!r})"
        return f"{SIDECAR} = {sidecar}\n{SNAPSHOT} = {SIDECAR}.snapshot"

    def instance(self, variable: str, linked: Linked) -> str:
        return wrapped(f"{SIDECAR}.embed({variable}, {literal(linked.bindings)}, {self._numbers[id(linked)]})")

    def files(
        self, path: Path, binaries: Mapping[str, Mapping[str, bytes]], unbuilt: Sequence[KernelItem]
    ) -> dict[str, bytes]:
        module = self.expansion.module
        files = {".py": Splice(module, self.expansion.linked, self).listing().text.encode()}
        stub = path.with_suffix(".pyi")
        is_hand_written = stub.is_file() and not is_generated(stub.read_bytes())
        files[".pyi"] = stub.read_bytes() if is_hand_written else pyi(module).encode()
        names = [instance.entry_point for instance in self.instances() if instance.target == CPU]
        libraries = {
            prebuilt.library_file(name, label): library
            for name in (*names, *[prebuilt.POOL] * bool(names))
            for label, library in binaries.get(name, {}).items()
        }
        if module.definitions or module.links:
            for_gpus = [instance.entry_point for instance in self.instances() if instance.target.on_gpu]
            own = {name: binaries[name] for name in for_gpus if name in binaries}
            left_out = [f"{k.ref.module}.{k.name}" for k in unbuilt if k.ref.module == module.source.module]
            files[shipped.SUFFIX] = shipped.pack(
                module.snapshot, self.variants, own, libraries, left_out, self._derived
            )
        return files | {f"{shipped.LIBRARIES}/{file}": library for file, library in libraries.items()}


def _derived_requests(linked: Linked) -> Iterator[Request]:
    """For `#[link(gradients)]`. Only the usual derivative is sure to be wanted, so another may be refused."""
    if any(all(linked.bindings.get(name) == link[name] for name in link) for link in linked.kernel.with_gradients):
        for mode in ("vjp", "jvp"):
            for position, wanted in enumerate(usual_derivations(linked, mode)):
                with suppress(*[CompileError] * bool(position)):
                    yield planned(linked.request, wanted)


def _variants(wanted: Request, targets: Targets, known: Instance | None = None) -> shipped.Variants:
    """Enough for every launch. A tile kernel has them for each architecture."""
    has_tiles = wanted.options.has_tiles

    def made_for(target: Target) -> Iterator[shipped.Shipped]:
        request = wanted._replace(target=target)
        first = known if known and target == CUDA else specialise(request)
        yield shipped.Shipped(FIRST, target.arch, first)
        for variant in (UNALIGNED, GENERAL) if first.needs_aligned or (has_tiles and target.on_gpu) else (GENERAL,):
            yield shipped.Shipped(variant, target.arch, specialise(request._replace(variant=variant)))

    archs = sorted(set(map(gpu.arch_number, targets.archs))) if has_tiles and targets.archs else [0]
    found = [each for arch in archs for each in made_for(Target("cuda", arch))]
    if _PORTABLE_ARCH not in archs and any(each.instance.target.is_exclusive for each in found):
        found += made_for(Target("cuda", _PORTABLE_ARCH))
    return [*found, *(made_for(CPU) if targets.cpu else ())]


def _with_relative_paths(sources: Sequence[Source]) -> list[tuple[str, Source]]:
    """Pairs each source with a path such as `package/ops.kpy`, which says nothing of the machine that built it."""
    packages = {source.module for source in sources if source.is_package}

    def relative(source: Source) -> str:
        owner, _, extern = source.module.partition(":")
        folders = owner.split(".") if owner in packages else owner.split(".")[:-1]
        return posixpath.normpath("/".join([*folders, extern or Path(source.path).name]))

    return [(relative(source), source) for source in sources]


def _on_original(diagnostic: Diagnostic, originals: Mapping[str, Source]) -> Diagnostic:
    """Moves a C++ compiler's diagnostic from the relative path to the file that the user can open."""
    source = originals.get(diagnostic.span.source.path.removeprefix("/"))
    if source is None:
        return diagnostic
    line = Span(source, diagnostic.span.line)
    text = line.text.rstrip()
    return diagnostic._replace(span=line._replace(column=len(text) - len(text.lstrip()), end_column=len(text)))
