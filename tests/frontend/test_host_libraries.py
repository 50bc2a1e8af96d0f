"""A kernel that reaches into a host library is told so, and told what to write."""

import numpy as np
import pytest

import kernelmacro as km

IMPORTS = "import scipy.special\nfrom scipy.special import cosdg\n"
KERNEL = "#[kernel(over=1)]\ndef k(x: MutArray[f64]):\n    x[0] = {}\n"


@pytest.mark.parametrize(
    ("expression", "cause", "remedy"),
    [
        ("scipy.special.log1p(x[0])", "`scipy.special.log1p`: it runs only on the host", "`math.log1p`"),
        ("cosdg(x[0])", "`scipy.special.cosdg`: it runs only on the host", "`#[device]`"),
    ],
)
def test_the_refusal(load, expression, cause, remedy):
    with pytest.raises(km.CompileError) as caught:
        load(IMPORTS + KERNEL.format(expression))
    (refusal,) = caught.value.diagnostics
    assert refusal.message == f"a kernel cannot use {cause}" and remedy in refusal.remedy


def test_a_constant_that_a_library_computes_is_refused_and_the_remedy_works(load, write, monkeypatch):
    monkeypatch.syspath_prepend(write("site-packages/units.py", "MILE = float('1609.344')").parent)
    with pytest.raises(km.CompileError, match=r"(?s)`units` computes it when it is imported.*`#\[comptime\]`"):
        load("import units\n" + KERNEL.format("units.MILE"))
    load("import units\n#[comptime]\ndef mile():\n    return units.MILE\n" + KERNEL.format("mile()")).k(
        x := np.zeros(1)
    )
    assert x[0] == 1609.344
