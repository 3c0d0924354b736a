"""The `only=` filter of `retain`."""

import polars as pl
import pytest

import emocell as ec
from tests.catalogs import build_base_quietly, make_messy_catalog
from tests.fixtures import build_lamp_base, decode_ratings, make_lamps

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def test_only_style_keeps_its_members_and_their_answers():
    study = ec.datasets.simulate(400)
    base = ec.CaseBase(study.catalog[:200], labels="brand")
    style = base.style(where={"brand": "Planted"})
    candidates = study.catalog[200:]
    change = base.retain(candidates, study.ratings.filter(pl.col("id") > 200), only=style, threshold=0.5)
    is_member = style.membership(candidates) >= 0.5
    assert change.kept.tolist() == candidates["id"].filter(is_member).to_list()
    assert change.left_out.tolist() == candidates["id"].filter(~is_member).to_list()
    assert set(decode_ratings(base)["id"]) == set(change.kept)
    assert "is under 0.5" in repr(change)


@pytest.mark.parametrize(("share", "where"), [(1, None), (1 / 3, {"brand": "Planted"})])
def test_default_threshold_is_the_mean_membership_of_the_examples(share, where):
    catalog = ec.datasets.simulate(600, share=share).catalog
    base = ec.CaseBase(catalog[:300], labels="brand")
    style = base.style(where=where)
    members = catalog[300:].filter(brand="Planted")
    non_members = ec.datasets.simulate(100, share=0, seed=1).catalog.with_columns(pl.col("id") + 600)
    assert 0.5 < len(base.retain(members, only=style).kept) / len(members) < 0.95
    assert len(base.retain(non_members, only=style).kept) <= 3


@pytest.mark.parametrize("threshold", [0.5, 0.7, 1])
def test_only_novel_equals_sequential_reference(threshold, monkeypatch):
    monkeypatch.setattr("emocell.cycle.admission._NOVELTY_BLOCK_SIZE", 16)
    catalog = make_messy_catalog(120, names=["flag", "shape", "wheels", "height", "uses"], missing_fraction=0, copies=2)
    base = build_base_quietly(catalog[:10])
    similarities = base.similarity(catalog, catalog)
    expected_rows = list(range(10))
    for row in range(10, 120):
        if similarities[row, expected_rows].max() < threshold:
            expected_rows.append(row)

    change = base.retain(catalog[10:], only="novel", threshold=threshold)
    assert change.kept.tolist() == expected_rows[10:]
    for row, similarity, nearest_id in change.to_polars().select("id", "similarity", "nearest").rows():
        assert similarities[row, int(nearest_id)] == similarity


def test_rejected_products_add_no_levels():
    base = build_lamp_base()
    expected = repr(base)
    change = base.retain(make_lamps(1, 1).with_columns(id=pl.lit("duplicate"), maker=pl.lit("Dara")), only="novel")
    assert change.left_out.tolist() == ["duplicate"]
    assert repr(base) == expected
