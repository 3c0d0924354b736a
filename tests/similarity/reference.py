"""Reference implementations of the similarity formulas, from the raw catalog and the public points and weights.

A local measure maps query values, case values and all non-missing values of the feature to a matrix of μ.
"""

import numpy as np
from numpy.testing import assert_array_equal
from scipy.stats import norm


def compute_gower_similarity(query_values, case_values, all_values):
    if all_values.dtype.kind != "f" or np.ptp(all_values) == 0:
        return (query_values[:, None] == case_values).astype(float)
    return np.maximum(0, 1 - np.abs(query_values[:, None] - case_values) / np.ptp(all_values))


def make_cell_measure(level_points, axis_scale):
    """Return the local measure of a rated feature. `level_points` has that feature's rows of `base.points`."""
    levels = level_points["level"].to_numpy()
    coordinates = level_points.drop("feature", "level").to_numpy() * axis_scale

    def get_points(values):
        if values.dtype.kind == "f":
            return np.stack([np.interp(values, levels.astype(float), axis) for axis in coordinates.T], axis=1)
        point_by_level = dict(zip(levels, coordinates, strict=True))
        return np.array([point_by_level.get(str(value), np.zeros_like(axis_scale)) for value in values])

    def compute_squared_distances(a, b):
        return ((get_points(a)[:, None] - get_points(b)) ** 2).sum(axis=2)

    def compute_cell_similarity(query_values, case_values, all_values):
        if all_values.dtype.kind == "f":
            delta = np.abs(query_values[:, None] - case_values) / (np.sqrt(2) * all_values.std())
        else:
            delta = query_values[:, None] != case_values
        squared_effect_size = compute_squared_distances(all_values, all_values).mean()
        squared_distances = compute_squared_distances(query_values, case_values)
        return 2 * norm.cdf(-np.sqrt(squared_distances / squared_effect_size + delta**2 / 4))

    return compute_cell_similarity


def compute_similarity(queries, catalog, weights, local_measures=None):
    """Return the weighted mean of μ over each query's features. `local_measures` maps names to non-Gower measures."""
    weighted_sums = np.zeros((len(queries), len(catalog)))
    total_weights = np.zeros((len(queries), 1))
    for name, weight in weights.items():
        if name not in queries.columns:
            continue
        dtype = float if catalog[name].dtype.is_numeric() else object
        query_values = queries[name].drop_nulls().to_numpy().astype(dtype)
        case_values = catalog[name].drop_nulls().to_numpy().astype(dtype)
        local_measure = (local_measures or {}).get(name, compute_gower_similarity)
        present_similarities = local_measure(query_values, case_values, case_values)

        # A missing case value scores the mean over the non-missing ones.
        similarities = np.repeat(present_similarities.mean(axis=1, keepdims=True), len(catalog), axis=1)
        similarities[:, catalog[name].is_not_null().to_numpy()] = present_similarities
        is_specified = queries[name].is_not_null().to_numpy()
        weighted_sums[is_specified] += weight * similarities
        total_weights[is_specified] += weight
    return weighted_sums / total_weights


def assert_retrieve_matches_sort(base, queries, k, ids=None, eligible=None, **options):
    """Assert that `retrieve` equals a stable sort of `similarity`, over the cases in the mask `eligible`."""
    similarities = base.similarity(queries)
    rows = np.arange(len(base)) if eligible is None else np.flatnonzero(eligible)
    expected_rows = rows[np.argsort(-similarities[:, rows], axis=1, kind="stable")[:, :k]]

    matches = base.retrieve(queries, k, **options)

    assert_array_equal(matches.ids, expected_rows if ids is None else np.asarray(ids)[expected_rows])
    assert_array_equal(matches.similarity, np.take_along_axis(similarities, expected_rows, axis=1))
