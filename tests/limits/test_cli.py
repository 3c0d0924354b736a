"""The limit on a full ranking of a partitioned catalog, lowered from 5 million products."""

import pytest
from click.testing import CliRunner

import emocell as ec
from emocell.cli import backends, main
from tests.cli.runner import get_input_error, run_as_csv
from tests.limits.guard import assert_refused_quickly

PRODUCT_COUNT = 200
ARGUMENTS = "partitions --label brand --where brand=Planted"


@pytest.fixture(autouse=True)
def _write_catalog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    catalog = ec.datasets.simulate(PRODUCT_COUNT, features=4).catalog
    catalog.write_parquet("catalog.parquet")
    catalog.write_parquet("partitions/part.0.parquet", mkdir=True)


def test_full_ranking_at_the_limit(monkeypatch):
    monkeypatch.setattr(backends, "MAX_RANKED_PRODUCTS", PRODUCT_COUNT)
    expected = run_as_csv("score catalog.parquet --label brand --where brand=Planted")
    assert run_as_csv(f"score {ARGUMENTS}")["id"].to_list() == expected["id"].to_list()


def test_full_ranking_over_the_limit(monkeypatch):
    monkeypatch.setattr(backends, "MAX_RANKED_PRODUCTS", PRODUCT_COUNT - 1)

    def run_score():
        # Invoked without its group, the command raises the error instead of printing it.
        CliRunner().invoke(main.commands["score"], f"{ARGUMENTS} --all", catch_exceptions=False)

    assert_refused_quickly(run_score, "limited to 199")
    assert "--top N" in get_input_error(f"score {ARGUMENTS} --format csv")
    assert len(run_as_csv(f"score {ARGUMENTS} --top 5")) == 5
