"""What any release has built goes on working. store.py adds a release."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km

STORED = Path(__file__).parent / "stored"
RELEASES = sorted(folder.name for folder in STORED.glob("[0-9]*"))
USE = """
import pickle, sys
import numpy as np, kernelmacro as km
from archive.ops import draw, gather_sum, overwrite
from archive.parts import Line

def line_and_image(dtype):
    image = np.sqrt(np.arange(5) % 4)[:, None] * (2 * np.arange(3) + 1)
    return Line(dtype(2), dtype(1)), image.astype(dtype)

line, image = line_and_image(np.float32)
out, on_device = np.ones((5, 3), "f4"), km.zeros((5, 3), "f4")
for _ in range(2):  # the second launch takes the stub's own path
    draw(line, out)
    draw(line, on_device)
np.testing.assert_allclose([out - 1, on_device.numpy()], [2 * image] * 2, atol=1e-5)

line, image = line_and_image(np.float64)
out = np.ones((3, 5)).T
pickle.loads(pickle.dumps(overwrite))(line, out)
np.testing.assert_allclose(out, image, rtol=1e-6)

x, where, total = np.arange(9, dtype="f4"), np.arange(100, dtype="i4") % 9, np.zeros(1, "f4")
gather_sum(x, where, total, size=100)
assert total[0] == 2 * x[where].sum()
try:
    gather_sum(x[:8], where[8:9], total, 1)
except IndexError as fault:
    print(fault.filename, fault.lineno)
try:
    gather_sum(x, where, total, 99)
except km.ArgumentError:
    print("refused")
print("libcst" in sys.modules)

line, image = line_and_image(np.float64)
out = np.zeros((5, 3))
draw(line, out)  # an instance that was not built
np.testing.assert_allclose(out, image, rtol=1e-6)
"""
USE_SINCE_0_2 = """
import sys
import ml_dtypes, numpy as np, kernelmacro as km
from archive.since_0_2 import noisy, product, rotate

m, x = np.array([[0.0, -1], [1, 0]]), np.arange(6.0).reshape(3, 2)
y, pullback = km.vjp(rotate.function("y"), m, x)
np.testing.assert_array_equal(y, x @ m.T)
for got, expected in zip(pullback(x), (x.T @ x, x @ m)):
    np.testing.assert_array_equal(got, expected)

a, c = (np.arange(40 * 24) % 5).astype("f2").reshape(40, 24), np.zeros((40, 40), "f4")
product(a, a.T.copy(), c)
np.testing.assert_array_equal(c, a.astype("f4") @ a.T)

x, y = np.ones((3, 4), ml_dtypes.float8_e4m3fn), np.zeros(3, "f4")
for bias in None, np.array(8, "f4"):
    noisy(x, bias, y)
    noise = np.random.Generator(np.random.Philox(key=7)).random(3, "f4")
    np.testing.assert_allclose(y, [0, *(4 + noise[1:] + (bias or 0))], rtol=1e-6)
print("libcst" in sys.modules)
"""


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("release", RELEASES[1:])
def test_stored_tiles_and_gradients_need_no_expansion(python, release, backend):
    assert python("-B", "-c", USE_SINCE_0_2, PYTHONPATH=str(STORED / release)).stdout == "False\n"


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_package_runs_its_own_instances_and_compiles_others(python, release, backend):
    said = python("-B", "-c", USE, PYTHONPATH=str(STORED / release)).stdout
    assert said.splitlines() == ["gathered 100", "archive/ops.kpy 23", "refused", "False"]


def test_this_release_has_stored_one():
    assert km.__version__ in RELEASES, "run tests/aot/store.py"


def test_no_stored_file_names_the_machine_that_built_it():
    files = [path for release in RELEASES for path in (STORED / release).rglob("*") if path.is_file()]
    assert files and not [path for path in files if str(STORED.parents[2]).encode() in path.read_bytes()]


def test_device_arrays_that_0_1_0_pickled_still_load(backend):
    grid = np.arange(12, dtype="f4").reshape(3, 4)
    expected = {code: np.arange(3).astype(code) for code in ("?", "u1", "i8", "f2", "f8", "c8")}
    expected |= {"view": grid[::2, ::-1].T, "no axes": grid[1, 2], "empty": grid[:0]}
    expected["struct"] = np.array([(1, 2), (3, 4)], [("slope", "f4"), ("offset", "f4")])
    loaded = pickle.loads((STORED / "pickles/0.1.0/device_arrays.pickle").read_bytes())
    assert loaded.keys() == expected.keys()
    for name, array in loaded.items():
        assert isinstance(array, km.DeviceArray)
        np.testing.assert_array_equal(array.numpy(), expected[name], strict=True)


def test_structs_and_kernels_that_0_1_0_pickled_by_name_still_load(python):
    code = f"""if True:
        import pickle, numpy as np
        *lines, draw = pickle.load(open({str(STORED / "pickles/0.1.0/structs.pickle")!r}, "rb"))
        for line, dtype in zip(lines, ["f4", "f8"]):
            draw(line, out := np.zeros((2, 2), dtype))
            print(out[1].round(3).tolist())
    """
    said = python("-B", "-c", code, PYTHONPATH=str(STORED / "0.1.0")).stdout
    assert said.splitlines() == ["[1.0, 3.0]", "[4.0, 7.0]"]
