import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from emocell import InputError, factors

SCALES = ["soft", "round", "hard", "fast", "sporty", "bold"]


def simulate_survey(missing_fraction=0.0):
    """Return simulated answers on six scales, and the two latent factors that generate them."""
    rng = np.random.default_rng(0)
    latent_factors = rng.normal(size=(600, 2))
    answers = latent_factors.repeat(3, axis=1) * [1, 0.8, -0.7, 0.9, 0.7, 0.5] + rng.normal(0, 0.4, (600, 6))
    answers[rng.random(answers.shape) < missing_fraction] = np.nan
    keys = {"respondent": np.arange(600) // 20, "id": np.arange(600) % 20}
    return pl.DataFrame(keys | dict(zip(SCALES, answers.T, strict=True)), nan_to_null=True), latent_factors


@pytest.mark.parametrize(("missing_fraction", "min_correlation"), [(0, 0.93), (0.3, 0.87)])
def test_planted_factors_are_recovered_and_named(missing_fraction, min_correlation):
    table, latent_factors = simulate_survey(missing_fraction)
    result = pickle.loads(pickle.dumps(factors(table)))
    assert [set(name.split("/")) for name in result.names] == [{"soft", "round"}, {"fast", "sporty"}]
    assert result.ratings.columns == ["respondent", "id", *result.names]
    for name, expected_scores in zip(result.names, latent_factors.T, strict=True):
        assert np.corrcoef(result.ratings[name].fill_null(0), expected_scores)[0, 1] > min_correlation
    assert "hard -0." in repr(result)


def test_loadings_are_correlations_with_standard_scores():
    table, _ = simulate_survey()
    result = factors(table.with_columns(pl.col("fast") * 100), scales=SCALES)
    scores = result.ratings[list(result.names)].to_numpy()
    np.testing.assert_allclose(np.cov(scores.T, bias=True), np.eye(2), atol=1e-9)
    np.testing.assert_allclose(np.corrcoef(table[SCALES].to_numpy().T, scores.T)[:6, 6:], result.loadings)


def test_weights_equal_repeated_rows_and_are_preserved():
    table, _ = simulate_survey()
    weighted = factors(table.with_columns(respondent_weight=1 + (pl.col("respondent") < 9)))
    repeated = factors(pl.concat([table, table.filter(pl.col("respondent") < 9)]))
    np.testing.assert_allclose(weighted.loadings, repeated.loadings, atol=1e-8)
    assert "respondent_weight" in weighted.ratings.columns


def test_constant_scale_is_excluded_and_reported():
    result = factors(simulate_survey()[0].drop("respondent").with_columns(dull=3), scales=[*SCALES, "dull"])
    assert 'Excluded as constant: "dull"' in repr(result)
    assert result.to_pandas().shape == (6, 3)


def test_animals_survey_has_five_factors(data):
    result = factors(data / "animals" / "ratings.csv")
    assert result.names == (
        "friendly/beautiful-implied",
        "powerful/majestic",
        "colorful/warning",
        "rough/hard",
        "recognizable/specially-structured",
    )
    assert np.abs(result.loadings).max(axis=1).min() > 0.4


def test_too_few_scales_or_too_many_factors_raise():
    table, _ = simulate_survey()
    with pytest.raises(InputError, match="at least 2 scales"):
        factors(table["respondent", "id", "soft"])
    with pytest.raises(InputError, match=r"rank 6.*n_factors=6"):
        factors(table, 7)


def test_factors_and_panel_do_not_import_sklearn():
    script = "import sys, emocell as ec; ec.factors, ec.Panel; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
