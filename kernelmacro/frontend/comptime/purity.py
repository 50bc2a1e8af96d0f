"""Which functions depend on nothing but their arguments."""

from __future__ import annotations

import ast
import builtins
import enum
from types import FunctionType, ModuleType
from typing import Any

from kernelmacro import language
from kernelmacro.model.signature import is_named_tuple

PURE_BUILTINS = {
    *("abs", "all", "any", "ascii", "bin", "bool", "bytes", "chr", "complex", "dict", "divmod", "enumerate", "filter"),
    *("float", "frozenset", "hex", "int", "isinstance", "issubclass", "len", "list", "map", "max", "min", "object"),
    *("oct", "ord", "pow", "range", "reversed", "round", "set", "slice", "sorted", "str", "sum", "tuple", "type"),
    "zip",
}
PURE_MODULES = (
    "math",
    "cmath",
    "numpy",
    "ml_dtypes",
    "operator",
    "_operator",
    "kernelmacro.language",
    "copy",
    "dataclasses",
    "scipy.constants",
)
_FILE_READERS = {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"}
# Members of those modules, and methods of their values, that do I/O, mutate, or return uninitialised memory.
IMPURE = {
    *_FILE_READERS,
    *("save", "savez", "savez_compressed", "savetxt", "tofile", "dump"),
    *("empty", "empty_like", "ndarray", "recarray", "as_strided"),
    *("seterr", "seterrcall", "setbufsize", "set_printoptions", "info", "show_config", "show_runtime", "get_include"),
    *("put", "putmask", "place", "copyto", "fill_diagonal", "fill", "setflags", "setitem", "delitem", "call"),
    *("attrgetter", "methodcaller"),
}
IMPURE_PACKAGES = ("numpy.random", "numpy.testing", "numpy.f2py", "numpy.ctypeslib", "numpy.distutils")

# Code that uses only these modules and built-ins, and none of these members, gives the same result in every process.
_SELF_CONTAINED_MODULES = {
    *("math", "cmath", "numpy", "ml_dtypes", "operator", "_operator", "kernelmacro", "enum", "typing", "dataclasses"),
    *("copy", "collections", "itertools", "functools", "fractions", "statistics", "bisect", "heapq", "struct"),
}
_SELF_CONTAINED_BUILTINS = {
    *PURE_BUILTINS,
    *("bytearray", "callable", "classmethod", "format", "iter", "next", "print", "property", "repr", "staticmethod"),
    *("super", "NotImplemented", "__build_class__"),
    *(name for name in vars(builtins) if name.endswith(("Error", "Exception"))),
}
_OUTSIDE_READERS = {
    *_FILE_READERS,
    *(package.rpartition(".")[2] for package in IMPURE_PACKAGES),
    *("lib", "core", "os", "sys", "datetime64", "geterr", "get_printoptions", "get_include"),
    *("attrgetter", "methodcaller", "get_type_hints"),
}


def reads_files(function: object) -> bool:
    """Whether this is one of NumPy's functions that read files."""
    home = getattr(function, "__module__", None) or ""
    return home.startswith("numpy") and getattr(function, "__name__", "") in _FILE_READERS


def is_self_contained_import(module: str, member: str | None = None) -> bool:
    """Whether what this imports can read nothing outside the program."""
    top, *path = *module.split("."), *filter(None, [member])
    if top == "builtins":
        return member in _SELF_CONTAINED_BUILTINS
    if top == "kernelmacro":
        return not path or path[0] in ("language", "model", *language.__all__)
    if top == "scipy":
        return path[:1] == ["constants"]
    return top in _SELF_CONTAINED_MODULES and _OUTSIDE_READERS.isdisjoint(path)


def is_self_contained_value(value: Any) -> bool:
    """Whether a module or function that compile-time code is given can read nothing outside the program."""
    if isinstance(value, ModuleType):
        return is_self_contained_import(value.__name__)
    if not callable(value) or isinstance(value, enum.EnumMeta) or getattr(value, "__name__", "") == "<lambda>":
        return True  # a lambda is part of a constant expression, whose code is checked
    if is_named_tuple(value) and value.__bases__ == (tuple,) and not _has_methods(value):
        return True
    home = getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__
    return is_self_contained_import(home, getattr(value, "__name__", None))


def _has_methods(named_tuple: type) -> bool:
    members = (getattr(member, "fget", getattr(member, "__func__", member)) for member in vars(named_tuple).values())
    homes = {member.__globals__["__name__"] for member in members if isinstance(member, FunctionType)}
    return not homes <= {"collections", f"namedtuple_{named_tuple.__name__}"}


def is_self_contained_code(root: ast.AST) -> bool:
    """Whether the code's imports and attributes read nothing outside the program. Globals are checked when read."""
    for node in ast.walk(root):
        if isinstance(node, ast.Import):
            is_self_contained = all(
                is_self_contained_import(alias.name) and alias.name != "kernelmacro" for alias in node.names
            )
        elif isinstance(node, ast.ImportFrom):
            is_self_contained = not node.level and all(
                is_self_contained_import(node.module or "", each.name) for each in node.names
            )
        else:
            is_self_contained = not isinstance(node, ast.Attribute) or (
                node.attr not in _OUTSIDE_READERS and node.attr[0] != "_"
            )
        if not is_self_contained:
            return False
    return True
