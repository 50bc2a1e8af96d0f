"""Runs a derived kernel as a step of its own, so that every library treats it like any other pure launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelmacro.functions.binding import bind_form
from kernelmacro.functions.forms import Form, Operand, Origin, Step
from kernelmacro.functions.libraries import DType, Library
from kernelmacro.functions.trees import Node
from kernelmacro.model.derivatives import Mode, Part
from kernelmacro.runtime.derivatives import Derived, derive
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.kernel import TUNED


class _Recipe(NamedTuple):
    derived: Derived
    form: Form
    taken: list[tuple[Part, DType | None]]  # the parts among its operands, and the dtype of those that are converted
    made: list[Part]


def run(
    mode: Mode,
    step: Step,
    library: Library,
    operands: Sequence[Any],
    given: Mapping[Path, Any],
    wanted: Sequence[Path],
) -> dict[Path, Any]:
    """The wanted gradients from the given cotangents, or tangents from tangents. One that is 0 may be missing."""
    if not (given and wanted):
        return {}
    form, key = step.form, (mode, tuple(given), tuple(wanted))
    leaves = dict(zip(form.paths, operands, strict=True))
    if (recipe := form.memo.get(key)) is None:
        recipe = form.memo[key] = _recipe(form, bind_form(step, library, leaves).bindings, *key)
    derived, derived_form, taken, made = recipe
    gives = {part.leaf: part.place for part in derived.parts if part.gives and part.leaf in wanted}
    if not gives:
        return {}
    if (derived_step := step.memo.get(key)) is None:
        counts_tiles = any(not part.leaf for part in made)
        bound = bind_form(step, library, leaves, for_launch=counts_tiles)
        derived_step = Step(derived_form, tuple(derived.shape(part, bound) for part in made))
        if not (counts_tiles and any(path[0] in bound.description.names_read for path in bound.scalars)):
            step.memo[key] = derived_step
    passed = [leaves[operand.path] for operand in derived_form.operands if not operand.is_array]
    for part, dtype in taken:
        value = (given if part.source in ("cotangent", "tangent") else leaves)[part.leaf]
        passed.append(value if dtype is None else library.converted(value, dtype))
    results = dict(zip(derived_form.results, library.apply(derived_step, passed), strict=True))
    return {leaf: results[place] for leaf, place in gives.items()}


def _recipe(form: Form, bindings: Any, mode: Mode, given: tuple[Path, ...], wanted: tuple[Path, ...]) -> _Recipe:
    inputs, outputs = (wanted, given) if mode == "vjp" else (given, wanted)
    derived = derive(form.kernel, bindings, mode, inputs, outputs)
    description, own = derived.kernel._description, {operand.path: operand for operand in form.operands}
    operands, made = [operand for operand in form.operands if not operand.is_array], []
    taken: list[tuple[Part, DType | None]] = []
    for part in derived.parts:
        is_mutable, dtype = part.is_written or part.place in description.mutable, derived.dtype(part)
        is_alike = part.leaf in own and own[part.leaf].is_array and not (part.element or part.layers)
        if part.source in ("cotangent", "tangent") and part.leaf in given:
            taken.append((part, dtype))
        elif (part.source == "argument" and part.leaf in own) or (
            part.source == "anything" and is_alike and not is_mutable
        ):
            taken.append((part, None if is_alike and not part.is_tied else dtype))
        else:
            made.append(part)
            continue
        operands.append(Operand(part.place, description.arrays[part.place].element, True, is_mutable))
    arguments = [_untuned(node, derived) for node in form.arguments] + [Node("array", (n,)) for n in derived.added]
    dtypes = {part.place: derived.dtype(part) for part in made}
    returned = (*(operand.path for operand in operands if operand.is_mutable), *dtypes)
    unset = frozenset(part.place for part in made if part.source == "anything")
    origin = Origin(form, mode, inputs, outputs, unset)
    result = Form(derived.kernel, tuple(arguments), tuple(operands), dtypes, returned, derived.bindings, None, origin)
    return _Recipe(derived, result, taken, made)


def _untuned(node: Node, derived: Derived) -> Node:
    if node.tag is not TUNED:
        return node
    return node._replace(tag=frozen.thaw(derived.bindings[str(node.path[0])], derived.kernel._description.namespace))


def adds_in_any_order(form: Form) -> bool:
    """Whether this is a backward kernel whose threads add floats atomically."""
    if (origin := form.origin) is None or origin.mode != "vjp":
        return False
    if "atomics" not in form.memo:
        derived = derive(origin.primal.kernel, form.bindings or {}, "vjp", origin.inputs, origin.outputs)
        form.memo["atomics"] = derived.uses_float_atomics
    return bool(form.memo["atomics"])
