"""Cells in a case base: product cells, styles defined by a cell or a lexicon, and density weights."""

import numpy as np
import polars as pl
import pytest

import emocell as ec

pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")
STUDY = ec.datasets.simulate()
AXES = ["valence", "arousal"]
MEANS = STUDY.ratings.group_by("id", maintain_order=True).mean()
QUERIES = np.random.default_rng(0).uniform(1, 9, (50, 2))


def build_base(ratings=STUDY.ratings, **options):
    return ec.CaseBase(STUDY.catalog, ratings, labels="brand", **options)


def assert_cell_matches_fit(cell, answers, **options):
    np.testing.assert_allclose(
        cell.membership(QUERIES), ec.EmotionalCell.fit(answers[AXES], **options).membership(QUERIES)
    )


def test_product_cell_is_fitted_to_its_weighted_ratings():
    ratings = STUDY.ratings.with_columns(respondent_weight=pl.col("respondent") % 3)
    cell = build_base(ratings).cell(5)
    product_ratings = ratings.filter(id=5)
    assert (cell.name, cell.axes) == ("5", tuple(AXES))
    assert_cell_matches_fit(cell, product_ratings, weights=product_ratings["respondent_weight"])


def test_product_cell_falls_back_to_the_ratings_of_its_levels():
    product_ratings = STUDY.feature_ratings.filter(pl.col("level").is_in(STUDY.catalog.row(4)[2:]))
    assert_cell_matches_fit(build_base(None, feature_ratings=STUDY.feature_ratings).cell(5), product_ratings)


def test_product_cell_omits_unrated_axes():
    base = build_base(STUDY.ratings.with_columns(pl.when(pl.col("id") != 5).then("arousal")))
    assert base.cell(5).axes == ("valence",)


def test_cell_of_an_unrated_product_raises():
    with pytest.raises(ec.InputError, match="Product 5 has no ratings"):
        build_base(STUDY.ratings.filter(pl.col("id") != 5)).cell(5)


def test_product_cell_defines_a_style_without_a_scale_warning():
    base = build_base()
    assert 5 in MEANS["id"].filter(base.cell(5).membership(MEANS) >= 0.5)
    assert base.style(cell=base.cell(5)).size == (base.cell(5).membership(MEANS) >= 0.5).sum()


def test_cell_at_high_valence_recovers_the_planted_style():
    base = build_base()
    pleasant = ec.EmotionalCell.from_moments({"valence": 7.5}, 1, ranges=(1, 9), name="pleasant")
    style = base.style(cell=pleasant)
    assert (style.name, style.average_case) == ("pleasant", STUDY.style)
    assert style.prevalence == pytest.approx(pleasant.membership(MEANS).mean())
    assert base.style(cell=~pleasant).prevalence == pytest.approx(1 - style.prevalence)


def test_lexicon_word_outside_the_survey_defines_a_style():
    norms = {"word": ["lovely", "grim"], "valence_mean": [1.9, -2], "valence_sd": [0.8, 0.8]}
    base = build_base()
    lexicon = ec.Lexicon.from_norms(norms, ranges=(-3, 3))
    with pytest.raises(ec.InputError, match="scales seem to differ"):
        base.style(cell=lexicon["lovely"])
    lexicon = lexicon.rescaled((1, 9))
    assert base.style(cell=lexicon["lovely"]).average_case == STUDY.style
    assert base.style(cell=lexicon.concept("lovely and not grim")).average_case == STUDY.style


def test_unused_upper_bound_warns():
    base = build_base(STUDY.ratings.with_columns(pl.col("valence").clip(1, 8)))
    with pytest.warns(ec.InputWarning, match="1 to 9 too"):
        assert base.style(cell=ec.EmotionalCell.from_moments({"valence": 7.5}, 1, ranges=(1, 9))).features


def test_density_weights_are_proportional_to_peak_density():
    base = build_base(None, feature_ratings=STUDY.feature_ratings, weights="density")
    query = {"A": "A1", "B": "B3"}
    cells = ec.fit_cells(STUDY.feature_ratings, "level", AXES)
    peak_densities = np.array([np.exp(cells[level].centre_logpdf / 2) for level in query.values()])
    assert peak_densities[1] > peak_densities[0]  # B3 is planted.
    local_similarities = np.vstack([base.similarity({feature: level}) for feature, level in query.items()])
    np.testing.assert_allclose(
        base.similarity(query)[0], peak_densities @ local_similarities / peak_densities.sum(), atol=1e-7
    )


def test_density_weights_require_several_ratings_per_level():
    with pytest.raises(ec.InputError, match="density"):
        build_base(None, feature_ratings=STUDY.feature_ratings.filter(respondent=1), weights="density")
