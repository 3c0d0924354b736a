import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import emocell as ec
from tests.catalogs import make_variant_catalog, searches

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def assert_matches_thresholded_matrix(base, queries, threshold, is_eligible=True, **options):
    """Compare `retrieve_above` with the entries of the similarity matrix that reach `threshold`; return the batches."""
    matrix = base.similarity(queries)
    design_indices, rows = np.nonzero((matrix >= threshold) & is_eligible)
    similarities = matrix[design_indices, rows]
    order = np.lexsort((rows, -similarities, design_indices))
    batches = list(base.retrieve_above(queries, threshold, **options))
    for name, expected in {"design": design_indices, "ids": rows, "similarity": similarities}.items():
        assert_array_equal(np.concatenate([[], *(getattr(batch, name) for batch in batches)]), expected[order])
    return batches


@given(searches(), st.sampled_from([0, 0.5, 0.75, 0.9, 1]))
def test_retrieve_above_matches_the_thresholded_similarity_matrix(search, threshold):
    assert_matches_thresholded_matrix(search.base, search.queries, threshold)


@given(searches(sizes=(60, 900)), st.integers(0, 59))
def test_threshold_is_inclusive(search, row):
    assert_matches_thresholded_matrix(search.base, search.queries, search.base.similarity(search.queries)[0, row])


def test_filtered_batches_respect_the_size_limit(monkeypatch):
    monkeypatch.setattr("emocell.cycle.retrieve.MAX_PAIRS_PER_BATCH", 512)
    catalog = make_variant_catalog()
    base = ec.CaseBase(catalog, labels="brand")
    is_eligible = (catalog["brand"] != "Nova").to_numpy()
    where = {"brand": ["Orb", "Pike", "Quill"]}
    batches = assert_matches_thresholded_matrix(base, catalog[::50], 0.4, is_eligible, where=where)
    assert max(map(len, batches)) == 512


def test_to_pandas_keeps_the_input_index():
    base = ec.CaseBase(pl.DataFrame({"shape": ["bar", "flip", "bar"]}))
    queries = pl.DataFrame({"shape": ["flip", "bar"]}).to_pandas().set_axis(["first", "second"])
    (pairs,) = base.retrieve_above(queries, 1)
    assert pairs.to_pandas()["id"].to_dict() == {"first": 1, "second": 2}


@pytest.mark.parametrize("threshold", [-0.1, 95, float("nan"), "high", True])
def test_invalid_threshold_raises_before_iteration(threshold):
    with pytest.raises(ec.InputError, match="from 0 to 1"):
        ec.CaseBase(pl.DataFrame({"shape": ["bar", "flip"]})).retrieve_above({"shape": "bar"}, threshold)
