"""Builds the item that each annotated definition stands for."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any, Protocol

from kernelmacro.frontend.composites import check_size
from kernelmacro.frontend.comptime.constants import evaluate_in_annotation
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.declarations.formulas import Formulas
from kernelmacro.frontend.declarations.generics import Generics
from kernelmacro.frontend.declarations.links import asks_for_gradients, check_complete, read_autotune, read_link
from kernelmacro.frontend.declarations.lint_levels import apply_levels, lints_named
from kernelmacro.frontend.declarations.options import OptionValues, kernel_options, read_options
from kernelmacro.frontend.declarations.signatures import SignatureReader
from kernelmacro.frontend.declarations.type_reader import TypeReader
from kernelmacro.frontend.errors import Errors, blame, error
from kernelmacro.frontend.items import ExternItem, FunctionItem, Item, KernelItem, StructItem
from kernelmacro.frontend.parse.annotations import LEVELS, Annotation
from kernelmacro.frontend.parse.includes import with_headers
from kernelmacro.frontend.parse.outline import Definition
from kernelmacro.frontend.parse.sources import Files
from kernelmacro.model.diagnostics import CompileError, Span
from kernelmacro.model.signature import Bindings
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.types import StructType, Type, TypeVariable

_METHOD_DECORATORS = {"staticmethod": "static", "classmethod": "class", "property": "property"}
_CUDA_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*", re.ASCII)
_HOST_HOOKS = ("__init__", "__new__", "__post_init__", "__getattr__", "__getattribute__", "__setattr__")
_HOST_METHODS = ("__repr__", "__str__", "__format__", "__hash__")


class Registry(Protocol):
    """What building an item needs from the project."""

    files: Files

    def reference(self, reference: ItemRef) -> ItemRef: ...
    def later(self, work: Callable[[], None]) -> None: ...


class DefiningScope(Environment, Protocol):
    text_digest: str
    lint_levels: dict[str, str]
    named_lints: frozenset[str]

    @property
    def project(self) -> Registry: ...


def build_item(scope: DefiningScope, definition: Definition) -> Item | None:
    """The item, or None for a `#[comptime]` function. Raises CompileError if the item has no clear meaning.

    Lesser mistakes, such as a wrong link, go to the scope's errors, so that the body is still checked.
    """
    errors, node = Errors(), definition.node
    if isinstance(node, ast.AsyncFunctionDef):
        raise error(
            scope.syntax.name_span(scope.source, node), f"`#[{definition.kind}]` cannot be `async`", "remove `async`"
        )
    common = _common_fields(scope, definition, definition.name, scope)
    if isinstance(node, ast.ClassDef):
        definition.item = _struct(scope, definition, node, common)
    elif definition.kind == "kernel":
        definition.item = _kernel(scope, definition, node, common)
    elif definition.kind == "extern":
        definition.item = _extern(scope, definition, node, common)
    elif definition.kind == "device":
        function = _device(scope, definition, node, common, errors)
        errors.raise_any()
        definition.item = function
    else:
        read_options(definition.named("comptime")[0], {}, scope.errors)
    return definition.item


def _common_fields(
    scope: DefiningScope, definition: Definition, name: str, outer: DefiningScope | Item
) -> dict[str, Any]:
    return {
        "name": name,
        "scope": scope,
        "ref": scope.project.reference(ItemRef(scope.source.module, name, scope.text_digest)),
        "span": scope.syntax.name_span(scope.source, definition.node),
        "lint_levels": apply_levels(outer.lint_levels, definition.named(*LEVELS), scope.errors),
        "named_lints": outer.named_lints | lints_named(definition.named(*LEVELS)),
    }


def _foreign_decorators(definition: Definition) -> list[ast.expr]:
    return [each for at, each in enumerate(definition.node.decorator_list) if at not in definition.own_decorators]


def _refuse_decorator(scope: DefiningScope, decorator: ast.expr, errors: Errors) -> None:
    errors.add(scope.span(decorator), "kernels would not see what this decorator does", "remove it")


def _kernel(scope: DefiningScope, definition: Definition, node: ast.FunctionDef, common: dict[str, Any]) -> KernelItem:
    errors = Errors()
    reader = SignatureReader(scope, node, "kernel", errors)
    is_signature_sound = not errors

    def use_extent(name: ast.Name) -> None:
        if reader.generics.is_unused(name.id) and is_signature_sound:
            remedy = (
                f"use it as an array's length, as in `Array[f32, {name.id}]`, or make it a parameter `{name.id}: int`"
            )
            raise error(scope.span(name), f"nothing gives `{name.id}` a value", remedy)
        reader.generics.use(name, "extent")

    formulas = Formulas(scope, reader.generics, reader.parameters, use_extent)
    annotation = definition.named("kernel")[0]
    options = kernel_options(annotation, OptionValues(scope, formulas), errors)
    if options is None or not (is_signature_sound or reader.can_be_left_open):
        raise CompileError(errors)
    scope.errors.extend(errors)

    signature, autotune = reader.signature if is_signature_sound else reader.open_signature, None
    for tuning in definition.named("autotune")[:1] if is_signature_sound else ():
        with scope.errors.collect():
            autotune = read_autotune(scope, signature, formulas, tuning)
    links, with_gradients = list[tuple[Bindings, Span]](), list[Bindings]()
    for link in definition.named("link") if is_signature_sound else ():
        with scope.errors.collect():
            combinations = read_link(scope, signature, link)
            check_complete(signature, [*combinations[0], *dict(autotune.candidates if autotune else ())], link.span)
            links += [(bindings, link.span) for bindings in combinations]
            with_gradients += combinations * asks_for_gradients(scope, signature, link)
    return KernelItem(
        **common,
        node=node,
        signature=signature,
        unroll=definition.unroll,
        fast_math=options.fast_math,
        options=options,
        options_span=annotation.span,
        links=tuple(links),
        with_gradients=tuple(with_gradients),
        autotune=autotune,
    )


def _device(
    scope: DefiningScope,
    definition: Definition,
    node: ast.FunctionDef,
    common: dict[str, Any],
    errors: Errors,
    owner: StructItem | None = None,
) -> FunctionItem:
    reader = SignatureReader(scope, node, "device", errors, owner.generics if owner else ())
    values = OptionValues(scope, reader.types.formulas)
    options: dict[str, Any] = {}
    for annotation in definition.named("device"):
        options = read_options(annotation, {"inline": values.flag, "fast_math": values.fast_math}, errors)
    for annotation in () if owner else definition.named("derivative")[:1]:
        options["derivative_of"] = _subject(scope, annotation, errors)
    for decorator in _foreign_decorators(definition):
        binding = _METHOD_DECORATORS.get(decorator.id) if isinstance(decorator, ast.Name) else None
        if owner and binding and "binding" not in options:
            options["binding"] = binding
        else:
            _refuse_decorator(scope, decorator, errors)
    if owner and options.get("binding") != "static" and not (node.args.posonlyargs or node.args.args):
        errors.add(common["span"], f"the method `{node.name}` has no `self`", "add it, or use `@staticmethod`")
    return FunctionItem(
        **common, node=node, signature=reader.signature, returns=reader.returns, unroll=definition.unroll, **options
    )


def _subject(scope: DefiningScope, annotation: Annotation, errors: Errors) -> FunctionItem | ExternItem | None:
    def function(node: ast.expr) -> FunctionItem | ExternItem:
        found = evaluate_in_annotation(scope, node)
        if not isinstance(found, FunctionItem | ExternItem) or isinstance(found, KernelItem):
            remedy = "name a device function or an extern, which may call this; for a kernel, pass `vjp=` to `function`"
            raise error(scope.span(node), "only a device function or an extern can be given a derivative", remedy)
        return found

    if not annotation.arguments:
        errors.add(annotation.span, f"{annotation} needs `of`", "name the function, as in `#[derivative(of=g)]`")
    return read_options(annotation, {"of": lambda argument: function(argument.value)}, errors).get("of")


def _extern(scope: DefiningScope, definition: Definition, node: ast.FunctionDef, common: dict[str, Any]) -> ExternItem:
    errors = Errors()
    reader = SignatureReader(scope, node, "extern", errors)
    annotation = definition.named("extern")[0]
    text = OptionValues(scope, reader.types.formulas).text
    options = read_options(annotation, {"source": text, "name": text}, errors)
    for decorator in _foreign_decorators(definition):
        _refuse_decorator(scope, decorator, errors)
    for statement in filter(_does_something, node.body[:2]):
        errors.add(scope.span(statement), "an extern function's body is in its `.cu` file", "write `...` here")
        break
    if not errors and "source" not in options:
        errors.add(annotation.span, f"{annotation} needs `source`", 'name a file beside the module: `source="x.cu"`')
    if not _CUDA_NAME.fullmatch(symbol := options.get("name", node.name)):
        errors.add(annotation.span, f"{symbol!r} is not the name of a CUDA function", 'give it as `name="..."`')
    errors.raise_any()
    with blame(next(scope.span(each.value) for each in annotation.arguments if each.keyword == "source")):
        cuda = with_headers(scope.project.files, scope.source, options["source"])
    return ExternItem(**common, signature=reader.signature, returns=reader.returns, symbol=symbol, cuda=cuda)


def _does_something(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not is_constant and not isinstance(statement, ast.Pass)


def _struct(scope: DefiningScope, definition: Definition, node: ast.ClassDef, common: dict[str, Any]) -> StructItem:
    errors = Errors()
    read_options(definition.named("struct")[0], {}, errors)
    for decorator in _foreign_decorators(definition):
        errors.add(scope.span(decorator), "a struct takes no decorators", "remove it; a struct is a dataclass already")
    for base in (*node.bases, *node.keywords):
        errors.add(scope.span(base), "a struct cannot inherit", "make the base a field; generic code takes any struct")
    generics = Generics(scope, node, errors)
    body = _StructBody(scope, TypeReader(scope, generics, {}))
    for statement in filter(_does_something, node.body):
        with errors.collect():
            body.read(statement)
    errors.raise_any()

    declared = generics.declared()
    arguments = tuple(TypeVariable(each.name) if each.kind == "type" else each.name for each in declared)
    pattern = StructType(common["ref"], arguments, tuple(body.fields.items()))
    with blame(common["span"]):
        check_size(pattern)
    item = StructItem(
        **common, node=node, generics=declared, type=pattern, defaults=body.defaults, constants=body.constants
    )
    scope.project.later(lambda: _add_methods(scope, definition, item))  # their signatures may name this struct
    return item


class _StructBody:
    def __init__(self, scope: DefiningScope, types: TypeReader) -> None:
        self.scope, self.types = scope, types
        self.fields: dict[str, Type] = {}
        self.defaults: dict[str, ast.expr] = {}
        self.constants: dict[str, ast.expr] = {}
        self._names: set[str] = set()

    def read(self, statement: ast.stmt) -> None:
        span = self.scope.span(statement)
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, value):
                self._claim(name, span)
                if value and "ClassVar" in self.scope.span(annotation).text[: annotation.end_col_offset]:
                    self.constants[name] = value
                else:
                    self._field(name, annotation, value, span)
            case ast.Assign([ast.Name(name)], value):
                self._claim(name, span)
                self.constants[name] = value
            case ast.FunctionDef(name):
                self._claim(name, self.scope.syntax.name_span(self.scope.source, statement))
            case _:
                raise error(span, "a struct holds only fields, constants and methods", "a field is written `x: f32`")

    def _claim(self, name: str, span: Span) -> None:
        if name in self._names:
            raise error(span, f"this struct already has `{name}`", "rename one")
        if name in _HOST_HOOKS or name == "__slots__":
            remedy = "its constructor takes the fields; write a `@staticmethod` to make one another way"
            raise error(span, f"a struct cannot define `{name}`", remedy)
        self._names.add(name)

    def _field(self, name: str, annotation: ast.expr, default: ast.expr | None, span: Span) -> None:
        if name == "dtype" or name.startswith("__"):
            raise error(span, f"a field cannot be called `{name}`", "the host class uses that name; choose another")
        self.fields[name] = self.types.read(annotation)
        if default:
            self.defaults[name] = default
        elif self.defaults:
            raise error(
                span, f"the field `{name}` has no default, but follows one that has", "give it one, or move it up"
            )


def _add_methods(scope: DefiningScope, definition: Definition, struct: StructItem) -> None:
    """A method with mistakes is kept, without the types that could not be read, so that its callers get no errors."""
    for method in definition.methods:
        scope.errors.extend(method.mistakes)
        if isinstance(method.node, ast.FunctionDef) and method.name not in _HOST_METHODS:
            common = _common_fields(scope, method, f"{struct.name}.{method.name}", struct)
            method.item = struct.methods[method.name] = _device(
                scope, method, method.node, common, scope.errors, struct
            )
