"""Functions and launches as PyTorch's operators, against PyTorch's own operations."""

import io
import os
from pathlib import Path

import pytest

import kernelmacro as km

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from kernelmacro.integrations.pytorch import as_operator  # noqa: E402

pytestmark = [
    pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]
KERNELS = Path(__file__).parents[1] / "functions/functions.kpy"


@pytest.fixture(scope="module")
def k():
    return km.load(KERNELS)


@pytest.fixture
def wave(k):
    return k.wave.function("y")


def reference(a, x, w):
    return torch.sin(a * x) * w


@pytest.fixture
def random(backend):
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch on a real GPU")
    torch.manual_seed(0)
    torch._dynamo.reset()
    return lambda *shape, dtype=torch.float64: torch.randn(shape, dtype=dtype, device=backend, requires_grad=True)


def gradients(f, *arguments):
    return torch.autograd.grad(f(*arguments).square().sum(), [a for a in arguments if torch.is_tensor(a)])


def test_gradcheck_in_both_modes(k, wave, random):
    options = {"check_forward_ad": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(wave, (random(), random(4, 3).T, random(4)), **options)
    assert torch.autograd.gradcheck(
        lambda *arrays: k.advance.function("steps")(*arrays), (random(3), random(3)), **options
    )
    rotate, complex_ = k.rotate.function("y"), {"dtype": torch.complex128}
    assert torch.autograd.gradcheck(
        lambda c, z: rotate(c, z.conj()).conj(), (random(), random(3, **complex_)), **options
    )

    def forces(stiffness, rest, pull, x):
        return k.forces.function("y")(k.Spring(stiffness, 2, rest), pull, (2.0, 3), x)

    assert torch.autograd.gradcheck(forces, (random(), random(3), random(2), random(3)), **options)


def test_repeated_calls_notice_what_has_changed(wave, random):
    x, w = random(3, 4), random(4)
    for _ in range(2):
        with torch.no_grad():
            assert_close(wave(0.5, x, w), reference(0.5, x, w))
        assert wave(0.5, x, w).requires_grad and not wave(0.5, x.detach(), w.detach()).requires_grad
    assert_close(wave(0.5, x, w.detach().cpu().numpy()), reference(0.5, x, w))
    assert wave(0.5, x.to("meta"), w.to("meta")).shape == (3, 4)
    with pytest.raises(km.ArgumentError, match=r"use \.to\(dtype\)"):
        wave(0.5, x, w.float())
    y = wave(0.5, changed := x * 2, w)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_transforms_and_checkpoints(wave, random):
    a, batch, w = random().detach(), random(2, 3, 4).detach(), random(4).detach()

    def transformed(f):
        by_row = torch.vmap(torch.func.grad(lambda a, x, w: f(a, x, w).square().sum(), (0, 1, 2)), (None, 1, None))
        tangents = torch.func.jvp(f, (a, batch[0], w), (a, batch[1], w))
        jacobians = [each(f, 2)(a, batch[0], w) for each in (torch.func.jacrev, torch.func.jacfwd)]
        tangents += (torch.func.functionalize(f)(a, batch[0], w),)
        return by_row(a, batch, w), tangents, jacobians, torch.vmap(f, (None, 0, None))(a, batch[:0], w)

    assert_close(transformed(wave), transformed(reference))
    arguments = random(), random(3, 4), random(4)
    assert_close(
        gradients(lambda *a: checkpoint(wave, *a, use_reentrant=False), *arguments), gradients(reference, *arguments)
    )


def test_a_second_derivative_is_an_error(k, wave, random):
    x, w = random(3, 4), random(4).detach()
    grad, jacfwd = torch.func.grad, torch.func.jacfwd

    def loss(x):
        return wave(0.5, x, w).sum() + x.pow(3).sum()  # so that there is something else to differentiate

    for second in [
        lambda x: torch.autograd.grad(loss(x), x, create_graph=True)[0].sum().backward(),
        grad(lambda x: grad(loss)(x).sum()),
        jacfwd(grad(loss)),
        jacfwd(jacfwd(loss)),
        grad(lambda x: jacfwd(loss)(x).sum()),
    ]:
        with pytest.raises(km.CompileError, match="`wave` has no second derivative") as caught:
            second(x)
        assert caught.value.text.startswith("def wave")

    def rule(g, y, a, x, w):
        return None, g * torch.cos(a * x) * w * a, None

    assert torch.autograd.gradgradcheck(lambda x: k.wave.function("y", vjp=rule)(0.5, x, w), (x,))


def test_opcheck(k, wave, random):
    x, w = random(3, 4), random(4)
    for call in (wave, random(), x, w), (k.wave, 0.5, x.detach(), w.detach(), torch.zeros_like(x)):
        assert set(torch.library.opcheck(*as_operator(*call)).values()) == {"SUCCESS"}


def test_one_compilation_serves_every_shape(wave, random):
    compiled = torch.compile(wave, fullgraph=True, backend="aot_eager", dynamic=True)
    for scales in [random() for _ in range(3)], [0.1, 0.2, 0.3]:
        for turn, (a, (rows, columns)) in enumerate(zip(scales, [(3, 4), (5, 7), (6, 2)], strict=True)):
            with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
                arguments = a, random(rows, columns), random(columns)
                assert_close(gradients(compiled, *arguments), gradients(reference, *arguments))


def test_compiled_code_may_link_and_pass_anything(k, random):
    w, pull = random(4).detach(), km.Vector(2.0, 3.0)

    def many(x, a):
        k.wave.link(T=km.f64)(a, x, w, y := torch.empty_like(x))
        return (
            k.bins.function("total")(y[0], B=len(x)),
            k.differences.function("y")(y[0], power=2),
            k.forces.function("y")(k.Spring(a, 2, w), pull, (2.0, 3), y[1]),
            k.scaled.function("y")(x, None, by=3),
        )

    compiled = torch.compile(many, fullgraph=True, backend="aot_eager", dynamic=True)
    for rows, a in (3, 0.5), (5, 0.25):
        x = random(rows, 4).detach()
        assert_close(compiled(x, a), many(x, a))


def test_an_exported_program_trains_in_another_process(k, wave, random, python, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            k.wave(0.5, x, w.detach(), y := torch.empty_like(x))
            return wave(0.25, y, w)

    x, w = random(3, 4).detach(), random(4)
    program = torch.export.export(Model(), (x, w), dynamic_shapes=({0: torch.export.Dim("rows")}, None))
    torch.export.save(program, tmp_path / "model.pt2")
    x = random(5, 4).detach()
    expected = gradients(lambda w: reference(0.25, reference(0.5, x, w.detach()), w), w)
    assert_close(gradients(lambda w: program.module()(x, w), w), expected)
    torch.save((x, w, expected), tmp_path / "case.pt")
    script = """import torch, kernelmacro.integrations.pytorch
x, w, expected = torch.load("case.pt")
y = torch.export.load("model.pt2").module()(x, w)
torch.testing.assert_close(torch.autograd.grad(y.square().sum(), w), expected)"""
    python("-c", script)


def test_a_module_that_holds_a_function_is_saved(wave, random):
    model, stream = torch.nn.Module(), io.BytesIO()
    model.wave = wave
    torch.save(model, stream)
    stream.seek(0)
    assert torch.load(stream, weights_only=False).wave is wave


def test_autocast_fits_the_tensors_to_the_signature(k, wave, random, backend):
    x, w = random(3, 4, dtype=torch.bfloat16), random(4, dtype=torch.float32)
    with torch.autocast(backend, torch.bfloat16):
        for _ in range(2):
            assert_close(gradients(wave, 0.5, x, w), gradients(lambda x, w: reference(0.5, x.float(), w), x, w))
        assert k.spread.function("y")(w[:1], N=2).dtype == torch.float16
    with pytest.raises(km.ArgumentError, match="expected an array of bf16"):
        wave(0.5, x, w)


def test_deterministic_mode_refuses_atomic_sums(wave, random):
    x, w = random(3, 4), random(4)
    try:
        torch.use_deterministic_algorithms(True)
        assert_close(gradients(lambda x: wave(0.5, x, w.detach()), x), gradients(lambda x: reference(0.5, x, w), x))
        with pytest.raises(RuntimeError, match="backward kernel of wave does not have a deterministic implementation"):
            gradients(wave, 0.5, x, w)
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="deterministic"):
            gradients(wave, 0.5, x, w)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.whole_gpu
def test_a_training_step_is_captured_in_a_cuda_graph(wave, random, backend):
    if backend != "cuda":
        pytest.skip("needs a CUDA build of PyTorch on a real GPU")
    graphed = torch.cuda.make_graphed_callables(
        lambda *arguments: wave(*arguments), (random(), random(3, 4), random(4))
    )
    for _ in range(2):  # a capture allows no copy to the host, so the scalar stays on the GPU
        arguments = random(), random(3, 4), random(4)
        assert_close(gradients(graphed, *arguments), gradients(reference, *arguments))


def test_inductor(k, wave, random, backend):
    if backend != "cuda" and not os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"):
        pytest.skip("Inductor takes long to compile for the CPU: set KERNELMACRO_TEST_EXHAUSTIVE=1")

    def model(x, w):
        k.wave(0.5, x.detach() + 1, w.detach(), y := torch.empty_like(x))
        return wave(0.25, x * y, w) + 1

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows in 3, 5:
        arguments = random(rows, 4), random(4)
        assert_close(gradients(compiled, *arguments), gradients(model, *arguments))


def test_batches_of_gradients_in_plain_autograd(wave, random):
    arguments, jacobian = (random(), random(2, 3), random(3)), torch.autograd.functional.jacobian
    assert_close(jacobian(wave, arguments, vectorize=True), jacobian(reference, arguments))
