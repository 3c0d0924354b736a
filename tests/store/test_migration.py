"""Files of format 1, and the results that their release computed from them (see `format_1/write_fixtures.py`)."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.store.database import FORMAT_VERSION
from tests.fixtures import assert_stored_values_equal, build_lamp_base, decode_cases, decode_ratings, make_lamps
from tests.store.editing import execute_sql

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
NEW_CHAIR = {"wood": "yew", "uses": "office, boat", "legs": 4, "height": 77.5}
BATCHES = {
    "tags": ({"id": "new", **NEW_CHAIR}, {"id": "new", "warm": 5}),
    "serial": (NEW_CHAIR, None),
    "composite": ({"series": "new", "variant": 0, "warm": 4.5, "bold": 2.5, **NEW_CHAIR}, None),
    "local_kriging": ({"id": "new", **NEW_CHAIR}, {"id": "new", "warm": 5.5, "bold": 2.25}),
    "lamps": (make_lamps(50, 1), {"id": "L50", "cosy": 3, "bold": 4}),
}


@pytest.fixture(params=BATCHES)
def path(request, tmp_path):
    path = Path(shutil.copy(FIXTURE_DIRECTORY / f"{request.param}.emocell", tmp_path))
    assert get_format_version(path) == 1
    return path


@pytest.fixture
def expected(path):
    return json.loads((FIXTURE_DIRECTORY / f"{path.stem}.json").read_text())


def get_format_version(path):
    return execute_sql(path, "PRAGMA user_version")[0][0]


def assert_results_unchanged(base, expected):
    assert base.weights == pytest.approx(expected["weights"], rel=1e-12)
    case_count = len(expected["similarity"][0])
    np.testing.assert_allclose(base.similarity(expected["queries"])[:, :case_count], expected["similarity"], atol=1e-7)
    if "emotion" in expected:
        estimate = base.reuse(expected["queries"])
        np.testing.assert_allclose(estimate.emotion, expected["emotion"], rtol=1e-5)
        np.testing.assert_allclose(estimate.sd, expected["sd"], rtol=1e-5)


def assert_last_rows_equal(actual, expected_records):
    expected = pl.DataFrame(expected_records)
    actual = actual.tail(len(expected)).select(expected.columns).with_columns(pl.col(pl.Date).cast(pl.String))
    assert_frame_equal(actual, expected, check_exact=True, check_dtypes=False)


def test_file_opens_with_its_values_and_results(path, expected):
    contents = path.read_bytes()
    base = ec.CaseBase.open(path, write=True)
    assert_results_unchanged(base, expected)
    if path.stem == "lamps":
        assert_stored_values_equal(base, build_lamp_base())
    else:
        assert len(base) == expected["case_count"]
        assert_last_rows_equal(decode_cases(base), expected["last_cases"])
        if expected["answer_count"]:
            assert len(decode_ratings(base)) == expected["answer_count"]
            assert_last_rows_equal(decode_ratings(base), expected["last_answers"])
    assert path.read_bytes() == contents


def test_retain_migrates_the_file_and_keeps_its_results(path, expected):
    in_memory = ec.CaseBase.open(path)
    in_memory.retain(*BATCHES[path.stem])
    change = ec.CaseBase.open(path, write=True).retain(*BATCHES[path.stem])
    assert len(change.kept) == 1
    assert change.answers == (path.stem != "serial")
    assert get_format_version(path) == FORMAT_VERSION
    assert_stored_values_equal(ec.CaseBase.open(path), in_memory)
    assert_results_unchanged(ec.CaseBase.open(path), expected)


def test_forget_and_save_migrate_the_file_and_keep_its_results(path, expected):
    base = ec.CaseBase.open(path, write=True)
    base.save(path.with_name("copy"))
    last_case = decode_cases(base).row(-1, named=True)
    base.forget(last_case["id"] if "id" in last_case else (last_case["series"], last_case["variant"]))
    for migrated_path in (path, path.with_name("copy")):
        assert get_format_version(migrated_path) == FORMAT_VERSION
        assert_results_unchanged(ec.CaseBase.open(migrated_path), expected)


def test_refit_keeps_the_values(path):
    expected = ec.CaseBase.open(path)
    ec.CaseBase.open(path, write=True).refit()
    assert_stored_values_equal(ec.CaseBase.open(path), expected)


def test_refused_change_does_not_migrate_the_file(path):
    contents = path.read_bytes()
    with pytest.raises(ec.InputError, match="none of the base's features"):
        ec.CaseBase.open(path, write=True).retain({"unrelated": 1})
    assert path.read_bytes() == contents


def test_retained_products_of_format_1_are_protected_from_save(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "lamps.emocell", tmp_path)
    with pytest.raises(ec.InputError, match="5 retained products and 9 retained answers"):
        ec.CaseBase(make_lamps()).save(path)
