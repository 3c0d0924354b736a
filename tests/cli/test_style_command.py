"""`emocell style` on the example files, and what the command line imports."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from emocell.cli import main
from tests.cli.runner import get_input_error, run_as_csv, run_as_json, run_cli
from tests.style.simulation import get_xor_probabilities, simulate_binary_catalog

PROJECT_ROOT = Path(__file__).parents[2]
UNRATED = "style phones.csv --label brand"
RATED = f"{UNRATED} --ratings ratings.csv"
PLANTED_LEVELS = {"B": "B3", "C": "C1", "D": "D2", "M": "M3"}


@pytest.fixture(autouse=True)
def _write_files():
    """The first 20 robots are kind, and have a mouth, a small height and a distinct head."""
    for name in ("phones.csv", "ratings.csv"):
        shutil.copy(PROJECT_ROOT / "examples" / name, name)
    robots = [
        {
            "id": f"r{index}",
            "kind": index < 20,
            "mouth": int(index < 20),
            "height": index / 3,
            "head": "[bold]" if index < 20 else "box",
            "uses": ["home, care", "care", "home"][index % 3],
        }
        for index in range(80)
    ]
    pl.DataFrame(robots).write_csv("robots.csv")


def test_all_formats_contain_the_planted_style():
    command = f"{RATED} --word valence"
    assert dict(line.split()[:2] for line in run_cli(command).stdout.splitlines()[3:7]) == PLANTED_LEVELS
    table = run_as_csv(command)
    assert dict(table["feature", "level"].rows()) == PLANTED_LEVELS
    payload = run_as_json(command)
    assert (payload["average_case"], payload["size"], payload["compared"]) == (PLANTED_LEVELS, 26, 78)
    assert payload["features"] == table.to_dicts()


def test_examples_are_equivalent_to_their_filter():
    ids = pl.read_csv("phones.csv").filter(brand="Planted")["id"]
    actual = run_as_csv(UNRATED, *(f"--example={case_id}" for case_id in ids))
    assert len(actual) > 0
    assert actual.equals(run_as_csv(f"{UNRATED} --where brand=Planted"))


def test_column_roles_are_printed_to_stderr():
    stderr = run_cli("style robots.csv --label kind --where kind=true --format csv").stderr
    assert "Read 80 products from robots.csv" in stderr
    for line in ("id: id", "label (category): kind", "feature (number): mouth, height", "feature (tags): uses"):
        assert f"  {line}\n" in stderr


def test_levels_are_formatted_in_a_table_and_exact_in_csv():
    command = "style robots.csv --where kind=true"
    output = run_cli(command).stdout
    assert all(f"  {level}  " in output for level in ("yes", "up to 6.33", "[bold]"))
    levels = dict(run_as_csv(command)["feature", "level"].rows())
    assert levels == {"mouth": "1", "height": f"0 to {19 / 3}", "head": "[bold]"}


def test_narrow_range_is_printed_without_rounding():
    index = pl.int_range(80, eager=True)
    pl.DataFrame({"near": index < 20, "latitude": [(515_000 + step) / 10_000 for step in index]}).write_csv("sites.csv")
    assert "51.5 to 51.5019" in run_cli("style sites.csv --where near=true").stdout


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_absence_of_critical_features_is_reported(output_format):
    result = run_cli(f"{UNRATED} --example 1 --format {output_format}")
    assert "No critical feature" in (result.stdout if output_format == "table" else result.stderr)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("style absent.csv", "absent.csv"),
        (f"{UNRATED} --where bran=Planted", 'Did you mean "brand"?'),
        (f"{UNRATED} --where brand=Plantd", 'Did you mean "Planted"?'),
        (f"{UNRATED} --where brand", "--where takes COLUMN=VALUE"),
        (f"{UNRATED} --where brand=Planted --where D=D1", "no product has"),
        (f"{UNRATED} --example 780", "Did you mean 78?"),
        (f"{UNRATED} --word valence", "--ratings"),
        (f"{RATED} --word valance", 'Did you mean "valence"?'),
        (f"{RATED} --word valence --example 1", "--example and --word are mutually exclusive"),
        (f"{UNRATED} --id A", "duplicate ids"),
        # Report options are checked before the catalog is read.
        ("style absent.csv --image photo", "Add --report"),
        ("style absent.csv --report style.pdf", "ends in .html"),
    ],
)
def test_invalid_input_is_rejected(command, message):
    assert message in get_input_error(command)


def test_all_commands_are_registered_and_documented():
    documentation = (PROJECT_ROOT / "docs/commands.md").read_text("utf-8")
    command_table = documentation.partition("| Command |")[2].partition("\n\n")[0]
    documented_commands = {row.split("`")[1].split()[0] for row in command_table.splitlines()[2:]}
    assert documented_commands == set(main.commands)


@pytest.mark.parametrize(
    ("command", "expected_output", "unneeded_modules"),
    [
        (f"{RATED} --word valence", "M3", {"sklearn", "matplotlib", "dask", "pandas"}),
        ("style --help", "--word", {"numpy", "polars", "numba", "rich"}),
    ],
)
def test_unneeded_libraries_are_not_imported(command, expected_output, unneeded_modules):
    script = (
        "import sys; from emocell.cli import main; main(sys.argv[1:], standalone_mode=False);"
        f"assert not (imported := {unneeded_modules} & set(sys.modules)), imported"
    )
    process = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert expected_output in process.stdout


def test_by_shows_every_style():
    frame = run_as_csv(f"{UNRATED} --by brand --within A --within E")
    assert dict(frame.filter(brand="Planted")["feature", "level"][:4].rows()) == PLANTED_LEVELS
    assert "2 styles by brand" in run_cli(f"{UNRATED} --by brand").stdout
    assert "Lower --min-size" in get_input_error(f"{UNRATED} --by brand --min-size 100")
    assert "takes no --where" in get_input_error(f"{UNRATED} --by brand --where brand=Planted")


def test_history_over_a_column():
    frame = run_as_csv("history phones.csv --label brand --where brand=Planted --over A")
    assert (set(frame["feature"]), set(frame["trend"])) == (set(PLANTED_LEVELS), {"held"})


def test_combinations_in_each_format():
    simulate_binary_catalog(500, get_xor_probabilities).write_csv("xor.csv")
    command = "style xor.csv --label brand --where brand=A --combinations"
    expected = ["f3: on and f8: off", "f3: off and f8: on"]
    assert run_cli(command).stdout.index("Style: brand = A") < run_cli(command).stdout.index(expected[0])
    assert run_as_csv(command)["conditions"].to_list() == expected
    assert [row["conditions"] for row in run_as_json(command)["combinations"]] == expected
    assert "without --by" in get_input_error("style xor.csv --by brand --combinations")
