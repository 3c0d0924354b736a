"""Simulated catalogs with shapes for which the search was not tuned."""

import numpy as np
import polars as pl

SHAPES = ["plain", "3 features", "200 features", "all numbers", "50,000 levels", "30% gaps", "duplicates", "sorted"]
FEATURES = pl.col(r"^f\d+$")
LEVELS = list("abcde")
LEVEL_PERCENTAGES = [50, 25, 12, 8, 5]


def make_catalog(shape, row_count, seed=0):
    """Return features f0, f1, ..., an id, a brand that is associated with three features, and one of 1,000 shops."""
    rng = np.random.default_rng(seed)
    feature_count = {"3 features": 3, "200 features": 200}.get(shape, 18)
    is_nova = rng.random(row_count) < 0.1
    if shape == "all numbers":
        columns = [pl.Series(rng.lognormal(is_nova & (index < 3), 0.5)) for index in range(feature_count)]
    else:
        code_by_percentile = np.repeat(np.arange(len(LEVELS), dtype=np.uint8), LEVEL_PERCENTAGES)
        codes = code_by_percentile[rng.integers(100, size=(feature_count, row_count), dtype=np.uint8)]
        codes[:3, is_nova & (rng.random(row_count) < 0.6)] = 2
        dtype = pl.Categorical(pl.Categories("levels", physical=pl.UInt8))
        columns = [pl.Series(LEVELS, dtype=dtype).gather(column_codes) for column_codes in codes]
    if shape == "50,000 levels":
        columns[-2:] = [pl.Series(rng.integers(50_000, size=row_count)).cast(pl.String) for _ in range(2)]
    if shape == "30% gaps":
        columns = [column.scatter(np.flatnonzero(rng.random(row_count) < 0.3), None) for column in columns]

    catalog = pl.DataFrame({f"f{index}": column for index, column in enumerate(columns)})
    catalog = catalog.with_columns(brand=pl.Series(["Other", "Nova"]).gather(is_nova.astype(np.uint8)))
    if shape == "duplicates":
        catalog = catalog[rng.integers(max(row_count // 1000, 20), size=row_count)]
    if shape == "sorted":
        catalog = catalog.sort(catalog.columns)
    return catalog.with_row_index("id").with_columns(shop=pl.col("id") % 1000)


def make_ratings(catalog, rated_count=1000):
    """Return ratings of a sample on two scales, with effect sizes that decay geometrically over the features."""
    rng = np.random.default_rng(0)
    sample = catalog.sample(min(rated_count, len(catalog)), seed=0)
    ranks = sample.select(FEATURES.rank("min").fill_null(0)).to_numpy() / len(sample)
    effects = rng.normal(size=(ranks.shape[1], 2)) * np.geomspace(1, 0.05, ranks.shape[1])[:, None]
    ratings = ranks @ effects + rng.normal(scale=0.05, size=(len(sample), 2))
    return pl.DataFrame(ratings, ["warm", "bold"]).with_columns(sample["id"])


def get_base_options(shape):
    kinds = {"f16": "category", "f17": "category"} if shape == "50,000 levels" else None
    return {"labels": ["brand", "shop"], "kinds": kinds}
