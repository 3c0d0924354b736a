import numpy as np
import pytest
from numpy.testing import assert_allclose

from emocell.arrays import as_readonly_array
from emocell.kernels.rules import (
    OPEN_CODE,
    BoostingRows,
    BoostingSettings,
    RuleArrays,
    add_rule_scores,
    boost_rules,
    compute_pass_rates,
)
from tests.kernels import reference_rules as reference

EXHAUSTIVE = BoostingSettings(0.5, 2.0, 10.0, 1.0, 1e-9, 1.0, 1e9)


def make_rules(rng, rule_count, feature_count):
    conditions = rng.integers([feature_count, 8, 255], size=(rule_count, 4, 3)).astype(np.int32)
    conditions[::2, :, 2] %= 6
    return RuleArrays(conditions, rng.integers(1, 5, rule_count), rng.normal(size=rule_count))


@pytest.mark.parametrize("seed", range(3))
def test_boosting_equals_the_reference(seed):
    rng = np.random.default_rng(seed)
    codes = as_readonly_array(rng.integers(6, size=(4, 400)), np.uint8)
    is_ordered = np.array([True, True, False, False])
    targets = ((codes[0] > 2) ^ (codes[2] == 1)) * 0.5 + rng.random(400) / 2
    strata = as_readonly_array(np.zeros(400), np.uint32)
    data = BoostingRows(codes, np.full(4, 6), is_ordered, np.float32(targets), np.ones(400, np.float32), strata, 1)
    rules = RuleArrays(np.zeros((10, 4, 3), np.int32), np.zeros(10, np.intp), np.zeros(10))
    odds = np.ones(400, np.float32)
    scores = np.zeros(400, np.float32)
    boost_rules(data, EXHAUSTIVE, np.zeros(1, np.uint64), odds, scores, rules)

    expected = reference.boost_rules(codes, is_ordered, targets, EXHAUSTIVE, 10, 4)
    assert_allclose(scores, expected, atol=1e-5)
    assert_allclose(np.log(odds), expected, atol=1e-5)
    assert_allclose(reference.compute_rule_scores(codes, rules, np.ones((10, 4))).sum(axis=0), expected, atol=1e-5)


@pytest.mark.parametrize("row_count", [1, 33, 500])
def test_scores_equal_the_reference(row_count):
    rng = np.random.default_rng(row_count)
    codes = rng.integers(8, size=(5, row_count), dtype=np.uint8)
    codes[0] = OPEN_CODE
    codes[1, ::3] = OPEN_CODE
    rules = RuleArrays(*(as_readonly_array(array, array.dtype) for array in make_rules(rng, 40, 5)))
    pass_rates = as_readonly_array(rng.random((40, 4)))
    actual = np.zeros((2, row_count))
    add_rule_scores(as_readonly_array(codes, np.uint8), np.arange(5) < 2, rules, pass_rates, np.arange(40) % 2, actual)
    expected = reference.compute_rule_scores(codes, rules, pass_rates)
    assert_allclose(actual, expected.reshape(20, 2, -1).sum(axis=0), atol=1e-12)


def test_pass_rates_multiply_to_the_coverage():
    rng = np.random.default_rng(0)
    codes = as_readonly_array(rng.integers(8, size=(5, 300)), np.uint8)
    rules = make_rules(rng, 40, 5)._replace(weights=np.ones(40))
    row_weights = rng.dirichlet(np.ones(300)).astype(np.float32)
    pass_rates = np.ones((40, 4))
    compute_pass_rates(codes, row_weights, rules, pass_rates)
    expected = reference.compute_rule_scores(codes, rules, pass_rates) @ row_weights
    assert_allclose(pass_rates.prod(axis=1), expected, atol=1e-6)
