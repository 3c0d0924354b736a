"""Simulated rated catalogs that an additive model cannot fit."""

import numpy as np
import polars as pl

import emocell as ec


def simulate_rated_catalog(row_count, *, level_count=3, noise_sd=0.3, seed=0):
    """Return five categories and a number, with a rating `y` that has an interaction and a nonlinear effect."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(level_count, size=(5, row_count))
    size = rng.uniform(0, 10, row_count)
    effects = np.sin(codes * 2.0)
    y = effects[0] + effects[1] + 1.5 * effects[0] * effects[1] + np.sin(size / 2) + rng.normal(0, noise_sd, row_count)
    categories = {f"f{index}": [f"l{code}" for code in column] for index, column in enumerate(codes)}
    return pl.DataFrame(categories | {"size": size, "y": y})


def build_rated_base(catalog, **options):
    return ec.CaseBase(catalog, axes=["y"], features=catalog.drop("y").columns, **options)
