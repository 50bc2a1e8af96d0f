"""The names that annotate parameters and fields. Signatures are read, never evaluated, so these hold no logic."""

from __future__ import annotations

from collections.abc import Iterator
from types import GenericAlias
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

i8: TypeAlias = np.int8
i16: TypeAlias = np.int16
i32: TypeAlias = np.int32
i64: TypeAlias = np.int64
u8: TypeAlias = np.uint8
u16: TypeAlias = np.uint16
u32: TypeAlias = np.uint32
u64: TypeAlias = np.uint64
f16: TypeAlias = np.float16
f32: TypeAlias = np.float32
f64: TypeAlias = np.float64
c64: TypeAlias = np.complex64
c128: TypeAlias = np.complex128


class _Subscriptable:
    def __class_getitem__(cls, arguments: Any) -> Any:
        return GenericAlias(cls, arguments)


class Array(_Subscriptable):
    """A read-only array: `Array[T]` (one axis), `Array[T, :, :]`, `Array[T, N, 3]`, `Array[T, N + 1]`.

    `:` is any length. Indexing with fewer indices than axes, or with slices, gives a view.
    """

    if TYPE_CHECKING:
        shape: tuple[int, ...]
        size: int
        ndim: int
        dtype: Any
        T: Any

        def __len__(self) -> int: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Any]: ...


class MutArray(Array):
    """An array that the kernel may write. It is subscripted like `Array`."""

    if TYPE_CHECKING:

        def __setitem__(self, index: Any, value: Any) -> None: ...


class Tensor(Array):
    """An array whose shape is known at compile time, such as `Tensor[f64, 3, 3]`. Its values are NumPy's arrays.

    It can be a struct's field, and a kernel takes it by value.
    """

    if TYPE_CHECKING:

        def __setitem__(self, index: Any, value: Any) -> None: ...


class Comptime(_Subscriptable):
    """A value that is baked in, with one instance for each: `Comptime[int]`, `Comptime`, `[N: Comptime]`."""


class Numeric(_Subscriptable):
    """The bound of a type variable that takes any integer, float or complex type: `[T: Numeric]`."""


class Int(Numeric):
    """The bound of a type variable that takes any signed or unsigned integer type: `[T: Int]`."""


class Float(Numeric):
    """The bound of a type variable that takes any real floating-point type, of 8 to 64 bits: `[T: Float]`."""


class Complex(Numeric):
    """The bound of a type variable that takes `c64` or `c128`: `[T: Complex]`."""


class Real:
    """`Real[T]` is the type of `.real`: `f32` for `c64`, `f64` for `c128`, and any other type itself."""

    def __class_getitem__(cls, number: Any) -> Any:
        if not isinstance(number, type | np.dtype):
            return GenericAlias(cls, number)  # a type variable
        number = number.type if isinstance(number, np.dtype) else number
        return {c64: f32, c128: f64, complex: float}.get(number, number)
