"""Saving and opening: round trips, paths, and the errors for foreign and corrupt files."""

import base64
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.store.database import FORMAT_VERSION, format_sqlite_uri
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings
from tests.fixtures import assert_bases_equal, build_lamp_base, decode_cases, make_lamps
from tests.store.editing import edit_part, execute_sql

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


@pytest.fixture(scope="module")
def original_path(tmp_path_factory):
    original_path = tmp_path_factory.mktemp("original") / "lamps.emocell"
    build_lamp_base().save(original_path)
    return original_path


@pytest.fixture
def path(original_path, tmp_path):
    return shutil.copy(original_path, tmp_path / "lamps ?#%é.emocell")


def test_opened_base_gives_identical_results(tmp_path):
    expected = build_lamp_base()
    expected.save(tmp_path / "lamps")
    actual = ec.CaseBase.open(tmp_path / "lamps")
    assert os.listdir(tmp_path) == ["lamps"]
    assert repr(actual) == repr(expected)
    assert repr(actual.history(actual.style())) == repr(expected.history(expected.style()))
    assert repr(actual.validate()) == repr(expected.validate())
    assert_bases_equal(actual, expected, make_lamps(50, 5), {"maker": "Cato"})
    actual.refit()
    expected.refit()
    assert_bases_equal(actual, expected, make_lamps(50, 5), {"maker": "Cato"})


@pytest.mark.parametrize(("built_count", "is_rated"), [(1, True), (2, False), (300, True), (5000, False)])
def test_committed_retains_equal_retains_in_memory(tmp_path, monkeypatch, built_count, is_rated):
    monkeypatch.setattr("emocell.store.database.MAX_BATCH_BYTES", 20_000)
    catalog = make_messy_catalog(built_count + 40)
    ratings = make_ratings(catalog)[:built_count] if is_rated else None
    base = build_base_quietly(catalog[:built_count], ratings, weights={"shape": 3})
    base.save(tmp_path / "messy")
    writer = ec.CaseBase.open(tmp_path / "messy", write=True)
    for batch in catalog[built_count:].iter_slices(10):
        base.retain(batch)
        writer.retain(batch)
    assert_bases_equal(ec.CaseBase.open(tmp_path / "messy"), base, catalog[:9])


def test_private_copy_does_not_modify_the_file(path, original_path):
    ec.CaseBase.open(path).retain(make_lamps(50, 1))
    assert path.read_bytes() == original_path.read_bytes()


def test_single_retains_are_merged_into_one_batch(tmp_path):
    path = tmp_path / "sizes"
    ec.CaseBase({"size": np.arange(5000)}).save(path)
    base = ec.CaseBase.open(path, write=True)
    for size in range(20):
        base.retain({"size": size})
    row_ranges = execute_sql(path, "SELECT start, stop FROM parts WHERE name = 'cases' ORDER BY start")
    assert row_ranges == [(0, 5000), (5000, 5020)]


@pytest.mark.parametrize("statement", ["ANALYZE", "PRAGMA optimize(0x10002)", "VACUUM", "REINDEX"])
def test_file_is_usable_after_sqlite_maintenance(path, statement):
    execute_sql(path, statement)
    base = ec.CaseBase.open(path, write=True)
    assert_bases_equal(base, build_lamp_base(), make_lamps(50, 2))
    base.retain(make_lamps(50, 1))
    base.save(path)
    assert len(ec.CaseBase.open(path)) == 45


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\server\share\my lamps.emocell"), "file:////server/share/my%20lamps.emocell"),
        (PureWindowsPath(r"C:\data\lamps.emocell"), "file:///C%3A/data/lamps.emocell"),
        (PurePosixPath("/data/a?b#c%.emocell"), "file:///data/a%3Fb%23c%25.emocell"),
    ],
    ids=["UNC", "drive", "POSIX"],
)
def test_sqlite_uri_has_an_empty_authority(path, expected):
    assert format_sqlite_uri(path) == expected


@pytest.mark.skipif(os.name != "posix", reason="on POSIX, a path with two leading slashes is local")
def test_sqlite_accepts_the_uri_form_of_a_unc_path(path):
    uri = format_sqlite_uri(PurePosixPath(f"/{path}"))
    assert uri.startswith("file:////")
    with closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


def replace_with_foreign_database(path):
    path.unlink()
    execute_sql(path, "CREATE TABLE parts (name)")


def add_trigger(path):
    execute_sql(path, "CREATE TRIGGER lose AFTER INSERT ON parts BEGIN DELETE FROM parts; END")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda path: path.write_text("id,shade\n1,cone\n" * 50), "not a saved case base"),
        (lambda path: path.write_text("x"), "not a saved case base"),
        (replace_with_foreign_database, "not a saved case base"),
        (lambda path: execute_sql(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}"), "newer emocell"),
        (add_trigger, 'another program added: "lose"'),
        (lambda path: execute_sql(path, "ALTER TABLE parts ADD COLUMN note"), "altered"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "corrupt or truncated"),
    ],
)
def test_other_files_are_neither_opened_nor_replaced(path, modify, message):
    base = ec.CaseBase.open(path)
    modify(path)
    contents = path.read_bytes()
    for call in (ec.CaseBase.open, base.save, lambda path: base.save(path, replace=True)):
        with pytest.raises(ec.InputError, match=message):
            call(path)
    assert path.read_bytes() == contents
    assert os.listdir(path.parent) == [path.name]


def test_unknown_optional_keys_are_ignored(path):
    for name in ("head", "fit", "readers"):
        edit_part(path, name, lambda document: document.update(later_key=1))
    assert_bases_equal(ec.CaseBase.open(path), build_lamp_base(), make_lamps(50, 2))


def test_unknown_extension_is_neither_opened_nor_written(path):
    writer = ec.CaseBase.open(path, write=True)
    edit_part(path, "head", lambda head: head.update(extensions=["later extension"]))
    contents = path.read_bytes()
    for call in (ec.CaseBase.open, build_lamp_base().save, lambda _: writer.retain(make_lamps(50, 1))):
        with pytest.raises(ec.InputError, match=r'"later extension".*Upgrade emocell'):
            call(path)
    assert path.read_bytes() == contents


def test_invalid_paths_are_refused(original_path, tmp_path):
    base = ec.CaseBase.open(original_path)
    for call, path, message in [
        (ec.CaseBase.open, tmp_path / "none", "There is no file"),
        (ec.CaseBase.open, 7, "path must be"),
        (base.save, tmp_path, "is a directory"),
        (base.save, tmp_path / "none" / "base", "There is no directory"),
    ]:
        with pytest.raises(ec.InputError, match=message):
            call(path)
    assert not os.listdir(tmp_path)


def test_empty_file_is_replaced_but_not_opened(tmp_path):
    path = tmp_path / "empty"
    path.touch()
    with pytest.raises(ec.InputError, match="not a saved case base"):
        ec.CaseBase.open(path)
    build_lamp_base().save(path)
    assert len(ec.CaseBase.open(path)) == 44


def test_truncation_or_bit_flip_is_refused_or_harmless(path):
    contents = path.read_bytes()
    expected = ec.CaseBase.open(path)
    rng = np.random.default_rng(0)
    nonzero_offsets = np.flatnonzero(np.frombuffer(contents, np.uint8))
    variants = [contents[:size] for size in [*range(1, len(contents), 1999), len(contents) - 1]]
    for offset in [*range(120), *rng.choice(nonzero_offsets, 250)]:
        variants.append(contents[:offset] + bytes([contents[offset] ^ 1 << rng.integers(8)]) + contents[offset + 1 :])
    refused_count = 0
    for variant in variants:
        path.write_bytes(variant)
        try:
            actual = ec.CaseBase.open(path)
        except ec.InputError as error:
            refused_count += str(path) in str(error)
        else:
            assert decode_cases(actual).equals(decode_cases(expected))
            np.testing.assert_array_equal(actual.similarity({"arms": 2}), expected.similarity({"arms": 2}))
    assert refused_count > len(variants) / 2


def encode_array(*values, shape=None):
    return {"shape": shape or [len(values)], "float64": base64.b64encode(np.array(values, "<f8").tobytes()).decode()}


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("cases", lambda rows: rows.with_columns(pl.col("shade") + 9)),
        ("cases", lambda rows: rows.with_columns(pl.col("shade").cast(pl.Int8) - 9)),
        ("cases", lambda rows: rows.with_columns(pl.col("shade").shift())),
        ("cases", lambda rows: rows.with_columns(pl.col("height") / 0)),
        ("cases", lambda rows: rows.with_columns(id=pl.lit("same"))),
        ("cases", lambda rows: rows.drop("size")),
        ("cases", lambda rows: rows[1:]),
        ("fitted cases", lambda rows: rows.with_columns(pl.col("size") + 9)),
        ("answers", lambda rows: rows.with_columns(pl.col("row") + 99)),
        ("answers", lambda rows: rows.with_columns(-pl.col("weight"))),
        ("fitted answers", lambda rows: rows.with_columns(pl.col("row") // 2)),
        ("level answers", lambda rows: rows.with_columns(pl.col("row") - 1)),
        ("steps", lambda rows: rows.with_columns(pl.col("cases") + 1)),
        ("head", lambda head: head.update(cases=45)),
        ("head", lambda head: head.pop("changes")),
        ("head", lambda head: head.update(extensions=7)),
        ("levels", lambda levels: levels["shade"].pop()),
        ("levels", lambda levels: levels["shade"].append("CONE")),
        ("readers", lambda readers: readers.update(catalog={"options": {"unknown": 1}})),
        ("readers", lambda readers: readers.update(catalog=7)),
        ("readers", lambda readers: readers.update(survey_options={"limits": [7, 1]})),
        ("readers", lambda readers: readers.update(survey_encoding=7)),
        ("fit", lambda fit: fit["schema"]["features"].reverse()),
        ("fit", lambda fit: fit["schema"]["features"][0].update(counts=encode_array(*range(9)))),
        ("fit", lambda fit: fit["schema"]["columns"][0].update(kind="unknown")),
        ("fit", lambda fit: fit["learned"].update(weights=encode_array(1, 1))),
        ("fit", lambda fit: fit["learned"]["tables"].update(size=encode_array(1, shape=[1, 1]))),
        ("fit", lambda fit: fit["learned"]["points"]["curves"][0].update(points=encode_array(shape=[0, 2]))),
        ("fit", lambda fit: fit["learned"]["points"]["curves"].pop()),
        ("fit", lambda fit: fit["learned"]["points"].update(stretch=encode_array(1, np.nan))),
        ("fit", lambda fit: fit["learned"]["kriging"].update(h=7)),
        ("fit", lambda fit: fit["learned"]["kriging"].update(joint="yes")),
        ("fit", lambda fit: fit["learned"].update(kriging=None)),
        ("fit", lambda fit: fit["learned"].update(model=None)),
        ("fit", lambda fit: fit["rated_levels"].update(levels=[[0, 99], [0, 99], [0, 99], [0, 99]])),
        ("fit", lambda fit: fit.update(options=[])),
    ],
)
def test_inconsistent_parts_are_refused(path, name, edit):
    edit_part(path, name, lambda part: part)
    ec.CaseBase.open(path)
    edit_part(path, name, edit)
    with pytest.raises(ec.InputError, match="is corrupt"):
        ec.CaseBase.open(path)


def test_missing_part_is_refused(path, original_path):
    for (name,) in execute_sql(path, "SELECT name FROM parts"):
        shutil.copy(original_path, path)
        execute_sql(path, "DELETE FROM parts WHERE name = ?", [name])
        with pytest.raises(ec.InputError, match=f'"{name}" is missing'):
            ec.CaseBase.open(path)
