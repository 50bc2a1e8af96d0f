"""What the front end hands to the compiler and the macro: a module's annotated items, and its names."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from kernelmacro.frontend.patterns import fill
from kernelmacro.model.diagnostics import Diagnostic, Span
from kernelmacro.model.signature import Autotune, Bindings, Frozen, Generic, Options, Signature
from kernelmacro.model.snapshot import ItemRef, Source
from kernelmacro.model.types import Formula, ScalarType, StructType, Type


class NotUsable(Exception):
    """A kernel cannot use a name or a value. The caller knows the span, and reports the error there."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy


class Broken(NotUsable):
    """The name stands for something that has errors of its own. Those are reported, and its uses are not."""

    def __init__(self, name: str, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(f"`{name}` cannot be used until the error at {self.diagnostics[0].span} is mended")


class Scope(Protocol):
    """The top level of a module, as kernels see it.

    Its values are ordinary Python objects: constants, enum classes, `math`, `cmath`, `numpy`, `kernelmacro` and their
    members, built-ins, and the `#[comptime]` functions as callables; or an Item, a StructConstant, or the Scope of
    an imported module.
    """

    source: Source

    def lookup(self, name: str) -> Any:
        """The value of a global or built-in name. Raises KeyError if there is none, and NotUsable for a variable."""

    def names(self) -> Iterable[str]:
        """The names that "did you mean" may offer."""

    def span(self, node: ast.AST) -> Span:
        """Where the node stands, cut to its first line."""

    def struct_with_dtype(self, dtype: np.dtype[Any]) -> StructType | None:
        """The struct that a constant record array holds, among those that the kernel's module reaches."""

    def thaw(self, frozen: Frozen) -> Any:
        """The value that `lookup` would give: an Item, an enum member, a scalar class. Other Types stay as they are."""


@dataclass(eq=False, kw_only=True)
class Item:
    name: str  # `Vec.dot` for a method
    scope: Scope = field(repr=False)
    ref: ItemRef
    span: Span = field(repr=False)  # of the name
    lint_levels: dict[str, str]  # every lint, after the module's and the item's annotations
    named_lints: frozenset[str] = frozenset()  # those that these annotations set; a caller decides the others


@dataclass(eq=False, kw_only=True)
class FunctionItem(Item):
    """A `#[device]` function or a method. The compiler evaluates defaults from `node`, not from the signature."""

    node: ast.FunctionDef = field(repr=False)
    signature: Signature  # a method's has only its own generics, but may use its struct's
    returns: Type | None = None  # None without an annotation, and for `-> None`
    unroll: dict[int, ast.expr | None] = field(default_factory=dict)  # by the line of the `for`; None is fully
    inline: bool | None = None
    fast_math: tuple[str, ...] = ()
    binding: Literal["instance", "static", "class", "property"] = "instance"  # of a method
    derivative_of: FunctionItem | ExternItem | None = field(default=None, repr=False)


@dataclass(eq=False, kw_only=True)
class KernelItem(FunctionItem):
    options: Options
    options_span: Span = field(repr=False)
    links: tuple[tuple[Bindings, Span], ...] = ()  # lists multiplied out
    with_gradients: tuple[Bindings, ...] = ()  # those links whose derived kernels `build` ships
    autotune: Autotune | None = None


@dataclass(eq=False, kw_only=True)
class ExternItem(Item):
    signature: Signature
    returns: Type | None
    symbol: str
    cuda: Source


@dataclass(eq=False, kw_only=True)
class StructItem(Item):
    node: ast.ClassDef = field(repr=False)
    generics: tuple[Generic, ...]
    type: StructType  # a pattern over `generics`, if there are any
    defaults: dict[str, ast.expr] = field(default_factory=dict)
    constants: dict[str, ast.expr] = field(default_factory=dict)  # names that the class binds without an annotation
    methods: dict[str, FunctionItem] = field(default_factory=dict)

    def instantiate(self, arguments: Iterable[Type | int | Formula | None]) -> StructType:
        """The type `S[arguments]`. There is one argument for each generic, and a length of None is `:`."""
        filled = fill(self.type, {generic.name: given for generic, given in zip(self.generics, arguments, strict=True)})
        assert isinstance(filled, StructType)
        return filled


class TopLevelLink(NamedTuple):
    """`name = kernel.link(...)`. It is also the value of that name, so that it can be linked further."""

    name: str
    kernel: KernelItem
    bindings: Bindings
    span: Span
    node: ast.stmt


@dataclass(frozen=True)
class Vectorised:
    """What `np.vectorize` gives."""

    function: Any
    result: ScalarType | None


@dataclass(frozen=True)
class StructConstant:
    """A constant expression that calls a struct's constructor, such as `UP = Vec(0, 1)`."""

    struct: StructItem | StructType
    arguments: tuple[Any, ...]  # one for each field, in order

    @property
    def fields(self) -> dict[str, Any]:
        """Each field's value, by name."""
        declared = self.struct.type if isinstance(self.struct, StructItem) else self.struct
        return dict(zip((name for name, _ in declared.fields), self.arguments, strict=True))
