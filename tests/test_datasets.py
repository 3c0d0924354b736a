import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.datasets import simulate


def test_defaults_match_the_paper():
    study = simulate()
    assert study.catalog.columns == ["id", "brand", *"ABCDEFGHIJKLMNOPQR"]
    assert study.catalog["id"].to_list() == list(range(1, 79))
    assert study.style == {"B": "B3", "C": "C1", "D": "D2", "M": "M3"}
    assert (len(study.ratings), len(study.feature_ratings)) == (78 * 20, 18 * 4 * 20)
    for survey in (study.ratings, study.feature_ratings):
        assert survey.select(pl.col("valence", "arousal").is_between(1, 9).all()).row(0) == (True, True)


def test_seed_determines_the_study():
    assert_frame_equal(simulate(seed=3).ratings, simulate(seed=3).ratings)
    assert not simulate(seed=3).catalog.equals(simulate(seed=4).catalog)


def test_share_and_strength_set_the_level_proportions():
    catalog = simulate(20_000, features=2, style={"A": 2}, share=0.25, strength=0.6).catalog
    planted = catalog.filter(brand="Planted")
    other = catalog.filter(brand="Other")
    assert len(planted) == 5000
    proportions = [(planted["A"] == "A2").mean(), (other["A"] == "A2").mean(), (planted["B"] == "B2").mean()]
    assert proportions == pytest.approx([0.6 + 0.4 / 4, 1 / 4, 1 / 4], abs=0.02)


def test_planted_levels_raise_the_first_axis():
    study = simulate(axes=["warm", "bold", "cheap"])
    levels = study.feature_ratings.group_by("level").agg(pl.col("warm").mean()).top_k(4, by="warm")
    assert set(levels["level"]) == set(study.style.values())
    brands = dict(study.ratings.join(study.catalog, on="id").group_by("brand").agg(pl.col("warm").mean()).rows())
    assert brands["Planted"] > brands["Other"] + 2


def test_large_and_minimal_sizes():
    study = simulate(1500, features=28, levels=300, raters=2)
    assert study.catalog.columns[-3:] == ["Z", "AA", "AB"]
    assert study.catalog["A"].n_unique() > 256
    assert (study.ratings["id"].n_unique(), len(study.ratings)) == (1000, 2000)
    assert simulate(1, features=1, levels=1, raters=1).catalog.rows() == [(1, "Other", "A1")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"products": 0}, "products must be an integer"),
        ({"rated": 2.5}, "rated must be an integer"),
        ({"share": 1.5}, "from 0 to 1"),
        ({"style": {"Z": 1}}, 'no feature "Z"'),
        ({"style": {"B": 5}}, "no level 5"),
        ({"axes": []}, "axes"),
        ({"axes": ["warm", "warm"]}, "axes"),
        ({"axes": ["id"]}, "axes"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(ec.InputError, match=message):
        simulate(**options)


def test_axes_accepts_a_string():
    assert simulate(axes="warm").ratings.columns == ["respondent", "id", "warm"]
