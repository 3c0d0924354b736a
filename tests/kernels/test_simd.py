from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from emocell.kernels.simd import erfc, exp, log


@pytest.fixture(scope="module", params=[False, {"contract", "reassoc"}], ids=["strict", "fastmath"])
def evaluate_all(request):
    """A function that applies `exp`, `log` and `erfc` to an array, in a compiled loop."""

    @numba.njit(error_model="numpy", fastmath=request.param)
    def fill_results(x, out):
        for i in range(len(x)):
            out[0, i] = exp(x[i])
            out[1, i] = log(x[i])
            out[2, i] = erfc(x[i])

    def evaluate(x):
        out = np.empty((3, len(x)))
        fill_results(np.array(x, float), out)
        return SimpleNamespace(exp=out[0], log=out[1], erfc=out[2])

    return evaluate


def test_exp_matches_numpy(evaluate_all):
    x = np.linspace(-708, 709, 200_001)
    assert_allclose(evaluate_all(x).exp, np.exp(x), rtol=2e-15)


def test_log_matches_numpy(evaluate_all):
    x = np.concatenate([np.geomspace(5e-324, 1e308, 100_001), np.linspace(0.5, 2, 100_001)])
    assert_allclose(evaluate_all(x).log, np.log(x), rtol=1e-14)


def test_erfc_matches_scipy_and_is_non_increasing(evaluate_all):
    x = np.concatenate([np.linspace(0, 30, 200_001), np.geomspace(30, 1e300, 1000)])
    actual = evaluate_all(x).erfc
    assert_allclose(actual, special.erfc(x), rtol=0, atol=2e-14)
    assert (np.diff(actual) <= 0).all()


def test_special_values_are_exact(evaluate_all):
    actual = evaluate_all([0, np.inf, np.nan, -np.inf])
    assert_array_equal(actual.exp, [1, np.inf, np.nan, 0])
    assert_array_equal(actual.log, [-np.inf, np.inf, np.nan, np.nan])
    assert_array_equal(actual.erfc[:3], [1, 0, np.nan])
