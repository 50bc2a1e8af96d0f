from collections import Counter

import pytest

import kernelmacro as km
from array_oracle.generator import draw
from array_oracle.program import PRELUDE, Program
from array_oracle.verdicts import AGREES, BOTH_RAISE, INEXACT, judge

RUN_TIME_SHAPES, STATIC_SHAPES = 7, 5  # seeds


def check(verdicts, least_share):
    assert not "\n\n".join({each.program: str(each) for each in verdicts if each.is_mismatch}.values())
    kinds = Counter(each.kind for each in verdicts if each.kind not in (BOTH_RAISE, INEXACT))
    assert kinds[AGREES] >= least_share * kinds.total(), kinds


@pytest.mark.parametrize(("seed", "least_share"), [(RUN_TIME_SHAPES, 0.5), (STATIC_SHAPES, 0.8)])
def test_kernels_give_numpys_arrays(backend, seed, least_share):
    check(judge(*draw({"cpu": 10, "python": 10, "cuda": 4}[backend], seed)), least_share)


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_what_longer_runs_have_found(backend):
    arguments = draw(0, RUN_TIME_SHAPES)[0]
    lines = (
        "keep(log, np.ones(3, f32) * (w.any() + 1))",  # NumPy's `bool` gives an `i64`, so this is an `f64`
        "keep(log, np.signbit((-np.zeros_like(w, f32)).cumsum()))",
    )
    check(judge(arguments, [Program((line,)) for line in lines]), 1)


@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        ("x[::-1]", "x[::-1].copy()", "mismatch: another value"),
        ("x[::-1]", "x[:0:-1]", "mismatch: another shape"),
        ("x[::-1]", "x[::-1].astype(c64)", "mismatch: another type"),
    ],
)
def test_a_wrong_kernel_is_found(right, wrong, kind):
    program = Program(("t0 = backwards(v)", "v[0] = not v[0]", "keep(log, t0)"))
    with km.backend("python"):
        verdicts = judge(draw(0, STATIC_SHAPES)[0], [program], PRELUDE.replace(right, wrong))
    assert {each.kind for each in verdicts} == {kind}
