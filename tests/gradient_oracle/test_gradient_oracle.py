import pytest

from gradient_oracle.program import PRELUDE
from gradient_oracle.verdicts import AGREES, draw, judge


def assert_right(verdicts):
    assert not "\n".join(str(each) for each in verdicts if not each.is_right)
    assert AGREES in {each.kind for each in verdicts}


def test_both_modes_give_the_slopes_of_plain_python():
    assert_right([judge(draw(seed)) for seed in range(15)])


@pytest.mark.parametrize("backend", ["sanitize"], indirect=True)
def test_compiled_derivatives_are_right_and_clean(backend):
    assert_right([judge(draw(seed), compiles=True) for seed in (1, 3)])


def test_a_scan_in_a_tile():
    program = draw(3)._replace(body=("i = km.index()", "o[i] = np.cumsum(m[i], axis=0)"), tile=3)
    assert judge(program).kind == AGREES


def test_a_wrong_derivative_is_found():
    program = next(each for each in map(draw, range(0, 100, 5)) if "x" in each.inputs and "y" in each.outputs)
    program = program._replace(body=("i = km.index()", "y[i] = bent(x[i, 0], x[i, 1])"))
    wrong = "#[derivative(of=bent)]\ndef slopes(x, y):\n    return 1, 1\n"
    assert judge(program, prelude=PRELUDE + wrong).kind == "mismatch: forward mode"
