"""Another library's function stands for a device function, however a kernel spells it."""

import pickle

import numpy as np
import pytest
from scipy import constants, special

import kernelmacro as km
from kernelmacro.aot.binaries import Targets
from kernelmacro.aot.package import build_package
from kernelmacro.compiler.lower.calling import library
from kernelmacro.model.library import TABLE, Entry

SPELLINGS = """
import scipy.special
import scipy.special as sc
from scipy import special
from scipy.special import expit as sigmoid
from scipy.special import *
ALIAS, BOTH, AT_ONE = special.expit, (special.logit, special.expit), special.expit(1.0) * special.cosdg(0)
#[device]
def through(f, x):
    return f(x)
#[comptime]
def chosen():
    return special.expit if special.comb(4, 2) == 6 else None
#[kernel(over=1)]
#[link(f=special.expit)]
def k(x: MutArray[f64, 11], f: Comptime):
    x[0], x[1], x[2], x[3] = scipy.special.expit(x[0]), sc.expit(x[1]), special.expit(x[2]), sigmoid(x[3])
    x[4], x[5], x[6], x[7] = expit(x[4]), ALIAS(x[5]), BOTH[1](x[6]), through(special.expit, x[7])
    x[8], x[9], x[10] = chosen()(x[8]), AT_ONE, f(x[10])
"""
GENERIC = """
from scipy import constants, special
#[kernel(over=1)]
#[link(T=f64)]
def k[T](x: MutArray[T]):
    x[0] = special.expit(x[0]) * constants.g
"""


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_every_spelling(load, backend):
    load(SPELLINGS).k(x := np.ones(11), special.expit)
    np.testing.assert_allclose(x, special.expit(1), rtol=1e-15)


def test_a_function_that_is_first_seen_at_a_launch(load):
    k = load("#[kernel(over=1)]\ndef k(x: MutArray[f64], f: Comptime):\n    x[0] = f(x[0])").k
    with km.backend("python"):
        k(x := np.full(1, 0.9), special.logit)
        with pytest.raises(km.ArgumentError, match="expected a compile-time value"):
            k(x, special.cosdg)
    assert x[0] == pytest.approx(special.logit(0.9))


@pytest.mark.parametrize(
    ("call", "message"), [("special.expit(1j * x[0])", "only real numbers"), ("special.xlogy(x[0])", "`xlogy`")]
)
def test_an_error_is_on_the_calling_line(load, call, message):
    with pytest.raises(km.CompileError, match=message) as caught:
        load(f"from scipy import special\n#[kernel(over=1)]\ndef k(x: MutArray[f64]):\n    x[0] = {call}")
    assert {each.span.text.strip() for each in caught.value.diagnostics} == {f"x[0] = {call}"}


def test_a_function_of_numpys_can_have_an_entry(monkeypatch):
    monkeypatch.setattr(np, "expit", special.expit, raising=False)
    monkeypatch.delitem(TABLE, "scipy.special.expit")
    monkeypatch.setitem(TABLE, "numpy.expit", Entry("kernelmacro.library.special.logistic", elementwise=False))
    assert library.resolved(np.expit).node.name == "expit" and library.resolved(np.exp) is np.exp
    assert not library.is_elementwise(np.expit) and library.is_elementwise(special.logit)


def test_expansion_imports_no_scipy_and_reads_only_what_is_called(write, python):
    write("user.kpy", GENERIC.replace("constants, ", "").replace(" * constants.g", ""))
    script = """if True:
        import sys; from kernelmacro import frontend; from kernelmacro.frontend import project
        module = frontend.read_module("user.kpy", "user")
        assert [source.module for source in module.snapshot.sources if source.text] == ["user"]
        assert "scipy" not in sys.modules and project._library_module.cache_info().currsize == 1
    """
    python("-c", script)


def test_pickles_and_built_packages_compile_new_instances(load, write, python, tmp_path):
    (tmp_path / "k.pickle").write_bytes(pickle.dumps(load(GENERIC).k))
    build_package(write("source/user.kpy", GENERIC), tmp_path / "out", Targets(cpu=True))
    script = """if True:
        import pickle, sys, numpy as np
        sys.path.insert(0, "out"); import user
        for k in user.k, pickle.load(open("k.pickle", "rb")):
            k(x := np.zeros(1, "f4")); print(x[0])
    """
    assert python("-c", script, KERNELMACRO_BACKEND="python").stdout.split() == [str(np.float32(constants.g / 2))] * 2


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_scipys_constants(load, backend):
    load("""
        import scipy.constants
        from scipy import constants
        from scipy.constants import Boltzmann, physical_constants
        ENERGY, MASS = constants.m_e * scipy.constants.c**2, physical_constants["muon mass"][0]
        #[kernel(over=1)]
        def k(x: MutArray[f64, 5]):
            x[0], x[1], x[2], x[3], x[4] = constants.hbar, Boltzmann, ENERGY, MASS, constants.value("proton mass")
    """).k(x := np.zeros(5))
    energy = constants.m_e * constants.c**2
    assert x.tolist() == [constants.hbar, constants.k, energy, constants.value("muon mass"), constants.m_p]


def test_a_warm_import_checks_scipys_version_and_loads_no_compiler(write, python):
    write("user.kpy", GENERIC.replace("constants.g", "WEIGHT") + "WEIGHT = 2 * constants.g")
    script = "import sys, user; print('kernelmacro.frontend' in sys.modules, *user._km_snapshot.sources[1:])"
    warm = [python("-c", script).stdout for _ in range(2)][1]
    assert warm.startswith("False") and "scipy.version" in warm
