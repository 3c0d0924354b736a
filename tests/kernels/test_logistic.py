import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from emocell.kernels.logistic import add_intercepts, compute_log_loss, fit_newton_cg
from tests.kernels.reference_logistic import fit_logistic, make_logistic_problem
from tests.kernels.strategies import float_arrays


@given(st.integers(0, 50), st.sampled_from([1, 3]), st.sampled_from([0.0, 1.0, 30.0]))
def test_newton_cg_matches_reference(seed, stratum_count, smoothness):
    rows, penalty = make_logistic_problem(np.random.default_rng(seed), 120, stratum_count, smoothness)
    coefficients = np.zeros(len(penalty.l2))
    logits = np.zeros(120)

    fit_newton_cg(rows, penalty, coefficients, logits, 1e-14)

    expected_coefficients, expected_logits = fit_logistic(rows, penalty)
    assert_allclose(coefficients, expected_coefficients, atol=1e-5)
    assert_allclose(logits, expected_logits, atol=1e-5)


def test_line_search_converges_from_distant_start():
    rows, penalty = make_logistic_problem(np.random.default_rng(0), 120, 1, 1.0)
    coefficients = np.random.default_rng(1).normal(scale=10, size=len(penalty.l2))

    fit_newton_cg(rows, penalty, coefficients, coefficients[rows.flat_bin_indices].sum(axis=0), 1e-14)

    assert_allclose(coefficients, fit_logistic(rows, penalty)[0], atol=1e-5)


@given(float_arrays(101), st.sampled_from([0.01, 1, 300]))
def test_log_loss_matches_logaddexp(values, scale):
    rows, _ = make_logistic_problem(np.random.default_rng(0), 101, 1, 0.0)
    logits = scale * values
    expected = rows.weights @ np.logaddexp(0, logits) - rows.positive_weights @ logits
    assert compute_log_loss(rows, logits) == pytest.approx(expected)


@pytest.mark.parametrize("stratum_count", [1, 4])
def test_intercepts_reproduce_positive_weight_of_each_stratum(stratum_count):
    rng = np.random.default_rng(0)
    rows, _ = make_logistic_problem(rng, 200, stratum_count, 0.0)
    initial_logits = rng.normal(5, 2, size=200)
    logits = initial_logits.copy()

    add_intercepts(rows._replace(stratum_count=stratum_count + 1), logits)  # the last stratum is empty

    assert_allclose(np.bincount(rows.strata, rows.weights * expit(logits) - rows.positive_weights), 0, atol=2e-3)
    assert np.ptp((logits - initial_logits)[rows.strata == 0]) < 1e-12
