"""Optional arguments, arrays with no axes or any number of them, and ranges in `over`."""

import ast
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro import f32
from kernelmacro.frontend import read_module
from kernelmacro.frontend.parse import stars
from kernelmacro.frontend.parse.syntax import expression_of
from kernelmacro.macro.expansion import expand
from kernelmacro.macro.pyi import pyi
from kernelmacro.runtime.errors import UnboundError
from kernelmacro.runtime.guards.binding import bind
from kernelmacro.runtime.launch import full

PATH = Path(__file__).with_name("open_signatures.kpy")


@pytest.fixture(scope="module")
def k():
    return km.load(PATH)


def numbers(*shape, dtype=f32):
    return np.random.default_rng(0).integers(0, 9, shape).astype(dtype)


def test_any_number_of_axes_with_and_without_an_optional_array(k, backend):
    for shape, bias in ((4,), None), ((2, 3, 2, 3, 4), numbers(4)):
        x, out = numbers(*shape), np.zeros(shape[:-1], f32)
        k.row_sums(x, bias, np.array(2, f32), out)
        assert (out == 2 * (x if bias is None else x + bias).sum(-1)).all()


def test_the_sanitizer_and_the_general_variant_take_them(k):
    x, out = numbers(4, 3, 2).T, km.zeros((2, 3), f32)
    with km.backend("sanitize"):
        k.row_sums(x, None, km.to_device(numbers(3))[2, ...], out)
    assert (out.numpy() == x.sum(-1) * numbers(3)[2]).all()


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_generics_that_only_an_absent_argument_has_get_defaults(k, backend):
    x, w, out, count = numbers(5), numbers(2, dtype=np.int16), np.zeros(5, f32), np.array(0)
    k.blend(x, out)
    assert (out == -x).all()
    k.blend(x, out, w, 0.5, count=count)
    assert (out == x * np.resize(w, 5) * 2 + 2.5).all() and count == 5


def test_device_functions_take_the_same_on_the_host(k):
    assert k.weight(None, 3) == -1 and k.weight(np.array([1, 5]), 3, 4.0) == 10
    assert k.last_of_row(np.arange(24).reshape(2, 3, 4), (1, 2)) == 23 + 2000 + 20


def test_an_array_with_no_axes(k, backend):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    on_host, on_device = np.array(0), km.zeros((), np.int64)
    k.tally(on_host, np.array(3))
    k.tally(on_device, km.to_device(np.array(4)))
    assert (on_host, on_device.item()) == (43, 54)
    k.tally(on_device, Foreign(km.to_device(np.array(5))))
    assert on_device.item() == 65
    k.tally(on_host, np.int64(6))
    assert on_host == 76


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_the_body_reads_the_axes_as_a_tuple(k, backend):
    for shape in (3,), (2, 3, 2, 3):
        x, out, rank = numbers(*shape), np.zeros(shape, f32), len(shape) - 1
        k.describe_points(x, out)
        assert (out == x[..., -1:] + x[..., :1] + x + 100 * np.prod(shape[:-1]) + 1001 * rank).all()


def test_formulas_read_the_axes_and_test_for_none(k):
    total = np.array(0)
    k.count_elements(numbers(2, 3, 4), total)
    assert total == 24
    for x, limit in (numbers(), None), (numbers(1, 3), None), (numbers(2, 3), 2):
        with pytest.raises(km.ArgumentError, match="requires"):
            k.count_elements(x, total, limit)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_later_launches_take_the_fast_path_and_keep_the_guards(k, backend, monkeypatch):
    def launch(shape, bias=None, out_shape=None):
        x, out = numbers(*shape), km.zeros(out_shape or shape[:-1], f32)
        k.row_sums(km.to_device(x), bias and km.full(bias, 1, f32), km.full((), 1, f32), out)
        assert (out.numpy() == x.sum(-1) + (bias or 0)).all()

    launch((4,)), launch((1, 2, 1, 2, 4), 4)
    with pytest.raises(km.ArgumentError, match=r"`bias`: expected length N = 4"):
        launch((1, 2, 1, 2, 4), 5)
    with pytest.raises(km.ArgumentError, match=r"`out`: expected \*B = \(1, 2, 1, 2\) in .* \(`x` sets B\)"):
        launch((1, 2, 1, 2, 4), 4, (2, 1, 1, 2))
    shared = km.zeros(4, f32)
    with pytest.raises(km.ArgumentError, match="overlaps `bias`"):
        k.row_sums(km.zeros((1, 1, 2, 2, 4), f32), shared, km.zeros((), f32), shared.reshape(1, 1, 2, 2))
    monkeypatch.delattr(full, "check_call")
    launch((7,)), launch((3, 2, 5, 2, 6), 6)


def test_an_extent_of_an_optional_array_is_on_the_fast_path(k, monkeypatch):
    def launch(length):
        x, out, w = numbers(5), np.zeros(5, f32), numbers(length, dtype=np.int16)
        k.blend(x, out, w, 0.5, count=np.array(0))
        assert (out == x * np.resize(w, 5) * 2 + length + 0.5).all()
        k.blend(x, out)
        assert (out == -x).all()

    launch(2)
    monkeypatch.delattr(full, "check_call")
    launch(3)


def test_refusals(k):
    one, x = np.array(1, f32), numbers(2, 4)
    for call, message in (
        (lambda: k.row_sums(one, None, one, one.copy()), "`x`: expected an array of at least 1 dimension"),
        (lambda: k.row_sums(None, None, one, one.copy()), "`x`: expected an array, but got NoneType"),
        (lambda: k.row_sums(x, None, 2.0, numbers(2)), r"`scale`: .* np.array\(value, dtype\) makes one"),
        (lambda: k.row_sums(x, None, numbers(1), numbers(2)), r"0 dimensions for Array\[f32, \(\)\]"),
        (lambda: k.row_sums.link(B=2)(x, None, one, numbers(2)), r"2 axes for \*B .* which link\(\) fixed"),
        (lambda: k.row_sums.link(bias=None)(x, x[0], one, numbers(2)), r"`bias`: expected None, which link\(\)"),
        (lambda: k.blend.link(shift=1)(x[0], numbers(4), shift=None), r"`shift`: expected 1, which link\(\)"),
        (lambda: k.row_sums.link(B=(2,)), "expected its number of axes"),
        (lambda: k.row_sums.link(bias=x), "only a scalar can be fixed"),
        (lambda: k.row_sums.cuda_source, r"row_sums.link\(B=...\)"),
    ):
        with pytest.raises((km.ArgumentError, UnboundError), match=message):
            call()


def test_a_link_chooses_a_case_and_can_be_pickled(k):
    linked, x, out = pickle.loads(pickle.dumps(k.row_sums.link(B=0, bias=None))), numbers(4), np.array(0, f32)
    linked(x, np.array(1, f32), out)
    assert out == x.sum()
    assert "bias" not in linked.cuda_source and "bias" in k.row_sums.link(B=0).cuda_source


def test_a_case_is_bound_from_dtypes_and_shapes_alone(k):
    shapes = {"x": (5, 6, 7), "scale": (), "out": (5, 6)}
    given = {name: SimpleNamespace(shape=shape, dtype=np.dtype(f32)) for name, shape in shapes.items()}
    bound = bind(k.row_sums._description, given | {"bias": None})
    assert bound.bindings == {"B": 2, "bias": None}
    assert bound.description.case.regrouped(bound.extents) == {"B": (5, 6), "N": 7}


def test_structs_tuples_and_comptime_values_are_optional_too(load):
    module = load("""
        #[struct]
        class Table:
            values: Array[f32]

        #[kernel(over=1)]
        def k(out: MutArray[f32, ()], table: Table | None, pair: tuple[int, int] = None, c: Comptime[int] = None):
            out[()] = (0 if table is None else table.values[0]) + (0 if pair is None else pair[1]) + (c or 0)
    """)
    out = np.array(-1, f32)
    for arguments, expected in 2 * [((module.Table(np.ones(1, f32)), (0, 20), 300), 321), ((None,), 0)]:
        module.k(out, *arguments)
        assert out == expected


def test_autotuning(k):
    x = np.zeros((3, 2), f32)
    k.tuned(x, None)
    assert x.tolist() == [[1, 0]] * 3


def test_ranges(k, backend):
    a, out = numbers(6, 40), np.zeros((6, 40), f32)
    k.laplace(a, out)
    assert (out == np.pad(a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1], 1)).all()
    k.laplace(a[:1], out[:1])  # no points
    assert not out[0].any()
    for points in range(3, 11, 2), range(7, -9, -5), range(4, 0), range(2**62, 2**62 + 9, 4):
        marks = np.zeros(20, np.int64)
        k.mark(marks, points.start, points.stop, points.step)
        assert [value for value in marks if value] == sorted(points)
    with pytest.raises(km.LaunchError, match="must not be zero"):
        k.mark(marks, 0, 5, 0)


def test_a_range_proves_bounds_and_keeps_threads_apart(k):
    a, out, expected = numbers(4, 9), np.zeros((4, 9), f32), np.zeros((4, 9), f32)
    k.sparse_updates(a, out)
    expected[1:, 1:-1:3] = a[:-1, 2::3] + a[1:, :-2:3]
    assert (out == expected).all()
    assert "atomic" not in k.sparse_updates.cuda_source
    assert k.sparse_updates._cuda_instance().checks == k.laplace._cuda_instance().checks == []


def test_the_sanitizer_names_the_index_of_a_range(load):
    racy = load(
        "#[kernel(over=range(10, 30, 10))]\ndef racy(a: MutArray[i64], at: Array[i64]):\n    a[at[0]] = km.index()"
    ).racy
    with km.backend("sanitize"), pytest.raises(km.RaceError, match=r"(?s)index [12]0\b.*index [12]0\b"):
        racy(np.zeros(1, np.int64), np.zeros(1, np.int64))


def test_every_case_is_linked_and_arguments_may_have_to_come_together(load):
    linked = load("""
        #[kernel(over=N)]
        #[link(T=f32, W=f16, B=[0, 1])]
        def k[T, W, *B, N](x: MutArray[T, *B, N], low: Array[W, N] | None, high: Array[W, N] | None):
            if low is not None:
                x[..., km.index()] = high[km.index()] - low[km.index()]
    """).k._family.linked
    cases = {(each["B"], str(each["W"]), "low" in each, "high" in each) for each in linked}
    choices = ("f16", False, False), ("f16", True, False), ("f16", True, True), ("f64", True, True)
    assert cases == {(rank, *choice) for rank in (0, 1) for choice in choices}


def test_the_expansion_runs_on_python_3_10_and_the_stub_allows_none():
    module = read_module(PATH, PATH.stem, [str(PATH.parent)])
    text = expand(module).text
    assert "x[(*at, _km.np.s_[:])][K - 1]" in text and "x[(*at, 0)\n\n]" in text
    assert "bias: _Array[_np.float32] | None, scale" in pyi(module)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="compares with the parser of Python 3.11")
@pytest.mark.parametrize(
    "text", ["x[*b]", "é[*b, 'é', 1:, *(c + d),]", "x[*y[*a, 0], f(*c), [*d]][\n*e]", "x[(*b, 1)]", "a if [*b] else c"]
)
def test_stars_are_parsed_as_later_pythons_do(text, monkeypatch):
    monkeypatch.setattr(stars, "HAS_STARS", False)
    assert ast.dump(expression_of(text)) == ast.dump(ast.parse(text, mode="eval").body)


@pytest.mark.filterwarnings("error::kernelmacro.LintWarning")
def test_the_manual_page_runs():
    page = (Path(__file__).parents[3] / "docs/signatures.md").read_text(encoding="utf-8")
    assert km.load_source("\n".join(re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S)), "signatures").slopes
