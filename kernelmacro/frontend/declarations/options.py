"""Reads the options of `#[kernel(...)]`, `#[device(...)]` and `#[extern(...)]`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any

from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.declarations.formulas import Formulas
from kernelmacro.frontend.errors import Errors, error, listing
from kernelmacro.frontend.parse.annotations import Annotation, Argument
from kernelmacro.frontend.values import describe
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.signature import FAST_MATH, FAST_MATH_CHOICES, Options
from kernelmacro.model.types import Formula

Reader = Callable[[Argument], Any]

_FLAGS = ("unchecked", "may_alias", "strict_math", "debug_symbols", "debug", "audit_ranges")
_MAY_BE_BARE = (*_FLAGS, "fast_math", "inline")
_ADDRESS_TYPES = ("dynamic", "i32", "i64")
_CONFLICTS = {
    ("over", "grid"): "`over` chooses the launch shape itself; remove one",
    ("over", "block"): "`over` chooses the launch shape itself; remove one",
    ("over", "cluster"): "`over` chooses the launch shape itself; remove one",
    ("over", "min_blocks"): "`over` chooses the launch shape itself; remove one",
    ("fast_math", "strict_math"): "they ask for opposite things; remove one",
}
_ALLOWED_IN_TILES = (("over", "block"),)
_NEEDS_BLOCK = ("grid", "min_blocks")


def keyword_arguments(annotation: Annotation, errors: Errors) -> dict[str, Argument]:
    """The arguments by name. A bare word is a flag, and stands for `word=True`."""
    found: dict[str, Argument] = {}
    for argument in annotation.arguments:
        name = argument.keyword or (argument.value.id if isinstance(argument.value, ast.Name) else None)
        if name is None:
            errors.add(argument.span, f"each argument of {annotation} needs a name", "write `name=value`")
        elif name in found:
            errors.add(argument.span, f"`{name}` is given twice", "remove one")
        else:
            found[name] = argument
    return found


def read_options(annotation: Annotation, readers: Mapping[str, Reader], errors: Errors) -> dict[str, Any]:
    """The value of each option that is given."""
    values = {}
    for name, argument in keyword_arguments(annotation, errors).items():
        if name not in readers:
            offered = [option for option in readers if option != "audit_ranges"]
            remedy = did_you_mean(name, offered) or (f"it takes {listing(offered)}" if offered else "it takes none")
            if argument.keyword is None and "over" in readers and name.isupper():
                remedy = f"write `over={name}` to run once for each point"
            errors.add(argument.span, f"{annotation} has no option `{name}`", remedy)
        elif argument.keyword is None and name not in _MAY_BE_BARE:
            errors.add(argument.span, f"`{name}` needs a value", f"write `{name}=...`")
        else:
            flag = ast.copy_location(ast.Constant(True), argument.value)
            with errors.collect():
                values[name] = readers[name](argument if argument.keyword else Argument(name, flag, argument.span))
    return values


class OptionValues:
    """Reads one option's value. Each method raises CompileError."""

    def __init__(self, scope: Environment, formulas: Formulas) -> None:
        self.scope, self.formulas = scope, formulas

    def constant(self, argument: Argument) -> Any:
        if not self.formulas.is_constant(argument.value):
            raise error(
                self.scope.span(argument.value),
                f"`{argument.keyword}` must be a constant",
                "set it for one launch with `k.with_options(...)`",
            )
        return self.formulas.constant(argument.value)

    def _checked(self, argument: Argument, is_valid: Callable[[Any], bool], wanted: str, example: str) -> Any:
        if not is_valid(value := self.constant(argument)):
            message = f"`{argument.keyword}` must be {wanted}, not {describe(value)}"
            raise error(self.scope.span(argument.value), message, f"write it as in `{argument.keyword}={example}`")
        return value

    def flag(self, argument: Argument) -> Any:
        return self._checked(argument, lambda value: isinstance(value, bool), "True or False", "True")

    def text(self, argument: Argument) -> Any:
        return self._checked(
            argument, lambda value: isinstance(value, str) and value.isprintable(), "a string", '"..."'
        )

    def address_type(self, argument: Argument) -> Any:
        wanted = '"dynamic", "i32" or "i64"'
        return self._checked(
            argument, lambda value: isinstance(value, str) and value in _ADDRESS_TYPES, wanted, '"i32"'
        )

    def fast_math(self, argument: Argument) -> tuple[str, ...]:
        value = self.constant(argument)
        if isinstance(value, bool):
            return FAST_MATH if value else ()
        chosen = value if isinstance(value, tuple | list) else (value,)
        for flag in chosen:
            if not isinstance(flag, str) or flag not in FAST_MATH_CHOICES:
                remedy = 'it takes "approx", "reciprocal" and "tf32"; alone it means the first two'
                raise error(self.scope.span(argument.value), f"`fast_math` cannot be {describe(flag)}", remedy)
        return tuple(flag for flag in FAST_MATH_CHOICES if flag in chosen)

    def over(self, argument: Argument) -> Formula | tuple[Formula, ...]:
        if not (shape := self.formulas.shape(argument.value, least=0, ranges=True)):
            raise error(self.scope.span(argument.value), "`over` needs an axis", "`over=1` runs the kernel once")
        return shape

    def tile(self, argument: Argument) -> tuple[Formula, ...]:
        return self._tile_sizes(argument.value)

    def _tile_sizes(self, node: ast.expr) -> tuple[Formula, ...]:
        if isinstance(node, ast.Tuple | ast.List):
            items = (item.value if isinstance(item, ast.Starred) else item for item in node.elts)
            return tuple(size for item in items for size in self._tile_sizes(item))
        if self.formulas.is_constant(node):
            value = self.formulas.constant(node)
            sizes = value if isinstance(value, tuple) else (value,)
            return tuple(str(None if size is None else self.formulas.whole_number(node, size, 1)) for size in sizes)
        shape = self.formulas.shape(node, least=1)
        return shape if isinstance(shape, tuple) else (shape,)

    def launch_shape(self, argument: Argument) -> tuple[Formula, ...]:
        shape = self.formulas.shape(argument.value, least=0 if argument.keyword == "grid" else 1)
        axes = shape if isinstance(shape, tuple) else (shape,)
        if starred := next((axis for axis in axes if axis.startswith("*")), None):
            message = f"`{argument.keyword}` has 1 to 3 axes, and `{starred[1:]}` may have any number"
            raise error(self.scope.span(argument.value), message, f"use `over`, or `math.prod({starred[1:]})`")
        if not 1 <= len(axes) <= 3:
            message = f"`{argument.keyword}` has 1 to 3 axes, not {len(axes)}"
            raise error(self.scope.span(argument.value), message, "they are `(x, y, z)`")
        return axes

    def requires(self, argument: Argument) -> Formula:
        node = argument.value
        conditions = node.elts if isinstance(node, ast.Tuple | ast.List) and node.elts else [node]
        formulas = [self.formulas.condition(condition) for condition in conditions]
        return formulas[0] if len(formulas) == 1 else " and ".join(f"({formula})" for formula in formulas)


def kernel_options(annotation: Annotation, values: OptionValues, errors: Errors) -> Options | None:
    """The options of `#[kernel(...)]`. None if a mistake leaves it unknown how the kernel is launched."""
    readers: dict[str, Reader] = {
        "over": values.over,
        "tile": values.tile,
        **dict.fromkeys(("grid", "block", "cluster"), values.launch_shape),
        "requires": values.requires,
        "min_blocks": lambda argument: str(values.formulas.integer(argument.value, least=1)),
        "address_type": values.address_type,
        "fast_math": values.fast_math,
        **dict.fromkeys(_FLAGS, values.flag),
    }
    mistakes_before = len(errors)
    given = read_options(annotation, readers, errors)
    spans = {name: argument.span for name, argument in keyword_arguments(annotation, Errors()).items()}
    conflicts = (pair for pair in _CONFLICTS if not ("tile" in spans and pair in _ALLOWED_IN_TILES))
    if conflict := next((pair for pair in conflicts if all(map(given.get, pair))), None):
        errors.add(spans[conflict[1]], f"{listing(conflict)} cannot be used together", _CONFLICTS[conflict])
    elif "tile" in given and ("over" in given or "over" not in spans) and (mistake := _tile_mistake(given)):
        errors.add(spans["tile"], *mistake)
    elif len(errors) > mistakes_before:
        is_known = {"over", "tile"} <= given.keys() if "tile" in spans else "over" in given or "block" in given
        return Options(**given) if is_known else None
    elif "block" not in given and (lonely := next(filter(given.get, _NEEDS_BLOCK), None)):
        errors.add(spans[lonely], f"`{lonely}` needs `block`", "add it, as in `block=256`")
    else:
        return Options(**given)
    return None


def _tile_mistake(given: Mapping[str, Any]) -> tuple[str, str] | None:
    """A message and a remedy."""
    if (over := given.get("over")) is None:
        return "`tile` needs `over`", "add it, as in `over=(M, N), tile=(64, 64)`"
    axes, sizes = 1 if isinstance(over, str) else len(over), len(given["tile"])
    if axes != sizes:
        message = (
            f"`over` has {axes} {'axis' if axes == 1 else 'axes'}, and `tile` has {sizes} size{'s' * (sizes != 1)}"
        )
        return message, "give each axis a size, or `None` to leave it an `int`; a `*B` takes one for all its axes"
    if len(given.get("block", ())) > 1:
        return "the `block` of a tile kernel is one number of threads", "write it as in `block=256`"
    return None
