"""The grammar of annotations: which comments are annotations, and what their arguments are."""

from __future__ import annotations

import ast
import re
import tokenize
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from tokenize import TokenInfo
from typing import NamedTuple
from unicodedata import normalize

from kernelmacro.frontend.errors import Errors, error
from kernelmacro.frontend.parse.syntax import (
    Syntax,
    closing_bracket,
    nesting,
    parse_tokens,
    split_at_commas,
    token_span,
    tokens_of,
)
from kernelmacro.model.diagnostics import Diagnostic, Span
from kernelmacro.model.snapshot import Source

KINDS = ("kernel", "device", "struct", "comptime", "extern")
LEVELS = ("allow", "warn", "deny", "forbid")
NAMES = (*KINDS, "derivative", "link", "autotune", "unroll", *LEVELS)
_MAY_BE_BARE = ("kernel", "device", "struct", "comptime", "unroll")
# Rust writes `#[inline]` by itself, so people will try that with each flag.
_OPTIONS = {"inline": "device", **dict.fromkeys(("unchecked", "may_alias", "fast_math", "strict_math"), "kernel")}

_START = re.compile(r"#(?P<gap>\s*)(?P<inner>!\s*)?(?P<bracket>\[)\s*(?P<word>[A-Za-z_][\w.]*)\s*(?P<rest>.*)")
_BARE_END = re.compile(r"\]\s*(#.*)?")


class Argument(NamedTuple):
    """`keyword=value`, or a value alone."""

    keyword: str | None
    value: ast.expr
    span: Span  # of the keyword, if there is one


class Annotation(NamedTuple):
    """A comment annotation, or a decorator that means the same."""

    name: str
    arguments: tuple[Argument, ...]
    span: Span
    last_line: int
    inner: bool = False  # `#![...]`, which applies to the module
    mistakes: tuple[Diagnostic, ...] = ()
    doubtful: bool = False  # like `# [kernal]` or `# [link]`: an ordinary comment unless it stands above an item

    def __str__(self) -> str:
        return f"`#{'!' * self.inner}[{self.name}]`"


def read_comments(source: Source, syntax: Syntax) -> Iterator[Annotation]:
    """Every comment that is an annotation or is meant as one, in order."""
    consumed = 0
    for line, column in syntax.comments.items():
        found = _START.match(syntax.lines[line - 1], column)
        if line > consumed and found and (name := _intended_name(found)):
            annotation = _read(source, syntax, line, found, name)
            consumed = annotation.last_line
            yield annotation


def from_decorator(source: Source, syntax: Syntax, name: str, decorator: ast.expr) -> Annotation:
    """The annotation that `@km.name(...)` stands for."""
    arguments, mistakes = [], Errors()
    if isinstance(decorator, ast.Call):
        arguments = [Argument(None, value, syntax.span(source, value)) for value in decorator.args]
        for keyword in decorator.keywords:
            span = syntax.span(source, keyword)
            if keyword.arg is None:
                mistakes.add(span, "`**` cannot be used here, as annotations are read and not run", "write each option")
            else:
                span = span._replace(end_column=span.column + len(keyword.arg))
                arguments.append(Argument(keyword.arg, keyword.value, span))
    span = syntax.span(source, decorator)
    return Annotation(name, tuple(arguments), span, span.line, mistakes=tuple(mistakes))


def _intended_name(found: re.Match[str]) -> str | None:
    """The annotation that the comment names or nearly names. None for prose, links and commented-out lists."""
    word, rest = found["word"], found["rest"]
    called, bare = rest.startswith("("), bool(_BARE_END.fullmatch(rest))
    if word in NAMES:
        is_prose = bool(found["gap"] and rest) or rest.startswith(("](", "]:"))
        return word if called or bare or not is_prose else None
    if word in _OPTIONS and (called or bare) and not found["gap"]:
        return _OPTIONS[word]
    if not (called or bare) or (bare and found["gap"] and word.endswith("s")):  # `# [kernels]` is a heading
        return None
    # Without arguments `warn` means nothing, so `# [warp]` is not a typing mistake for it.
    candidates = NAMES if called else _MAY_BE_BARE
    near = get_close_matches(word.rpartition(".")[2].lower(), candidates, n=1, cutoff=0.75 if called else 0.8)
    return near[0] if near else None


def _read(source: Source, syntax: Syntax, line: int, found: re.Match[str], name: str) -> Annotation:
    tokens = _bracketed_tokens(syntax, line, found.start("bracket"))
    closed = bool(tokens) and sum(map(nesting, tokens)) == 0
    last_line = tokens[-1].end[0] if closed else line
    span = Span(source, line, found.start(), tokens[-1].end[1] if closed and last_line == line else len(found.string))
    mistakes = Errors()
    arguments: tuple[Argument, ...] = ()
    with mistakes.collect():
        if found["word"] != name:
            word = Span(source, line, *found.span("word"))
            meant = f"#[{name}({found['word']})]" if found["word"] in _OPTIONS else name
            raise error(word, f"there is no annotation `{found['word']}`", f"did you mean `{meant}`?")
        if not closed or tokens[-1].string != "]":
            remedy = "close its brackets and quotes; a long one continues on the comment lines directly below"
            raise error(span, f"this `#[{name}` is never closed", remedy)
        _check_what_follows(source, syntax, tokens[-1])
        arguments = _arguments(source, syntax, name, tokens[2:-1])
    may_be_prose = bool(found["gap"]) and not found["rest"].startswith("(")
    doubtful = may_be_prose and (found["word"] != name or name not in _MAY_BE_BARE)
    return Annotation(name, arguments, span, last_line, bool(found["inner"]), tuple(mistakes), doubtful)


def _bracketed_tokens(syntax: Syntax, line: int, column: int) -> list[TokenInfo]:
    """The tokens from the opening bracket to the one that closes it, or to where the comment lines end."""

    def lines() -> Iterator[str]:
        yield " " * column + syntax.lines[line - 1][column:] + "\n"
        for number in range(line + 1, len(syntax.lines) + 1):
            text = syntax.lines[number - 1].lstrip()
            if not text.startswith("#") or ((next_one := _START.match(text)) and next_one["word"] in NAMES):
                return
            yield syntax.lines[number - 1].replace("#", " ", 1) + "\n"

    tokens, depth = [], 0
    for token in tokens_of(lines()):
        if token.string.strip() and token.type != tokenize.COMMENT:
            (first, start), (last, end) = token.start, token.end
            tokens.append(token._replace(start=(first + line - 1, start), end=(last + line - 1, end)))
            depth += nesting(token)
            if depth == 0:
                break
    return tokens


def _check_what_follows(source: Source, syntax: Syntax, bracket: TokenInfo) -> None:
    line, end = bracket.end
    text = syntax.lines[line - 1]
    rest = text[end:].strip()
    span = Span(source, line, len(text.rstrip()) - len(rest), len(text.rstrip()))
    if (second := _START.match(rest)) and _intended_name(second):
        raise error(span, "two annotations share this line", "give each a line of its own")
    if rest and not rest.startswith("#"):
        raise error(span, "only a comment may follow an annotation", "put `#` before this text")


def _arguments(source: Source, syntax: Syntax, name: str, tokens: Sequence[TokenInfo]) -> tuple[Argument, ...]:
    if not tokens:
        return ()
    closing = closing_bracket(tokens, 0)
    if tokens[0].string != "(" or closing != len(tokens) - 1 or tokens[-1].string != ")":
        remedy = f"write `#[{name}]` or `#[{name}(option=value, ...)]`, one annotation to a line"
        raise error(token_span(source, tokens[0], tokens[-1]), f"this is not how `#[{name}]` is written", remedy)
    arguments = []
    for run in split_at_commas(tokens[1:-1]):
        if not run:
            raise error(token_span(source, tokens[0], tokens[-1]), "a comma has nothing before it", "remove it")
        if len(run) > 1 and run[0].string.isidentifier() and run[1].string == "=":
            keyword, span = normalize("NFKC", run[0].string), token_span(source, run[0])
            if len(run) == 2:
                raise error(span, f"`{keyword}=` has no value", "write one after the `=`")
            arguments.append(Argument(keyword, parse_tokens(source, syntax, run[2:]), span))
        else:
            arguments.append(Argument(None, parse_tokens(source, syntax, run), token_span(source, run[0], run[-1])))
    return tuple(arguments)
