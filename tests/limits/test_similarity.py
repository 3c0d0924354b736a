"""The limits of similarity tables, matrices, retrieval and the dense kernels."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from emocell.similarity import search
from tests.limits.guard import assert_refused_quickly


def make_level_catalog(level_count):
    return pl.DataFrame({"maker": [f"m{index:04}" for index in range(level_count)] * 2})


def make_number_catalog(row_count):
    return pl.DataFrame({"size": np.arange(row_count) / 2})


def test_custom_measure_with_2000_levels():
    catalog = make_level_catalog(2_000)
    base = ec.CaseBase(catalog, kinds={"maker": "category"}, measures={"maker": catalog["maker"][:2_000].to_list()})
    assert_allclose(base.similarity({"maker": "m0000"})[0, :2_000], np.linspace(1, 0, 2_000), atol=1e-9)


def test_custom_measure_with_2001_levels_is_refused():
    catalog = make_level_catalog(2_001)
    options = {"kinds": {"maker": "category"}, "measures": {"maker": catalog["maker"][:2_001].to_list()}}
    assert_refused_quickly(lambda: ec.CaseBase(catalog, **options), "2,001 levels.*limited to 2,000")


def test_measure_table_with_2000_levels():
    table = ec.CaseBase(make_level_catalog(2_000), kinds={"maker": "category"}).measure("maker")
    assert_array_equal(table.drop("maker").to_numpy(), np.eye(2_000))


def test_measure_table_with_2001_levels_is_refused():
    base = ec.CaseBase(make_level_catalog(2_001), kinds={"maker": "category"})
    assert_refused_quickly(lambda: base.measure("maker"), "2,001 levels.*limited to 2,000")


def test_similarity_matrix_at_lowered_limit(monkeypatch):
    monkeypatch.setattr(search, "MAX_MATRIX_ENTRIES", 200 * 1_000)  # the real limit needs 8 GB
    catalog = make_number_catalog(1_000)
    base = ec.CaseBase(catalog)
    expected = 1 - np.abs(np.arange(200)[:, None] - np.arange(1_000)) / 999
    assert_allclose(base.similarity(catalog[:200]), expected, atol=1e-9)
    assert_refused_quickly(lambda: base.similarity(catalog[:201]), "retrieve_above")


def test_similarity_matrix_over_a_billion_entries_is_refused():
    catalog = make_number_catalog(40_000)
    base = ec.CaseBase(catalog)
    assert_refused_quickly(lambda: base.similarity(catalog[:25_001]), "limit is 1,000,000,000.*retrieve_above")
    assert_refused_quickly(lambda: base.similarity(catalog, catalog[:25_001]), "limit is 1,000,000,000")


def test_matches_at_lowered_limit(monkeypatch):
    monkeypatch.setattr(search, "MAX_MATCHES", 200 * 500)  # the real limit needs over 4 GB
    catalog = make_number_catalog(1_000)
    base = ec.CaseBase(catalog)
    distances = np.sort(np.abs(np.arange(200)[:, None] - np.arange(1_000)))[:, :500]
    assert_allclose(base.retrieve(catalog[:200], 500).similarity, 1 - distances / 999, atol=1e-9)
    assert_refused_quickly(lambda: base.retrieve(catalog[:200], 501), "retrieve_above")


def test_over_200_million_matches_are_refused():
    catalog = make_number_catalog(20_000)
    base = ec.CaseBase(catalog)
    assert_refused_quickly(lambda: base.retrieve(catalog, 10_001), "limit of 200,000,000.*retrieve_above")


def test_dense_kernels_at_maximum_magnitude():
    points = np.array([[1e150, -1e150], [-1e150, 1e150]])
    assert ec.kernels.pseudodistances(points, points)[0, 1] == pytest.approx(np.sqrt(8) * 1e150)
    assert_allclose(ec.kernels.gaussian_logpdf(points, [0, 0], np.eye(2)), -1e300)
    assert_array_equal(ec.kernels.fnn_similarity(points[:, None], points[:, None], 1, 1), np.eye(2))


def test_dense_kernels_refuse_larger_magnitude():
    points = np.array([[0, np.nextafter(1e150, np.inf)]])
    assert_refused_quickly(lambda: ec.kernels.pseudodistances(points, points), r"A\[0, 1\].*1e\+150")
    assert_refused_quickly(lambda: ec.kernels.gaussian_logpdf(points, [0, 0], np.eye(2)), r"X\[0, 1\].*1e\+150")
    assert_refused_quickly(lambda: ec.kernels.fnn_similarity([points], [points], 1, 1), r"A\[0, 0, 1\].*1e\+150")


def test_over_200_million_edges_are_refused():
    base = ec.CaseBase(make_number_catalog(30_000))
    assert_refused_quickly(lambda: base.build_neighbor_graph(6_667), "200,000,000 edges")


def test_over_100_million_duplicate_pairs_are_refused():
    base = ec.CaseBase(make_number_catalog(30_000))
    assert_refused_quickly(lambda: base.find_duplicates(0.1), "100,000,000 pairs.*threshold=")
