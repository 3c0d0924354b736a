"""Partitions and queries are parsed as the base's catalog was, whatever values one partition happens to contain."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state
from tests.dask.helpers import assert_matches_equal, assert_styles_equal, write_partitions

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

NOVA = {"brand": "Nova"}
# Only the first partition, of 40 rows, shows the decimal mark and the order of day and month.
CATALOG = pl.DataFrame(
    {
        "id": range(120),
        "brand": ["Nova", "Orb"] * 60,
        "weight": ["1,5", "2,5"] * 20 + ["1,250", "2,750"] * 39 + ["heavy", "2,750"],
        "launched": ["13/01/2020", "25/06/2020"] * 20 + ["02/01/2020", "03/06/2020"] * 40,
        "shape": ["bar", "flip", "slide"] * 39 + ["N/A", "bar", "flip"],
    }
)


def assert_directory_equals_base(directory, base, expected_base, designs):
    style = ec.dask.style(directory, base=base, where=NOVA)
    assert_styles_equal(style, expected_base.style(where=NOVA), designs)
    matches = ec.dask.retrieve(directory, designs, 120, base=base)
    assert_matches_equal(matches, expected_base.retrieve(designs, 120))
    encoded = get_state(expected_base).cases.encoded
    scores = ec.dask.membership(directory, style).compute()
    np.testing.assert_allclose(scores["membership"], style.model.predict(encoded.recode(style.schema)))


def test_partitions_and_queries_use_the_inferred_formats(tmp_path):
    directory = write_partitions(CATALOG, tmp_path, [40, 118])
    expected_base = ec.CaseBase(CATALOG, labels="brand")
    base = ec.dask.fit(directory, labels="brand")
    assert_directory_equals_base(directory, base, expected_base, CATALOG[-3:])

    query = pl.DataFrame({"weight": ["1,250"], "launched": ["02/01/2020"]})
    matches = ec.dask.retrieve(directory, query, 1, base=base)
    assert (matches.ids.item(), matches.similarity.item()) == (40, 1)


def test_word_among_numbers_is_reported_with_its_row_in_the_catalog(tmp_path):
    directory = write_partitions(CATALOG, tmp_path, [40, 118])
    base = ec.CaseBase(CATALOG[:40], labels="brand")
    with pytest.warns(ec.InputWarning, match=r'(?i)row 119\b.*"heavy"|"heavy".*row 119\b'):
        assert ec.dask.style(directory, base=base, where=NOVA).compared == 120


def test_partitions_use_the_catalog_options(tmp_path):
    catalog = CATALOG[40:]
    directory = write_partitions(catalog, tmp_path, [30])
    options = {"labels": "brand", "catalog_options": {"decimal": ",", "day_first": True, "text": ["shape"]}}
    base = ec.dask.fit(directory, **options)
    assert_directory_equals_base(directory, base, ec.CaseBase(catalog, **options), catalog[-3:])
    assert base.style(where=NOVA).average_case["weight"] == 1.25


def test_text_columns_from_read_catalog_stay_text(tmp_path):
    columns = {
        "id": [f"{index:03}" for index in range(120)],
        "code": ["1", "2"] * 60,
        "region": ["NA", "EU", "AS"] * 40,
    }
    catalog = ec.read_catalog(CATALOG[["brand"]].hstack(pl.DataFrame(columns)), text=list(columns))
    directory = write_partitions(catalog, tmp_path, [40])
    expected_base = ec.CaseBase(catalog, labels="brand")
    base = ec.dask.fit(directory, labels="brand")
    assert_frame_equal(base.to_polars(), expected_base.to_polars())
    assert base.style(where=NOVA).average_case == {"code": "1"}
    assert_directory_equals_base(directory, base, expected_base, catalog[:3])


def test_fit_finds_rated_products_with_the_survey_options(tmp_path):
    directory = write_partitions(CATALOG, tmp_path, [40])
    ratings = pl.DataFrame({"seat": range(20), "stimulus": range(100, 120), "warm": [1, 5] * 10})
    survey_options = {"product": "stimulus", "scales": ["warm"]}
    cases = get_state(ec.dask.fit(directory, ratings, sample=30, labels="brand", survey_options=survey_options)).cases
    assert cases.get_ids(cases.ratings.means.rows).tolist() == list(range(100, 120))


@pytest.mark.parametrize("sample", [30, 200])
def test_ratings_join_to_serial_ids_only_if_they_start_at_zero(tmp_path, sample):
    directory = write_partitions(CATALOG.drop("id"), tmp_path, [40])
    ratings = pl.DataFrame({"id": range(20), "warm": [1, 5] * 10})
    assert len(get_state(ec.dask.fit(directory, ratings, sample=sample)).cases.ratings.means.rows) == 20
    with pytest.raises(ec.InputError, match="from 0 or from 1"):
        ec.dask.fit(directory, ratings.with_columns(pl.col("id") + 1), sample=sample)
