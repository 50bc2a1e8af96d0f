"""Lists the arrays that a derived body needs, and makes a kernel with those for its parameters."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import rewritten, substituted
from kernelmacro.compiler.autodiff.finishing import buffers_in
from kernelmacro.compiler.autodiff.prepare import Layout
from kernelmacro.compiler.autodiff.pruning import stored_by
from kernelmacro.compiler.autodiff.storage import Companion, Storage
from kernelmacro.compiler.autodiff.terms import Term, Writer, apply, plain
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower import lower, promises
from kernelmacro.frontend.items import KernelItem
from kernelmacro.model.derivatives import Part, Path, derived_options, derived_signature
from kernelmacro.model.diagnostics import LINT_DEFAULTS, CompileError
from kernelmacro.model.instance import Request
from kernelmacro.model.types import INT

_Key = tuple[str, Path, int]  # a slot's role, path and axis


class Draft(NamedTuple):
    """A derived body, which still names the arguments of the kernel that it comes from, and their companions."""

    item: KernelItem
    primal: ir.Kernel
    layouts: Mapping[ir.Expr, Layout]
    body: ir.Block
    storage: Storage
    numbers: Mapping[ir.Expr, Path]  # the leaves of the companions that belong to numbers
    unread_axes: tuple[int, ...]
    over: tuple[Any, ...]  # as in Derivation


def arguments_of(kernel: ir.Kernel, item: KernelItem) -> dict[_Key, ir.Var]:
    slots = kernel.request.slots(item.signature)
    return {(slot.role, slot.path, slot.axis): each for slot, each in zip(slots, kernel.arguments, strict=False)}


def parts_of(draft: Draft) -> dict[ir.Expr, Part]:
    """By their pointers. An array that the body does not use gives its place to its first companion."""
    used = set(walk.nodes_in(draft.body))
    stored = {stored_by(each) for each in walk.statements(draft.body)}
    taken = {each.name for group in draft.item.signature for each in group}
    outer = (each for each in draft.storage.companions.values() if not each.like)
    companions = [each for each in outer if each.pointer in used or _passes_through(each.part)]

    def added(companion: Companion, leaf: Path, is_tied: bool = False) -> Part:
        name = "_".join([*map(str, leaf), companion.part.purpose])
        while name in taken:
            name += "_"
        taken.add(name)
        is_written = companion.pointer in stored or bool(companion.part.gives)
        return companion.part._replace(place=(name,), leaf=leaf, is_written=is_written, is_tied=is_tied)

    parts: dict[ir.Expr, Part] = {}
    for (role, leaf, _), root in arguments_of(draft.primal, draft.item).items():
        if role == "pointer":
            own = [each for each in companions if each.of is root]
            is_kept = root in used
            heir = None if is_kept or leaf[1:] else next((each for each in own if not each.part.layers), None)
            is_tied = len(own) > bool(heir)
            if heir is None:
                is_written = root in stored or (ir.is_writable(root) and bool(leaf[1:]))
                parts[root] = Part(leaf, leaf, "argument" if is_kept else "anything", is_written, is_tied=is_tied)
            for each in own:
                part = added(each, leaf, is_tied)
                parts[each.pointer] = part._replace(place=leaf) if each is heir else part
    for each in companions:
        if each.pointer not in parts:
            parts[each.pointer] = added(each, draft.numbers[each.of] if each.of else ())
    return parts


def _passes_through(part: Part) -> bool:
    """As for an array that is both an input and an output, but that the kernel never touches."""
    return bool(part.gives) and part.source in ("cotangent", "tangent")


def bound(draft: Draft, request: Request) -> ir.Kernel:
    """A request that has not been planned gets the parts that this draft needs."""
    derivation, parts = request.options.derived, parts_of(draft)
    assert derivation and derivation.parts in ((), tuple(parts.values())), "the variants need different arrays"
    derivation = derivation._replace(over=draft.over, parts=tuple(parts.values()))
    request = request._replace(options=derived_options(request.options, derivation))
    shell_item = _with_no_body(draft.item, request)
    shell, errors, _ = lower(shell_item, request)
    if shell is None:
        raise CompileError(errors)
    primal, own = draft.primal, arguments_of(draft.primal, draft.item)
    theirs = arguments_of(shell, shell_item)
    passed = {key: each if key[0] == "pointer" else own.get(key, each) for key, each in theirs.items()}
    ours: dict[ir.Var, ir.Expr] = {theirs[key]: each for key, each in passed.items()}
    values: dict[ir.Var, ir.Expr] = {
        x: passed["pointer", part.place, 0] for x, part in parts.items() if isinstance(x, ir.Var)
    }
    writer = Writer(primal.function.span, draft.storage.address)
    writer.extend(substituted([each for each in shell.function.body if isinstance(each, ir.Intrinsic)], ours))
    values |= _Strides(draft, request, passed, writer).values(parts)
    body = rewritten(substituted(draft.body, values), lambda each: [walk.map_operands(each, _simplified)])
    arguments = tuple(passed.values())
    function = replace(
        primal.function,
        name=f"{primal.function.name}_{derivation.mode}",
        parameters=(*arguments, *primal.indices),
        body=[*writer.block, *body],
        lint_levels=dict.fromkeys(LINT_DEFAULTS, "allow"),
    )
    return replace(
        primal,
        request=request._replace(options=request.options._replace(unchecked=False)),
        function=function,
        arguments=arguments,
        over=tuple(_renamed(each, ours) for each in shell.over) if draft.over else primal.over,
        facts=tuple(_renamed(each, ours) for each in shell.facts),
        shared=tuple(each for each in buffers_in(body) if each.space == "shared"),
        strides=tuple(each for key, each in passed.items() if key[0] == "stride"),
        aligned=shell.aligned,
        unread_axes=draft.unread_axes,
    )


def _with_no_body(item: KernelItem, request: Request) -> KernelItem:
    """Lowering this gives the derived kernel's arguments, and what the guards promise of them."""
    assert request.options.derived is not None
    node = copy.copy(item.node)
    node.body = [ast.copy_location(ast.Pass(), item.node)]
    return replace(
        item, node=node, signature=derived_signature(item.signature, request.bindings, request.options.derived.parts)
    )


def _renamed(value: ir.Expr, names: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    return (
        names.get(value, value) if isinstance(value, ir.Var) else walk.map_children(value, lambda x: _renamed(x, names))
    )


def _simplified(value: ir.Expr) -> ir.Expr:
    """Now that strides may be constants, and pointers read-only."""
    match value := walk.map_children(value, _simplified):
        case ir.Op("add" | "multiply" as name, operands, exact=True):
            return apply(name, *operands).expr
        case ir.Op("element_address", (pointer, _)):
            return replace(value, type=pointer.type)
        case ir.Op("reinterpret" | "member_address", (pointer, *_), ir.Pointer() as of):
            return replace(value, type=replace(of, writable=ir.is_writable(pointer)))
    return value


class _Strides:
    """The body reaches an array and its companions by the same offsets, so their strides must be equal."""

    def __init__(self, draft: Draft, request: Request, passed: dict[_Key, ir.Var], writer: Writer) -> None:
        self._draft, self._request, self._passed, self._writer = draft, request, passed, writer
        self._roots = {
            key[1]: each for key, each in arguments_of(draft.primal, draft.item).items() if key[0] == "pointer"
        }

    def _of(self, place: Path, shape: list[ir.Expr]) -> list[ir.Expr]:
        if self._request.strided:
            passed = [self._passed["stride", place, axis] for axis in range(len(shape))]
            return list(promises.strides_in(self._request.form(place), passed))
        one, lengths = Term(plain(1, self._writer.address)), [Term(each).to(self._writer.address) for each in shape]
        return [reduce(lambda size, length: length * size, lengths[:axis:-1], one).expr for axis in range(len(shape))]

    def values(self, parts: dict[ir.Expr, Part]) -> dict[ir.Var, ir.Expr]:
        values: dict[ir.Var, ir.Expr] = {}
        for leaf, root in self._roots.items():
            shape, strides = self._draft.layouts[root]
            values.update(zip(strides, self._of(leaf, list(shape)), strict=True))  # type: ignore[arg-type]
        for companion in self._draft.storage.companions.values():
            part = parts.get(companion.pointer)
            if part and part.place != part.leaf and (part.leaf in self._roots or not part.leaf):
                fits = reduce(operator.and_, self._conditions(part, companion, values), Term(ir.TRUE))
                message = f"`{part.place[0]}` must have the shape and the strides that the derived kernel was made for"
                self._writer.check(fits.expr, "value", "ValueError", message)
        return values

    def _conditions(self, part: Part, companion: Companion, values: dict[ir.Var, ir.Expr]) -> Iterator[Term]:
        if not part.leaf:
            tiles = reduce(lambda count, size: count * Term(size).to(INT), self._draft.primal.over, Term(plain(1)))
            values[companion.layer_size], unit = self._of(part.place, [tiles.expr, plain(part.layers)])
            yield (Term(unit) == 1) & (Term(self._passed["length", part.place, 0]).to(INT) >= tiles)
            return
        (shape, own), extra = self._draft.layouts[self._roots[part.leaf]], bool(part.layers)
        strides = self._of(part.place, [*[plain(part.layers)] * extra, *shape])
        if extra:
            values[companion.layer_size] = strides[0]
        for axis, (length, stride, wanted) in enumerate(zip(shape, strides[extra:], own, strict=True)):
            if given := self._passed.get(("length", part.place, axis + extra)):
                yield Term(given).to(INT) == length
            assert isinstance(wanted, ir.Var)
            if stride != values[wanted]:
                yield (Term(stride) == values[wanted]) | (Term(length) <= 1)
