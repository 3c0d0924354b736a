"""Reading of partitions as other programs write them, validation of ids, and the fit on a sample."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.dask import parquet, validation
from emocell.dask.partitions import PartitionedCatalog
from tests.dask.helpers import assert_matches_equal, assert_styles_equal, to_dask_frame, write_partitions

STUDY = ec.datasets.simulate(3000, features=5, rated=60)
CATALOG = STUDY.catalog.sort("brand", "id")
PLANTED = {"brand": "Planted"}
BASE = ec.CaseBase(CATALOG, labels="brand")


def write_hive_dataset(directory):
    table = CATALOG.to_arrow()
    ds.write_dataset(table, directory, format="parquet", partitioning=["brand"], partitioning_flavor="hive")
    (directory / "_SUCCESS").touch()
    (directory / "_temporary").mkdir()
    (directory / "_temporary" / "part.parquet").write_text("incomplete")


def write_with_dask(directory):
    frame = CATALOG.to_pandas().astype({"A": "category"})
    frame["A"] = frame["A"].cat.add_categories("never used")
    dd.from_pandas(frame, npartitions=12).to_parquet(directory)


def write_with_other_spellings(directory):
    renamed = CATALOG.rename({"B": " b", "id": "ID"}).with_columns(pl.col("C").str.to_lowercase(), extra=1)
    write_partitions(renamed, directory, [0, 1000])


@pytest.mark.parametrize("write_catalog", [write_hive_dataset, write_with_dask, write_with_other_spellings])
def test_directory_gives_the_in_memory_results(tmp_path, write_catalog):
    write_catalog(tmp_path)
    assert_styles_equal(ec.dask.style(tmp_path, base=BASE, where=PLANTED), BASE.style(where=PLANTED), CATALOG)
    assert_matches_equal(ec.dask.retrieve(tmp_path, CATALOG[::300], base=BASE), BASE.retrieve(CATALOG[::300]))


def test_large_file_is_split_into_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_PARTITION_CELLS", 7000)
    path = tmp_path / "catalog.parquet"
    CATALOG.write_parquet(path, row_group_size=500)
    assert PartitionedCatalog.from_source(path).offsets == [0, 1000, 2000, 3000]
    assert_matches_equal(ec.dask.retrieve(path, CATALOG[-5:]), ec.CaseBase(CATALOG).retrieve(CATALOG[-5:]))


@pytest.mark.parametrize(("complete_stem", "incomplete_stem"), [(1, 2), (2, 1)])
def test_files_with_different_columns_raise(tmp_path, complete_stem, incomplete_stem):
    CATALOG[:1000].drop("B").write_parquet(tmp_path / f"{incomplete_stem}.parquet")
    CATALOG[1000:].write_parquet(tmp_path / f"{complete_stem}.parquet")
    message = rf'{complete_stem}\.parquet has a column "B", and \S*{incomplete_stem}\.parquet does not'
    with pytest.raises(ec.InputError, match=message):
        ec.dask.fit(tmp_path)


def test_files_may_differ_in_column_order_and_dtypes(tmp_path):
    catalog = CATALOG.with_columns(size=pl.col("id") % 9, A=pl.when(pl.int_range(pl.len()) >= 1000).then("A"))
    catalog[:1000].with_columns(A=None).cast({"size": pl.Float32, "id": pl.Int16}).write_parquet(tmp_path / "1.parquet")
    catalog[1000:].select(reversed(catalog.columns)).cast({"B": pl.Categorical}).write_parquet(tmp_path / "2.parquet")
    style = ec.dask.style(tmp_path, where=PLANTED, base=ec.dask.fit(tmp_path, labels="brand"))
    assert_styles_equal(style, ec.CaseBase(catalog, labels="brand").style(where=PLANTED), catalog)
    scores = ec.dask.membership(tmp_path, style).compute()
    np.testing.assert_array_equal(scores["membership"], style.membership(catalog))


@pytest.mark.parametrize("id_expression", [pl.col("id"), pl.format("p{}", "id")], ids=["integer", "text"])
def test_id_in_two_partitions_raises(tmp_path, monkeypatch, id_expression):
    monkeypatch.setattr(validation, "HASHES_PER_TASK", 700)
    catalog = CATALOG.with_columns(id=id_expression)
    base = ec.CaseBase(catalog)
    directory = write_partitions(catalog, tmp_path, [1000, 2000])
    assert ec.dask.style(directory, base=base).compared == len(catalog)
    for row in (0, 1500, 1777):
        catalog[row : row + 1].write_parquet(directory / "part.3.parquet")
        locations = rf"row {row % 1000 + 1} of \S*part\.{row // 1000}\.parquet and in row 1 of \S*part\.3\.parquet"
        with pytest.raises(ec.InputError, match=f'duplicate ids in "id": "{catalog["id"][row]}" is in {locations}'):
            ec.dask.retrieve(directory, {"A": "A1"}, base=base)


@pytest.mark.parametrize("function", [ec.dask.fit, lambda path: ec.dask.style(path, base=BASE)], ids=["fit", "style"])
@pytest.mark.parametrize(
    ("last_ids", "message"),
    [
        ([100, 101], '"100" is in row 100 of'),
        ([101, 101], r"1\.parquet: The catalog has duplicate"),
        ([101, None], "no .id"),
    ],
)
def test_sorted_ids_are_validated(tmp_path, function, last_ids, message):
    write_partitions(CATALOG[:102].with_columns(id=pl.Series([*range(1, 101), *last_ids])), tmp_path, [100])
    with pytest.raises(ec.InputError, match=message):
        function(tmp_path)


def test_composite_ids_give_the_in_memory_results(tmp_path):
    catalog = CATALOG.with_columns(maker=pl.col("id") % 7, number=pl.col("id") // 7).drop("id")
    options = {"id": ["maker", "number"], "labels": "brand"}
    directory = write_partitions(catalog, tmp_path, [1200])
    base = ec.dask.fit(directory, **options)
    full_base = ec.CaseBase(catalog, **options)
    examples = catalog["maker", "number"][-300:].rows()
    assert_styles_equal(
        ec.dask.style(directory, base=base, examples=examples), full_base.style(examples=examples), catalog
    )
    assert_matches_equal(ec.dask.retrieve(directory, catalog[:9], base=base), full_base.retrieve(catalog[:9]))


def test_ids_may_be_the_index_of_a_frame():
    frame = dd.from_pandas(STUDY.catalog.to_pandas().set_index("id"), npartitions=3)
    base = ec.CaseBase(STUDY.catalog, labels="brand")
    style = ec.dask.style(frame, base=base, where=PLANTED)
    assert_styles_equal(style, base.style(where=PLANTED), CATALOG)
    scores = ec.dask.membership(frame, style).compute()
    assert scores.index.tolist() == STUDY.catalog["id"].to_list()
    assert list(scores) == ["membership"]


@pytest.mark.parametrize("module", ["dask", "pyarrow"])
def test_missing_dependency_names_the_extra(tmp_path, module):
    script = f"import sys; sys.modules['{module}'] = None; from emocell.cli import main; main()"
    process = subprocess.run([sys.executable, "-c", script, "score", tmp_path], capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith(f'Error: {module} is not installed. Install the "dask" extra')


def test_text_ids_stay_text_in_a_partition_of_numerals(tmp_path):
    catalog = CATALOG.with_columns(pl.col("id").cast(pl.String).replace("3000", "last"))
    base = ec.CaseBase(catalog)
    directory = write_partitions(catalog, tmp_path, [10])
    assert_matches_equal(ec.dask.retrieve(directory, catalog[:1], 2, base=base), base.retrieve(catalog[:1], 2))


def test_fit_includes_rated_products_and_is_independent_of_partitioning(tmp_path):
    parquet_base, frame_base = (
        ec.dask.fit(source, STUDY.ratings, sample=300, labels="brand")
        for source in (write_partitions(CATALOG, tmp_path, [5, 900]), to_dask_frame(CATALOG, [2000]))
    )
    cases = get_state(parquet_base).cases
    assert cases.frame.equals(get_state(frame_base).cases.frame)
    assert 300 < len(cases) < 420
    assert set(STUDY.ratings["id"]) <= set(cases.frame["id"])
    expected = ec.CaseBase(cases.decode_rows(slice(None), CATALOG.columns), STUDY.ratings, labels="brand")
    assert parquet_base.weights == pytest.approx(expected.weights)


def test_serial_ids_span_the_partitions(tmp_path):
    directory = write_partitions(CATALOG.drop("id"), tmp_path, [5, 900])
    base = ec.dask.fit(directory, sample=300, labels="brand")
    full_base = ec.CaseBase(CATALOG.drop("id"), labels="brand")
    assert_matches_equal(ec.dask.retrieve(directory, CATALOG[-3:], base=base), full_base.retrieve(CATALOG[-3:]))


def test_word_style_of_sampled_rating_columns_raises(tmp_path):
    directory = write_partitions(CATALOG.with_columns(warm=pl.col("id") % 7), tmp_path, [900])
    with pytest.warns(ec.InputWarning, match="explain"):
        base = ec.dask.fit(directory, sample=300, axes="warm")
    with pytest.raises(ec.InputError, match="holds only some"):
        ec.dask.style(directory, base=base, word="warm")
    assert ec.dask.style(directory, base=base, where={"warm": ec.between(5, None)}).compared == len(CATALOG)


def test_invalid_catalogs_raise_with_the_location(tmp_path):
    def assert_raises(catalog, message, base=BASE, **arguments):
        with pytest.raises(ec.InputError, match=message):
            ec.dask.style(catalog, base=base, **arguments)

    assert_raises(tmp_path / "absent", "no file or directory")
    assert_raises(tmp_path, "contains no Parquet file")
    assert_raises(CATALOG, "in-memory table to ec.CaseBase")
    assert_raises(to_dask_frame(CATALOG, []), "base must be a CaseBase", base="base.emocell")
    assert_raises(to_dask_frame(CATALOG.drop("brand"), []), 'column "brand", but', where=PLANTED)
    assert_raises(to_dask_frame(CATALOG["id", "brand"].with_columns(other=1), []), "none of the features")
    assert_raises(to_dask_frame(CATALOG["id", "brand"], []), "none of the features")
    assert_raises(write_partitions(CATALOG.clear(), tmp_path, []), "catalog is empty")
    numeric_catalog = CATALOG.with_columns(size=pl.col("id"))
    mixed_units = pl.format("{} {}", "id", pl.when(pl.col("id") % 2 == 0).then(pl.lit("cm")).otherwise(pl.lit("kg")))
    numeric_catalog.with_columns(size=mixed_units).write_parquet(tmp_path / "part.0.parquet")
    assert_raises(tmp_path, r'part\.0\.parquet: .*"size" has values in', base=ec.CaseBase(numeric_catalog))
    (tmp_path / "part.2.parquet").write_bytes(b"PAR1 truncated")
    assert_raises(tmp_path, r"part\.2\.parquet cannot be read")
