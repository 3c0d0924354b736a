"""For any input, the readers return a frame or raise InputError."""

import contextlib
import gzip
import io
import random
import zipfile

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emocell as ec

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

TABLE = pl.DataFrame(
    {
        "respondent": [1, 1, 2, 2, 3, 3],
        "id": ["007", "Café"] * 3,
        "warm": [1.5, 2, None, 4, 5, -9],
        "bold": ["Agree", "Neutral", "Disagree", "Strongly agree", "n/a", "Agree"],
        "made": ["2024-01-31"] * 6,
    },
    strict=False,
)
NAMES = [
    *("id", "ID", "respondent", "respondent_weight", "product", "design", "word", "rating", "warm", "Timestamp"),
    *("Status", "a", "b", "1", "a[warm]", "b[warm]", "a[id]", "b [respondent]", "a_x", "b_x", "", " ", "*", "^a$"),
]
CELLS = [
    *("a", "b", "1", "2", "7", "007", "-9", "1,5", "1.250", "1e400", "9" * 30, "1.8e+01", "(3)", "5 kg", "٣", "²"),
    *("nan", "inf", "NA", "", " ", "-", "x", "Yes", "true", "Agree", "very low", "Neutral", "7 - much", "a, b", "b;a"),
    *("Total", "average", "#REF!", "id", "*", "^a$", "2024-01-31", "1/2/24", "31.02.2024 99:99", "Spam", '"', "\0"),
]


def count_successful_reads(table, **options):
    """Call both readers, and return how many did not raise InputError."""
    tables = []
    with contextlib.suppress(ec.InputError):
        tables.append(ec.read_catalog(table))
    with contextlib.suppress(ec.InputError):
        tables.append(ec.read_survey(table, **options))
        assert "id" in tables[-1].columns
        assert tables[-1].dtypes[-1] == pl.Float64
    return len(tables)


def serialize_table(suffix):
    if suffix in ("xlsx", "parquet"):
        (TABLE.write_excel if suffix == "xlsx" else TABLE.write_parquet)(buffer := io.BytesIO())
        return buffer.getvalue()
    text = {"jsonl": TABLE.write_ndjson, "json": TABLE.write_json}.get(suffix, TABLE.write_csv)()
    return (
        gzip.compress(text.encode(), mtime=0)
        if suffix == "csv.gz"
        else text.encode("utf-16" if suffix == "txt" else "utf-8")
    )


def mutate_bytes(data, rng):
    """Corrupt `data` at random. In a workbook, usually corrupt one member, since the zip checksums detect the rest."""
    if data.startswith(b"PK") and rng.random() < 0.8:
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
            target_name = rng.choice(
                [name for name in old.namelist() if name.endswith(("1.xml", "Strings.xml", "book.xml"))]
            )
            for name in old.namelist():
                new.writestr(name, mutate_bytes(old.read(name), rng) if name == target_name else old.read(name))
        return buffer.getvalue()
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(data) + 1)
        patch = rng.choice([b"", rng.randbytes(1), rng.choice(CELLS).encode(), bytes([rng.choice(b',;\t\n\r"[{\\')])])
        data = data[:offset] + patch + data[offset + rng.choice([0, 1, len(patch), 20]) :]
    return data


@pytest.mark.parametrize("suffix", ["csv", "txt", "csv.gz", "jsonl", "json", "xlsx", "parquet"])
def test_corrupt_file_is_read_or_raises_input_error(tmp_path, suffix):
    path, data, rng = tmp_path / f"table.{suffix}", serialize_table(suffix), random.Random(0)
    path.write_bytes(data)
    assert count_successful_reads(path) == 2
    for _ in range(15):
        path.write_bytes(mutate_bytes(data, rng))
        count_successful_reads(path)


@st.composite
def draw_tables(draw):
    height = draw(st.integers(0, 6))
    cell_strategies = [
        st.sampled_from(CELLS),
        st.integers(-9, 9),
        st.floats(),
        st.booleans(),
        st.dates(),
        st.text(max_size=3),
    ]
    cell_strategies += [st.sampled_from("ab"), st.lists(st.sampled_from("ab")), st.one_of(cell_strategies)]
    columns = st.sampled_from(cell_strategies).flatmap(
        lambda strategy: st.lists(strategy | st.none(), min_size=height, max_size=height)
    )
    return draw(st.dictionaries(st.sampled_from(NAMES), columns, max_size=5))


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "products": st.sampled_from([["a", "b"], [1, 2]]),
        "scales": st.sampled_from(NAMES),
        "reverse": st.just("warm"),
        "missing": st.lists(st.sampled_from(CELLS), max_size=2),
        "blank": st.just(0),
    },
)


@given(draw_tables(), OPTIONS)
def test_arbitrary_columns_are_read_or_raise_input_error(table, options):
    count_successful_reads(table, **options)


@given(st.lists(st.sampled_from(NAMES), max_size=5), st.lists(st.lists(st.sampled_from(CELLS), max_size=5)), OPTIONS)
def test_arbitrary_rows_are_read_or_raise_input_error(tmp_path_factory, names, rows, options):
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    path.write_bytes("\n".join(map(";".join, [names, *rows])).encode())
    count_successful_reads(path, skip_broken=True, **options)
