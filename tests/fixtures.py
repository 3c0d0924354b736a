"""Small simulated case bases that use every part of the file format, and assertions on whole bases."""

import datetime as dt

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state


def make_lamps(first=0, count=40):
    """Return a catalog of lamps. It is deterministic, because `store/format_1/lamps.emocell` holds these rows."""
    return pl.DataFrame(
        {
            "id": f"L{index}",
            "maker": ["Aurel", "Borg", "Cato"][index % 3],
            "name": f"lamp number {index}",
            "shade": ["cone", "drum", "globe"][index % 3 if index % 5 else index % 2],
            "size": ["S", "M", "L"][index // 2 % 3],
            "finish": ["matt", "satin", "gloss", None][index * 7 // 3 % 4],
            "dimmable": index % 4 == 0,
            "arms": None if index % 11 == 5 else index % 5,
            "height": 20 + index * 37 % 50 / 4,
            "rooms": ["hall", "hall, study", "study, porch", "porch"][index * 3 // 2 % 4],
            "launched": dt.date(2010, 1, 1) + dt.timedelta(days=97 * index),
        }
        for index in range(first, first + count)
    )


def make_lamp_ratings(catalog):
    return pl.DataFrame(
        {
            "respondent": f"r{rater}",
            "id": lamp["id"],
            "cosy": 1 + 3 * (lamp["shade"] == "globe") + (row + rater) % 3 + lamp["dimmable"],
            "bold": 1 + (lamp["arms"] or 0) + (row * rater) % 3,
        }
        for row, lamp in enumerate(catalog.to_dicts())
        for rater in range(3)
    )


_RATED_LEVELS = [("shade", "cone"), ("shade", "drum"), ("rooms", "hall"), ("arms", "2")]
LAMP_OPTIONS = {
    "labels": ["maker"],
    "measures": {"size": ["S", "M", "L", "XL"], "finish": {("matt", "satin"): 0.7, ("satin", "gloss"): 0.4}},
    "weights": "density",
    "feature_ratings": pl.DataFrame(
        {
            "feature": feature,
            "level": level,
            "cosy": 1 + (index + rater * rater) % (3 + index),
            "bold": 2 + (index * 2 + rater) % 4,
        }
        for index, (feature, level) in enumerate(_RATED_LEVELS)
        for rater in range(8)
    ),
    "seed": 3,
}


def build_lamp_base():
    """Return a base of 44 lamps, after two retains and one forget."""
    base = ec.CaseBase(make_lamps(), make_lamp_ratings(make_lamps()), **LAMP_OPTIONS)
    base.retain(make_lamps(40, 3), make_lamp_ratings(make_lamps(40, 3)))
    base.retain(make_lamps(43, 2))
    base.forget("L7")
    return base


def decode_cases(base):
    cases = get_state(base).cases
    return cases.decode_rows(slice(None), tuple(cases.frame.columns))


def decode_ratings(base):
    """Return the stored answers in long format, with the base's id columns, or None if there are none."""
    cases = get_state(base).cases
    ratings = cases.ratings
    if ratings is None:
        return None
    return cases.ids[ratings.rows].with_columns(
        *(
            pl.Series(axis, values, nan_to_null=True)
            for axis, values in zip(ratings.axes, ratings.values.T, strict=True)
        ),
        respondent=pl.lit(None, pl.String) if ratings.respondents is None else ratings.respondents,
        respondent_weight=ratings.weights,
    )


def assert_stored_values_equal(actual, expected):
    """Assert that two bases hold the same cases, column kinds and answers."""
    assert_frame_equal(decode_cases(actual), decode_cases(expected), check_exact=True, check_dtypes=False)
    actual_kinds, expected_kinds = (
        {name: (column.kind, column.is_date) for name, column in get_state(base).cases.schema.columns.items()}
        for base in (actual, expected)
    )
    assert actual_kinds == expected_kinds
    if decode_ratings(expected) is None:
        assert decode_ratings(actual) is None
    else:
        assert_frame_equal(decode_ratings(actual), decode_ratings(expected), check_exact=True, check_dtypes=False)


def assert_bases_equal(actual, expected, designs, where=None):
    """Assert that two bases hold the same values and give bit-identical results for `designs`."""
    assert_stored_values_equal(actual, expected)
    assert_frame_equal(actual.to_polars(), expected.to_polars(), check_exact=True)
    np.testing.assert_array_equal(actual.similarity(designs), expected.similarity(designs))
    assert_frame_equal(
        actual.retrieve(designs, 5).to_polars(), expected.retrieve(designs, 5).to_polars(), check_dtypes=False
    )
    if expected.points is not None:
        assert_frame_equal(actual.points.to_polars(), expected.points.to_polars(), check_exact=True)
    if get_state(expected).fit.rated_cases is not None:
        actual_estimate = actual.reuse(designs)
        expected_estimate = expected.reuse(designs)
        np.testing.assert_array_equal(actual_estimate.emotion, expected_estimate.emotion)
        np.testing.assert_array_equal(actual_estimate.sd, expected_estimate.sd)
    if where is not None:
        actual_style = actual.style(where=where)
        expected_style = expected.style(where=where)
        assert actual_style.to_text() == expected_style.to_text()
        np.testing.assert_array_equal(actual_style.membership(designs), expected_style.membership(designs))
