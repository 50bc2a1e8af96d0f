"""The part of a `.pyi` stub that declares a module's host code."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from textwrap import indent

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TYPE_FACTORIES = ("TypeVar", "ParamSpec", "TypeVarTuple", "NewType", "NamedTuple", "TypedDict", "namedtuple")
_ELLIPSIS = ast.Constant(...)


def host_stubs(body: list[ast.stmt], declared: Mapping[str, str], *, is_enum: bool = False) -> Iterator[str]:
    """The declaration of each name that the statements bind, or the one that `declared` has for it."""
    seen: set[str] = set()
    for statement in _flattened(body):
        for name, stub in _declarations(statement, is_enum):
            if name not in seen or (isinstance(statement, _FUNCTIONS) and _adds_a_form(statement)):
                yield declared.get(name, stub)
            seen.add(name)


def needed_imports(body: list[ast.stmt], stubs: str) -> Iterator[str]:
    """The imports that the stubs use, and those that pass names on to the module's users."""
    used = set(re.findall(r"\w+", stubs))
    for statement in _flattened(body):
        if isinstance(statement, ast.Import):
            names = [alias for alias in statement.names if (alias.asname or alias.name.partition(".")[0]) in used]
            yield from (ast.unparse(ast.Import([alias])) for alias in names)
        elif isinstance(statement, ast.ImportFrom) and statement.module != "__future__":
            package = (statement.module or "").partition(".")[0]
            if statement.level or package not in {"kernelmacro", "numpy", *sys.stdlib_module_names}:
                names = [a if a.name == "*" else ast.alias(a.name, a.asname or a.name) for a in statement.names]
            else:
                names = [
                    alias for alias in statement.names if alias.name == "*" or (alias.asname or alias.name) in used
                ]
            if names:
                yield ast.unparse(ast.ImportFrom(statement.module, names, statement.level))


def _flattened(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If | ast.Try | ast.With):
            if not (isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)):
                yield from _flattened([*statement.body, *getattr(statement, "orelse", ())])
        else:
            yield statement


def _adds_a_form(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(ast.unparse(each).endswith(("overload", ".setter", ".deleter")) for each in function.decorator_list)


def _declarations(statement: ast.stmt, is_enum: bool) -> Iterator[tuple[str, str]]:
    if isinstance(statement, _FUNCTIONS):
        yield statement.name, _function(statement)
    elif isinstance(statement, ast.ClassDef):
        yield statement.name, _class(statement)
    elif isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
        if statement.value is not None and not ast.unparse(statement.annotation).endswith(("TypeAlias", "Final")):
            statement.value = _ELLIPSIS
        yield statement.target.id, ast.unparse(statement)
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            for name in ast.walk(target):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    yield name.id, _variable(name.id, statement.value if name is target else None, is_enum)
    elif type(statement).__name__ == "TypeAlias":
        yield ast.unparse(statement).split()[1], ast.unparse(statement)


def _variable(name: str, value: ast.expr | None, is_enum: bool) -> str:
    if is_enum:
        return f"{name} = {ast.unparse(value) if isinstance(value, ast.Constant) else '...'}"
    if isinstance(value, ast.Constant) and value.value not in (None, ...):
        return f"{name}: {type(value.value).__name__}"
    makes_type = isinstance(value, ast.Call) and ast.unparse(value.func).endswith(_TYPE_FACTORIES)
    is_alias = _may_be_a_type(value) and name[0].isupper() and not name.isupper()
    if value is not None and (makes_type or is_alias or name == "__all__"):
        return f"{name} = {ast.unparse(value)}"
    return f"{name}: _t.Any"


def _may_be_a_type(value: ast.expr | None) -> bool:
    """Whether a type checker accepts it as a type. It refuses lengths, as in `km.Vector[f32, 3]`."""
    if isinstance(value, ast.Subscript):
        return ast.unparse(value.value).rpartition(".")[2] not in ("Vector", "Tensor", "Array", "MutArray")
    return isinstance(value, ast.Name | ast.Attribute)


def _function(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    arguments = function.args
    arguments.defaults = [_ELLIPSIS for _ in arguments.defaults]
    arguments.kw_defaults = [default and _ELLIPSIS for default in arguments.kw_defaults]
    if ast.get_docstring(function):
        function.body = function.body[:1]
        return ast.unparse(function)
    function.body = [ast.Expr(_ELLIPSIS)]
    return ast.unparse(function).removesuffix("\n    ...") + " ..."


def _class(cls: ast.ClassDef) -> str:
    attributes = [
        ast.AnnAssign(ast.Name(node.attr), ast.Name("_t.Any"), None, 1)
        for node in ast.walk(cls)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    ]
    is_enum = any(ast.unparse(base).endswith(("Enum", "Flag")) for base in cls.bases)
    members = "\n".join(host_stubs([*cls.body, *attributes], {}, is_enum=is_enum))
    cls.body = [ast.Pass()]
    return "\n" + ast.unparse(cls).removesuffix("    pass") + indent(members or "...", "    ") + "\n"
