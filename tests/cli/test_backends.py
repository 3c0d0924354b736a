"""Commands give the same results on a directory of Parquet files as on one file."""

import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.dask import sampling
from tests.cli.runner import get_input_error, run_as_csv, run_cli

STUDY = ec.datasets.simulate(2000, features=14, strength=0.7, rated=150)
PLANTED = "--where brand=Planted"
SINGLE_FILE = "catalog.parquet --label brand --ratings survey.csv"
PARTITIONED = "partitions --label brand --ratings survey.csv"


@pytest.fixture(autouse=True)
def _write_study(tmp_path):
    STUDY.catalog.write_parquet("catalog.parquet")
    STUDY.ratings.write_csv("survey.csv")
    (tmp_path / "partitions").mkdir()
    for index, rows in enumerate([slice(100), slice(100, 1200), slice(1200, None)]):
        STUDY.catalog[rows].write_parquet(f"partitions/part.{index}.parquet")


@pytest.mark.parametrize(
    "command",
    [
        f"style {PLANTED}",
        "style --word valence",
        "similar --like 1900 --set A=A1 --where brand=Other --distinct B --explain",
        f"score {PLANTED}",
        f"score {PLANTED} --top 7",
        f"score {PLANTED} --mislabelled",
        f"score {PLANTED} --like 1500 --like 3",
        "score --word valence --top 300",
        "score --word valence --mislabelled",
    ],
)
def test_backends_agree(command):
    expected = run_as_csv(f"{command} {SINGLE_FILE}")
    assert len(expected) or command == "score --word valence --mislabelled"
    assert_frame_equal(run_as_csv(f"{command} {PARTITIONED}"), expected)


def test_fit_on_a_sample_ranks_all_products(monkeypatch):
    monkeypatch.setattr(sampling, "DEFAULT_SAMPLE_SIZE", 200)
    actual = run_cli(f"score {PARTITIONED} {PLANTED}")
    expected = run_cli(f"score {SINGLE_FILE} {PLANTED} --top 20")
    assert "The results cover all 2,000 products, in 3 partitions." in actual.stderr
    assert actual.stdout.splitlines()[2:] == expected.stdout.splitlines()[2:]


def test_survey_options_apply_when_the_catalog_is_sampled(monkeypatch):
    monkeypatch.setattr(sampling, "DEFAULT_SAMPLE_SIZE", 200)
    STUDY.ratings.rename({"id": "item"}).write_csv("survey.csv")
    command = "style --word valence --product item --reverse valence"
    actual = run_as_csv(f"{command} {PARTITIONED}")
    assert_frame_equal(actual, run_as_csv(f"{command} {SINGLE_FILE}"))
    assert "B3" not in actual["level"]


@pytest.mark.parametrize(
    ("command", "message"), [("similar --like 9999", "9999"), ("style --report page.html", "one base in memory")]
)
def test_invalid_input_is_rejected(command, message):
    assert message in get_input_error(f"{command} {PARTITIONED}")
