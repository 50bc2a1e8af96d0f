"""The whole C++ text for the `cpu` and `sanitize` targets: the GPU's function bodies, and a loop around them.

The bodies become members of a struct that holds `threadIdx` and its kin, so positions stay in registers. The loops are
in native/cpu/drivers.h.
"""

from __future__ import annotations

from itertools import accumulate
from textwrap import indent

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import scalar_name
from kernelmacro.compiler.emit.helpers import INCLUDE, helpers_for
from kernelmacro.compiler.emit.parts import ENTRY_POINT, TAG, WORK, Parts
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.vectorise import SplitKernel
from kernelmacro.compiler.vectorise.elementary import inlines_elementary
from kernelmacro.compiler.vectorise.polynomial import Leaf, Polynomial, row_leaves
from kernelmacro.compiler.vectorise.positions import can_join_blocks, is_tracked
from kernelmacro.model.layout import layout
from kernelmacro.model.types import ScalarType, real_type

_POSITIONS = {"thread_idx": "threadIdx", "block_idx": "blockIdx", "block_dim": "blockDim", "grid_dim": "gridDim"}
_EXTERN_HEADERS = ("assert.h", "float.h", "limits.h", "math.h", "stdint.h", "stdio.h", "stdlib.h", "string.h")
_AFTER_EXTERNS = '#line 1 "kernel.cpp"'  # else an error in the code that calls them would be laid to their file
_SPARE_STACK = 64 * 1024  # for the C library, the sanitizer and signal handlers
_EXTERN_STACK = 512 * 1024  # all that a GPU thread can have


def cpu_source(parts: Parts) -> str:
    """A C++ file that exports a `km::Entry` under the name of the entry point."""
    externs = ""
    prelude = _header("math.h")
    if parts.externs:
        prelude = "".join(f"#include <{name}>\n" for name in _EXTERN_HEADERS)
        externs = f"{_header('builtins.h')}\n{parts.externs}\n{_AFTER_EXTERNS}\n" + "".join(
            f"#undef {name}\n" for name in _POSITIONS.values()
        )
    program = f"namespace {{\n\n{_bodies(parts)}\n{_description(parts)}\n}}  // namespace\n"
    exported = f'extern "C" __attribute__((visibility("default"))) const km::Entry {ENTRY_POINT}'
    entry = f"{exported} = km::{_driver(parts)}<km_kernel>::ENTRY;\n"
    helpers = helpers_for(externs + program + entry, parts.kernel.request.target)
    return "\n".join([prelude, _header("keywords.h"), _constants(parts), helpers, externs, program, entry])


def _header(name: str) -> str:
    return (INCLUDE / "host" / name).read_text(encoding="utf-8")


def _braced(numbers: tuple[int, ...]) -> str:
    return f"{{{', '.join(map(str, numbers))}}}"


def _truth(value: bool) -> str:
    return str(value).lower()


def _constants(parts: Parts) -> str:
    """What the library's helpers need to know of the kernel."""
    finely_ordered = bool(parts.effects & (Effect.FENCE | Effect.WARP_BARRIER))
    return f"""\
#define KM_IN_LANES {"__forceinline__" if inlines_elementary(parts.kernel) else "__noinline__"}
namespace km {{
[[maybe_unused]] constexpr unsigned long long INSTANCE = {TAG};
[[maybe_unused]] constexpr int CLUSTER[] = {_braced(parts.kernel.cluster or (1, 1, 1))};
[[maybe_unused]] constexpr bool FINELY_ORDERED = {_truth(finely_ordered)}, HAS_POINTS = {_truth(bool(parts.over))};
}}
"""


def _driver(parts: Parts) -> str:
    if Effect.GRID_BARRIER in parts.effects:
        return "Resident"
    if Effect.MEETS in parts.effects or parts.watches or parts.kernel.request.target.traces:
        return "Cooperative"
    return "PointLoop" if parts.over else "ThreadLoop"


def _bodies(parts: Parts) -> str:
    shared = "".join(f"{array.element}* const {array.name};\n" for array in parts.shared)
    shared += f"int {WORK} = 0;\n"
    return (
        f"namespace km_program {{\n\n{parts.declarations}\n"
        f"struct km_thread {{\nconst km::Dim {', '.join(_POSITIONS.values())};\n{shared}\n{parts.functions}\n}};\n\n"
        "}  // namespace km_program\n"
    )


def _description(parts: Parts) -> str:
    """The `K` of drivers.h."""
    sizes = [f"(sizeof({array.element}) * {array.length} + 15) / 16 * 16" for array in parts.shared]
    *offsets, shared_bytes = accumulate(sizes, lambda before, size: f"{before} + {size}", initial="0")
    members = [f"at.{name}" for name in _POSITIONS.values()]
    members += (f"({array.element}*)(shared + {at})" for array, at in zip(parts.shared, offsets, strict=True))
    passed = [f"arguments._{number}" for number in range(len(parts.arguments) - 1)]
    indices = parts.indices[: len(parts.over)]
    passed += (f"({index.type})indices[{axis}]" for axis, index in enumerate(indices))
    added = parts.indices[len(parts.over) :]  # by a SplitKernel
    arrays = [array.type.partition("*")[0] for array in added[3:]]
    passed += ["Phase", "lane", "gang.iteration", *(f"gang._{number}" for number in range(len(arrays)))][: len(added)]
    passed += [f"arguments._{len(parts.arguments) - 1}"] * parts.reports
    fields = " ".join(f"{argument.type} _{number};" for number, argument in enumerate(parts.arguments))
    gang = " ".join(f"alignas(64) {of} _{number}[km::lanes(PHASES)];" for number, of in enumerate(arrays))
    phases = parts.kernel.phases if isinstance(parts.kernel, SplitKernel) else 1
    waits = Effect.EXTERN in parts.effects or parts.watches or parts.kernel.request.target.traces
    text = f"""\
struct Arguments {{ {fields} }};
using Index = {indices[-1].type if indices else "int"};
static constexpr int RANK = {len(parts.over)}, PHASES = {phases};
struct Gang {{ long long iteration; {gang} }};
static constexpr km::Dim BLOCK = {_braced((not parts.over and parts.kernel.block) or (0, 0, 0))};
static constexpr unsigned long long SHARED_BYTES = {shared_bytes};
static constexpr unsigned long long STACK_BYTES = {_stack_bytes(parts)} + 2 * sizeof(Gang);
static constexpr bool TRACKED = {_truth(is_tracked(parts.kernel.function))}, WAITS = {_truth(waits)};
static constexpr bool JOINS_BLOCKS = {_truth(can_join_blocks(parts.kernel))};
static void end_chunk() {{{_settling(parts.kernel)}}}
{_interior(parts.kernel)}
template <int Phase> __forceinline__ static void run(
    const Arguments& arguments, const km::Position& at, [[maybe_unused]] char* shared,
    [[maybe_unused]] const long long* indices, [[maybe_unused]] Gang& gang, [[maybe_unused]] int lane) {{
    km_thread{{{", ".join(members)}}}.{parts.body}({", ".join(passed)});
}}
"""
    return (
        f"namespace km_program {{\nstruct km_kernel {{\n{indent(text, '    ')}}};\n}}  // namespace km_program\n"
        "using km_program::km_kernel;\n"
    )


def _settling(kernel: ir.Kernel) -> str:
    calls = (each for each in walk.every_statement(kernel.function) if isinstance(each, ir.Intrinsic))
    sums = (call.arguments[0].type for call in calls if call.name == "defer_sum")
    types = {scalar_name(real_type(of) if of.kind == "c" else of) for of in sums if isinstance(of, ScalarType)}
    return "".join(f" km::settle_sums<{name}>(); " for name in sorted(types))


def _interior(kernel: ir.Kernel) -> str:
    if not isinstance(kernel, SplitKernel):
        return ""
    keeps = "".join(f"    row.keep({_slope_and_rest(kernel, bound)});\n" for bound in kernel.bounds)
    return f"""\
static constexpr bool INTERIOR_TRACKED = {_truth(is_tracked(kernel.interior))};

__forceinline__ static void find_interior(
    [[maybe_unused]] km::Stretch& row, [[maybe_unused]] const Arguments& arguments,
    [[maybe_unused]] const km::Position& at, [[maybe_unused]] const long long* indices) {{
{keeps}}}
"""


def _slope_and_rest(kernel: ir.Kernel, bound: Polynomial) -> str:
    """By how much the bound grows along a row, and its value at the row's start."""

    def text(leaf: Leaf) -> str:
        if isinstance(leaf, ir.Var):
            is_index = leaf in kernel.indices
            return (
                f"indices[{kernel.indices.index(leaf)}]" if is_index else f"arguments._{kernel.arguments.index(leaf)}"
            )
        thread, block, threads, blocks = (f"at.{name}.{'xyz'[leaf.axis]}" for name in _POSITIONS.values())
        derived = {
            "global_id": f"(1LL * {block} * {threads} + {thread})",
            "global_size": f"(1LL * {blocks} * {threads})",
        }
        return derived.get(leaf.register) or f"at.{_POSITIONS[leaf.register]}.{'xyz'[leaf.axis]}"

    along_row = row_leaves(kernel, bound.leaves)
    slope = sum(coefficient for product, coefficient in bound.terms if along_row.intersection(product))
    wide = "(long long)" if bound.bits < 64 else "(__int128_t)"
    terms = (" * ".join([f"{wide}{coefficient}", *map(text, product)]) for product, coefficient in bound.terms)
    return f"{slope}, {' + '.join(terms)}"


def _stack_bytes(parts: Parts) -> int:
    """Room for one thread. A function needs its arrays, a word for each value at worst, and room for its callees."""
    needed: dict[ir.Function, int] = {}
    in_tiles = parts.kernel.request.options.tile is not None
    for function in walk.functions(parts.kernel.function):
        nodes = walk.nodes_in(function.body)
        arrays = {node for node in nodes if isinstance(node, ir.Buffer) and node.space == "local"}
        own = 256 + 16 * len(nodes) + sum(2 * array.count * layout(array.type.element).itemsize for array in arrays)
        called = walk.callees(function.body)  # a tile's arrays are large, and each inlined call may get its own
        needed[function] = own + sum(needed[callee] for callee in (called if in_tiles else set(called)))
    return needed[parts.kernel.function] + _SPARE_STACK + (_EXTERN_STACK if parts.externs else 0)
