"""The intrinsics of tile kernels. An instruction with many forms has a function, which adds a form's row and its C++.

Each such function returns the row's name. Shared memory is named by `u32` addresses, from `shared_address`, so the
passes cannot tell which array a row touches. A pointer to registers is an address in a local buffer, at a constant
offset. Where a row of `wgmma` or `setmaxnreg` says that a warp meets, all four warps of its warpgroup must call it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernelmacro.compiler.emit.helpers import GENERATED
from kernelmacro.compiler.ir.intrinsics import Derivative, Effect, Group, define
from kernelmacro.compiler.tiles.instructions import Product

_MEMORY = Effect.READS | Effect.WRITES | Effect.VOLATILE
_SIGNALS = _MEMORY | Effect.FENCE
_WAITS = _SIGNALS | Effect.MEETS


def _define(names: str, signature: str, effects: Effect, feature: str = "", **more: Any) -> None:
    define(names, signature, effects, Derivative.NONE, feature=feature, **more)


# The C++ of these is in native/gpu/tiles.h, which explains the operands.
_define("shared_address", "*any -> u32", Effect.EXTERN)  # as hand-written code may, it keeps the pointer
_define("pack_f16 pack_bf16", "f32, f32 -> u32", Effect.NONE, "mma_sm80")
_define("opaque", "u32 -> u32", Effect.NONE)
_define("opaque_pointer", "*any -> *any", Effect.NONE)
_define("round_tf32", "f32 -> u32", Effect.NONE, "mma_sm80")
_define("cp_async", "u32, *any, u32", _MEMORY, "cp_async", constants=(int,))
_define("cp_async_commit", "", _MEMORY, "cp_async")
_define("cp_async_wait", "", _MEMORY, "cp_async", constants=(int,))
_define("mbarrier_init mbarrier_expect_tx mbarrier_arrive_expect_tx", "u32, u32", _SIGNALS, "mbarrier")
_define("mbarrier_arrive mbarrier_invalidate", "u32", _SIGNALS, "mbarrier")
_define("mbarrier_try_wait mbarrier_test_wait", "u32, u32 -> bool", _WAITS, "mbarrier")
_define("mbarrier_wait", "u32, u32", _WAITS, "mbarrier")
_define("named_barrier_sync named_barrier_arrive", "u32, u32", _SIGNALS, meets=Group.WARP)
_define("named_barrier_any", "u32, u32, bool -> bool", _WAITS)
_define("tile_barrier", "", Effect.BLOCK_BARRIER | Effect.VOLATILE, meets=Group.BLOCK)
_define("fence_proxy_async fence_proxy_async_global", "", _SIGNALS, "tensor_copy")
_define("tensor_store_commit", "", _MEMORY, "tensor_copy")
_define("tensor_store_wait tensor_store_wait_read", "", _MEMORY, "tensor_copy", constants=(int,))
_define("wgmma_fence wgmma_commit", "", _MEMORY, "wgmma", meets=Group.WARP)
_define("wgmma_wait", "", _MEMORY, "wgmma", meets=Group.WARP, constants=(int,))
_define("pin_registers", "*mut T", _MEMORY, constants=(int,), kinds="iuf")
_define("release_registers claim_registers", "", Effect.VOLATILE, "setmaxnreg", meets=Group.WARP, constants=(int,))

# For each type of the IR, its C++ and its constraint in inline PTX.
_CPP = {
    "u32": ("unsigned", "r"),
    "i32": ("int", "r"),
    "bool": ("unsigned", "r"),
    "u64": ("unsigned long long", "l"),
    "f32": ("float", "f"),
    "f64": ("double", "d"),
    "*any": ("const void*", "l"),
}


def register_type(of: str, *, is_sum: bool = False) -> str:
    """The IR's type for a register of values that PTX calls `of`."""
    return "i32" if of == "s32" else of if of == "f64" or (is_sum and of == "f32") else "u32"


class _Helper:
    """A helper that is one instruction. Each method adds a parameter, and returns what the PTX calls it."""

    def __init__(self) -> None:
        self._kinds: list[str] = []
        self._parameters: list[str] = []
        self._outputs: list[str] = []
        self._inputs: list[str] = []

    def _bind(self, operands: list[str], bound: str) -> str:
        operands.append(bound)
        return f"%{len(self._outputs) + len(self._inputs) - 1}"

    def value(self, name: str, of: str) -> str:
        self._kinds.append(of)
        self._parameters.append(f"{_CPP[of][0]} {name}")
        return self._bind(self._inputs, f'"{_CPP[of][1]}"({name})')

    def values(self, name: str, of: str, count: int) -> str:
        return _vector([self.value(f"{name}{n}", of) for n in range(count)])

    def registers(self, name: str, of: str, count: int, access: str = "") -> str:
        """Consecutive elements of a local buffer. Those that are written, by `=` or `+`, must come first."""
        self._kinds.append("*mut T" if access else "*any")
        self._parameters.append(f"{'' if access else 'const '}{_CPP[of][0]}* {name}")
        operands = self._outputs if access else self._inputs
        return _vector([self._bind(operands, f'"{access}{_CPP[of][1]}"({name}[{n}])') for n in range(count)])

    def define(self, name: str, ptx: str, feature: str, meets: Group, *, touches_memory: bool = True) -> str:
        operands = f"{', '.join(self._outputs)} : {', '.join(self._inputs)}" + ' : "memory"' * touches_memory
        body = f'asm volatile("{ptx}"\n        : {operands});'
        GENERATED[name] = f"__device__ __forceinline__ void {name}({', '.join(self._parameters)}) {{\n    {body}\n}}"
        _define(name, ", ".join(self._kinds), _MEMORY, feature, meets=meets)
        return name


def _vector(items: Sequence[str]) -> str:
    return f"{{{', '.join(items)}}}"


def _matrices(count: int, transposed: bool) -> tuple[str, str]:
    assert count in (1, 2, 4)
    return f"x{count}{'_trans' * transposed}", f"sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"


def ldmatrix(count: int, transposed: bool = False) -> str:
    """Takes a pointer to `count` `u32` registers, and the address of the lane's row."""
    helper, (name, form) = _Helper(), _matrices(count, transposed)
    ptx = f"ldmatrix.{form} {helper.registers('d', 'u32', count, '=')}, [{helper.value('row', 'u32')}];"
    return helper.define(f"ldmatrix_{name}", ptx, "ldmatrix", Group.WARP)


def stmatrix(count: int, transposed: bool = False) -> str:
    """Takes the address of the lane's row, and `count` `u32` values."""
    helper, (name, form) = _Helper(), _matrices(count, transposed)
    ptx = f"stmatrix.{form} [{helper.value('row', 'u32')}], {helper.values('a', 'u32', count)};"
    return helper.define(f"stmatrix_{name}", ptx, "stmatrix", Group.WARP)


def mma(form: Product) -> str:
    """Takes a pointer to D's registers, and then the values of A's and of B's."""
    helper = _Helper()
    d = helper.registers("d", register_type(form.d, is_sum=True), form.d_registers, "+")
    a = helper.values("a", register_type(form.a), form.a_registers)
    b = helper.values("b", register_type(form.b), form.b_registers)
    ptx = f"mma.sync.aligned.{form.shape}.row.col.{form.d}.{form.a}.{form.b}.{form.d} {d}, {a}, {b}, {d};"
    name = f"mma_{form.shape}_{form.d}_{form.a}_{form.b}"
    return helper.define(name, ptx, form.feature, Group.WARP, touches_memory=False)


def wgmma(
    form: Product, *, a_in_registers: bool = False, transposed_a: bool = False, transposed_b: bool = False
) -> str:
    """Takes a pointer to D's registers, A's descriptor or a pointer to its registers, B's, and whether to add to D."""
    assert (form.can_transpose or not (transposed_a or transposed_b)) and not (a_in_registers and transposed_a)
    helper = _Helper()
    d = helper.registers("d", register_type(form.d, is_sum=True), form.d_registers, "+")
    a = helper.registers("a", "u32", form.a_registers) if a_in_registers else helper.value("a", "u64")
    b, adds = helper.value("b", "u64"), helper.value("adds", "bool")
    scales = [] if form.d == "s32" else [1, 1]
    transposes = [transposed_a, transposed_b][a_in_registers:] if form.can_transpose else []
    modifiers = "".join(f", {int(each)}" for each in (*scales, *transposes))
    opcode = f"wgmma.mma_async.sync.aligned.{form.shape}.{form.d}.{form.a}.{form.b}"
    ptx = f"{{.reg .pred p; setp.ne.b32 p, {adds}, 0; {opcode} {d}, {a}, {b}, p{modifiers};}}"
    sources = ("r" if a_in_registers else "nt"[transposed_a]) + "nt"[transposed_b]
    return helper.define(f"wgmma_{form.shape}_{form.d}_{form.a}_{form.b}_{sources}", ptx, "wgmma", Group.WARP)


def _box(helper: _Helper, rank: int) -> str:
    assert 1 <= rank <= 5
    return f"[{helper.value('map', '*any')}, {helper.values('at', 'i32', rank)}]"


def tensor_load(rank: int) -> str:
    """Takes a pointer to a tensor map, `i32` coordinates with the last axis first, the destination, and an mbarrier."""
    helper = _Helper()
    box, to, barrier = _box(helper, rank), helper.value("to", "u32"), helper.value("barrier", "u32")
    opcode = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    return helper.define(f"tensor_load_{rank}d", f"{opcode} [{to}], {box}, [{barrier}];", "tensor_copy", Group.THREAD)


def tensor_store(rank: int) -> str:
    """Takes a pointer to a tensor map, `i32` coordinates with the last axis first, and the source."""
    helper = _Helper()
    box, source = _box(helper, rank), helper.value("from", "u32")
    ptx = f"cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group {box}, [{source}];"
    return helper.define(f"tensor_store_{rank}d", ptx, "tensor_copy", Group.THREAD)
