import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control, hypergeom

from emocell.style.significance import compute_q_values, compute_upper_tails


@pytest.mark.parametrize(
    ("case_count", "positive_count", "level_count", "joint_count"),
    [(8000, 5, 400, 3), (78, 26, 30, 20), (500, 5, 5, 5), (40, 20, 10, 9)],
)
def test_saddlepoint_tail_approximates_hypergeometric(case_count, positive_count, level_count, joint_count):
    (actual,) = compute_upper_tails(*np.reshape([case_count, positive_count, level_count, joint_count], (4, 1, 1)))
    assert actual == pytest.approx(hypergeom.sf(joint_count - 1, case_count, positive_count, level_count), rel=0.25)


def test_tail_is_independent_of_other_tests_and_degenerate_strata():
    expected = compute_upper_tails(*np.reshape([40, 10, 8, 6], (4, 1, 1)))
    strata = [[(40, 10, 8, 6), (7, 3, 7, 3), (10, 5, 0, 0)], [(36, 16, 9, 7), (11, 3, 3, 1), (0, 0, 0, 0)]]
    actual = compute_upper_tails(*np.moveaxis(strata, 2, 0))
    assert actual[0] == pytest.approx(expected[0])


@given(st.lists(st.floats(0, 1), min_size=1))
def test_q_values_match_scipy(p_values):
    actual = compute_q_values(np.array(p_values))
    np.testing.assert_allclose(actual, false_discovery_control(p_values), rtol=1e-12, atol=1e-300)
