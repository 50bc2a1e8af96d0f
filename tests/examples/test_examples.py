"""Each example against NumPy, SciPy or plain Python."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import scipy.special
from PIL import Image

import kernelmacro as km

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("error::kernelmacro.LintWarning")


@functools.cache
def example(name):
    return km.load(EXAMPLES / f"{name}.kpy")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_saxpy(backend):
    x, y = np.arange(300, dtype="f4"), np.ones(300, "f4")
    example("saxpy").saxpy(2.5, x, y)
    assert np.array_equal(y, 1 + 2.5 * x)


def test_heat(backend, random):
    plate = random.random((9, 37), "f4")
    expected = plate.copy()
    for _ in range(3):
        around = expected[:-2, 1:-1] + expected[2:, 1:-1] + expected[1:-1, :-2] + expected[1:-1, 2:]
        expected[1:-1, 1:-1] += 0.2 * (around - 4 * expected[1:-1, 1:-1])
    np.testing.assert_allclose(example("heat").diffuse(plate, 3), expected, rtol=1e-5)


def test_matmul(backend, random):
    a, b, c = random.random((17, 19), "f4"), random.random((19, 5), "f4"), np.zeros((17, 5), "f4")
    example("matmul").matmul(a, b, c)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


def test_histogram(backend, random):
    values, counts = random.standard_normal(600, "f4"), np.zeros(8, "u4")
    example("histogram").histogram(np.append(values, np.float32([np.nan, np.inf])), -2, 2, counts)
    assert np.array_equal(counts, np.histogram(values, 8, (-2, 2))[0])


def test_mandelbrot(backend):
    module, image = example("mandelbrot"), np.zeros((12, 16, 3), "u1")
    module.draw(image, -0.5, 0.25)
    y, x = np.mgrid[:12, :16]
    c = (-0.5 + 0.25 * (x - 8 + 1j * (6 - y))).astype("c8")
    z, steps = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(module.MOST_STEPS):
        z = np.where(abs(z) > 2, z, z * z + c)
        steps += abs(z) <= 2
    assert np.array_equal(image, module.PALETTE[steps])


def test_nbody(backend):
    module = example("nbody")
    count = 3 if backend == "python" else 70  # more than a block, where that is quick
    positions, velocities, masses = module.cloud(count)
    offsets = positions[None] - positions[:, None].astype("f8")
    pulls = (offsets * ((offsets**2).sum(2, keepdims=True) + module.SOFTENING) ** -1.5 / count).sum(1)
    moved, speeds = module.simulate(positions, velocities, masses, 1, 0.5)
    np.testing.assert_allclose(speeds, 0.5 * pulls, atol=1e-5)
    np.testing.assert_allclose(moved, positions + 0.25 * pulls, atol=1e-5)


def test_molecular_dynamics():
    module = example("molecular_dynamics")
    x, box = module.crystal(5)
    x = (x + np.random.default_rng(0).normal(0, 0.05, x.shape)) % box
    offsets = x[:, None] - x[None]
    offsets -= box * np.rint(offsets / box)
    squares = (offsets**2).sum(2)
    inverse = 1 / np.where((squares > 0) & (squares < module.CUTOFF**2), squares, np.inf)
    system = module.System(x, np.zeros_like(x), box)
    expected = (offsets * (24 * inverse**4 * (2 * inverse**3 - 1))[..., None]).sum(1)
    np.testing.assert_allclose(system.forces.numpy(), expected, atol=1e-9)
    before = system.energy()
    system.run(20, 0.0005)
    assert system.energy() == pytest.approx(before, rel=1e-4) and system.velocities.numpy().any()


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_conjugate_gradients(backend):
    module = example("conjugate_gradients")
    expected = np.zeros((9, 8))
    expected[1:-1, 1:-1] = np.random.default_rng(0).normal(size=(7, 6))
    sources = np.zeros_like(expected)
    sources[1:-1, 1:-1] = -scipy.ndimage.laplace(expected)[1:-1, 1:-1]
    found, steps = module.solve(sources)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert steps <= 42  # the number of unknowns


def test_reduce_and_scan(backend, random):
    module, x = example("reduce_and_scan"), random.integers(-99, 99, 300)
    assert module.reduce(module.add, x) == x.sum()
    assert module.scan(module.add, x).numpy().tolist() == list(itertools.accumulate(x))


def test_scan_of_another_type_and_function(random):
    module, x = example("reduce_and_scan"), random.standard_normal(20_000, "f4")
    assert np.array_equal(module.scan(module.greater, x).numpy(), np.maximum.accumulate(x))


def test_half_precision(backend, random):
    x, gain, bias = (
        random.normal(mean, 1, shape).astype("f2") for mean, shape in [(300, (2, 150)), (1, 150), (0, 150)]
    )
    out, wide = np.zeros_like(x), x.astype("f8")
    example("half_precision").norm_softmax(x, gain, bias, out)
    normal = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, scipy.special.softmax(normal * gain + bias, 1), rtol=2e-3, atol=1e-7)


def test_sparse(backend, random):
    matrix, x = scipy.sparse.random_array((6, 90), density=0.5, format="csr", random_state=0), random.random(90)
    np.testing.assert_allclose(example("sparse").times(matrix, x), matrix @ x)
    with pytest.raises(IndexError, match="length 80"):
        example("sparse").times(matrix, x[:80])


def traced(module, spheres, origin, direction):
    """One ray in double precision, by the quadratic formula."""

    def hit(origin, direction):
        offsets = spheres["centre"] - origin
        half = offsets @ direction
        with np.errstate(invalid="ignore"):
            distances = half - np.sqrt(half**2 - (offsets**2).sum(1) + spheres["radius"].astype("f8") ** 2)
        distances[~(distances > module.NEAREST)] = np.inf
        return spheres[distances.argmin()], distances.min()

    tint, sun = np.ones(3), np.array(list(module.SUN), "f8")
    for _ in range(module.BOUNCES):
        sphere, distance = hit(origin, direction)
        if distance == np.inf:
            return tint * (np.array([0.75, 0.85, 1]) - np.array([0.5, 0.35, 0]) * max(direction[1], 0))
        origin = origin + distance * direction
        normal, tint = (origin - sphere["centre"]) / sphere["radius"], tint * sphere["colour"]
        if sphere["finish"] != module.Finish.MIRROR:
            is_dark = sphere["finish"] == module.Finish.CHECKED and np.floor(origin[[0, 2]]).sum() % 2
            light = max(normal @ sun, 0) if hit(origin, sun)[1] == np.inf else 0
            return tint * (0.4 if is_dark else 1) * (0.2 + 0.8 * light)
        direction = direction - 2 * (direction @ normal) * normal
    return np.zeros(3)


def test_ray_tracer(backend):
    module, image, eye = example("ray_tracer"), np.zeros((12, 18, 3), "u1"), np.array([0.1, 1.7, -5.2])
    module.render(module.scene(), tuple(eye), image)
    for y, x in np.ndindex(12, 18):
        direction = np.array([x - 9, 4 - y, 12.0])
        expected = 255 * np.sqrt(traced(module, module.scene(), eye, direction / np.linalg.norm(direction)))
        np.testing.assert_allclose(image[y, x], expected, atol=1.5)


@pytest.mark.parametrize("name", ["mandelbrot", "ray_tracer"])
def test_pictures_are_saved(python, tmp_path, name):
    python("-m", "kernelmacro", "run", EXAMPLES / f"{name}.kpy", "picture.png")
    with Image.open(tmp_path / "picture.png") as picture:
        assert len(picture.getcolors(1 << 24)) > 100


def test_the_first_command_of_the_readme(python):
    assert "[1. 3. 5. 7. 9.]" in python("-m", "kernelmacro", "run", EXAMPLES / "saxpy.kpy").stdout
