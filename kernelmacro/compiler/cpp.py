"""Pieces of C++ text, which know when they need brackets."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from kernelmacro.model.types import ScalarType


class Precedence(IntEnum):
    CONDITIONAL = 1
    OR = 2
    AND = 3
    BITS = 4  # & | ^ << >>, always bracketed inside another operator since few readers know their order
    COMPARISON = 5
    SUM = 6
    PRODUCT = 7
    UNARY = 8
    ATOM = 9


class Code(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


_TYPE_NAMES = {
    **{"bool": "bool", "f32": "float", "f64": "double"},
    **{name: f"km::{name}" for name in ("f8e4m3", "f8e5m2", "f16", "bf16")},
    **{"i8": "signed char", "i16": "short", "i32": "int", "i64": "long long"},
    **{"u8": "unsigned char", "u16": "unsigned short", "u32": "unsigned", "u64": "unsigned long long"},
    **{"c64": "km::complex<float>", "c128": "km::complex<double>"},
}


def scalar_name(scalar: ScalarType) -> str:
    return _TYPE_NAMES[scalar.sized.name]
