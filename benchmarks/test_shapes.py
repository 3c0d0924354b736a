"""Retrieval and style extraction on catalogs of other shapes and sizes. emocell and the baselines both take frames."""

from functools import lru_cache

import faiss
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import emocell as ec
from benchmarks.search_catalogs import assert_exact_top_k
from benchmarks.shapes import FEATURES, SHAPES, get_base_options, make_catalog, make_ratings

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
CASE_COUNTS = [80, 10_000, 1_000_000]
FAISS_BASELINE = "faiss IndexFlatL2"


def encode_for_faiss(frame):
    """Use one coordinate per number and two per level, the fewest that could represent the similarity."""
    if frame.dtypes[0].is_float():
        return frame.to_numpy(order="c").astype(np.float32)
    hashes = frame.select(pl.all().hash()).to_numpy(order="c")
    return hashes.view(np.uint32).astype(np.float32) / 2**32


@lru_cache(1)
def make_search_problem(shape, case_count):
    """Return a catalog, its case base, queries and a faiss index."""
    catalog = make_catalog(shape, case_count)
    base = ec.CaseBase(catalog, make_ratings(catalog), **get_base_options(shape))
    query_shape = "plain" if shape in ("duplicates", "sorted") else shape
    queries = make_catalog(query_shape, 256, seed=1).select(FEATURES)
    flat_index = faiss.IndexFlatL2(encode_for_faiss(queries).shape[1])
    for chunk in catalog.select(FEATURES).iter_slices(50_000):
        flat_index.add(encode_for_faiss(chunk))
    return catalog, base, queries, flat_index


@pytest.mark.parametrize("case_count", CASE_COUNTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_retrieval(comparison, shape, case_count):
    _, base, queries, flat_index = make_search_problem(shape, case_count)
    grid = f"The top 10 for 256 queries, with ratings, beside {FAISS_BASELINE}"
    ids = comparison.measure((shape, case_count), lambda: base.retrieve(queries).ids, grid=grid)
    assert_exact_top_k(base, queries[:4], ids, first_id=0)
    comparison.measure_baseline(FAISS_BASELINE, lambda: flat_index.search(encode_for_faiss(queries), 10), target=1)


@pytest.mark.parametrize("k", [1, 1000])
def test_other_k(comparison, k):
    _, base, queries, flat_index = make_search_problem("plain", 10**6)
    ids = comparison.measure(f"The top {k:,} for 256 queries, 1M cases", lambda: base.retrieve(queries, k).ids)
    assert_exact_top_k(base, queries[:4], ids, first_id=0, k=k)
    comparison.measure_baseline(FAISS_BASELINE, lambda: flat_index.search(encode_for_faiss(queries), k), target=1)


def test_selective_filter(comparison):
    """Each call filters on another shop, so that the filter cache never hits."""
    catalog, base, queries, flat_index = make_search_problem("plain", 10**6)
    shops = iter(range(1000))
    points = flat_index.reconstruct_n()

    def search_with_faiss():
        return faiss.knn(encode_for_faiss(queries), points[(catalog["shop"] == 7).arg_true().to_numpy()], 10)

    workload = "The top 10 for 256 queries, in 0.1% of 1M cases"
    ids = comparison.measure(workload, lambda: base.retrieve(queries, where={"shop": next(shops)}).ids)
    rows = np.arange(ids[0, 0] % 1000, 10**6, 1000)
    assert_array_equal(ids[:4], rows[np.argsort(-base.similarity(queries[:4])[:, rows], kind="stable")[:, :10]])
    comparison.measure_baseline("faiss on the filtered rows", search_with_faiss, target=1)


@pytest.mark.parametrize("case_count", CASE_COUNTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_styles(comparison, shape, case_count):
    catalog = make_catalog(shape, case_count)
    sample = catalog[:: 1 + case_count // 100_001]
    sample_features = sample.select(FEATURES)
    sample_targets = (sample["brand"] == "Nova").to_numpy()

    def score_with_emocell():
        return ec.CaseBase(catalog, **get_base_options(shape)).style(where={"brand": "Nova"}).membership(catalog)

    def score_with_sklearn():
        X = (StandardScaler() if shape == "all numbers" else OneHotEncoder()).fit_transform(sample_features)
        return LogisticRegression().fit(X, sample_targets).predict_proba(X)[:, 1]

    grid = "Building, extracting a style and scoring every row, beside scikit-learn's logistic regression"
    approximation = "membership fitted on a sample" if case_count == 1_000_000 else None
    memberships = comparison.measure((shape, case_count), score_with_emocell, grid=grid, approximation=approximation)
    comparison.measure_baseline("scikit-learn", score_with_sklearn, target=1, fraction=len(sample) / case_count)
    auc = roc_auc_score(catalog["brand"] == "Nova", memberships)
    assert auc > 0.7
    if approximation:
        comparison.add_metric("AUC {:.3f}", auc)
