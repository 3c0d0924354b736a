import pickle

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.effects.effects import find_differences
from tests.cli.runner import run_cli
from tests.effects.studies import simulate_segments

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

CATALOG, SURVEY = simulate_segments(0)


def compare_teams(catalog, survey):
    return ec.CaseBase(catalog, survey, segments="team").estimate_effects(by="team")


def test_each_segment_has_the_scores_of_its_own_answers():
    effects = compare_teams(CATALOG, SURVEY)
    assert find_differences(effects) == {"liking": ["f0"]}
    assert 'The segments differ on "f0" for liking.' in effects.to_text()
    for team in "ab":
        expected = ec.CaseBase(CATALOG, SURVEY.filter(team=team).drop("team")).estimate_effects().to_polars()
        actual = effects.to_polars().filter(segment=team)
        assert actual["feature", "level"].equals(expected["feature", "level"])
        np.testing.assert_allclose(actual["score", "ci_low", "p"], expected["score", "ci_low", "p"], atol=1e-9)


def test_planted_difference_is_found():
    is_detected = [compare_teams(*simulate_segments(seed)).difference_q["liking", "f0"] < 0.05 for seed in range(20)]
    assert np.mean(is_detected) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"leniency": 3, "answer_rate": 0.3}, {"sizes": (60, 12), "noise_sds": (1, 2)}], ids=str
)
def test_segments_with_equal_effects_rarely_differ(options):
    differs = [bool(find_differences(compare_teams(*simulate_segments(seed, 0, **options)))) for seed in range(200)]
    assert np.mean(differs) <= 0.08  # 5%, plus two standard errors.


@pytest.mark.slow
def test_random_halves_of_the_robot_panel_rarely_differ(data):
    survey = ec.read_survey(data / "robots/ratings.csv")
    respondents = survey["respondent"].rank("dense").to_numpy() - 1
    rng = np.random.default_rng(0)
    halves = {f"half{index}": (rng.permutation(respondents.max() + 1) % 2)[respondents] for index in range(60)}
    base = ec.CaseBase(
        data / "robots/catalog.csv",
        survey.with_columns(**halves),
        labels=["year", "country_of_origin"],
        segments=[*halves],
    )
    assert np.mean([bool(find_differences(base.estimate_effects(by=name))) for name in halves]) <= 0.05


def test_spellings_are_merged_and_small_or_blank_segments_are_dropped():
    teams = {"person000": "A", "person001": None, "person002": "c", "person003": "c"}
    survey = SURVEY.with_columns(team=pl.col("respondent").replace_strict(teams, default=pl.col("team")))
    segments = compare_teams(CATALOG, survey).segments
    assert {name.lower(): segment.respondent_count for name, segment in segments.items()} == {"b": 20, "a": 17}


def test_segment_that_skipped_a_scale_or_a_level():
    skipped_ids = CATALOG.filter(f2="L0")["id"].to_list()
    survey = SURVEY.filter((pl.col("team") == "a") | ~pl.col("id").is_in(skipped_ids))
    effects = compare_teams(CATALOG, survey.with_columns(extra=pl.when(team="a").then("liking")))
    assert list(effects.segments["b"].scales) == ["liking"]
    assert "f2" in effects.segments["b"].scales["liking"].omitted
    assert "extra" not in find_differences(effects)
    assert "nan" not in effects.to_text()


def test_segments_survive_save_retain_forget_and_refit(tmp_path):
    path = tmp_path / "base.emocell"
    survey = SURVEY.with_columns(city=pl.lit("Atlantis"), team=pl.when(id=0).then(pl.lit("secret")).otherwise("team"))
    ec.CaseBase(CATALOG, survey[:600], segments="team").save(path)
    reader = ec.CaseBase.open(path, write=True)
    ec.CaseBase.open(path, write=True).retain(ratings=survey[600:])
    reader.forget([0])
    base = ec.CaseBase.open(path)
    assert b"secret" not in pickle.dumps(reader)
    assert b"Atlantis" not in pickle.dumps(base)
    base.refit()
    expected = compare_teams(CATALOG[1:], SURVEY.filter(pl.col("id") > 0))
    assert base.estimate_effects(by="team").to_text() == expected.to_text()


def test_batch_without_the_attribute_is_in_no_segment():
    base = ec.CaseBase(CATALOG, SURVEY[:720], segments="team")
    base.retain(ratings=SURVEY[720:].drop("team"))
    assert get_state(base).cases.ratings.segments["team"].null_count() == 240
    assert base.estimate_effects(by="team").segments["b"].respondent_count == 10


def test_pickled_effects_hold_no_respondent_ids():
    assert b"person0" not in pickle.dumps(compare_teams(CATALOG, SURVEY))


@pytest.mark.parametrize(
    ("survey", "segments", "message"),
    [
        (SURVEY, (), r'Build it with segments=\["team"\]'),
        (SURVEY.rename({"team": "teams"}), "teams", 'Did you mean "teams"'),
        (SURVEY.drop("respondent"), "team", "no respondent ids"),
        (SURVEY.filter(team="a"), "team", 'but has 1: "a"'),
        (None, "team", "segments"),
    ],
)
def test_invalid_segments(survey, segments, message):
    with pytest.raises(ec.InputError, match=message):
        ec.CaseBase(CATALOG, survey, segments=segments).estimate_effects(by="team")


def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CATALOG.write_csv("catalog.csv")
    SURVEY.write_csv("survey.csv")
    expected = compare_teams(CATALOG, SURVEY).to_text() + "\n"
    assert run_cli("effects catalog.csv --ratings survey.csv --by team").stdout == expected
    run_cli("build catalog.csv -o base.emocell --ratings survey.csv --segment team")
    assert run_cli("effects base.emocell --by team --word liking").stdout == expected
