"""The kernels of kernels/functions.kpy for Numba's `prange`. Floats stay in their own type."""

import math

from numba import njit, prange

parallel = njit(parallel=True, fastmath={"contract"}, error_model="numpy")


@parallel
def black_scholes(spot, strike, years, rate, volatility, calls, puts):
    half, root_of_half = spot.dtype.type(0.5), spot.dtype.type(math.sqrt(0.5))
    for i in prange(len(spot)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + rate * years[i]) / spread + half * spread
        discounted = strike[i] * math.exp(-rate * years[i])
        above, below = half + half * math.erf(d1 * root_of_half), half + half * math.erf((d1 - spread) * root_of_half)
        call = spot[i] * above - discounted * below
        calls[i], puts[i] = call, call - spot[i] + discounted


def applying(function):
    @parallel
    def apply(x, y):
        for i in prange(len(x)):
            y[i] = function(x[i])

    return apply
