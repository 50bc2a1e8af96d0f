"""Picks, from the headers in `native/`, only the C++ helpers that a text uses.

A header is a run of helpers. Each starts at a line `// helper: NAME...`, stands in namespace `km`, and writes `km::`
before every other helper that it needs. A target's own folder overrides `common`. On a GPU, `cooperative`
overrides both for a kernel with a barrier for the whole grid.
"""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from kernelmacro.model.targets import Target

INCLUDE = Path(__file__).parents[2] / "native"
_FOLDERS = {"cuda": ("common", "gpu"), "cpu": ("common", "cpu"), "sanitize": ("common", "cpu", "sanitize")}
_START = re.compile(r"^// helper: (.*)\n", re.MULTILINE)
_USE = re.compile(r"\bkm::(\w+)")
# Helpers that have too many forms for a header, by name. Each is added with its intrinsic's row.
GENERATED: dict[str, str] = {}


@cache
def _helpers(folders: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in folders:
        for header in sorted((INCLUDE / folder).glob("*.h")):
            _, *parts = _START.split(header.read_text(encoding="utf-8"))
            for names, text in zip(parts[::2], parts[1::2], strict=True):
                found.update(dict.fromkeys(names.split(), text.strip()))
    return found


def helpers_for(text: str, target: Target, *more_folders: str) -> str:
    """The helpers that the text needs, each after those that it needs itself."""
    helpers = _helpers(_FOLDERS[target.backend] + more_folders)
    seen: set[str] = set()
    ordered: list[str] = []

    def add_those_used_by(user: str) -> None:
        for name in _USE.findall(user):
            helper = helpers.get(name) or GENERATED.get(name)
            if helper is not None and helper not in seen:
                seen.add(helper)
                add_those_used_by(helper)
                ordered.append(helper)

    add_those_used_by(text)
    return "namespace km {\n\n" + "\n\n".join(ordered) + "\n\n}  // namespace km\n" if ordered else ""
