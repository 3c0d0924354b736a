"""Each mistake gets an InputError that names the location, the cause and the fix."""

import numpy as np
import polars as pl
import pytest

import emocell as ec

STUDY = ec.datasets.simulate(40, features=4, raters=4)
CATALOG = STUDY.catalog.with_columns(id=pl.format("phone {}", "id"), height=pl.int_range(40) / 2)
RATINGS = STUDY.ratings.with_columns(id=pl.format("phone {}", "id"))
DESIGN = {"A": "A1"}


def replace_cell(frame, row, name, value):
    return frame.with_columns(pl.Series(name, [*frame[name][:row], value, *frame[name][row + 1 :]], strict=False))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": "brnad"}, 'labels: there is no column "brnad". Did you mean "brand"?'),
        ({"features": ["A", "hieght"]}, 'features: there is no column "hieght". Did you mean "height"?'),
        ({"id": "idd"}, 'id: there is no column "idd". Did you mean "id"?'),
        ({"group": "barnd"}, 'group: there is no column "barnd". Did you mean "brand"?'),
        ({"weights": {"heigth": 2}}, 'Did you mean "height"?'),
        ({"kinds": {"A": "categroy"}}, 'kinds: there is no kind "categroy". Did you mean "category"?'),
        ({"kinds": {"A": "number"}}, "which is not a number"),
        ({"ratings": RATINGS, "axes": "valense"}, 'Did you mean "valence"?'),
        ({"features": "A", "labels": "A"}, "cannot be both a feature and a label"),
        ({"group": ["A", "B"]}, "group takes one column"),
        ({"id": -1}, "id: there is no column -1"),
        (
            {"catalog": replace_cell(CATALOG, 5, "id", "phone 2")},
            'duplicate ids in "id": "phone 2" (the first in rows 2 and 6)',
        ),
        ({"catalog": replace_cell(CATALOG, 5, "id", " ")}, 'Row 6 of the catalog has no "id"'),
        ({"ratings": replace_cell(RATINGS, 3, "id", "fone 7")}, 'no product "fone 7" in "id". Did you mean "phone 7"?'),
        ({"catalog": CATALOG.clear()}, "The catalog is empty"),
        ({"catalog": {}}, "The catalog is empty"),
        ({"catalog": CATALOG[["id"]]}, "no feature to compare"),
        ({"ratings": RATINGS.clear()}, "has no answers"),
        ({"catalog": replace_cell(CATALOG, 2, "height", np.inf)}, 'Row 3: "height" is inf'),
        ({"ratings": {"id": ["phone 1"], "warm": [-np.inf]}}, 'row 1: "warm" is infinite'),
        ({"ratings": {"id": ["phone 1"], "warm": [1e300]}}, 'Row 1 of the ratings has 1e+300 for "warm"'),
        ({"ratings": RATINGS.with_columns(respondent_weight=-1)}, "Row 1 of the ratings has a respondent_weight of -1"),
        ({"ratings": RATINGS.with_columns(respondent_weight=0)}, "Every respondent_weight is 0"),
        ({"feature_ratings": {"feature": ["hight"], "level": [1], "warm": [1]}}, 'Did you mean "height"?'),
        ({"ratings": RATINGS, "weights": "density"}, "needs individual ratings of features"),
        ({"weights": "effect"}, "needs ratings"),
    ],
)
def test_invalid_build_arguments_are_refused(arguments, message):
    with pytest.raises(ec.InputError) as exc_info:
        ec.CaseBase(**{"catalog": CATALOG, **arguments})
    assert message in str(exc_info.value)


@pytest.fixture(scope="module")
def base():
    return ec.CaseBase(CATALOG, RATINGS.with_columns(plain=4), labels="brand", axes=["valence", "plain"])


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("retrieve", {"designs": {"hieght": 3}}, 'there is no feature "hieght". Did you mean "height"?'),
        ("retrieve", {"designs": pl.DataFrame({"hieght": [3]})}, 'Did you mean "height"?'),
        ("retrieve", {"designs": {}}, "The query is empty"),
        ("retrieve", {"designs": {"brand": "Other"}}, "The query is empty"),
        ("retrieve", {"designs": [DESIGN, {"A": None}]}, "Design 2 is empty"),
        ("retrieve", {"designs": []}, "There are no designs"),
        ("retrieve", {"designs": CATALOG.clear()}, "There are no designs"),
        ("retrieve", {"designs": {"height": np.inf}}, '"height" is inf'),
        ("retrieve", {"designs": {"A": ["A1", "A2"]}}, "Pass a list of designs"),
        ("retrieve", {"designs": {"A": {"A1": 1}}}, "Pass a list of designs"),
        ("retrieve", {"designs": DESIGN, "k": 0}, "k must be an integer of at least 1, not 0."),
        ("retrieve", {"designs": DESIGN, "k": 2.5}, "k must be an integer"),
        ("retrieve", {"designs": DESIGN, "distinct": "brnad"}, 'Did you mean "brand"?'),
        (
            "retrieve",
            {"designs": DESIGN, "where": {"height": ec.between(50, None)}},
            "no product has height = 50 or more",
        ),
        ("style", {"where": {"brnad": "Other"}}, 'where: there is no column "brnad". Did you mean "brand"?'),
        ("style", {"where": {"brand": "Planetd"}}, 'no product has brand = "Planetd". Did you mean "Planted"?'),
        ("style", {"where": {"brand": "Other", "height": -1}}, "no product has brand = Other and height = -1"),
        ("style", {"where": {"brand": None}}, '"brand" has no value to match'),
        ("style", {"where": {"brand": ec.between(1, 2)}}, "not a column of numbers"),
        ("style", {"where": "Nokia"}, "must map columns to values"),
        ("style", {"word": "valense"}, 'Did you mean "valence"?'),
        ("style", {"word": "plain"}, 'Every product has the same mean rating on "plain"'),
        ("style", {"examples": ["phone 1", "fone 22"]}, 'no product "fone 22" in "id". Did you mean "phone 22"?'),
        ("style", {"examples": CATALOG[:3]}, "Pass the table's column of ids"),
        ("style", {"word": "valence", "within": "brnad"}, 'Did you mean "brand"?'),
        ("style", {"word": "valence", "examples": ["phone 1"]}, "mutually exclusive"),
        ("cell", {"id": "fone 9"}, 'Did you mean "phone 9"?'),
    ],
)
def test_invalid_queries_are_refused(base, call, arguments, message):
    with pytest.raises(ec.InputError) as exc_info:
        getattr(base, call)(**arguments)
    assert message in str(exc_info.value)


def test_an_unknown_level_is_used_with_one_warning_at_the_users_line(base):
    with pytest.warns(ec.InputWarning, match='no level "A1x" .the closest is "A1"') as caught:
        base.retrieve([{"A": "A1x"}] * 3)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_style_with_no_critical_feature_says_so(base):
    assert "No critical feature: no gap is both large and significant" in repr(base.style(examples=CATALOG["id"][::2]))
    assert "too few products to test" in repr(ec.CaseBase(CATALOG[:8]).style(examples=["phone 1", "phone 2"]))
