import gzip

import numpy as np
import polars as pl
import pytest

from examples.colour_study import PRIMARIES, main, run_study


def test_world_color_survey_matches_published_results(data):
    result = run_study(data / "colour_names", speaker_stride=100)
    assert (result["speakers"], result["languages"], result["terms"]) == (1770, 102, 1599)
    assert result["variance"] == pytest.approx(0.9165, abs=5e-5)
    assert list(result["partitions"].values()) == pytest.approx([0.427, 0.253, 0.062], abs=5e-4)


@pytest.mark.slow
def test_world_color_survey_terms_are_convex(data):
    assert run_study(data / "colour_names")["convex"] == pytest.approx(0.9373, abs=2e-4)


def test_simulated_survey(tmp_path, capsys):
    """Each language names the nearest primary, some merge green with blue, and a tenth of the answers are random."""
    rng = np.random.default_rng(0)
    foci = np.vstack([50 * np.eye(3), -50 * np.eye(3)])
    lab = np.tile(foci, (10, 1)) + rng.normal(0, 5, (60, 3))
    grid_coordinates = [*PRIMARIES.values(), *map("X{}".format, range(54))]
    chips = {
        "chip": range(60),
        "grid_coord": grid_coordinates,
        "L_star": lab[:, 0],
        "a_star": lab[:, 1],
        "b_star": lab[:, 2],
    }
    pl.DataFrame(chips).write_csv(tmp_path / "chips.csv")
    rows = ["language,speaker,chip,term", "0,99,0,"]
    for language, speaker, chip in np.ndindex(4, 8, 60):
        colour = chip % 6 if rng.random() > 0.1 else rng.integers(6)
        rows.append(f"{language},{speaker},{chip},t{min(colour, 4) if language else colour}")
    (tmp_path / "terms.csv.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    main([str(tmp_path), "--components", "6"])
    output = capsys.readouterr().out
    assert "32 speakers of 4 languages, 21 terms" in output
    assert "75.0%  white | black | red | yellow | green+blue" in output
    assert run_study(tmp_path, 6)["convex"] > 0.99
