"""Two primitives: a function's call, and its tangents. The second is linear, and its transpose gives gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from kernelmacro.functions import derivatives, held_numbers
from kernelmacro.functions.forms import Spec, Step
from kernelmacro.functions.libraries import DEVICE_ARRAYS, NUMPY, DType, Library
from kernelmacro.integrations.jax import handler
from kernelmacro.library.algorithms import libraries as conversions
from kernelmacro.runtime.device.current import DESTINATION, backend, current_device, use_device
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import Description, Path
from kernelmacro.runtime.memory import Shape

_TARGET = "kernelmacro"


@dataclass(frozen=True, eq=False)
class _Call:
    """A step, with those of its operands that are plain numbers. JAX would cut them to 32 bits."""

    step: Step
    constants: dict[int, Any]

    def operands(self, arrays: Sequence[Any], constants: dict[int, Any] | None = None) -> list[Any]:
        rest, known = iter(arrays), self.constants if constants is None else constants
        return [known[at] if at in known else next(rest) for at in range(len(self.step.form.operands))]

    def values(self, arrays: Sequence[Any]) -> list[Any]:
        """The operands, given what JAX passes to a rule, which may be its own kinds of Python and NumPy values."""
        return self.operands(
            [jnp.asarray(array) for array in arrays[: len(self.step.form.paths) - len(self.constants)]]
        )

    def arrays(self, operands: Sequence[Any]) -> list[Any]:
        return [operand for at, operand in enumerate(operands) if at not in self.constants]

    def __repr__(self) -> str:
        return repr(self.step)


class _Jax(Library):
    conjugates = True

    def maker(self, shape: Shape, dtype: DType, zeroed: bool) -> Callable[[], Any]:
        return lambda: self.converted(jnp.zeros(shape, jax.dtypes.canonicalize_dtype(dtype)), dtype)

    def copy(self, array: Any) -> Any:
        return array

    def converted(self, value: Any, dtype: DType) -> Any:
        if isinstance(value, jax.Array) and value.dtype == dtype:
            return value
        with conversions.jax_with_64_bits():
            return jax.lax.convert_element_type(value, dtype)

    def number(self, array: Any) -> Any:
        return array

    def spec(self, value: Any) -> Spec:
        if isinstance(value, jax.Array) and not isinstance(value.dtype, np.dtype):
            raise ArgumentError("expected an array of numbers, but got random keys; pass jax.random.key_data(key)")
        return super().spec(value)

    def stand_in(self, number: Any) -> Any:
        found = super().stand_in(number)
        return found.item() if getattr(number, "weak_type", False) and found is not number else found

    def host_value(self, number: Any) -> Any:
        try:
            return super().host_value(number)
        except jax.errors.ConcretizationTypeError:
            raise ArgumentError(
                "a number that an array's length depends on is traced; make it a static argument"
            ) from None

    def adjusted(self, leaves: dict[Path, Any], description: Description) -> dict[Path, Any] | None:
        """Other libraries' arrays become JAX's, as they do in its own functions."""
        others = (path for path, leaf in leaves.items() if not isinstance(leaf, jax.Array) and hasattr(leaf, "shape"))
        changed = {
            path: jnp.asarray(leaves[path])
            if isinstance(leaves[path], np.ndarray | np.generic)
            else jnp.from_dlpack(leaves[path])
            for path in others
            if path in description.arrays or not isinstance(leaves[path], np.generic)
        }
        return leaves | changed if changed else None

    def is_plain(self, leaves: Sequence[Any]) -> None:
        return None

    def apply(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        if records := [dtype for dtype in step.form.made.values() if dtype.names]:
            raise ArgumentError(f"a JAX array cannot hold elements of {records[0]}; use an array for each field")
        call = _Call(step, {at: each for at, each in enumerate(operands) if not isinstance(each, jax.Array)})
        return list(_call_p.bind(*_varying_alike(call.arrays(operands)), call=call))


_JAX = _Jax()


def library_of(leaves: Sequence[Any]) -> Library:
    return _JAX


def _varying(value: Any) -> frozenset[Any]:
    """The axes of an enclosing `shard_map` along which a value differs."""
    return frozenset(getattr(getattr(value, "mat", None), "varying", None) or getattr(value, "vma", ()))


def _varying_alike(arrays: list[Any]) -> list[Any]:
    """Without this, the gradient of an operand that all shards share would not be summed over them."""
    each = [_varying(jax.typeof(array)) for array in arrays]
    lacking = [tuple(frozenset().union(*each) - own) for own in each]
    return [jax.lax.pcast(a, axes, to="varying") if axes else a for a, axes in zip(arrays, lacking, strict=True)]


def _results(*avals: Any, call: _Call) -> list[Any]:
    specs = call.step.specs(call.operands([Spec(aval.shape, aval.dtype) for aval in avals]))
    if avals and _varying(avals[0]):
        whole = avals[0].sharding.update(spec=jax.P())
        return [avals[0].update(shape=shape, dtype=dtype, weak_type=False, sharding=whole) for shape, dtype in specs]
    return [jax.core.ShapedArray(shape, dtype) for shape, dtype in specs]


def _run_now(*arrays: Any, call: _Call) -> list[Any]:
    """Outside `jit`, a launch needs nothing of XLA's to be compiled, and its faults are raised as themselves."""
    arrays = tuple(map(jnp.asarray, arrays))
    if any(len(array.devices()) > 1 for array in arrays):
        return list(jax.jit(partial(_call_p.bind, call=call))(*arrays))
    step, operands = call.step, call.values(arrays)
    for model in arrays:
        if (gpu := conversions.gpu_number(model)) is not None:
            with backend("cuda"), use_device(gpu):
                return [conversions.from_device(model, result) for result in DEVICE_ARRAYS.run(step, operands)]
    results = NUMPY.run(step, [np.asarray(each) if isinstance(each, jax.Array) else each for each in operands])
    return [conversions.from_host(arrays[0], result) for result in results]


def _custom_call(platform: str, *arrays: Any, call: _Call) -> list[Any]:
    _register(platform)
    form, step, host = call.step.form, call.step, DESTINATION.get().backend_name()
    name = "cuda" if platform == "cuda" else "cpu" if host in ("auto", "cuda") else host
    constants, passed, unchecked = {form.paths[at]: value for at, value in call.constants.items()}, {}, []
    for operand, array in zip(call.arrays(form.operands), arrays, strict=True):
        types = [] if operand.is_array else held_numbers.stored_types(form, operand, array.dtype)
        for dtype in types:
            array = _JAX.converted(array, dtype)
        passed[operand.path] = array
        unchecked += [operand.path] if types else []
    specs = step.specs(call.operands([Spec(array.shape, array.dtype) for array in arrays]))
    if not specs:
        return []
    with backend(name):
        zeroed = dict(zip(form.made, form.zeroed(current_device().target), strict=True))
    passed |= {path: _JAX.zeros(*spec) for path, spec in zip(form.results, specs, strict=True) if zeroed.get(path)}
    buffers = {path: (number, Spec(array.shape, array.dtype)) for number, (path, array) in enumerate(passed.items())}
    aliases = {buffers[path][0]: number for number, path in enumerate(form.results) if path in passed}
    buffers |= {path: (len(passed) + number, specs[number]) for number, path in enumerate(form.results)}
    site = handler.Site(form, name, constants, buffers, unchecked).register()
    with conversions.jax_with_64_bits():
        launch = jax.ffi.ffi_call(
            _TARGET, [jax.ShapeDtypeStruct(*spec) for spec in specs], input_output_aliases=aliases
        )
        return list(launch(*passed.values(), site=np.uint64(site)))


@cache
def _register(platform: str) -> None:
    capsule = jax.ffi.pycapsule(handler.handler(platform))
    jax.ffi.register_ffi_target(_TARGET, capsule, platform="CUDA" if platform == "cuda" else "cpu")


def _batched(primitive: Primitive, arrays: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    """A loop, in the compiled program, that launches once for each member of the batch."""
    mapped = {at: jnp.moveaxis(arrays[at], axis, 0) for at, axis in enumerate(axes) if axis is not None}

    def member(parts: dict[int, Any]) -> Any:
        return primitive.bind(*(parts.get(at, array) for at, array in enumerate(arrays)), **parameters)

    results = jax.lax.map(member, mapped)
    return results, [0] * len(results)


def _call_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Call) -> tuple[Any, Any]:
    results, form = _call_p.bind(*primals, call=call), call.step.form
    moving = tuple(type(each) is not ad.Zero and jax.typeof(each).dtype != jax.dtypes.float0 for each in tangents)
    floats = [derivatives.holds_floats(result.dtype) for result in results]
    if any(moving) and form.origin:
        raise derivatives.second_derivative(form)
    given = (tangent for tangent, moves in zip(tangents, moving, strict=True) if moves)
    kept = results if form.rule else ()
    found = iter(_tangents_p.bind(*primals, *kept, *given, call=call, moving=moving) if any(moving) else ())
    return results, [
        next(found) if is_float and any(moving) else ad.Zero(jax.typeof(result).to_tangent_aval())
        for result, is_float in zip(results, floats, strict=True)
    ]


def _tangents_results(*avals: Any, call: _Call, moving: tuple[bool, ...]) -> list[Any]:
    return [aval for aval in _results(*avals[: len(moving)], call=call) if derivatives.holds_floats(aval.dtype)]


def _tangents(*arrays: Any, call: _Call, moving: tuple[bool, ...]) -> list[Any]:
    given = map(jnp.asarray, arrays[len(arrays) - sum(moving) :])
    tangents = call.operands([next(given) if moves else None for moves in moving], dict.fromkeys(call.constants))
    found = derivatives.push_forward(call.step, _JAX, call.values(arrays), tangents)
    return [tangent for tangent in found if tangent is not None]


def _tangents_transpose(cotangents: Sequence[Any], *arrays: Any, call: _Call, moving: tuple[bool, ...]) -> list[Any]:
    first, form = len(arrays) - sum(moving), call.step.form
    if any(map(ad.is_undefined_primal, arrays[:first])):
        raise derivatives.second_derivative(form)
    asked, given = iter(map(ad.is_undefined_primal, arrays[first:])), iter(cotangents)
    wanted = call.operands([moves and next(asked) for moves in moving], dict.fromkeys(call.constants, False))
    avals = _results(*map(jax.typeof, arrays[: len(moving)]), call=call)
    spread = [next(given) if derivatives.holds_floats(aval.dtype) else None for aval in avals]
    present = [None if type(each) is ad.Zero or each is None else jnp.asarray(each) for each in spread]
    found = derivatives.pull_back(call.step, _JAX, call.values(arrays), arrays[len(moving) : first], present, wanted)
    return [None] * first + [gradient for gradient, moves in zip(call.arrays(found), moving, strict=True) if moves]


def _tangents_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Call, moving: tuple[bool, ...]) -> Any:
    first = len(primals) - sum(moving)
    if any(type(tangent) is not ad.Zero for tangent in tangents[:first]):
        raise derivatives.second_derivative(call.step.form)
    linear = partial(_tangents_p.bind, *primals[:first], call=call, moving=moving)
    return linear(*primals[first:]), linear(*map(ad.instantiate_zeros, tangents[first:]))


def _primitive(name: str, run: Callable[..., Any], results: Callable[..., Any], jvp: Callable[..., Any]) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(run)
    primitive.def_abstract_eval(results)
    ad.primitive_jvps[primitive] = jvp
    batching.primitive_batchers[primitive] = partial(_batched, primitive)
    return primitive


_call_p = _primitive("kernelmacro", _run_now, _results, _call_jvp)
_tangents_p = _primitive("kernelmacro_tangents", _tangents, _tangents_results, _tangents_jvp)
ad.primitive_transposes[_tangents_p] = _tangents_transpose
mlir.register_lowering(_tangents_p, mlir.lower_fun(_tangents, multiple_results=True))
for _platform in "cpu", "cuda":
    mlir.register_lowering(_call_p, mlir.lower_fun(partial(_custom_call, _platform), multiple_results=True), _platform)
