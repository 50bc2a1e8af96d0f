"""The real libraries, with their arrays in host memory."""

from importlib.util import find_spec

import numpy as np
import pytest

import kernelmacro as km

torch = pytest.importorskip("torch")

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402


def test_tensors_are_written_in_place_and_their_versions_rise(kernels, backend):
    x, whole = torch.arange(3.0), torch.zeros(3, 2)
    for turn in (1, 2):
        before = whole._version
        kernels.add(x, whole[:, 1])
        assert whole.tolist() == [[0, 0], [0, turn], [0, 2 * turn]]
        assert (x._version, whole._version > before) == (0, True)


@pytest.mark.parametrize("backend", ["python"], indirect=True)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float64", "complex64"])
def test_element_types(kernels, backend, dtype):
    x, y = torch.tensor([0, 1, 1]).to(getattr(torch, dtype)), torch.zeros(3, dtype=getattr(torch, dtype))
    kernels.assign(x, y)
    assert torch.equal(x, y)
    kernels.assign(x[:0], y[:0])


def test_a_repeated_launch_keeps_every_guard(kernels):
    x, whole = torch.ones(3), torch.zeros(6)
    for _ in range(2):
        kernels.add(x, whole[:3])
        kernels.add(x, whole[::2])
    assert (whole.tolist(), whole._version) == ([4, 2, 4, 0, 2, 0], 4)
    for arguments, reason in [
        ((whole[3:], whole[::2]), "overlap|share"),
        ((x, torch.ones(3, requires_grad=True)), "kernel.function"),
        ((x, torch.ones(3)._neg_view()), "resolve_neg"),
    ]:
        with pytest.raises(km.ArgumentError, match=reason):
            kernels.add(*arguments)


def test_autograd_notices_a_write_to_a_tensor_that_it_saved(kernels):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    kernels.poke(saved, 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gradient_is_never_lost_silently(kernels):
    weight = torch.nn.Parameter(torch.zeros(2))
    with torch.no_grad():
        kernels.poke(weight, 0)
    with pytest.raises(km.ArgumentError, match="which is an operator"):
        kernels.poke(weight, 1)
    assert weight.tolist() == [1, 0]
    with torch.inference_mode():
        made_here = torch.zeros(2)
        kernels.poke(made_here, 1)
    kernels.poke(made_here, 1)
    assert made_here.tolist() == [0, 1]


class Metres(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *arguments, **keywords):
        return super().__torch_function__(*arguments, **keywords)


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


REFUSED = {
    "sparse": (lambda: torch.ones(3).to_sparse(), "to_dense"),
    "meta": (lambda: torch.ones(3, device="meta"), "meta"),
    "conjugated": (lambda: torch.ones(3, dtype=torch.complex64).conj(), "resolve_conj"),
    "negated": (lambda: torch.ones(3, dtype=torch.complex64).conj().imag, "resolve_neg"),
    "float8": (lambda: torch.ones(3).to(torch.float8_e5m2fnuz), "float8_e5m2fnuz"),
    "view of a meta tensor": (lambda: torch.ones(9, device="meta")[6:], "meta"),
    "view of freed storage": (lambda: freed(torch.ones(9)[6:]), "memory of its own"),
    "functional": (lambda: torch._to_functional_tensor(torch.ones(3)), "functionalize"),
    "fake": (lambda: FakeTensorMode().from_tensor(torch.ones(3)), "FakeTensor"),
    "subclass": (lambda: torch.ones(3).as_subclass(Metres), "Metres"),
    "another dtype": (lambda: torch.ones(3).double(), r"use \.to\(dtype\)$"),
    "expanded": (lambda: torch.ones(1).expand(3), "overlaps itself"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_tensors_that_cannot_be_used(kernels, case):
    make, reason = REFUSED[case]
    kernels.add(torch.ones(3), torch.ones(3))  # so that the short path is tried first
    with pytest.raises(km.ArgumentError, match=reason):
        kernels.add(torch.ones(3), make())


def with_tangent(function, x):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(x, torch.ones(3)))


def counted(function, x):
    with FlopCounterMode(display=False):
        function(x)
    return function


def exported(function, x):
    return torch.export.export(
        type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})(), (x,)
    ).module()


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "make_fx on fakes": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "export": exported,
    "dispatch mode": counted,
    "compile": lambda f, x: torch.compile(f, fullgraph=True, backend="aot_eager"),
}
WATCHERS = {
    "dual": (with_tangent, "tangent"),
    "jit.trace": (lambda f, x: torch.jit.trace(f, x), "jit.trace"),
    "vmap": (lambda f, x: torch.vmap(f)(x[None]), "vmap"),
    "grad": (lambda f, x: torch.func.grad(lambda x: f(x).sum())(x), "grad"),
    "jvp": (lambda f, x: torch.func.jvp(f, (x,), (x,)), "jvp"),
    "functionalize": (lambda f, x: torch.func.functionalize(f)(x), "functionalize"),
}


@pytest.fixture
def doubled(kernels):
    def doubled(x):
        y = x.clone()
        kernels.add(x, y)
        return y

    assert doubled(torch.ones(3)).tolist() == [2] * 3  # so that the short path is tried first
    return doubled


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("case", WATCHERS)
def test_nothing_that_watches_pytorch_s_operations_misses_a_launch(doubled, case):
    watch, reason = WATCHERS[case]
    with pytest.raises(km.ArgumentError, match=reason):
        watch(doubled, torch.ones(3))


def test_what_watches_nothing_is_not_refused(doubled):
    class Doubled(torch.autograd.Function):
        forward = jvp = staticmethod(lambda ctx, x: doubled(x))

    with forward_ad.dual_level():
        assert doubled(torch.ones(3)).tolist() == [2] * 3
        result = Doubled.apply(forward_ad.make_dual(torch.ones(3), torch.full((3,), 4.0)))
        assert forward_ad.unpack_dual(result).tangent.tolist() == [8] * 3
    with torch.device("cpu"):
        assert doubled(torch.ones(3).as_subclass(type("Plain", (torch.Tensor,), {}))).tolist() == [2] * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", TRACERS)
def test_tracers_record_a_launch(doubled, case):
    traced = TRACERS[case](lambda x: doubled(x + 1) + 1, torch.ones(3))
    for value in range(3):
        assert traced(torch.full((3,), float(value))).tolist() == [2 * value + 3] * 3
    with pytest.raises(Exception, match="requires a gradient"):
        TRACERS[case](doubled, x := torch.ones(3, requires_grad=True))(x)


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_runs_a_launch_on_other_arrays_between_its_graphs(kernels):
    ours, ones = km.zeros(3, "f4"), km.ones(3, "f4")

    def step(x):
        kernels.add(ones, ours)
        kernels.add(ours, y := x + 1)
        return y * 2

    compiled = torch.compile(step, backend="aot_eager")
    assert [compiled(torch.zeros(3))[0].item() for _ in range(3)] == [4, 6, 8]


def test_a_reversed_view_does_not_abort_pytorch(backend):
    ours = km.to_device(np.arange(3, dtype="f4"))
    with pytest.raises(BufferError, match="reversed"):
        torch.from_dlpack(ours[::-1])
    assert backend == "cuda" or torch.from_dlpack(ours[::-1][:1]).tolist() == [2]


def test_pytorch_shares_a_host_device_array(kernels):
    ours = km.zeros(3, "f4")
    theirs = torch.from_dlpack(ours)
    kernels.poke(ours, 1)
    assert theirs.tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", ["bf16", "f8e4m3", "f8e5m2"])
def test_pytorch_shares_the_types_that_numpy_lacks(kernels, name):
    dtype = np.dtype(getattr(km, name))
    with km.backend("python"):
        ours = km.full(2, 1.5, dtype)
        theirs = torch.from_dlpack(ours)
        assert (theirs.dtype, theirs.tolist()) == (getattr(torch, dtype.name), [1.5, 1.5])
        kernels.assign(torch.tensor([-3.0, 0.25]).to(theirs.dtype), theirs)
        assert ours.numpy().tolist() == [-3, 0.25]


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_jax_arrays_are_read_and_never_written(script):
    text = """
        import jax, jax.numpy as jnp
        for dtype in (km.f32, km.bf16, km.f8e4m3, km.f8e5m2):
            y = np.ones(3, dtype)
            kernels.add(jnp.arange(3, dtype=dtype) * 2, y)
            assert y.astype(int).tolist() == [1, 3, 5]
        x = jnp.zeros(3)
        print(error_of(kernels.poke, x, 0))
        print(error_of(jax.jit(lambda traced: kernels.add(traced, np.ones(3, "f4"))), x))
        assert "expected an array" in str(error_of(kernels.poke, jax.random.split(jax.random.key(0)), 0))
        assert not x.any()
        assert jnp.from_dlpack(km.full(3, 2, "f4")).tolist() == [2] * 3
    """
    written, traced = script(text, JAX_PLATFORMS="cpu").splitlines()[:2]  # JAX's threads would upset tests that fork
    assert "read-only" in written
    assert "immutable, so write to km.empty_like" in written
    assert "outside jax.jit" in traced


def test_any_host_array_with_dlpack(kernels):
    class Lender:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = np.arange(3, dtype="f4"), np.zeros(3, "f4")
    x.flags.writeable = False
    kernels.add(Lender(x[::-1]), Lender(y))
    assert y.tolist() == [2, 1, 0]
    with pytest.raises(km.ArgumentError, match="read-only"):
        kernels.poke(Lender(x), 0)
