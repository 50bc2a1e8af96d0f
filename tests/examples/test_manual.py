"""The code in the README and the manual's guides runs, and the manual's links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


def test_the_readme_shows_what_happens(python, tmp_path):
    kernel, script = blocks("README.md", "python")
    (tmp_path / "ops.kpy").write_text(kernel)
    assert python("-c", script).stdout == script.rpartition("# ")[2]
    (tmp_path / "ops.kpy").write_text(kernel.replace("y[i]", "y[i + 1]"))
    shown = python("-c", script, ok=False).stderr.replace(f"{tmp_path}/", "")
    assert shown.endswith(blocks("README.md", "text")[0])


@pytest.mark.filterwarnings("error::kernelmacro.LintWarning")
def test_the_tutorial_runs_and_its_race_is_found(capsys):
    text = "\n".join(blocks("docs/tutorial.md", "python"))
    km.load_source(text, "tour")
    printed = capsys.readouterr().out
    assert "expected length N = 4 on axis 0" in printed
    assert "index 7 is out of bounds for `table` with length 4" in printed
    racy = re.sub(r"(?m)^ +km.sync_threads\(\)\n|^assert np.allclose\(means.*", "", text)
    with pytest.raises(km.CompileError, match="race"):
        km.load_source(racy, "racy_tour")


@pytest.mark.filterwarnings("error::kernelmacro.LintWarning")
@pytest.mark.parametrize("backend", ["cpu", "sanitize", "cuda"], indirect=True)
def test_the_ports_run(backend):
    imports, *ports = blocks("docs/moving.md", "python")
    for port in ports:
        assert "assert " in port
        km.load_source(imports + port, "ported")


@pytest.mark.filterwarnings("error::kernelmacro.LintWarning")
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_the_page_on_launching_runs(backend):
    module = km.load_source("\n".join(blocks("docs/launching.md", "python")), "launching")
    with pytest.raises(km.ArgumentError) as refused:
        module.saxpy(2, np.ones(5), np.ones(8))
    assert [f"{refused.value}\n"] == blocks("docs/launching.md", "text")


@pytest.mark.filterwarnings("error::kernelmacro.LintWarning")
def test_the_page_on_tiles_runs(toolkit):
    examples = blocks("docs/tiles.md", "python")
    assert all("assert " in example for example in examples)
    km.load_source("\n".join(examples), "tiles")


def test_the_page_on_derivatives_runs():
    km.load_source("\n".join(blocks("docs/derivative-rules.md", "python")), "derivative_rules")


def test_the_page_on_algorithms_runs():
    assert km.load_source("\n".join(blocks("docs/algorithms.md", "python")), "algorithms").total.item() == 14


def test_the_page_on_debugging_shows_real_faults():
    kernels = [block for block in blocks("docs/debugging.md", "python") if block.startswith("#[kernel")]
    module = km.load_source("import kernelmacro as km\nfrom kernelmacro import f32\n" + "".join(kernels), "ops")
    fault, race = (text.splitlines()[0].partition(": ")[2] for text in blocks("docs/debugging.md", "text"))
    with km.backend("sanitize"):
        with pytest.raises(IndexError, match=re.escape(fault)):
            module.ahead(np.ones(100, "f4"), np.ones(100, "f4"))
        with pytest.raises(km.RaceError, match=re.escape(race)):
            module.reorder(np.ones(64, "f4"), np.arange(63, -1, -1, dtype="i4"))


def test_only_a_linked_generic_kernel_is_built(python, tmp_path):
    (linked,) = blocks("docs/packaging.md", "python")
    for name, text, libraries in [("linked", linked, True), ("bare", re.sub(r"#\[link.*\n", "", linked), False)]:
        (tmp_path / f"{name}.kpy").write_text(text)
        done = python("-m", "kernelmacro", "build", f"{name}.kpy", "-o", f"out_{name}", "--cpu")
        assert any((tmp_path / f"out_{name}").rglob("*.so")) == libraries
        assert ("#[link" in done.stderr) != libraries


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
