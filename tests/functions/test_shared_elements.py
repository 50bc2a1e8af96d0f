"""Where the result depends on the order of threads, a derivative would be that of some other run."""

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.runtime.derivatives import derive

X, REPEATED = np.array([1.0, 2, 3]), np.array([2, 0, 2])


@pytest.mark.parametrize(("backend", "tile"), [("cuda", ""), ("cpu", ", tile=2")], indirect=["backend"])
def test_a_scatter_has_derivatives_unless_its_stores_disagree(load, backend, tile):
    f = load(f"""
        #[kernel(over=N{tile})]
        def k[N](x: Array[f64, N], at: Array[i64, N], y: MutArray[f64, N]):
            i = km.index()
            y[at[i]] = x[i] * x[i]
    """).k.function("y")
    assert km.vjp(f, X, np.array([2, 0, 1]))[1](X)[0].tolist() == [6, 4, 12]
    assert km.vjp(f, np.ones(3), REPEATED)[1](X)[0].sum() == 2 * (1 + 3)
    for differentiate in lambda: km.vjp(f, X, REPEATED)[1](X), lambda: km.jvp(f, (X, REPEATED), (X, None)):
        with pytest.raises(ValueError, match=r"(?s)different values to one element of `y`.*y\[at\[i\]\] = "):
            differentiate()


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_sum_that_others_still_add_to_has_no_derivative(load, backend):
    f = load("""
        #[kernel(over=N)]
        def k[N](x: Array[f64, N], at: Array[i64, N], total: MutArray[f64, N], y: MutArray[f64, N]):
            i = km.index()
            total[at[i]] += x[i]
            y[i] = x[i] / total[at[i]]
    """).k.function("total", "y")
    pullback = km.vjp(f, X, np.arange(3))[1]
    assert pullback(X, None)[0].tolist() == [1, 2, 3]
    with pytest.raises(km.CompileError, match=r"(?s)may still be adding to `total`.*y\[i\] = "):
        pullback(None, X)


def test_only_stores_that_data_steers_are_checked(load):
    module = load("""
        #[kernel(over=N)]
        def halves[N](x: Array[f64, N], y: MutArray[f64, 2 * N]):
            i = km.index()
            y[i], y[N + i] = x[i], -x[i]

        #[kernel(over=N)]
        def rows[N](x: Array[f64, N], starts: Array[i64, N], y: MutArray[f64, 2 * N]):
            i = km.index()
            for k in range(starts[i], starts[i] + 2):
                y[k] = x[i]

        #[kernel(over=N)]
        def chosen[N](x: Array[f64, N], y: MutArray[f64, 1]):
            if x[km.index()] > 0:
                y[0] = x[km.index()]
    """)
    for kernel in module.halves, module.rows, module.chosen:
        purposes = {part.purpose for part in derive(kernel, {}, "vjp", [("x",)], [("y",)]).parts}
        assert ("claims" in purposes) == (kernel is not module.halves)
