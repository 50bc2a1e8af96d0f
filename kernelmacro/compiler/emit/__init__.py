"""From IR to C++. Every target shares the functions' text; only the entry point and the helpers differ."""

from __future__ import annotations

import hashlib

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Precedence
from kernelmacro.compiler.emit.cpu_entry import cpu_source
from kernelmacro.compiler.emit.functions import OWN_NAME, FunctionWriter
from kernelmacro.compiler.emit.gpu_entry import gpu_source
from kernelmacro.compiler.emit.names import ascii_name
from kernelmacro.compiler.emit.parts import ENTRY_POINT, TAG, Parts
from kernelmacro.compiler.emit.program import Program
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect, Group
from kernelmacro.model.instance import Instance
from kernelmacro.model.layout import in_shared_memory, layout, pack_format
from kernelmacro.model.signature import Signature
from kernelmacro.model.snapshot import line_directive
from kernelmacro.model.types import ScalarType
from kernelmacro.model.variants import length_names, slot_name

_LONGEST_NAME = 64
_MOST_WARPS = 32  # in a block
_GRID_BARRIER_BYTES = 8  # as in native/cooperative/grid.h


def emit(kernel: ir.Kernel, signature: Signature) -> Instance:
    request, span = kernel.request, kernel.function.span
    program = Program(kernel)
    parts = _parts(program)
    source = gpu_source(parts) if request.target.on_gpu else cpu_source(parts)
    sites, passed = tuple(program.sites), request.slots(signature)
    lengths = {kernel.arguments[number]: name for number, name in length_names(passed).items()}
    features = ["clusters" if kernel.cluster else "", *(call.spec.feature for call in program.intrinsics)]
    digest = hashlib.sha256(ascii((source, sites)).encode()).hexdigest()
    entry_point, tag = f"{ascii_name(kernel.function.name)[:_LONGEST_NAME]}_{digest[:12]}", int(digest[:16], 16)
    instance = Instance(
        entry_point,
        source.replace(ENTRY_POINT, entry_point).replace(TAG, f"{tag:#x}ULL"),
        request.target.using(filter(None, features)),
        tag,
        pack_format(passed),
        span.source.path,
        span.line,
        block=None if kernel.over else kernel.block,
        cluster=kernel.cluster,
        static_shared=_static_shared(program),
        dynamic_shared=kernel.dynamic_shared,
        sites=sites,
        strict_math=request.options.strict_math or _must_not_fuse(kernel),
        unread_axes=kernel.unread_axes,
        cooperative=Effect.GRID_BARRIER in parts.effects,
        needs_aligned=tuple(slot_name(passed[number].path) for number in kernel.needs_aligned),
        wanted_bounds=tuple((lengths[length], most) for length, most in kernel.wanted_bounds),
    )
    if kernel.tiling is None:
        return instance
    is_persistent, maps, tensor_cores, exchanges = kernel.tiling
    plain = tuple((each.array, each.itemsize, each.box, each.span) for each in maps)
    return instance._replace(
        is_persistent=is_persistent, tensor_maps=plain, tensor_cores=tensor_cores, exchanges=exchanges
    )


def _must_not_fuse(kernel: ir.Kernel) -> bool:
    """The host's compilers have no way to keep one operation from fusing that also lets its loop be vectorised."""
    return any(isinstance(op, ir.Op) and op.name.startswith("strict_") for op in walk.every_node(kernel.function))


def _parts(program: Program) -> Parts:
    kernel = program.kernel
    names: dict[str, str] = {}  # by text, so that the copies which passes made are written once if they are alike
    for function in program.effects:
        writer = FunctionWriter(program, function)
        text = writer.write()
        if text not in names:
            names[text] = program.names.new(function.name)
        program.functions[function] = names[text]
    functions = "\n".join(text.replace(OWN_NAME, name) for text, name in names.items())
    count = len(kernel.arguments)
    return Parts(
        kernel,
        externs="\n".join(f"{line_directive(1, source.path)}\n{source.text}\n" for source in program.externs),
        declarations="\n".join(program.declarations),
        shared=tuple(program.shared),
        functions=functions,
        body=program.functions[kernel.function],
        arguments=(*writer.parameters[:count], writer.record),  # the kernel's own function is the last
        indices=tuple(writer.parameters[count:]),
        over=tuple(writer.code(size).at_least(Precedence.SUM) for size in kernel.over),
        effects=program.effects[kernel.function],
        watches=program.watches,
        reports=kernel.function in program.reporting,
    )


def _static_shared(program: Program) -> int:
    """The kernel's own arrays, and room for a total from each warp for each kind of block collective."""
    sizes = [
        buffer.count * layout(buffer.type.element).itemsize for buffer in program.buffers if buffer.space == "shared"
    ]
    calls = (call for call in program.intrinsics if call.spec.is_collective and call.spec.meets is Group.BLOCK)
    for _, of in {(call.converged, call.results[0].type) for call in calls}:
        assert isinstance(of, ScalarType)
        sizes.append(_MOST_WARPS * of.bits // 8 + 4)
    if Effect.GRID_BARRIER in program.effects[program.kernel.function]:
        sizes.append(_GRID_BARRIER_BYTES)
    return sum(map(in_shared_memory, sizes))
