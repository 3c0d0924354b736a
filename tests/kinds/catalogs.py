"""Simulated catalogs with text, paths, colours, vectors and tags."""

import numpy as np
import polars as pl

KINDS = {"title": "text", "tags": "tags"}
WHOLE_COLUMNS = ["title", "tags", "path", "shade", "picture"]


def make_titles(row_count, vocabulary_size, seed=0, word_count=6):
    """Draw titles whose words follow Zipf's law."""
    rng = np.random.default_rng(seed)
    probabilities = 1 / np.arange(1, vocabulary_size + 1)
    words = rng.choice(vocabulary_size, (row_count, word_count), p=probabilities / probabilities.sum())
    return pl.Series("title", words).cast(pl.List(pl.String)).list.eval("w" + pl.element()).list.join(" ")


def make_catalog(row_count, seed=0, missing_fraction=0.0):
    """The brand "Planted" has the word "sleek", the path "d0 > c1", light shades and a shifted picture."""
    rng = np.random.default_rng(seed)
    is_planted = rng.random(row_count) < 0.2
    has_style = is_planted & (rng.random(row_count) < 0.8)
    paths = [f"d{a} > c{b}" + (f" > t{c}" if c else "") for a, b, c in rng.integers(4, size=(row_count, 3))]
    colors = rng.integers(256, size=(row_count, 3))
    colors[has_style] = 200 + colors[has_style] // 5
    frame = pl.DataFrame(
        {
            "id": np.arange(row_count),
            "brand": np.where(is_planted, "Planted", "Other"),
            "title": make_titles(row_count, 300, seed) + pl.Series(np.where(has_style, " Sleek", "")),
            "tags": [", ".join(f"t{tag}" for tag in rng.choice(40, rng.integers(1, 5), False)) for _ in paths],
            "path": np.where(has_style, [f"d0 > c1 > t{leaf}" for leaf in rng.integers(1, 4, row_count)], paths),
            "shade": [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in colors],
            "picture": (rng.normal(size=(row_count, 12)) + has_style[:, None]).astype(np.float32),
            **{f"part{index}": rng.choice(list("abcd"), row_count) for index in range(6)},
            "size": rng.normal(size=row_count),
        }
    )
    return frame.with_columns(
        pl.when(pl.Series(rng.random(row_count) >= missing_fraction)).then(name) for name in WHOLE_COLUMNS
    )
