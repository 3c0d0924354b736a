"""A pickled result gives the same answers, and contains no respondents and no rows that it does not show."""

import io
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.data.encoded import EncodedFeatures
from emocell.data.ratings import Ratings
from emocell.style.members import compute_mean_example_membership, tabulate_members

STUDY = ec.datasets.simulate(300)
CATALOG = STUDY.catalog.with_columns(
    id=pl.format("sku-{}", "id"),
    supplier=pl.format("supplier-{}", pl.col("id") % 7),
    size=pl.when(pl.col("id") % 11 > 0).then((pl.col("brand") == "Planted") + pl.col("id") / 400),
)
RATINGS = STUDY.ratings.with_columns(
    id=pl.format("sku-{}", "id"), respondent=pl.format("person{}@example.org", "respondent")
)
PLANTED = {"brand": "Planted"}


def build_base(catalog=CATALOG, ratings=RATINGS):
    return ec.CaseBase(catalog, ratings, labels=["brand", "supplier"])


def round_trip(result):
    return pickle.loads(pickle.dumps(result))


def list_pickled_objects(result):
    objects = []

    class RecordingPickler(pickle.Pickler):
        def persistent_id(self, value):
            objects.append(value)

    RecordingPickler(io.BytesIO()).dump(result)
    return objects


@pytest.fixture(scope="module")
def base():
    return build_base()


@pytest.fixture(
    scope="module",
    params=[
        lambda base: base.style(where=PLANTED, within="supplier"),
        lambda base: base.style(word="valence"),
        lambda base: base.style(),
        lambda base: base.discover(2)[1],
    ],
    ids=["filter", "word", "prototype", "discovered"],
)
def style(request, base):
    return request.param(base)


def test_style_and_stability_contain_no_rows_labels_or_ratings(base, style):
    for result in (style, base.stability(style, samples=2)):
        objects = list_pickled_objects(result)
        assert not [value for value in objects if isinstance(value, pl.DataFrame | EncodedFeatures | Ratings)]
        payload = pickle.dumps(result)
        assert b"@example.org" not in payload
        assert b"supplier-" not in payload
        assert payload.count(b"sku-") == len(style.typical)


def test_discovered_styles_contain_only_their_typical_ids(base):
    styles = base.discover(2)
    payload = pickle.dumps(styles)
    assert b"@example.org" not in payload
    assert b"supplier-" not in payload
    assert payload.count(b"sku-") == sum(len(style.typical) for style in styles)
    assert repr(pickle.loads(payload)) == repr(styles)


def test_members_contain_ids_and_labels_but_no_features_or_ratings(base, style):
    members = base.members(style)
    objects = list_pickled_objects(members)
    assert not [value for value in objects if isinstance(value, EncodedFeatures | Ratings)]
    assert [value.columns for value in objects if isinstance(value, pl.DataFrame)] == [["id", "brand", "supplier"]]
    assert b"@example.org" not in pickle.dumps(members)


def test_unpickled_members_give_the_same_table(base, style):
    expected = base.members(style)
    actual = round_trip(round_trip(expected))
    assert_array_equal(actual.ids, expected.ids)
    assert_frame_equal(actual.to_polars(), expected.to_polars(), check_exact=True)
    assert_frame_equal(tabulate_members(actual, np.array([7, 2])), expected.to_polars()[[7, 2]], check_exact=True)
    assert repr(actual) == repr(expected)


def test_unpickled_style_gives_the_same_memberships(base, style):
    unpickled = round_trip(round_trip(style))
    cases = get_state(base).cases
    assert repr(unpickled) == repr(style)
    assert_array_equal(unpickled.membership(CATALOG), style.membership(CATALOG))
    assert compute_mean_example_membership(unpickled, cases) == compute_mean_example_membership(style, cases)
    assert_frame_equal(base.members(unpickled).to_polars(), base.members(style).to_polars(), check_exact=True)


def test_unpickled_style_is_out_of_fold_only_for_unchanged_training_cases(base):
    style = base.style(where=PLANTED)
    is_edited = pl.int_range(pl.len()) < 50
    other_catalog = CATALOG.reverse()[20:].with_columns(size=pl.when(is_edited).then(9.0).otherwise("size"))
    other_base = build_base(other_catalog, None)

    actual = other_base.members(round_trip(style))
    assert_frame_equal(actual.to_polars(), other_base.members(style).to_polars(), check_exact=True)
    is_full_fit = actual.membership == style.membership(other_catalog)[actual.rows]
    assert_array_equal(is_full_fit, actual.rows < 50)
