"""The scripts in examples/. The colour study is tested in tests/estimators."""

import runpy
from pathlib import Path

import polars as pl
import pytest
from matplotlib.image import imread
from polars.testing import assert_frame_equal

import emocell as ec

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")


def run_example(name):
    """Run the script, and return its global variables."""
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize(
    ("file_stem", "attribute"), [("phones", "catalog"), ("ratings", "ratings"), ("feature_ratings", "feature_ratings")]
)
def test_csv_files_equal_the_default_simulated_study(file_stem, attribute):
    assert_frame_equal(pl.read_csv(EXAMPLES / f"{file_stem}.csv"), getattr(ec.datasets.simulate(), attribute))


def test_lamp_catalog_writes_the_tutorials_file(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["lamp_catalog.py", str(tmp_path / "lamps.csv")])
    run_example("lamp_catalog")
    assert_frame_equal(pl.read_csv(tmp_path / "lamps.csv"), pl.read_csv(EXAMPLES / "lamps.csv"))


def test_paper_study_recovers_the_style_and_retains_the_revision():
    namespace = run_example("paper_study")
    assert namespace["style"].average_case == namespace["study"].style
    assert namespace["revisions"][0].changes == {"D": ("D4", "D2"), "M": ("M1", "M3")}
    assert len(namespace["base"]) == 79


def test_car_brand_is_led_by_small_engines_and_low_weight():
    namespace = run_example("car_brand")
    top_levels = {feature.feature: feature.level for feature in namespace["style"].features[:3]}
    for feature, column in {"hp": "hp", "cubic inches": "displ", "weight": "weight"}.items():
        assert top_levels[feature].high < namespace["autompg_clean"][column].median()
    assert (namespace["others"].head(5)["membership"] > 0.5).all()


def test_word_cells_recovers_the_planted_style():
    namespace = run_example("word_cells")
    assert [cell.kind for cell in namespace["lexicon"].values()] == ["disc", "disc", "disc", "flat"]
    assert namespace["base"].style(cell=namespace["concept"]).average_case == namespace["study"].style


def test_embeddings_finds_the_other_images_of_the_digit():
    namespace = run_example("embeddings")
    assert (namespace["others"].head(50)["digit"] == 3).mean() > 0.8  # 9% of the other images are 3s
    assert namespace["neighbors"].to_polars()["digit"].to_list() == [3] * 5


def test_own_code_prints_the_expected_results(capsys):
    run_example("own_code")
    assert [line.split(": ")[1] for line in capsys.readouterr().out.splitlines()] == ["12", "1.00", "True"]


def test_picture_has_the_size_of_the_readme_image(tmp_path):
    run_example("picture")["main"](tmp_path / "style.png")
    assert imread(tmp_path / "style.png").shape == imread(EXAMPLES.parent / "docs/images/style.png").shape
