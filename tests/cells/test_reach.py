import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from emocell import InputError
from emocell.cells.reach import MixedReach, Reach


def test_membership_matches_known_values():
    expected = [1, 0.860931, 0.511640, 0.023280]
    assert Reach(1, 0.5).membership([0, 0.5, 1, 2]) == pytest.approx(expected, abs=1e-6)


@given(st.floats(0, 100), st.floats(0.01, 100), st.floats(0.001, 0.999))
def test_quantile_inverts_membership(centre, spread, p):
    reach = Reach(centre, spread)
    assert reach.membership(reach.quantile(p)) == pytest.approx(1 - p)


@pytest.mark.parametrize("shape", [0.5, 2, 5, 200])
def test_fit_maximizes_the_likelihood(shape):
    distances = np.random.default_rng(0).gamma(shape, size=300)

    def compute_negative_log_likelihood(reach):
        return -stats.truncnorm.logpdf(distances, -reach[0] / reach[1], np.inf, *reach).sum()

    optimum = optimize.minimize(
        compute_negative_log_likelihood, [distances.mean(), distances.std()], bounds=[(0, None), (0.01, None)]
    )
    fitted = Reach.fit(np.append(distances, [0, 0]))
    assert compute_negative_log_likelihood([fitted.centre, fitted.spread]) <= optimum.fun + 1e-6


@given(st.lists(st.floats(0, 1e12) | st.just(np.nan), max_size=6))
def test_fit_accepts_degenerate_distances(distances):
    memberships = Reach.fit(distances).membership([0, np.inf, np.nan])
    np.testing.assert_array_equal(memberships, [1, 0, np.nan])


def test_integer_weights_equal_repeated_distances():
    weighted = Reach.fit([1, 2, 4, 9], [2, 1, 3, 0])
    repeated = Reach.fit([1, 1, 2, 4, 4, 4])
    assert (weighted.centre, weighted.spread) == pytest.approx((repeated.centre, repeated.spread))


@pytest.mark.parametrize(("p", "expected"), [(0, 0), (0.05, 1), (0.7, 1), (0.8, 3), (0.95, 3)])
def test_quantile_of_mixed_crisp_reaches(p, expected):
    assert MixedReach((Reach(1, 0), Reach(3, 0)), (3, 1)).quantile(p) == pytest.approx(expected, abs=1e-12)


def test_negative_spread_raises():
    with pytest.raises(InputError, match="non-negative"):
        Reach(1, -1)
