"""The instances of one kernel: those that came with its module, and those compiled later, which are cached on disk."""

from __future__ import annotations

import marshal
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmacro.model.instance import Instance, Lint, Request, Site, stored_instance
from kernelmacro.model.layout import Slot
from kernelmacro.model.records import FrozenRecord, NamedTuple
from kernelmacro.model.signature import Bindings, Options, Signature
from kernelmacro.model.snapshot import ItemRef, Outcome, Snapshot
from kernelmacro.model.targets import CUDA, Target
from kernelmacro.model.variants import FIRST, GENERAL, Variant
from kernelmacro.runtime.backends.protocol import Device, Function
from kernelmacro.runtime.device import reports
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.locks import Lock
from kernelmacro.runtime.memory import standard_format
from kernelmacro.runtime.modules import items
from kernelmacro.toolchain.errors import ToolchainError

_compiling = Lock()  # the front end's memo and the recursion limit belong to the whole process


class Loaded(NamedTuple):
    """An instance that is ready to launch on a device."""

    instance: Instance
    variant: Variant
    function: Function
    slots: tuple[Slot, ...]  # without the last, which is the fault record
    pack: Callable[..., bytes]
    prints: bool


class Family:
    """What a kernel shares with those that `link` and `with_options` make of it."""

    def __init__(self, ref: ItemRef, namespace: dict[str, Any], signature: Signature) -> None:
        self.ref = ref
        self.namespace = namespace
        self.signature = signature
        self.linked: list[Bindings] = []
        self.winners: dict[str, int] = {}  # the number of the candidate that autotuning chose, for each key
        self.derivatives: dict[Any, Any] = {}  # as `runtime.derivatives` has made them
        self._shipped: dict[tuple[Any, ...], list[Any]] = {}
        self._instances: dict[tuple[Any, ...], Instance] = {}
        self._loaded: dict[tuple[Any, ...], Loaded] = {}
        self._lock = Lock()

    def embed(self, bindings: Bindings, options: Options, variant: Variant, arch: int, instance: Instance) -> None:
        """`arch` is that of the request."""
        bindings = {name: frozen.settle(self.signature, name, bindings) for name in bindings}
        if _identity(bindings) not in map(_identity, self.linked):
            self.linked.append(bindings)
        self._instances[_identity(bindings), options, variant, Target(instance.target.backend, arch)] = instance

    def ship(self, bindings: Bindings, options: Options, derivative: Any) -> None:
        """Notes a derived kernel that a built package has."""
        bindings = {name: frozen.settle(self.signature, name, bindings) for name in bindings}
        self._shipped.setdefault((_identity(bindings), options), []).append(derivative)

    def shipped(self, bindings: Bindings, options: Options) -> list[Any]:
        return self._shipped.get((_identity(self._as_linked(bindings)), options), [])

    def instance(self, bindings: Bindings, options: Options, variant: Variant, target: Target) -> Instance:
        target = target if options.has_tiles else Target(target.backend)
        key = _identity(bindings), options, variant, target
        if key not in self._instances:
            with self._lock:
                if key not in self._instances:
                    request = Request(self.ref, dict(bindings), options, variant, target)
                    made = self._made_ahead(request) or _late_instance(request)
                    # A lint that an instance of these bindings has given is not repeated for its other variants.
                    told = {w for k, other in self._instances.items() if k[0] == key[0] for w in other.warnings}
                    items.warn_lints(*(lint for lint in made.warnings if lint not in told))
                    self._instances[key] = made
        return self._instances[key]

    def _made_ahead(self, request: Request) -> Instance | None:
        """The instance of a link that means the same, or a built package's for the newest GPU whose code runs here."""
        same, target = (_identity(self._as_linked(request.bindings)), request.options, request.variant), request.target
        if (*same, target) in self._instances or not target.arch:
            return self._instances.get((*same, target))
        from kernelmacro.toolchain import prebuilt

        older = (self._instances.get((*same, Target("cuda", arch))) for arch in range(target.arch, 0, -1))
        fitting = (each for each in older if each and each.fixed_shared <= target.shared_bytes)
        return next((each for each in fitting if prebuilt.gpu_image(each, target.arch)), None)

    def check(self, bindings: Bindings, options: Options) -> Instance:
        """Raises the compiler's errors for a back end that interprets. Import has already made a linked instance."""
        return self.instance(bindings, options, FIRST, CUDA)

    def load(
        self, bindings: Bindings, options: Options, variant: Variant, device: Device, *, is_plain: bool = False
    ) -> Loaded:
        """Without a compiler, a built tile kernel falls back on a variant that its package has.

        `is_plain` asks for code that any GPU can run.
        """
        key = _identity(bindings), options, variant, device, is_plain
        if key not in self._loaded:
            with self._lock:
                try:
                    target = CUDA if is_plain else device.target
                    self._loaded[key] = self._loaded.get(key) or self._load(bindings, options, variant, device, target)
                except ToolchainError:
                    from kernelmacro.toolchain.prebuilt import SIDECAR

                    if variant == GENERAL or not options.has_tiles or SIDECAR not in self.namespace:
                        raise
                    self._loaded[key] = self.load(bindings, options, variant.weaker(), device, is_plain=is_plain)
        return self._loaded[key]

    def _load(
        self, bindings: Bindings, options: Options, variant: Variant, device: Device, target: Target | None
    ) -> Loaded:
        assert target is not None
        instance = self.instance(bindings, options, variant, target)
        arguments = Request(self.ref, bindings, options, variant).slots(self.signature)[:-1]
        pack = struct.Struct(standard_format(instance.argument_format)).pack
        function = self._function(instance, bindings, device)
        reports.register(instance)
        return Loaded(instance, variant, function, arguments, pack, instance.prints)

    def _function(self, instance: Instance, bindings: Bindings, device: Device) -> Function:
        """The user of a built package expects to need no compiler, so an error from one says why it was called."""
        try:
            return device.load(instance)
        except ToolchainError as error:
            from kernelmacro.toolchain.prebuilt import SIDECAR

            if SIDECAR not in self.namespace:
                raise
            why = f"has no code for it, with these options, that runs on {device.identity}"
            if bindings and _identity(self._as_linked(bindings)) not in map(_identity, self.linked):
                why = f"was built with no `#[link({', '.join(f'{name}={value}' for name, value in bindings.items())})]`"
            name = f"{self.ref.module}.{self.ref.name}"
            raise type(error)(f"the kernel {name} must be compiled, as its package {why}: {error}") from None

    def _as_linked(self, bindings: Bindings) -> Bindings:
        """The linked bindings that mean the same. A link and a call may name a function in different snapshots."""
        for linked in self.linked:
            if linked.keys() == bindings.keys() and all(_is_same(linked[name], bindings[name]) for name in linked):
                return linked
        return bindings


def _is_same(one: Any, other: Any) -> bool:
    if frozen.key(one) != frozen.key(other):
        return False
    if isinstance(one, ItemRef) and one.snapshot and other.snapshot:
        texts = {source.module: source.text for source in one.snapshot.sources}
        return all(texts.get(source.module, source.text) == source.text for source in other.snapshot.sources)
    return type(one) is not tuple or all(map(_is_same, one, other))


def _identity(bindings: Bindings) -> frozenset[tuple[str, Any]]:
    return frozenset([(name, _value_identity(value)) for name, value in bindings.items()])


def _value_identity(value: Any) -> Any:
    # After a reload, a device function counts as the same only if every file that it can reach is unchanged.
    if type(value) is tuple:
        return tuple, *map(_value_identity, value)
    return (value, value.snapshot and value.snapshot.digest) if isinstance(value, ItemRef) else frozen.key(value)


def content_key(ref: ItemRef, *parts: str) -> str:
    """A cache key that changes with the kernel's source, with kernelmacro's own code, and with `parts`."""
    from kernelmacro.loader import own_code
    from kernelmacro.toolchain import cache

    paths = [source.path for source in ref.snapshot.sources] if ref.snapshot else []
    return cache.key(own_code(), sys.version, np.__version__, frozen.spell(ref), *paths, *parts)


def remembered(kind: str, request: Request, make: Callable[[], Any]) -> Any:
    """Plain data that the compiler works out for the request. It is kept on disk, while compile-time code repeats."""
    from kernelmacro.toolchain import cache

    key = content_key(request.kernel, kind, frozen.spell_bindings(request.bindings), repr(request[2:]))
    snapshots = _snapshots_in((request.kernel, *request.bindings.values()))
    made, outcomes = marshal.loads(data) if (data := cache.load("instance", key)) else (None, {})
    if made is None or outcomes:
        with _compiling:
            from kernelmacro import frontend

            pairs = ((snapshots[digest], map(Outcome._make, known)) for digest, known in outcomes.items())
            if made is None or not all(frontend.snapshot_repeats(*pair) for pair in pairs):
                made = make()
                found = {digest: [*map(tuple, frontend.outcomes_of(each))] for digest, each in snapshots.items()}
                cache.store("instance", key, marshal.dumps((made, {d: known for d, known in found.items() if known})))
    return made


def _late_instance(request: Request) -> Instance:
    def compiled() -> dict[str, Any]:
        from kernelmacro import compiler

        made = compiler.specialise(request)
        records = {"sites": [*map(tuple, made.sites)], "warnings": [*map(tuple, made.warnings)]}
        return made._asdict() | {"target": tuple(made.target)} | records

    fields = remembered("instance", request, compiled)
    sites, lints = tuple(map(Site._make, fields["sites"])), tuple(map(Lint._make, fields["warnings"]))
    return stored_instance(**fields | {"sites": sites, "warnings": lints})


def _snapshots_in(value: Any) -> dict[str, Snapshot]:
    """The snapshots of the items that the value names, by digest."""
    if isinstance(value, ItemRef):
        return {value.snapshot.digest: value.snapshot} if value.snapshot else {}
    parts = value if isinstance(value, tuple) else vars(value).values() if isinstance(value, FrozenRecord) else ()
    return {digest: snapshot for part in parts for digest, snapshot in _snapshots_in(part).items()}
