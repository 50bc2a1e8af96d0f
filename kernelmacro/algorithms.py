"""Reductions, scans, sorts and searches of whole arrays, on their own device. See docs/algorithms.md."""


__all__ = [
    *("argmax", "argmin", "argsort", "bincount", "cumsum", "dot", "flatnonzero", "max", "min"),
    *("reduce", "scan", "searchsorted", "sort", "sum", "unique"),
]
