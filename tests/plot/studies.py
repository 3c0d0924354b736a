"""Simulated studies for the tests of plots and reports."""

import polars as pl

import emocell as ec

# Names that HTML, mathtext, Rich or a legend would interpret, and one that the default font lacks.
SPECIAL_NAMES = ["<script>alert(1)</script>", "$x^2$", "[bold]", "_under", r"$\broken{$", "優雅"]


def build_rated_study(product_count=78, **simulation_options):
    """Return a rated base and its planted style."""
    study = ec.datasets.simulate(product_count, **simulation_options)
    base = ec.CaseBase(study.catalog, study.ratings, labels=["brand"])
    return base, base.style(where={"brand": "Planted"})


def simulate_tables_with_name(name):
    """Return a catalog and ratings in which a typical product, the brand, a feature, a level and a scale use `name`."""
    study = ec.datasets.simulate(40, features=4)
    _, style = build_rated_study(40, features=4)
    ids = pl.col("id").replace_strict({style.typical[0]: name}, default="p" + pl.col("id").cast(pl.String))
    catalog = study.catalog.with_columns(ids, pl.col("brand").replace("Planted", name), pl.col("B").replace("B3", name))
    return catalog.rename({"B": f"{name}B"}), study.ratings.with_columns(ids).rename({"valence": name})
