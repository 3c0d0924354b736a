"""Save and open against Parquet, and the cost of one retain as the base grows. The catalogs are simulated."""

import itertools

import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state

CASE_COUNTS = {"10k": 10_000, "1M": 1_000_000, "10M": 10_000_000}


def make_catalog(case_count, id_type="numbers"):
    """Above a million rows the text columns are categorical, which take a sixteenth of the memory."""
    catalog = ec.datasets.simulate(min(case_count, CASE_COUNTS["1M"]), rated=1).catalog
    if case_count > len(catalog):
        catalog = catalog.cast({pl.String: pl.Categorical(pl.Categories("levels", physical=pl.UInt8))})
        catalog = pl.concat([catalog] * (case_count // len(catalog))).with_columns(id=pl.int_range(pl.len()) + 1)
    return catalog.with_columns(id=pl.format("SKU-{}", "id")) if id_type == "text" else catalog


@pytest.fixture(scope="module", params=["numbers", "text"])
def workload(request):
    catalog = make_catalog(CASE_COUNTS["1M"], request.param)
    ratings = ec.datasets.simulate(CASE_COUNTS["1M"]).ratings
    ratings = ratings.with_columns(id=catalog["id"].gather(ratings["id"] - 1))
    return f"1M cases, ids as {request.param}", catalog, ec.CaseBase(catalog, ratings, labels="brand")


def assert_file_holds(path, base):
    assert get_state(ec.CaseBase.open(path)).cases.frame.equals(get_state(base).cases.frame)


def test_save(comparison, workload, tmp_path):
    name, catalog, base = workload
    paths = (tmp_path / f"{index}.emocell" for index in itertools.count())
    comparison.measure(f"save, {name}", lambda: base.save(next(paths)))
    comparison.measure_baseline(
        "Polars write_parquet", lambda: catalog.write_parquet(tmp_path / "catalog.parquet"), target=1 / 3
    )
    assert_file_holds(tmp_path / "0.emocell", base)


def test_save_over_a_base(comparison, workload, tmp_path):
    name, catalog, base = workload
    comparison.measure(f"save over a base, {name}", lambda: base.save(tmp_path / "base.emocell"))
    comparison.measure_baseline(
        "Polars write_parquet", lambda: catalog.write_parquet(tmp_path / "catalog.parquet"), target=1 / 3
    )
    assert_file_holds(tmp_path / "base.emocell", base)


def test_open(comparison, workload, tmp_path):
    name, catalog, base = workload
    base.save(tmp_path / "base.emocell")
    catalog.write_parquet(tmp_path / "catalog.parquet")
    actual = comparison.measure(f"open, {name}", lambda: ec.CaseBase.open(tmp_path / "base.emocell"))
    expected = comparison.measure_baseline(
        "Polars read_parquet", lambda: pl.read_parquet(tmp_path / "catalog.parquet"), target=1 / 3
    )
    assert get_state(actual).cases.decode_rows(slice(None), tuple(expected.columns)).equals(expected)


@pytest.mark.parametrize(("id_type", "is_committed"), [("numbers", False), ("numbers", True), ("text", False)])
def test_retain_one_case(comparison, tmp_path, id_type, is_committed):
    def make_retain_call(size_name):
        catalog = make_catalog(CASE_COUNTS[size_name], id_type)
        base = ec.CaseBase(catalog, labels="brand")
        if is_committed:
            base.save(tmp_path / size_name)
            base = ec.CaseBase.open(tmp_path / size_name, write=True)
        product = catalog.row(0, named=True)
        base.retrieve(product)  # Builds the index that each retain must then update.
        id_numbers = itertools.count(len(base) + 1)

        def retain_one_case():
            case_id = f"SKU-{next(id_numbers)}" if id_type == "text" else next(id_numbers)
            return base.retain(product | {"id": case_id}, {"id": case_id, "valence": 5}).kept.tolist() == [case_id]

        return retain_one_case

    retain_in_large_base = make_retain_call("10M")
    retain_in_small_base = make_retain_call("10k")
    suffix = ", committed" if is_committed else ""
    assert comparison.measure(f"retain one rated case at 10M, ids as {id_type}{suffix}", retain_in_large_base)
    assert comparison.measure_baseline("the same at 10,000 cases", retain_in_small_base, target=1 / 1.5)
