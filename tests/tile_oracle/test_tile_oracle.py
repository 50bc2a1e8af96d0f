import pytest

import kernelmacro as km
from tile_oracle.generator import draw
from tile_oracle.idioms import idiom
from tile_oracle.program import PRELUDE
from tile_oracle.verdicts import AGREES, BOTH_RAISE, judge


def assert_right(programs):
    verdicts = [verdict for program in programs for verdict in judge(program)]
    assert not "\n".join(str(each) for each in verdicts if not each.is_right)
    return {each.kind for each in verdicts}


def test_generated_kernels_give_numpys_arrays_or_its_fault(backend):
    seeds = {"cpu": range(4), "python": range(4), "cuda": (0, 1005)}[backend]  # the last has a pipeline
    assert assert_right(map(draw, seeds)) == {AGREES, BOTH_RAISE}


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_a_few_of_tritons_idioms(backend):
    assert_right(map(idiom, ["bits", "a truth's type", "masked gather"]))


@pytest.mark.parametrize(
    ("wrong", "kind"),
    [("np.where(x > y + 1, x, y)", "mismatch: another value"), ("x[1:, 99]", "mismatch: another fault")],
)
def test_a_wrong_kernel_is_found(wrong, kind):
    program = idiom("triangle")._replace(body=("i, j = km.index()", "y[i, j] = larger(x[i, j], y[i, j])"))
    with km.backend("python"):
        assert judge(program, PRELUDE.replace("np.where(x > y, x, y)", wrong))[-1].kind == kind
