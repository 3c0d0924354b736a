import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from emocell.casebase import get_state

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def simulate_survey(answers_per_rater, product_count=40, rater_count=50):
    """Return a catalog, the true means, and answers of raters whose offsets vary as much as the products."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=product_count)
    true_means = size + rng.normal(0, 0.3, product_count)
    ids = np.concatenate([rng.permutation(product_count)[:answers_per_rater] for _ in range(rater_count)])
    raters = np.repeat(np.arange(rater_count), answers_per_rater)
    warm = true_means[ids] + rng.normal(size=rater_count)[raters] + rng.normal(0, 0.4, len(ids))
    survey = pl.DataFrame({"respondent": raters, "id": ids, "warm": warm})
    return pl.DataFrame({"id": range(product_count), "size": size}), true_means, survey


def get_ratings(base):
    return get_state(base).cases.ratings


def test_means_equal_the_penalised_two_way_fit():
    catalog, _, survey = simulate_survey(5)
    ratings = get_ratings(ec.CaseBase(catalog, survey))
    X = np.hstack([np.eye(40)[survey["id"]], np.eye(50)[survey["respondent"]]])
    penalties = np.repeat([0, ratings.build_rater_design(0).penalty], [40, 50])
    expected = np.linalg.solve(X.T @ X + np.diag(penalties), X.T @ survey["warm"].to_numpy())[:40]
    assert_allclose(ratings.means.values[:, 0], expected, atol=1e-4)


def test_removing_offsets_halves_the_error_of_the_means():
    catalog, true_means, survey = simulate_survey(5)
    errors = [
        np.std(get_ratings(ec.CaseBase(catalog, survey, rater_effects=flag)).means.values[:, 0] - true_means)
        for flag in (True, False)
    ]
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize(("answers_per_rater", "rater_count"), [(40, 10), (1, 300)])
def test_complete_and_between_subject_designs_keep_their_means(answers_per_rater, rater_count):
    catalog, _, survey = simulate_survey(answers_per_rater, rater_count=rater_count)
    raw_means = get_ratings(ec.CaseBase(catalog, survey, rater_effects=False)).means.values
    assert_array_equal(get_ratings(ec.CaseBase(catalog, survey)).means.values, raw_means)


@pytest.mark.parametrize("rater_effects", [True, False])
def test_option_survives_retain_save_and_refit(tmp_path, rater_effects):
    catalog, _, survey = simulate_survey(5)
    base = ec.CaseBase(catalog, survey[:200], rater_effects=rater_effects)
    base.retain(ratings=survey[200:])
    base.save(tmp_path / "base")
    reopened = ec.CaseBase.open(tmp_path / "base")
    expected = get_ratings(ec.CaseBase(catalog, survey, rater_effects=rater_effects)).means.values
    assert_array_equal(get_ratings(reopened).means.values, expected)
    reopened.refit()
    assert_array_equal(get_ratings(reopened).means.values, expected)


def test_forgetting_respondent_ids_keeps_the_estimates(tmp_path):
    catalog, _, survey = simulate_survey(5)
    expected = ec.CaseBase(catalog, survey).reuse(catalog)
    base = ec.CaseBase(catalog, survey)
    base.forget([1, 2, 3])
    base.save(tmp_path / "base")
    for estimate in (base.reuse(catalog), ec.CaseBase.open(tmp_path / "base").reuse(catalog)):
        assert_array_equal(estimate.emotion, expected.emotion)
        assert_array_equal(estimate.sd, expected.sd)


def test_rater_effects_must_be_a_boolean():
    with pytest.raises(ec.InputError, match='rater_effects must be True or False, not "no"'):
        ec.CaseBase({"size": [1, 2]}, rater_effects="no")


def test_halves_of_the_real_robot_panel_agree(data):
    scales = ["social", "scary", "organic", "likeability", "emotional", "competent"]
    catalog = ec.read_catalog(data / "robots/catalog.csv")["id", "height_cm"]
    survey = pl.read_csv(data / "robots/ratings.csv").select("respondent", "id", *scales)
    respondents = survey["respondent"].unique().sort().to_numpy()
    correlations = []
    for seed in range(10):
        in_half = pl.col("respondent").is_in(np.random.default_rng(seed).permutation(respondents)[::2].tolist())
        halves = [get_ratings(ec.CaseBase(catalog, survey.filter(mask))) for mask in (in_half, ~in_half)]
        for scale in scales:
            means = np.ma.masked_invalid([half.get_case_means(scale, len(catalog)) for half in halves])
            correlations.append(np.ma.corrcoef(means)[0, 1])
    print(f"Split-half correlation: {np.mean(correlations):.3f}")
    assert np.mean(correlations) >= 0.52
