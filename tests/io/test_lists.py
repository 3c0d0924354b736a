"""Lists in cells. All inputs are simulated."""

import json

import numpy as np
import polars as pl
import pytest

import emocell as ec

pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")

LISTS = [["matte", "oak (red, white)"], ["oak (red, white)", "matte"], ["gloss", "matte"], ["matte"], ["gloss"], None]
SERIALIZERS = [json.dumps, repr, lambda tags: str(np.array(tags)), ", ".join, ";".join, " | ".join, "、".join]


def serialize_lists(serialize):
    return [tags and serialize(tags) for tags in LISTS]


@pytest.mark.parametrize("serialize", SERIALIZERS)
def test_every_notation_gives_the_same_lists(serialize):
    frame = ec.read_catalog({"finish": serialize_lists(serialize)})
    assert frame["finish"].to_list() == LISTS
    assert ec.read_catalog(frame[3:5]).equals(frame[3:5])


@pytest.mark.parametrize("serialize", [json.dumps, ";".join])
def test_saved_separator_applies_to_batches_queries_and_partitions(tmp_path, serialize):
    catalog = pl.DataFrame({"id": range(6), "finish": serialize_lists(serialize)})
    ec.CaseBase(catalog).save(tmp_path / "base.emocell")
    base = ec.CaseBase.open(tmp_path / "base.emocell")
    base.retain({"id": 6, "finish": serialize(["oak (red, white)", "gloss"])})
    matches = base.retrieve(
        {"finish": serialize(["gloss", "oak (red, white)"])}, 3, where={"finish": "oak (red, white)"}
    )
    assert (matches.ids.tolist(), matches.similarity[0]) == ([6, 0, 1], 1)

    catalog.write_parquet(tmp_path / "catalog.parquet")
    matches = ec.dask.retrieve(tmp_path / "catalog.parquet", {"finish": ["matte", "gloss"]}, 1, base=base)
    assert (matches.ids.item(), matches.similarity.item()) == (2, 1)


def test_filter_finds_a_tag_among_hundreds():
    rng = np.random.default_rng(0)
    lists = [[f"tag {index}" for index in rng.choice(400, rng.integers(1, 6), replace=False)] for _ in range(500)]
    base = ec.CaseBase({"tags": list(map("|".join, lists)), "legs": [3, 4] * 250})
    expected = [index for index, tags in enumerate(lists) if "tag 7" in tags]
    assert sorted(base.retrieve({"legs": 3}, 500, where={"tags": "tag 7"}).ids.tolist()) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["Lyon, France", "Turin, Italy", "Ghent, Belgium"],
        [f"Surname{index % 30}, Name{index % 17}" for index in range(200)],
        [
            f"Soft, warm and made to last for {index % 3} winters, in {'wool' * (index % 2)} blends."
            for index in range(9)
        ],
        ["Home > Tables, Chairs", "Home > Tables, Desks", "Garden > Tables, Chairs"],
        ["[0.5, 0.25]", "[0.25, 0.5]"],
        ["oak (red, white)", "elm (red, white)"],
    ],
)
def test_records_prose_paths_and_vectors_stay_text(cells):
    assert ec.read_catalog({"x": cells})["x"].to_list() == cells


def test_few_short_lists_are_tags():
    frame = ec.read_catalog({"x": ["Luxury,Performance", "Luxury", "Hybrid, Luxury", "Performance"]})
    assert frame["x"][2].to_list() == ["Hybrid", "Luxury"]


def test_declared_tags_are_split_without_evidence():
    base = ec.CaseBase({"tags": ["a;b", "c;d", "e"]}, kinds={"tags": "tags"})
    assert base.retrieve({"tags": "e"}, 3, where={"tags": "d"}).ids.tolist() == [1]


@pytest.mark.parametrize("cells", [["1,2", "1,2,3"], ["850,900", "900", "800,850,900"]])
def test_lists_of_numbers_are_reported(cells):
    with pytest.warns(ec.InputWarning, match="is read as lists"):
        assert ec.read_catalog({"x": cells})["x"].to_list() == [cell.split(",") for cell in cells]
