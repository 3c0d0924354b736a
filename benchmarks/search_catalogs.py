"""Simulated catalogs for the search benchmarks, and their embeddings for Euclidean indexes."""

import numpy as np
import polars as pl
from numpy.testing import assert_array_equal
from scipy.special import ndtri

import emocell as ec

K = 10
FEATURE_COUNT = 18
RATED_COUNT = 1_000


def simulate_features(kind, row_count, seed=0):
    """Return a frame of 18 features. Every `seed` draws its rows from the same distribution.

    - "uniform": 4 independent, equally likely levels.
    - "skewed": 2 to 7 independent levels, with Dirichlet(1) probabilities.
    - "correlated": the same marginals, with a Gaussian copula of 4 factors.
    - "numbers": normal numbers with those 4 factors, which explain about 90% of the variance.
    """
    parameter_rng = np.random.default_rng(0)
    loadings = parameter_rng.normal(size=(FEATURE_COUNT, 4))
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    probabilities = [parameter_rng.dirichlet(np.ones(count)) for count in parameter_rng.integers(2, 8, FEATURE_COUNT)]
    rng = np.random.default_rng(seed + 1)
    factors = rng.standard_normal((4, row_count), np.float32)
    communality = {"correlated": 0.6, "numbers": 0.9}.get(kind, 0.0)

    columns = {}
    for index in range(FEATURE_COUNT):
        noise = rng.standard_normal(row_count, np.float32)
        values = np.sqrt(communality) * loadings[index] @ factors + np.sqrt(1 - communality) * noise
        if kind != "numbers":
            level_probabilities = np.full(4, 0.25) if kind == "uniform" else probabilities[index]
            codes = np.searchsorted(ndtri(np.cumsum(level_probabilities)[:-1]), values)
            values = pl.Series([f"level {code}" for code in range(len(level_probabilities))]).gather(codes)
        columns[f"feature {index}"] = values
    return pl.DataFrame(columns)


def simulate_ratings(features):
    """Rate the first rows on two additive scales. The features' effect sizes are log-normal."""
    rng = np.random.default_rng(0)
    means = np.zeros((RATED_COUNT, 2))
    for column in features[:RATED_COUNT]:
        if column.dtype == pl.String:
            codes = column.rank("dense").to_numpy()
            effects = rng.normal(size=(codes.max() + 1, 2))[codes]
        else:
            effects = column.to_numpy()[:, None] * rng.normal(size=2)
        means += rng.lognormal(sigma=0.75) * effects
    means += rng.normal(scale=0.3 * means.std(), size=means.shape)
    return pl.DataFrame(means, ["valence", "arousal"]).with_row_index("id")


def build_base(features, *, is_rated, n_jobs=None):
    return ec.CaseBase(features.with_row_index("id"), simulate_ratings(features) if is_rated else None, n_jobs=n_jobs)


def retrieve_individually(base, designs):
    return np.array([base.retrieve(design, K).ids for design in designs])


def assert_exact_top_k(base, queries, ids, first_id=1, k=K):
    """Assert that the first rows of `ids` equal a stable sort of the similarities of `queries`."""
    expected_rows = np.argsort(-base.similarity(queries), axis=1, kind="stable")[:, :k]
    assert_array_equal(np.atleast_2d(ids)[: len(queries)] - first_id, expected_rows)


def embed_features(base, features, frame):
    """Return the float32 points of `frame` that a Euclidean index searches. `features` is the base's catalog.

    A rated level is its point in the emotion space, which has the fewest coordinates that could stand for it. An
    unrated level is one-hot, and a number is divided by its range. A missing value gets the mean.
    """
    points = None if base.points is None else base.points.to_polars()
    blocks = []
    for name in base.features:
        column, reference = frame[name], features[name]
        if column.dtype.is_numeric():
            scaled = (column.fill_null(reference.mean()) - reference.min()) / (reference.max() - reference.min())
            blocks.append(scaled.to_numpy()[:, None])
            continue
        if points is None:
            levels = reference.drop_nulls().unique().sort()
            coordinates = np.eye(len(levels)) / np.sqrt(2)
        else:
            levels = points.filter(feature=name)["level"]
            coordinates = points.filter(feature=name).drop("feature", "level").to_numpy()
        codes = column.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32).fill_null(len(levels))
        blocks.append(np.vstack([coordinates, coordinates.mean(axis=0)]).astype(np.float32)[codes.to_numpy()])
    return np.ascontiguousarray(np.hstack(blocks, dtype=np.float32))
