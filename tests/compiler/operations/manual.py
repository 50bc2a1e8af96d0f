"""The code blocks of the language reference."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"
TEXT = "".join(
    (DOCS / f"{name}.md").read_text("utf-8")
    for name in ("language", "arrays", "structs", "numbers", "threads", "special")
)
IMPORTS, *EXAMPLES = re.findall(r"^```python\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL)


def kernel_name(example):
    return re.search(r"#\[kernel.*\ndef (\w+)", example)[1]
