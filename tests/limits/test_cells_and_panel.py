import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.cells.phrases import MAX_NESTING_DEPTH, parse_phrase
from emocell.emotion.panel import MAX_RELATION_ENTRIES
from tests.limits.guard import assert_refused_quickly

MAX_PRODUCTS = int(np.sqrt(MAX_RELATION_ENTRIES))


def make_panel(product_count):
    """Two respondents, who accept the even products and reject the odd ones."""
    ids = np.tile(np.arange(product_count), 2)
    return ec.Panel(pl.DataFrame({"respondent": np.repeat(["a", "b"], product_count), "id": ids, "soft": 1 - ids % 2}))


@pytest.mark.slow
def test_relation_under_the_size_limit():
    values = make_panel(MAX_PRODUCTS).relation("product", "product", via="word").values
    assert values.shape == (MAX_PRODUCTS, MAX_PRODUCTS)
    assert (values[::2, ::2] == 1).all()
    assert (values[::2, 1::2] == 0).all()


def test_relation_over_the_size_limit():
    panel = make_panel(MAX_PRODUCTS + 1)
    assert_refused_quickly(lambda: panel.relation("product", "product", via="word"), "50,000,000 pairs")


def test_phrase_at_the_nesting_limit():
    phrase = parse_phrase("not " * MAX_NESTING_DEPTH + "calm", ["calm"])
    assert phrase.evaluate(lambda word, is_low: np.array([0.25])).tolist() == [0.25]


def test_phrase_over_the_nesting_limit():
    assert_refused_quickly(lambda: parse_phrase("not " * (MAX_NESTING_DEPTH + 1) + "calm", ["calm"]), "40 levels")
