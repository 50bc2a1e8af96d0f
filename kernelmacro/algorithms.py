"""Reductions, scans, sorts and searches of whole arrays, on their own device."""

from kernelmacro.library.algorithms.reductions import argmax, argmin, dot, max, min, sum
from kernelmacro.library.algorithms.scans import cumsum, reduce, scan
from kernelmacro.library.algorithms.selections import bincount, flatnonzero, unique
from kernelmacro.library.algorithms.sorting import argsort, searchsorted, sort

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "cumsum",
    "dot",
    "flatnonzero",
    "max",
    "min",
    "reduce",
    "scan",
    "searchsorted",
    "sort",
    "sum",
    "unique",
]
