"""Sizes at which retrieve, reuse, revise and validate batch their output, sample, or change method."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.cycle.retrieve import MAX_PAIRS_PER_BATCH
from emocell.cycle.revision_constraints import CooccurrenceConstraints
from emocell.kriging.model import FOLD_COUNT, MAX_EXACT_CASES
from tests.kriging.simulation import build_rated_base, simulate_rated_catalog
from tests.limits.guard import assert_refused_quickly

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")


@pytest.mark.parametrize("expected_sizes", [[MAX_PAIRS_PER_BATCH], [MAX_PAIRS_PER_BATCH, 1]])
def test_retrieve_above_starts_a_new_batch_at_the_limit(expected_sizes):
    case_count = sum(expected_sizes)
    base = ec.CaseBase(pl.DataFrame({"size": np.arange(case_count) % 2}))
    batches = list(base.retrieve_above({"size": 0}, threshold=0))
    assert [len(batch) for batch in batches] == expected_sizes
    assert_array_equal(np.concatenate([batch.ids for batch in batches]), np.r_[0:case_count:2, 1:case_count:2])


@pytest.mark.slow
@pytest.mark.parametrize(("rated_count", "is_exact"), [(MAX_EXACT_CASES, True), (MAX_EXACT_CASES + 1, False)])
def test_kriging_is_accurate_on_both_sides_of_the_exact_limit(rated_count, is_exact):
    base = build_rated_base(simulate_rated_catalog(rated_count))
    designs = simulate_rated_catalog(500, noise_sd=0, seed=1)
    errors = base.reuse(designs).emotion[:, 0] - designs["y"].to_numpy()
    assert get_state(base).fit.kriging.hyperparameters.is_exact == is_exact
    assert np.sqrt(np.mean(errors**2)) < 0.3  # the noise of a single rating


@pytest.mark.parametrize(("feature_count", "expected_size"), [(6, 39_000), (18, 31_000), (40, 10_000)])
def test_revision_constraints_sample_the_documented_number_of_cases(feature_count, expected_size):
    numbers = np.random.default_rng(0).integers(3, size=(60_000, feature_count))
    cases = get_state(ec.CaseBase(pl.DataFrame(numbers))).cases
    assert len(CooccurrenceConstraints.from_cases(cases, seed=0).sample) == pytest.approx(expected_size, rel=0.03)


def test_validate_needs_one_rated_case_per_fold():
    assert len(build_rated_base(simulate_rated_catalog(FOLD_COUNT)).validate().ids) == FOLD_COUNT
    assert_refused_quickly(build_rated_base(simulate_rated_catalog(FOLD_COUNT - 1)).validate, "at least 5 products")


def build_wide_style(feature_count):
    base = ec.CaseBase(pl.DataFrame(np.random.default_rng(0).random((20, feature_count)) < 0.5), group=())
    return base, base.style(examples=range(10))


@pytest.mark.slow
def test_a_complete_design_of_500_features():
    base, style = build_wide_style(500)
    assert len(base.revise({}, toward=style, n=1)[0].design) == 500


def test_a_complete_design_of_501_features_is_refused():
    base, style = build_wide_style(501)
    assert_refused_quickly(lambda: base.revise({}, toward=style), "up to 500 features")
