"""The shapes of the matrix instructions, and where they keep each element. The tests compare all of this with CuTe.

Types have PTX's names. A thread's values are counted in the order of its registers, from the low bits up.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from kernelmacro.model.targets import FEATURES, WARP_SIZE

SIZES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1, "s32": 4, "f32": 4, "f64": 8}
WARPGROUP_SIZE = 4 * WARP_SIZE
CHUNK = 16  # the bytes in a row of `ldmatrix`, and in the unit that a swizzle moves
SPANS = (16, 32, 64, 128)  # the bytes within which a swizzle moves chunks, so 16 is no swizzle


def packed(of: str) -> int:
    """How many values of the type one register holds."""
    return max(4 // SIZES[of], 1)


@dataclass(frozen=True)
class Product:
    """One form of `mma` or `wgmma`: D (m x n) += A (m x k) @ B (k x n). `d`, `a` and `b` are their types."""

    m: int
    n: int
    k: int
    d: str
    a: str
    b: str
    feature: str

    @property
    def threads(self) -> int:
        return WARPGROUP_SIZE if self.feature == "wgmma" else WARP_SIZE

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def can_transpose(self) -> bool:
        """Whether `wgmma` takes a shared operand whose rows run along m or n. Otherwise they must run along k."""
        return self.feature == "wgmma" and SIZES[self.a] == 2

    @property
    def a_registers(self) -> int:
        return self.m * self.k // self.threads // packed(self.a)

    @property
    def b_registers(self) -> int:
        """Only `mma` takes B in registers."""
        return self.k * self.n // self.threads // packed(self.b)

    @property
    def d_registers(self) -> int:
        return self.m * self.n // self.threads // packed(self.d)

    def a_element(self, thread: int, value: int) -> tuple[int, int]:
        """The row and column in A of one of a thread's values."""
        register, part = divmod(value, packed(self.a))
        step, lower = divmod(register, 1 if self.m == 8 else 2)
        return _top_row(thread) + 8 * lower, (4 * step + thread % 4) * packed(self.a) + part

    def b_element(self, thread: int, value: int) -> tuple[int, int]:
        """The row and column in B."""
        register, part = divmod(value, packed(self.b))
        return (4 * register + thread % 4) * packed(self.b) + part, thread // 4

    def d_element(self, thread: int, value: int) -> tuple[int, int]:
        """The row and column in D. With 16-bit operands, value v of 16 columns of D is also value v of an A."""
        return _top_row(thread) + value // 2 % 2 * 8, value // 4 * 8 + thread % 4 * 2 + value % 2


def _top_row(thread: int) -> int:
    return thread // WARP_SIZE * 16 + thread % WARP_SIZE // 4


# The types of D, and those of A and B, which may be mixed.
_Types = tuple[tuple[str, ...], tuple[str, ...]]
_F16 = ("f32", "f16"), ("f16",)
_BF16 = ("f32",), ("bf16",)
_TF32 = ("f32",), ("tf32",)
_FP8 = ("f32",), ("e4m3", "e5m2")
_INT8 = ("s32",), ("s8", "u8")
_F64 = ("f64",), ("f64",)
_MMA_SHAPES: dict[str, list[tuple[_Types, int, int]]] = {  # by feature, each with m and k
    "mma": [(_F16, 16, 8), (_INT8, 8, 16)],
    "mma_sm80": [
        (_F16, 16, 16),
        (_BF16, 16, 8),
        (_BF16, 16, 16),
        (_TF32, 16, 4),
        (_TF32, 16, 8),
        (_F64, 8, 4),
        (_INT8, 16, 16),
        (_INT8, 16, 32),
    ],
    "mma_sm89": [(_FP8, 16, 32)],
    "mma_sm90": [(_F64, 16, 4), (_F64, 16, 8), (_F64, 16, 16)],
}
MMA = tuple(
    Product(m, 8, k, d, a, b, feature)
    for feature, shapes in _MMA_SHAPES.items()
    for (sums, operands), m, k in shapes
    for d, a, b in product(sums, operands, operands)
)
WGMMA = tuple(
    Product(64, n, 32 // SIZES[a], d, a, b, "wgmma")
    for sums, operands in (_F16, _BF16, _TF32, _FP8, _INT8)
    for d, a, b in product(sums, operands, operands)
    for n in range(8, 257, 8)
    if d != "s32" or n < 32 or n % 16 == 0
)


def find_mma(d: str, a: str, b: str, arch: int) -> Product | None:
    """The largest `mma` for these types that the architecture has."""
    forms = (form for form in MMA if (form.d, form.a, form.b) == (d, a, b) and FEATURES[form.feature] <= arch)
    return max(forms, key=lambda form: form.m * form.k, default=None)


def find_wgmma(d: str, a: str, b: str, n: int) -> Product | None:
    return next((form for form in WGMMA if (form.d, form.a, form.b, form.n) == (d, a, b, n)), None)


def matrix_element(lane: int, value: int, transposed: bool = False) -> tuple[int, int]:
    """For a 16-bit value of `ldmatrix` or `stmatrix`, the lane that gives its row's address, and its column there."""
    matrix, half = divmod(value, 2)
    row, column = lane // 4, lane % 4 * 2 + half
    return (8 * matrix + column, row) if transposed else (8 * matrix + row, column)


@dataclass(frozen=True)
class Panels:
    """A tile in shared memory, cut into panels of `rows` rows and `span` bytes a row, which lie one after another.

    A panel is one box of a tensor map with that swizzle. At any span, the same chunk of eight consecutive rows lies in
    different banks, so `ldmatrix` and `stmatrix` have no conflict.
    """

    rows: int  # a multiple of 8
    span: int = 128

    @property
    def alignment(self) -> int:
        """Of the tile's start. The swizzle repeats after eight rows."""
        return 8 * self.span

    @property
    def panel_bytes(self) -> int:
        return self.rows * self.span

    @property
    def swizzle_mask(self) -> int:
        """A swizzled offset is `offset ^ (offset >> 3 & swizzle_mask)`."""
        return self.span - CHUNK

    def unswizzled(self, row: int, byte: int) -> int:
        panel, within = divmod(byte, self.span)
        return panel * self.panel_bytes + row * self.span + within

    def offset(self, row: int, byte: int) -> int:
        """Where a byte of a row lies. Whole panels and groups of eight rows can be added outside the swizzle."""
        offset = self.unswizzled(row, byte)
        return offset ^ (offset >> 3 & self.swizzle_mask)

    def descriptor(self, transposed: bool = False) -> int:
        """`wgmma`'s descriptor, less the start. The operand's k runs along the rows, or down them if it is transposed.

        Add a sixteenth of the start: the tile's address plus `unswizzled(row, byte)`, where the row is a multiple of 8.
        The byte is a multiple of 32, and of the span too if the operand is transposed.
        """
        groups = 8 * self.span
        if self.span == CHUNK and transposed:
            leading, stride = groups, self.panel_bytes
        else:
            leading, stride = self.panel_bytes if transposed or self.span == CHUNK else CHUNK, groups
        return leading // CHUNK << 16 | stride // CHUNK << 32 | {16: 0, 128: 1, 64: 2, 32: 3}[self.span] << 62
