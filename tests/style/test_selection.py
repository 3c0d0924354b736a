import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from tests.catalogs import make_variant_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def test_against_selects_rows_and_ignore_excludes_features():
    catalog = make_variant_catalog()
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    style = base.style(where={"brand": "Nova"}, against={"brand": "Pike"}, ignore="shape")
    assert style.compared == len(catalog.filter(pl.col("brand").is_in(["Nova", "Pike"])))
    assert "shape" not in [feature.feature for feature in style.candidates]


def test_filter_column_and_its_missing_rows_are_excluded():
    base = ec.CaseBase({"a": ["x", "y", None] * 20, "b": ["p", "q", "q"] * 20})
    style = base.style(where={"a": "x"})
    assert [feature.feature for feature in style.candidates] == ["b"]
    assert (style.size, style.compared) == (20, 40)
    np.testing.assert_array_equal(style.spec.compute_degrees(get_state(base).cases), [1, 0, np.nan] * 20)


def test_lexicon_cell_and_product_cell_define_styles(study, rated_base):
    norms = pl.DataFrame({"word": ["glad"], "valence_mean": [2.2], "valence_sd": [0.7]})
    lexicon = ec.Lexicon.from_norms(norms, ranges=(-3, 3))
    with pytest.raises(ec.InputError, match="scales"):
        rated_base.style(cell=lexicon["glad"])
    typical_id = rated_base.style(word="valence").typical[0]
    for cell in (lexicon.rescaled((1, 9))["glad"], rated_base.cell(typical_id)):
        assert {feature.feature for feature in rated_base.style(cell=cell).features[:4]} == set(study.style)


def test_binary_rating_is_used_as_the_degree():
    ratings = pl.DataFrame({"id": range(40), "cute": [1, 0, 0, 0] * 10})
    style = ec.CaseBase({"id": range(40), "ears": ["big", "small", "small", "small"] * 10}, ratings).style(word="cute")
    assert (style.size, style.features[0].gap) == (10, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"word": "valance"}, 'Did you mean "valence"'),
        ({"where": {"bran": "Planted"}}, 'Did you mean "brand"'),
        ({"where": {"brand": "Plantd"}}, 'Did you mean "Planted"'),
        ({"examples": [1, 780]}, "780.*Did you mean 78"),
        ({"examples": []}, "No product"),
        ({"word": "valence", "examples": [1]}, "examples= and word= are mutually exclusive"),
        ({"where": {"brand": "Planted"}, "within": "brand"}, "both in and out"),
        ({"where": {"brand": "Planted"}, "against": {"brand": "Planted"}}, "none is left"),
        ({"rule": "averge"}, 'rule must be one of "contrast", "average", not "averge"'),
        ({"cell": "calm"}, "EmotionalCell"),
        ({"ignore": list("ABCDEFGHIJKLMNOPQR")}, "No feature is left"),
    ],
)
def test_invalid_arguments_raise(rated_base, arguments, message):
    with pytest.raises(ec.InputError, match=message):
        rated_base.style(**arguments)


def test_word_without_ratings_raises(study):
    with pytest.raises(ec.InputError, match="needs ratings"):
        ec.CaseBase(study.catalog).style(word="valence")


def test_word_with_constant_ratings_raises(study):
    with pytest.raises(ec.InputError, match='same mean rating on "dull"'):
        ec.CaseBase(study.catalog, study.ratings.with_columns(dull=3)).style(word="dull")
