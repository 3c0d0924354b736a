"""`emocell similar`, `score`, `discover`, `estimate`, `revise` and `validate`, compared with the library."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from tests.cli.runner import get_input_error, run_as_csv, run_as_json, run_cli
from tests.style.simulation import decode_catalog, simulate_codes

STUDY = ec.datasets.simulate(200)
# Product 1 has the planted brand, but none of its levels.
MISLABELLED_VALUES = {"brand": "Planted", "B": "B1", "C": "C2", "D": "D1", "M": "M1"}
CATALOG = STUDY.catalog.with_columns(
    pl.when(id=1).then(pl.lit(value)).otherwise(name).alias(name) for name, value in MISLABELLED_VALUES.items()
)
DESIGNS = pl.DataFrame({"team": ["red", "red"], "name": ["=mine", "yours"], "B": ["B3", "B1"], "C": ["C1", None]})
UNRATED = "catalog.csv --label brand"
RATED = f"{UNRATED} --ratings ratings.csv"
SCORE = f"score {UNRATED} --where brand=Planted"


@pytest.fixture(scope="module")
def base():
    return ec.CaseBase(CATALOG, labels="brand")


@pytest.fixture(scope="module")
def rated_base():
    return ec.CaseBase(CATALOG, STUDY.ratings, labels="brand")


@pytest.fixture(autouse=True)
def _write_files():
    CATALOG.write_csv("catalog.csv")
    STUDY.ratings.write_csv("ratings.csv")
    DESIGNS.write_csv("designs.csv")
    DESIGNS.drop("name").write_csv("unnamed.csv")
    DESIGNS.clear().write_csv("empty.csv")


def get_features(case_id):
    return CATALOG.filter(id=case_id).drop("id", "brand").row(0, named=True)


@pytest.mark.parametrize(
    ("options", "design", "arguments"),
    [
        ("--set B=B3 --set c=c1", {"B": "B3", "C": "C1"}, {}),
        ("--like 17 -k 3", get_features(17), {"k": 3}),
        ("--like 17 --set A=A4 --set B=", get_features(17) | {"A": "A4", "B": None}, {}),
        ("--like 17 --where id=50..59 -k 99", get_features(17), {"where": {"id": ec.between(50, 59)}}),
        ("--like 17 --where id=..4 -k 99", get_features(17), {"where": {"id": ec.between(None, 4)}}),
        ("--like 17 --distinct brand", get_features(17), {"distinct": "brand"}),
    ],
)
def test_similar_matches_retrieve(base, options, design, arguments):
    expected = base.retrieve(design, **arguments)
    assert_frame_equal(run_as_csv(f"similar {UNRATED} {options}"), expected.to_polars())
    assert_frame_equal(run_as_csv(f"similar {UNRATED} {options} --explain"), expected.explain().to_polars())


def test_results_go_to_stdout_and_diagnostics_to_stderr():
    result = run_cli(f"similar {UNRATED} --like 17 -k 2")
    header, first_row = result.stdout.splitlines()[:2]
    assert header.split()[:3] == ["rank", "id", "similarity"]
    assert first_row.split()[:3] == ["1", "17", "1"]
    assert "Read 200 products from catalog.csv" in result.stderr
    assert "brand" in result.stderr


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--designs designs.csv", ["=mine", "yours"]),
        ("--designs unnamed.csv", [1, 2]),
        ("--like 9 --like 4", ["9", "4"]),
    ],
)
@pytest.mark.parametrize("explain_option", ["", "--explain"])
def test_similar_names_the_design_of_each_match(options, names, explain_option):
    records = run_as_json(f"similar {UNRATED} {options} -k 2 {explain_option}")
    expected = [(name, rank) for name in names for rank in (1, 2)]
    assert [(record["design"], record["rank"]) for record in records] == expected


def test_similar_reads_a_file_of_designs(base):
    actual = run_as_csv(f"similar {UNRATED} --designs designs.csv -k 3")
    assert_frame_equal(actual.drop("design"), base.retrieve(DESIGNS, 3).to_polars().drop("design"))
    assert actual["design"][0] == "'=mine"


@pytest.mark.parametrize("source", ["study.emocell", RATED])
def test_similar_and_score_use_the_ratings(rated_base, source):
    rated_base.save("study.emocell")
    assert_frame_equal(run_as_csv(f"similar {source} --like 17"), rated_base.retrieve(get_features(17)).to_polars())
    expected_ids = rated_base.members(rated_base.style(word="valence")).ids.tolist()
    assert run_as_csv(f"score {source} --word valence")["id"].to_list() == expected_ids


def test_unknown_level_is_a_warning():
    notes = [line for line in run_cli(f"similar {UNRATED} --set B=B9 --set C=C1").stderr.splitlines() if "B9" in line]
    assert len(notes) == 1
    assert notes[0].startswith("Note: ")


def test_score_matches_members(base):
    expected = base.members(base.style(where={"brand": "Planted"})).to_polars()
    assert_frame_equal(run_as_csv(SCORE), expected)
    assert_frame_equal(run_as_csv(f"{SCORE} --top 30"), expected[:30])
    assert_frame_equal(run_as_csv(f"{SCORE} --mislabelled"), expected.filter("mislabelled"))
    assert 1 in expected.filter("mislabelled")["id"]


@pytest.mark.parametrize(
    ("options", "row_count", "footer"), [("", 20, ["… and 180 more rows."]), ("--top 30", 30, []), ("--all", 200, [])]
)
def test_score_table_is_truncated_by_default(options, row_count, footer):
    lines = run_cli(f"{SCORE} {options}").stdout.splitlines()[2:]
    assert lines[row_count:] == footer
    assert len(lines) == row_count + len(footer)


def test_score_accepts_designs(base):
    style = base.style(where={"brand": "Planted"})
    file_scores = run_as_csv(f"{SCORE} --designs designs.csv")
    assert file_scores.columns == ["team", "name", "membership", "reasons"]
    assert file_scores["membership"].to_list() == pytest.approx(style.membership(DESIGNS))
    template_scores = run_as_csv(f"{SCORE} --like 9 --like 4 --set B=B3")
    assert template_scores["design"].to_list() == [9, 4]
    assert template_scores["membership"][1] == pytest.approx(style.membership(get_features(4) | {"B": "B3"}))
    assert run_as_csv(f"{SCORE} --set B=B3")["reasons"].item() == "B: B3"


def test_discover_prints_all_styles_in_each_format():
    decode_catalog(simulate_codes(600, 3)[0]).write_csv("unlabelled.csv")
    output = run_cli("discover unlabelled.csv").stdout
    assert output.startswith("3 styles")
    assert output.count("Style: discovered") == output.count("more critical features") == 3
    assert "more critical features" not in run_cli("discover unlabelled.csv --all").stdout
    assert run_as_csv("discover unlabelled.csv")["style"].n_unique() == 3
    assert len({record["style"] for record in run_as_json("discover unlabelled.csv --styles 2")}) == 2


def test_estimate_matches_reuse(rated_base):
    command = f"estimate {RATED} --set B=B3"
    expected = rated_base.reuse({"B": "B3"})
    assert run_cli(command).stdout.strip() == repr(expected)
    assert run_as_json(command) == expected.to_polars().to_dicts()
    assert run_as_csv(f"{command} --precedents")["id"].to_list() == expected.precedents.ids.tolist()


def test_revise_does_not_change_locked_features():
    command = f"revise {RATED} --set B=B1 --set C=C2 --where brand=Planted --lock B"
    proposals = run_as_json(command)["proposals"]
    assert proposals[0]["reached"]
    assert {proposal["design"]["B"] for proposal in proposals} == {"B1"}
    assert "Toward brand = Planted" in run_cli(command).stdout
    assert "valence shift" in run_as_csv(command).columns


def test_revise_without_a_design_proposes_complete_ones_under_constraints():
    command = f"revise {RATED} --word valence --allow B=B1 --allow B=B2 -n 2 --no-rater-effects"
    proposals = run_as_json(f"{command} --require arousal=..5")["proposals"]
    assert [(len(proposal["design"]), proposal["reached"]) for proposal in proposals] == [(18, True)] * 2
    assert {proposal["design"]["B"] for proposal in proposals} <= {"B1", "B2"}
    assert run_as_json(f"{command} --require arousal=20..")["binding"] == ["require arousal"]


def test_validate_matches_the_library(rated_base):
    assert run_as_csv(f"validate {RATED}")["r2"].to_list() == pytest.approx(rated_base.validate().r2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("similar", "with --set"),
        ("similar --like 3 --designs designs.csv", "with --set"),
        ("similar --set B", "--set takes COLUMN=VALUE"),
        ("similar --set B=", "is empty"),
        ("similar --set Bx=B1", 'Did you mean "B"?'),
        ("similar --set B=B1 --set brand=Planted", '"brand" is not a feature'),
        ("similar --set B=B1 --set b=B2", '"B" is set more than once'),
        ("similar --like 999", "999"),
        ("similar --like 3 -k 0", "at least 1, not 0"),
        ("similar --like 3 --where brand=Plantd", 'Did you mean "Planted"?'),
        ("similar --like 3 --distinct brnd", 'Did you mean "brand"?'),
        ("similar --designs empty.csv", "no designs"),
        ("similar --designs design.csv", 'Did you mean "designs.csv"?'),
        ("score --word valence", "--ratings"),
        ("score --where brand=Planted --like 3 --top 5", "take no designs"),
        ("discover --styles 0", "at least 1, not 0"),
        ("estimate --set B=B3", "--ratings"),
        ("estimate", "--set"),
        ("revise --set B=B3", "--where"),
        ("validate", "--ratings"),
    ],
)
def test_invalid_input_is_rejected(command, message):
    assert message in get_input_error(f"{command} {UNRATED}")
