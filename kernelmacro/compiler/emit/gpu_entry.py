"""The whole `.cu` text: the helpers, the functions, and the `__global__` entry point that finds each thread's point."""

from __future__ import annotations

import math
from textwrap import indent

from kernelmacro.compiler import ir
from kernelmacro.compiler.emit.expressions import position
from kernelmacro.compiler.emit.helpers import helpers_for
from kernelmacro.compiler.emit.names import Names
from kernelmacro.compiler.emit.parts import ENTRY_POINT, TAG, Parts, SharedArray
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.model.snapshot import line_directive
from kernelmacro.model.types import EnumType, ScalarType

_MOST_THREADS = 1024


def gpu_source(parts: Parts) -> str:
    shared = "".join(
        f"__shared__ __align__(16) {array.element} {array.name}{_bounds(array)};\n" for array in parts.shared
    )
    contents = "\n".join(filter(None, [parts.declarations, shared, parts.functions]))
    program = f"namespace km_program {{\n\n{contents}\n}}  // namespace km_program\n"
    entry = _entry(parts)
    folders = ["cooperative"] if Effect.GRID_BARRIER in parts.effects else []
    helpers = helpers_for(parts.externs + program + entry, parts.kernel.request.target, *folders)
    tag = f"namespace km {{ constexpr unsigned long long INSTANCE = {TAG}; }}\n" if parts.reports else ""
    return "\n".join(filter(None, [tag, helpers, parts.externs, program, entry]))


def _bounds(array: SharedArray) -> str:
    return f"[{array.length // array.row}][{array.row}]" if array.row else f"[{array.length}]"


def _entry(parts: Parts) -> str:
    kernel, (*arguments, record) = parts.kernel, parts.arguments
    declared = [
        f"{_qualified(each.type, of)} {each.name}" for each, of in zip(arguments, kernel.arguments, strict=True)
    ]
    declared.append(" ".join(record) if parts.reports else "void* /* no fault to record */")
    passed = [each.name for each in (*arguments, *parts.indices, *[record] * parts.reports)]
    if kernel.tiling and kernel.tiling.tensor_maps:  # they stand where the indices would
        declared += (f"const __grid_constant__ km::TensorMap {each.name}" for each in parts.indices)
        passed[len(arguments) : len(arguments) + len(parts.indices)] = (f"({of})&{name}" for of, name in _maps(parts))
    call = f"km_program::{parts.body}({', '.join(passed)});\n"
    body = _over(parts, call) if parts.over else call
    if Effect.GRID_BARRIER in parts.effects:
        body = f"km::enter_grid();\n{body}km::leave_grid();\n"
    for number in kernel.request.variant.in_memory:
        scalar = arguments[number]
        address = Names(each.name for each in (*parts.arguments, *parts.indices)).new(f"{scalar.name}_address")
        declared[number] = f"const {scalar.type}* {address}"
        body = f"const {scalar.type} {scalar.name} = *{address};\n{body}"
    heading = f'extern "C" __global__ void {_attributes(kernel)}{ENTRY_POINT}({", ".join(declared)})'
    if kernel.request.options.debug_symbols:
        heading = f"{line_directive(kernel.function.span.line, kernel.function.span.source.path)}\n{heading}"
    return f"{heading} {{\n{indent(body, '    ')}}}\n"


def _maps(parts: Parts) -> list[tuple[str, str]]:
    return [(each.type.removesuffix(" __restrict__"), each.name) for each in parts.indices]


def _qualified(written: str, argument: ir.Var) -> str:
    """The type, as it is named outside the program's namespace."""
    if isinstance(argument.type, ir.Pointer) and not isinstance(argument.type.element, ScalarType | EnumType):
        return f"km_program::{written}" if argument.type.writable else written.replace(" ", " km_program::", 1)
    return written


def _attributes(kernel: ir.Kernel) -> str:
    text = ""
    threads = math.prod(kernel.block or ())
    if kernel.block and not kernel.over and threads <= _MOST_THREADS:  # a launch refuses a larger block itself
        text += f"__launch_bounds__({threads}{f', {kernel.min_blocks}' if kernel.min_blocks else ''}) "
    if kernel.cluster:
        text += f"__cluster_dims__({', '.join(map(str, kernel.cluster))}) "
    return text


def _over(parts: Parts, call: str) -> str:
    """The last axis lies along x, the one before along y, and all the others along z."""
    axes = [(index.name, size) for index, size in zip(parts.indices, parts.over, strict=True)]
    index_type, of = parts.indices[0].type, parts.kernel.indices[0].type
    assert not isinstance(of, ir.Pointer)
    if len(axes) > 3:
        rest = Names(each.name for each in (*parts.arguments, *parts.indices)).new("outer")
        sizes = [f"({size})" if " " in size else size for _, size in axes[:-2]]
        for axis in reversed(range(len(sizes))):
            value = rest + "".join(f" / {size}" for size in sizes[:axis:-1]) + (f" % {sizes[axis]}" if axis else "")
            call = f"const {index_type} {axes[axis][0]} = {value};\n{call}"
        axes = [(rest, " * ".join(sizes)), *axes[-2:]]
    lines = ""
    for axis, (name, size) in enumerate(reversed(axes)):
        first, step = (
            position(ir.Position(register, axis, of), None).text for register in ("global_id", "global_size")
        )
        if parts.kernel.request.general:
            call = (
                f"for ({index_type} {name} = {first}; {name} < {size}; {name} += {step}) {{\n{indent(call, '    ')}}}\n"
            )
        else:
            lines = f"const {index_type} {name} = {first};\n{lines}"
    if parts.kernel.request.general:
        return call
    pairs = zip(parts.kernel.indices, parts.indices, strict=True)
    guarded = [declared.name for index, declared in pairs if index in parts.kernel.self_guarded]
    tests = " && ".join(f"{name} < {size}" for name, size in axes if name not in guarded)
    return lines + (f"if ({tests}) {{\n{indent(call, '    ')}}}\n" if tests else call)
