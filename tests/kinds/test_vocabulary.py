"""Styles search a whole vocabulary, and correct their tests for it."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import emocell as ec
from tests.kinds.catalogs import make_titles


@pytest.fixture(scope="module")
def catalog():
    """15 of the 20 products of the brand "Small" have a word that is far from the 128 most frequent."""
    rows = np.arange(5000)
    titles = make_titles(len(rows), 300, word_count=12) + pl.Series(
        np.where(rows % 250 + rows // 3750 == 0, " kurti", "")
    )
    brands = np.where(rows % 250 == 0, "Small", np.where(rows % 2, "Odd", "Even"))
    return pl.DataFrame({"id": rows, "brand": brands, "title": titles})


@pytest.mark.slow
def test_rare_word_is_critical_in_memory_in_a_set_and_in_partitions(catalog, tmp_path):
    base = ec.CaseBase(catalog, labels="brand", kinds={"title": "text"})
    style = base.style(where={"brand": "Small"})
    assert (style.features[0].level, style.features[0].in_style) == ("kurti", 0.75)
    assert style.features[0].bins.feature.search_size == 301
    assert style.membership({"title": "w0 kurti"}) > 0.5 > style.membership({"title": "w0 w1"})
    assert base.members(style).head(5)["reasons"].str.contains("kurti").all()
    assert base.stability(style).shares["title: kurti"] > 0.9

    for index, frame in enumerate(catalog.iter_slices(2000)):
        frame.write_parquet(tmp_path / f"part{index}.parquet")
    for other in (base.extract_styles("brand")["Small"], ec.dask.style(tmp_path, base=base, where={"brand": "Small"})):
        assert other.to_polars().equals(style.to_polars())


@pytest.mark.parametrize("draw_count", [30, pytest.param(600, marks=pytest.mark.slow)])
def test_random_styles_have_false_discoveries_in_5_percent_with_10000_words(draw_count):
    titles = make_titles(6000, 11_000, word_count=30)
    assert titles.str.split(" ").explode().n_unique() > 10_000
    base = ec.CaseBase(titles.to_frame().with_row_index("id"), kinds={"title": "text"})
    rng = np.random.default_rng(0)
    sizes = np.resize([5, 10, 20, 50, 200], draw_count)
    false_count = sum(bool(base.style(examples=rng.choice(len(base), size, False)).features) for size in sizes)
    assert binomtest(false_count, draw_count, 0.05, "greater").pvalue > 0.05
