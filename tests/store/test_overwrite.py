"""`save` over an existing case base: it discards no retained data without `replace=True`, and writes if it returns."""

import polars as pl
import pytest

import emocell as ec
from tests.fixtures import assert_stored_values_equal, make_lamp_ratings, make_lamps

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
ANSWER = {"id": "L1", "cosy": 3, "bold": 4}


def build_base(case_count=40):
    return ec.CaseBase(make_lamps(0, case_count), make_lamp_ratings(make_lamps()), labels="maker")


@pytest.fixture
def path(tmp_path):
    build_base().save(tmp_path / "lamps.emocell")
    return tmp_path / "lamps.emocell"


def assert_save_refused(base, path, message):
    contents = path.read_bytes()
    with pytest.raises(ec.InputError, match=f"{message}.*replace=True"):
        base.save(path)
    assert path.read_bytes() == contents
    base.save(path, replace=True)
    assert_stored_values_equal(ec.CaseBase.open(path), base)


def test_base_without_retains_is_replaced(path):
    for base in (build_base(), ec.CaseBase({"size": [1, 2]})):
        base.save(path)
        assert_stored_values_equal(ec.CaseBase.open(path), base)


@pytest.mark.parametrize("is_refitted", [False, True])
@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"cases": make_lamps(40, 2)}, "2 retained products that"),
        ({"ratings": ANSWER}, "1 retained answer that"),
        ({"cases": make_lamps(40, 1), "ratings": ANSWER}, "1 retained product and 1 retained answer that"),
    ],
)
def test_retained_data_of_another_run_is_not_discarded(path, batch, message, is_refitted):
    writer = ec.CaseBase.open(path, write=True)
    writer.retain(**batch)
    if is_refitted:
        writer.refit()
    assert_save_refused(build_base(), path, message)


def test_script_that_builds_retains_and_saves_can_run_twice(path):
    for _ in range(2):
        base = build_base()
        base.retain(make_lamps(40, 3), ANSWER)
        base.save(path)
        assert_stored_values_equal(ec.CaseBase.open(path), base)


def test_base_that_was_built_with_the_retained_products_replaces_the_file(path):
    ec.CaseBase.open(path, write=True).retain(make_lamps(40, 3).with_columns(shade=pl.lit("bell")))
    catalog = pl.concat([make_lamps(40, 3).with_columns(shade=pl.lit("bell")), make_lamps()])
    ec.CaseBase(catalog).save(path)
    assert ec.CaseBase.open(path).points is None


@pytest.mark.parametrize("column", ["id", "shade", "height", "name"])
def test_retained_product_with_another_value_is_not_discarded(path, column):
    ec.CaseBase.open(path, write=True).retain(make_lamps(40, 1).with_columns(pl.lit("55").alias(column)))
    assert_save_refused(build_base(41), path, "1 retained product")


def test_equal_answers_are_counted_separately(path):
    ec.CaseBase.open(path, write=True).retain(ratings=[ANSWER, ANSWER])
    base = build_base()
    base.retain(ratings=ANSWER)
    assert_save_refused(base, path, "1 retained answer")


def test_private_copy_may_discard_what_it_has_forgotten(path):
    ec.CaseBase.open(path, write=True).retain(make_lamps(40, 2))
    base = ec.CaseBase.open(path)
    for case_id in ("L40", "L41"):
        base.forget(case_id)
        base.save(path)
    assert len(ec.CaseBase.open(path)) == 40


@pytest.mark.parametrize("change", [lambda base: base.retain(make_lamps(60, 1)), lambda base: base.forget("L1")])
def test_stale_copy_does_not_undo_the_changes_of_others(path, change):
    base = ec.CaseBase.open(path)
    change(ec.CaseBase.open(path, write=True))
    base.save(path.with_name("backup"))
    assert_save_refused(base, path, "has changed since")


def test_writer_that_saves_includes_the_retains_of_others(path):
    writer = ec.CaseBase.open(path, write=True)
    writer.forget("L1")
    ec.CaseBase.open(path, write=True).retain(make_lamps(60, 1))
    writer.save(path)
    assert len(writer) == 40
    assert_stored_values_equal(ec.CaseBase.open(path), writer)


def test_writer_whose_file_was_replaced_does_not_return_without_writing(path):
    writer = ec.CaseBase.open(path, write=True)
    writer.retain(make_lamps(40, 5))
    build_base().save(path, replace=True)
    assert_save_refused(writer, path, "has changed since")
    assert len(ec.CaseBase.open(path)) == 45


def test_writer_recreates_its_deleted_file(path):
    writer = ec.CaseBase.open(path, write=True)
    path.unlink()
    writer.save(path)
    writer.retain(make_lamps(40, 1))
    assert len(ec.CaseBase.open(path)) == 41
