"""What has no derivative is an error with its line, but only if a float that matters passes through it."""

import pytest
from gradients.slopes import derived

import kernelmacro as km
from kernelmacro.model.types import F64

HEAD = """
#[extern(source="outside.cu")]
def outside(v: f64) -> f64: ...
#[device]
def half_known(u, v):
    return outside(u) * v
#[derivative(of=half_known)]
def slopes(u, v):
    return None, outside(u)
#[kernel(over=N)]
def k[N, T: Float](x: Array[T, N], z: Array[f64, N], places: Array[i32, N], y: MutArray[f64, N], s: MutArray[f64, N]):
    i = km.index()
"""
# The line that is to blame ends with `#`. Each case has a derivative by `z`.
CASES = {
    "the extern `outside`": ["y[i] = z[i] * outside(x[i])  #"],
    "by its parameter `u`": ["y[i] = half_known(x[i], z[i])  #"],
    "`km.bitcast`": ["y[i] = z[i] * km.bitcast(km.bitcast(x[i], i64) + 1, f64)  #"],
    "the result of an atomic": ["old = km.atomic_add(s, 0, x[i])  #", "y[i] = old + z[i]"],
    "`km.atomic_max`": ["km.atomic_max(s, 0, x[i])  #", "km.sync_threads()", "y[i] = s[0] + z[i]"],
    "the result of this atomic": ["at = int(km.atomic_add(s, 0, 1.0))  #", "y[i] = x[at] + z[i]"],
    "a gamma number": ["rng = km.random.Generator(1, i)", "y[i] = rng.gamma(x[i], z[i])  #"],
    "a complex eigenvector": ["y[i] = z[i] + np.linalg.eigh(np.array([[1j * x[i]]]))[1][0, 0].real  #"],
}


def kernel_of(load, write, lines):
    write("outside.cu", "__device__ double outside(double v) { return v * v; }\n")
    head = HEAD.replace("over=N", "grid=1, block=4").replace("km.index()", "km.thread_idx.x")
    return load((head if "km.sync_threads()" in lines else HEAD) + "".join(f"    {line}\n" for line in lines)).k


@pytest.mark.parametrize("words", CASES)
def test_it_is_refused_only_where_it_matters(load, write, words):
    kernel = kernel_of(load, write, CASES[words])
    for mode in ("vjp", "jvp"):
        with pytest.raises(km.CompileError, match=words) as caught:
            derived(kernel, "x z", "y", mode, T=F64)
        assert caught.value.diagnostics[0].span.text.rstrip().endswith("#")
    assert [part.leaf for part in derived(kernel, "z", "y", T=F64).parts if part.gives] == [("z",)]


def test_threads_that_multiply_one_element_are_refused(load, write):
    with pytest.raises(km.CompileError, match="threads may share an element of `y`") as caught:
        derived(kernel_of(load, write, ["y[places[i]] *= x[i]"]), "x", "y", T=F64)
    assert caught.value.lineno == HEAD.count("\n") + 1


RULE = "#[device]\ndef g(u, v):\n    return u * v\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#[derivative(of=np.exp)]\ndef d(u):\n    return (u,)", "only a device function or an extern"),
        ("#[derivative(of=missing)]\ndef d(u):\n    return (u,)", "`missing`"),
        ("#[derivative]\ndef d(u):\n    return (u,)", "needs `of`"),
        ("#[derivative(of=g)]\nclass D:\n    u: f64", "not on a `class`"),
        ("#[derivative(of=g)]\n#[kernel(over=1)]\ndef d():\n    pass", "not on `#.kernel.`"),
        ("".join(f"#[derivative(of=g)]\ndef {d}(u, v):\n    return v, u\n" for d in "de"), "already has a derivative"),
    ],
)
def test_a_misplaced_rule_is_an_error(load, text, words):
    with pytest.raises(km.CompileError, match=words):
        load(RULE + text)


def test_a_rule_needs_an_item_for_each_parameter(load):
    kernel = load(
        RULE + "#[derivative(of=g)]\ndef d(u, v):\n    return (v,)\n"
        "#[kernel(over=1)]\ndef k(a: f64, y: MutArray[f64, 1]):\n    y[0] = g(a, a)\n"
    ).k
    with pytest.raises(km.CompileError, match="an item for each parameter of `g`") as caught:
        derived(kernel, "a", "y")
    assert caught.value.lineno == 10
