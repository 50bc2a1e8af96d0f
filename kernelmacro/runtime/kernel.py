"""The base of every kernel's wrapper type."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from sys import modules
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from kernelmacro.model.instance import Instance, Request
from kernelmacro.model.signature import Autotune, Bindings, Options, Signature
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.targets import Target
from kernelmacro.model.variants import FIRST, Variant, read_variant
from kernelmacro.runtime.device.current import DESTINATION, Destination, current_device
from kernelmacro.runtime.device.frameworks import traced_by_dynamo
from kernelmacro.runtime.errors import ArgumentError, ShapeError, UnboundError, named_in_pickles
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.guards.description import Description
from kernelmacro.runtime.guards.geometry import GridAndBlock, dim3
from kernelmacro.runtime.launch import full, plans
from kernelmacro.runtime.launch.family import Family

if TYPE_CHECKING:
    import inspect

    from kernelmacro.runtime.device.queues import Queue
    from kernelmacro.runtime.device.streams import Stream
    from kernelmacro.toolchain.ptxas import Report

Self = TypeVar("Self", bound="Kernel")

_MOST_DERIVED = 256


class _Tuned:
    """The default of a parameter that `#[autotune]` chooses."""

    def __repr__(self) -> str:
        return "<tuned>"

    def __reduce__(self) -> str:
        return "TUNED"


TUNED = _Tuned()


class Kernel:
    """A function that the host can launch: `k(args)`, `k[grid, block](args)` or `k[grid, block, stream](args)`.

    `#[kernel]` makes a subclass for each kernel, whose `__call__` is the launcher stub, and one instance of it.
    """

    # The subclass declares these.
    signature: ClassVar[Signature]
    options: ClassVar[Options]
    autotune: ClassVar[Autotune | None] = None
    launcher: ClassVar[Callable[..., None]]

    __name__: str
    __iter__ = None  # or Python would iterate through __getitem__

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> None: ...

    def __init_subclass__(cls) -> None:
        if "launcher" in vars(cls):
            stub = vars(cls)["launcher"]
            stub.__qualname__ = stub.__name__.removeprefix("_km_launch_")  # for Python's own messages
            cls.__call__ = cls._with_defaults({}) if cls.autotune else traced_by_dynamo(stub, "__call__")  # type: ignore[method-assign]

    def __init__(self, ref: ItemRef, namespace: dict[str, Any]) -> None:
        self.__name__ = self.__qualname__ = ref.name
        self.__module__ = namespace.get("__name__", ref.module)
        self._family = Family(ref, namespace, self.signature)
        self._description = Description(ref.name, self.signature, self.options, self.autotune, {}, namespace, {})
        self._defaults: dict[str, Any] = {}  # the host's values for the parameters that are fixed
        self._shape: GridAndBlock | None = None  # that of `kernel[grid, block]`; plans read it
        self._place: Callable[[], Destination] = DESTINATION.get  # built packages use this name
        self._plans: dict[Any, Callable[..., bool]] = {}
        self._derived: dict[Any, Any] = {}
        self._origin: tuple[Kernel, str, Any] | None = None  # the kernel, method and arguments that made this one

    @traced_by_dynamo
    def link(self: Self, /, **values: Any) -> Self:
        """The kernel with these type variables, Comptime parameters, extents or scalars fixed.

        It is called as before, but the fixed arguments may be left out. Fixed extents and scalars are guarded.
        """
        try:
            given = frozen.key(tuple(values.items()))
            return self._derived[given]  # type: ignore[no-any-return]
        except KeyError:
            pass
        except TypeError:  # a value that cannot be a key
            given = None
        from kernelmacro.runtime.guards import derive

        fixed = derive.link(self.__name__, self.signature, self._description.fixed, values)
        key = frozen.spell_bindings(fixed)
        if (linked := self._derived.get(key)) is None:
            defaults = dict(self._defaults)
            for name, declared, role, *_ in self.signature.parameters:
                if name in values:
                    defaults[name] = values[name]
                elif role == "type" and str(declared) in values:
                    defaults[name] = values[str(declared)]
            linked = self._derive(key, ("link", values), defaults, fixed=fixed)
        if given is not None:
            self._derived[given] = linked
        return linked

    @traced_by_dynamo
    def with_options(self: Self, /, **options: Any) -> Self:
        """The kernel with other options of `#[kernel(...)]`. Shapes are given as ints."""
        from kernelmacro.runtime.guards import derive

        changed = derive.with_options(self.__name__, self._description.options, options)
        found: Self | None = self._derived.get(changed)
        if found is None:
            found = self._derive(changed, ("with_options", options), self._defaults, options=changed)
        return found

    @traced_by_dynamo
    def __getitem__(self: Self, shape: tuple[Any, ...]) -> Self:
        """The kernel with an explicit launch shape, and perhaps a stream."""
        if type(shape) is not tuple or not 2 <= len(shape) <= 3:
            raise ShapeError(f"write {self.__name__}[grid, block](...) or {self.__name__}[grid, block, stream](...)")
        try:
            return _with_shape(self, *shape)  # type: ignore[return-value]
        except TypeError:  # a list cannot be a cache's key
            return _with_shape.__wrapped__(self, *shape)  # type: ignore[return-value]

    @traced_by_dynamo
    def function(self, /, *outputs: str, vjp: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """The kernel as a pure function, which PyTorch, JAX, `km.vjp` and `km.jvp` can differentiate.

        The `MutArray`s named in `outputs` are left out of its call, and start as zeros. The others are copied first. It
        returns them all, a single one bare. `vjp(cotangents, results, *args)` replaces the derived backward kernel.
        """
        key = "function", *map(repr, outputs), id(vjp)
        if (found := self._derived.get(key)) is None:
            if len(self._derived) >= _MOST_DERIVED:
                self._derived.clear()
            module = import_module("kernelmacro.functions.function")  # it lies above the runtime
            found = self._derived[key] = module.Function(self, outputs, vjp)
        return found  # type: ignore[no-any-return]

    @property
    def cuda_source(self) -> str:
        """The self-contained CUDA text that a launch on aligned, contiguous arrays with 32-bit addressing compiles."""
        return self._cuda_instance().source

    @property
    def entry_point(self) -> str:
        """The `extern "C"` name of the function in `cuda_source`."""
        return self._cuda_instance().entry_point

    def ptx(self, arch: str, variant: str = "aligned") -> str:
        """The PTX for an architecture such as "sm_90", with no GPU. `variant` may be "unaligned" or "general"."""
        from kernelmacro.toolchain import gpu

        return gpu.ptx(self._cuda_instance(gpu.arch_number(arch), variant), arch)

    def report(self, arch: str, variant: str = "aligned") -> Report:
        """The `registers`, `spill_bytes`, `shared_bytes` and remaining `checks` on an architecture. It needs no GPU."""
        from kernelmacro.toolchain import gpu

        instance = self._cuda_instance(gpu.arch_number(arch), variant)
        gpu.enforce_lints(instance, arch)
        return gpu.report(instance, arch)

    def max_grid(self, block: int | tuple[int, ...]) -> int:
        """The most blocks of this shape that the current device runs at once, which limits `km.sync_grid()`."""
        from kernelmacro.runtime.launch.residency import max_grid

        return max_grid(self._description, self._family, self._full_bindings(), block, current_device())

    def compile(self: Self) -> Self:
        """Compiles for the current back end now, not at the first launch. A generic kernel compiles its links."""
        device = current_device()
        try:
            instances = self._cases(self._full_bindings())
        except ArgumentError:
            instances = [linked for linked in self._family.linked if linked | self._description.fixed == linked]
            if not instances:
                raise
        options = self._description.compiler_options()
        for bindings in instances:
            if device.target is None:
                self._family.check(bindings, options)
            else:
                self._family.load(bindings, options, FIRST, device)
        return self

    @property
    def __signature__(self) -> inspect.Signature:
        import __future__

        import inspect

        launcher = type(self).launcher
        # The stub's annotations are string literals, which `from __future__ import annotations` quotes once more.
        is_quoted = bool(launcher.__code__.co_flags & __future__.annotations.compiler_flag)
        stub = inspect.signature(launcher, eval_str=is_quoted)
        return stub.replace(parameters=list(stub.parameters.values())[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        from kernelmacro.runtime.modules.pickling import encode, reduce_item

        if self._origin is None:
            return reduce_item(self, self._description.namespace, self._family.ref)
        parent, method, arguments = self._origin
        if method == "link":  # device functions and enums of a module with no file cannot go by reference
            arguments = {name: encode(frozen.freeze(value)) for name, value in arguments.items()}
        return derive_kernel, (parent, method, arguments)

    def __repr__(self) -> str:
        fixed = ", ".join(f"{name}={value}" for name, value in self._description.fixed.items())
        return f"<kernel {self.__module__}.{self.__name__}{f' with {fixed}' if fixed else ''}>"

    def _launch(self, key: Any, destination: Destination, values: tuple[Any, ...]) -> None:
        """What the stub calls when it has no plan: runs every guard, launches, and leaves a plan under `key`."""
        description, family, queue = self._description, self._family, destination.resolve()
        given = {parameter.name: value for parameter, value in zip(self.signature.parameters, values, strict=True)}
        try:
            given = self._tuned(given, queue)
            bound, shape = full.check_call(description, given, self._shape, queue.device)
        except ArgumentError:
            if "torch" in modules and import_module("kernelmacro.integrations.pytorch").traced_launch(self, given):
                return
            raise
        if queue.record.words[0]:
            queue.deliver()
        if shape.is_empty:
            return
        if queue.device.target is None:
            from kernelmacro.runtime.launch.interpreted import interpret

            return interpret(family, queue, given, bound, shape)
        launch = full.prepare(family, queue, bound, shape)
        full.run(launch)
        # The stub was made for the declared options, so it has no guard on overlaps if those allow them.
        if key is not None and (description.options.may_alias or not self.options.may_alias):
            plans.remember(description, self._plans, (destination.key, *key[1:]), self._shape, launch)

    def _tuned(self, given: dict[str, Any], queue: Queue) -> dict[str, Any]:
        """The arguments, with autotuning's choice for those that the call left open."""
        if not (self.autotune and (open_names := [name for name in given if given[name] is TUNED])):
            return given
        from kernelmacro.runtime.launch.autotune import Tuning

        return given | Tuning(self._description, self._family, queue, given, self._shape, open_names).winner()

    def _embed(self, bindings: Bindings, instance: Instance, variant: Variant = FIRST, arch: int = 0) -> None:
        """Takes an instance that was made ahead of time, so that launching it needs no compiler."""
        self._family.embed(bindings, self._description.options, variant, arch, instance)

    @classmethod
    def _with_defaults(cls, defaults: dict[str, Any]) -> Callable[..., None]:
        """The launcher stub, for calls that may leave out these parameters and the tuned ones."""
        from kernelmacro.runtime.guards import derive

        tuned = {name: TUNED for name, _ in cls.autotune.candidates} if cls.autotune else {}
        return traced_by_dynamo(derive.with_defaults(cls.launcher, cls.signature, tuned | defaults), "__call__")

    def _full_bindings(self) -> Bindings:
        signature, bindings = self.signature, dict(self._description.fixed)
        tuned = {name: candidates[0] for name, candidates in self.autotune.candidates} if self.autotune else {}
        for parameter in signature.parameters:
            default = parameter.default or ((tuned[parameter.name],) if parameter.name in tuned else None)
            if default and parameter.role == "comptime":
                bindings.setdefault(parameter.name, default[0])
            elif default and parameter.role == "type":
                bindings.setdefault(str(parameter.type), getattr(default[0], "sized", default[0]))
        if absent := [name for name in signature.optional if bindings.get(name, 0) is None]:
            from kernelmacro.model.cases import undecided

            bindings = undecided(signature, absent) | bindings
        needed = [generic.name for generic in signature.generics if generic.kind != "extent"]
        needed += [parameter.name for parameter in signature.parameters if parameter.role == "comptime"]
        if unbound := [name for name in needed if name not in bindings]:
            example = ", ".join(f"{name}=..." for name in unbound)
            kernel = self.__name__
            raise UnboundError(f"{kernel} is generic in {', '.join(unbound)}: use {kernel}.link({example})")
        return {name: frozen.settle(signature, name, bindings) for name in bindings}

    def _cases(self, bindings: Bindings) -> list[Bindings]:
        """The instances with these bindings that came with the module, one for each choice of optional arguments."""
        linked = self._family.linked if self.signature.optional else []
        return [
            each for each in linked if frozen.key(tuple(map(each.get, bindings))) == frozen.key((*bindings.values(),))
        ] or [bindings]

    def _cuda_instance(self, arch: int = 0, variant: str = "aligned") -> Instance:
        request = Request(self._family.ref, self._full_bindings(), self._description.compiler_options())
        chosen = read_variant(variant, request.options.has_tiles, request.slots(self.signature))
        return self._family.instance(request.bindings, request.options, chosen, Target("cuda", arch))

    def _derive(self: Self, key: Any, step: tuple[str, Any], defaults: dict[str, Any], **changes: Any) -> Self:
        cls = type(self)
        if defaults.keys() != self._defaults.keys():
            call = cls._with_defaults(defaults)
            cls = type(cls.__name__, (cls,), {"__call__": call, "__doc__": cls.__doc__, "__module__": cls.__module__})
        made = object.__new__(cls)
        own = {"_defaults": defaults, "_plans": {}, "_derived": {}, "_origin": (self, *step)}
        vars(made).update(vars(self), **own, _description=self._description.changed(**changes))
        if len(self._derived) >= _MOST_DERIVED:
            self._derived.clear()
        self._derived[key] = made
        return made


@lru_cache(maxsize=1024, typed=True)
def _with_shape(kernel: Kernel, grid: Any, block: Any, stream: Stream | None = None) -> Kernel:
    name = kernel.__name__
    if kernel._description.options.over is not None:
        raise ShapeError(f"{name} declares over=, so it takes no launch shape: call it as {name}(...)")
    shaped = object.__new__(type(kernel))
    vars(shaped).update(vars(kernel), _derived={}, _origin=(kernel, "__getitem__", (grid, block, stream)))
    shaped._shape = dim3(name, "grid", grid), dim3(name, "block", block)
    if stream is not None:
        from kernelmacro.runtime.device.streams import Stream

        if not isinstance(stream, Stream):
            raise ShapeError(f"{name}[grid, block, stream] needs a km.Stream, but got {type(stream).__name__}")
        shaped._place = stream._destination
    return shaped


@named_in_pickles
def derive_kernel(kernel: Kernel, method: str, arguments: Any) -> Any:
    """Unpickles a kernel that `link`, `with_options` or `[grid, block]` made of another."""
    from kernelmacro.runtime.modules.pickling import decode

    if method == "link":
        namespace = kernel._family.namespace
        return kernel.link(**{name: frozen.thaw(decode(value), namespace) for name, value in arguments.items()})
    return kernel.with_options(**arguments) if method == "with_options" else kernel[arguments]
