"""Simulated catalogs with missing values, ties, numbers, tags, skew and high-cardinality features."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from hypothesis import strategies as st

import emocell as ec

COLUMN_GENERATORS = {
    "flag": lambda rng, size: rng.random(size) < 0.3,
    "shape": lambda rng, size: rng.choice(["bar", "flip", "slide", "brick"], size, p=[0.7, 0.2, 0.05, 0.05]),
    "maker": lambda rng, size: np.char.add("m", rng.integers(700, size=size).astype(str)),
    "wheels": lambda rng, size: rng.choice([0, 2, 3, 4], size, p=[0.8, 0.1, 0.05, 0.05]),
    "height": lambda rng, size: rng.lognormal(size=size).round(1),
    "weight": lambda rng, size: rng.normal(1e4, 30, size),
    "price": lambda rng, size: rng.pareto(1, size),
    "same": lambda rng, size: np.ones(size),
    "uses": lambda rng, size: rng.choice(["home", "work", "home, work", "toy, home", "work, toy", "toy"], size),
}
KINDS = {"maker": "category", "uses": "tags"}


def make_messy_catalog(row_count, seed=0, names=tuple(COLUMN_GENERATORS), missing_fraction=0.1, copies=1):
    """Return an id and the columns `names`, with a `missing_fraction` of nulls and `copies` of each row.

    The first row is complete, so no column is entirely missing.
    """
    rng = np.random.default_rng(seed)
    distinct_count = math.ceil(row_count / copies)
    columns = [pl.Series(name, COLUMN_GENERATORS[name](rng, distinct_count)) for name in names]
    for column in columns:
        column.scatter(np.flatnonzero(rng.random(distinct_count - 1) < missing_fraction) + 1, None)
    row_indices = np.r_[0, rng.permutation(row_count - 1) + 1] % distinct_count
    return pl.DataFrame(columns)[row_indices].with_row_index("id")


def make_ratings(catalog, seed=0):
    """Return ratings on two scales that depend nonlinearly on every column."""
    rng = np.random.default_rng(seed)
    ratings = rng.normal(scale=0.1, size=(len(catalog), 2))
    for column in catalog.drop("id"):
        ranks = column.rank("dense").fill_null(0).to_numpy()
        ratings += np.sin(ranks[:, None] / ranks.max() * rng.uniform(2, 6, 2))
    return pl.DataFrame({"id": catalog["id"], "warm": ratings[:, 0], "bold": ratings[:, 1]})


def build_base_quietly(catalog, *args, **options):
    """Build a case base with the `KINDS` of a messy catalog, ignoring input warnings."""
    kinds = {name: kind for name, kind in KINDS.items() if name in catalog.columns}
    with warnings.catch_warnings(action="ignore", category=ec.InputWarning):
        return ec.CaseBase(catalog, *args, kinds=kinds, **options)


@dataclass
class SearchExample:
    catalog: pl.DataFrame
    base: ec.CaseBase
    queries: pl.DataFrame


@st.composite
def searches(draw, sizes=(1, 2, 7, 60, 900, 5000)):
    """Generate a `SearchExample` with a messy catalog of one of `sizes`, rated or not, and partial queries."""
    names = draw(st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, unique=True))
    seed = draw(st.integers(0, 1000))
    missing_fraction = draw(st.sampled_from([0, 0.3]))
    row_count = draw(st.sampled_from(sizes))
    catalog = make_messy_catalog(row_count, seed, names, missing_fraction, copies=draw(st.sampled_from([1, 1, 40])))
    base = build_base_quietly(catalog, make_ratings(catalog) if draw(st.booleans()) else None)
    query_count = draw(st.sampled_from([1, 3, 70]))
    queries = make_messy_catalog(query_count, seed + draw(st.integers(0, 1)), names, 0.3).drop("id")
    return SearchExample(catalog, base, queries.filter(~pl.all_horizontal(pl.all().is_null())))


def make_variant_catalog(n_models=300, seed=0):
    """Return several variants of each model, which differ only in colour.

    The brand "Nova" is associated with the shape "slide", and with "era" only through the confounder "year".
    """
    rng = np.random.default_rng(seed)
    year = rng.integers(2000, 2010, n_models)
    brand = np.where(rng.random(n_models) < (2010 - year) / 25, "Nova", rng.choice(["Orb", "Pike", "Quill"], n_models))
    is_forced_slide = (brand == "Nova") & (rng.random(n_models) < 0.6)
    models = pl.DataFrame(
        {
            "brand": brand,
            "model": [f"model {index}" for index in range(n_models)],
            "year": year,
            "era": np.where(year < 2005, "early", "late"),
            "shape": np.where(is_forced_slide, "slide", COLUMN_GENERATORS["shape"](rng, n_models)),
            "height": rng.normal(100 + 6 * (brand == "Orb"), 8).round(),
            **{f"part{index}": rng.choice(list("abcdef"[: index + 2]), n_models) for index in range(5)},
        }
    )
    variants = models[np.repeat(np.arange(n_models), rng.geometric(0.15, n_models))]
    return variants.with_columns(colour=rng.choice(["red", "grey", "black"], len(variants)))
