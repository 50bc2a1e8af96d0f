"""What the runtime asks of the compiler, and the plain data that it gets back."""

from __future__ import annotations

from math import prod
from typing import Any

from kernelmacro.model.layout import Slot, in_shared_memory, slots
from kernelmacro.model.records import NamedTuple
from kernelmacro.model.signature import Bindings, Options, Signature
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.targets import CUDA, Target
from kernelmacro.model.types import U64, evaluate
from kernelmacro.model.variants import FIRST, Form, Variant, slot_name


class Request(NamedTuple):
    """One variant of an instance. Only a tile kernel's text may depend on the target's architecture."""

    kernel: ItemRef
    bindings: Bindings
    options: Options
    variant: Variant = FIRST
    target: Target = CUDA

    @property
    def general(self) -> bool:
        return self.variant.general

    @property
    def strided(self) -> bool:
        """Whether the host passes strides."""
        return self.general or self.options.has_tiles or self.variant.rest == "strided"

    @property
    def wide(self) -> bool:
        return self.general or self.options.address_type == "i64"

    def slots(self, signature: Signature) -> tuple[Slot, ...]:
        found = slots(signature, self.bindings, strided=self.strided, wide=self.wide)
        return tuple([slot._replace(type=U64) if n in self.variant.in_memory else slot for n, slot in enumerate(found)])

    def form(self, path: tuple[str | int, ...]) -> Form:
        """What is promised of an array. Only a GPU's code is promised alignment."""
        form = self.variant.form(slot_name(path))
        return form if self.target.on_gpu else Form(form.unit_axis, aligned=False, whole=False)


class Site(NamedTuple):
    """A place that reports to the host: a check, a `raise`, a `print`, or an access that `sanitize` traces.

    It sends one 64-bit word for each value (two for a complex one): integers extended, floats as the bits of a double.
    """

    kind: str  # bounds, overflow, division, value, assert, raise, audit; print, access
    error: str  # the name of the built-in exception; empty for print and access
    message: str  # a `str.format` template over the values
    value_types: tuple[str, ...]  # keys of types.SCALARS
    path: str
    line: int
    text: str  # the source line


class Lint(NamedTuple):
    """A warning, ready to be shown."""

    name: str
    path: str
    line: int
    column: int
    message: str
    rendered: str


class Instance(NamedTuple):
    """A kernel compiled to C++ text.

    On `cuda`, an `over` kernel has its last axis on x, the one before on y, and the product of the rest on z, with any
    block shape. The general variant strides over the grid, so any grid will do. A tile kernel's grid has one
    axis, with a block for each tile unless it is the general variant or persistent.
    """

    entry_point: str
    source: str
    target: Target  # with the features that the text uses
    tag: int  # the 64 bits by which a fault or a printed line names its instance
    argument_format: str  # layout.pack_format
    path: str  # of the kernel's `def`, for the lints and errors that come from the assembler
    line: int
    block: tuple[int, int, int] | None = None  # known at compile time, so every launch must use it
    cluster: tuple[int, int, int] | None = None
    static_shared: int = 0
    # Python text for the bytes of dynamic shared memory, over `arguments` (the slots' values), `block` (x, y, z),
    # types.FORMULA_FUNCTIONS and `buffer(itemsize, *shape)`, which rounds up to 16 and refuses a negative length.
    dynamic_shared: str | None = None
    sites: tuple[Site, ...] = ()  # the code names them by position
    warnings: tuple[Lint, ...] = ()
    lint_levels: tuple[tuple[str, str], ...] = ()  # those that differ from the defaults
    strict_math: bool = False  # the host compiler must not fuse
    unread_axes: tuple[int, ...] = ()  # an update was left plain on the premise that these have one thread
    cooperative: bool = False  # it has a barrier for the whole grid, so all its blocks must be resident at once
    needs_aligned: tuple[str, ...] = ()  # the arrays whose promised alignment the text relies on
    wanted_bounds: tuple[tuple[str, int], ...] = ()  # lengths that it would like a variant to bound, up to that size
    overwritten: tuple[str, ...] = ()  # the arrays of which a launch writes every element, and reads no old value
    is_persistent: bool = False  # each block runs many tiles, so the grid need only fill the device
    # The parameters after the record's. Each has Python text over `arguments` for an array's address, shape and strides
    # (in elements); then its itemsize, the box, and the swizzle's span.
    tensor_maps: tuple[tuple[str, int, tuple[int, ...], int], ...] = ()
    tensor_cores: str | None = None  # the largest matrix instruction
    exchanges: tuple[int, ...] = ()  # the lines where a tile's threads exchange data through shared memory

    @property
    def checks(self) -> list[tuple[int, str]]:
        return [(site.line, site.kind) for site in self.sites if site.error]

    @property
    def fixed_shared(self) -> int:
        """The bytes of shared memory that do not depend on the launch."""
        text = self.dynamic_shared or "0"
        is_fixed = "arguments[" not in text and "block[" not in text
        names = {"buffer": lambda itemsize, *shape: in_shared_memory(itemsize * prod(shape))}
        return self.static_shared + (evaluate(text, names) if is_fixed else 0)

    @property
    def prints(self) -> bool:
        return any(site.kind == "print" for site in self.sites)


def stored_instance(
    entry_point: str, source: str, target: Any, *rest: Any, min_arch: int = 0, **named: Any
) -> Instance:
    """An instance as a generated module or a sidecar spells it. In 0.1.0, that was a back end's name and `min_arch`."""
    target = Target(*target) if isinstance(target, tuple) else Target(target).using(["clusters"] if min_arch else [])
    return Instance(entry_point, source, target, *rest, **named)
