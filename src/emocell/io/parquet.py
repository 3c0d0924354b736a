"""Parquet files and directories: their hive keys, and what pandas records in their metadata."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import polars as pl
lazy import pyarrow.parquet as pq

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.categories import Categories, get_categories
from emocell.io.dataframes import to_polars
from emocell.io.parsing import format_as_text, natural_sort_key
from emocell.io.raw_table import RawTable

type HiveKeys = Mapping[str, str | int | None]
"""The values in directory names such as year=2020."""

_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class PandasMetadata:
    """What pandas and Dask record about the frame that they wrote to a file."""

    index_names: tuple[str, ...] = ()  # Named indexes, whether they are stored as columns or as a range.
    ranges: Mapping[str, range] = field(default_factory=dict)
    hidden_names: tuple[str, ...] = ()  # Columns that store an unnamed index.
    is_ordered: Mapping[str, bool] = field(default_factory=dict)  # For each categorical column.

    @classmethod
    def from_json(cls, document: str | bytes | None, row_count: int, source_name: object) -> PandasMetadata:
        """Parse the `document` of a file with `row_count` rows. One that is absent or malformed records nothing."""
        try:
            payload = json.loads(document or "")
            stored_names = [entry for entry in payload["index_columns"] if isinstance(entry, str)]
            ranges = {
                str(entry["name"]): range(entry["start"], entry["stop"], entry["step"])
                for entry in payload["index_columns"]
                if isinstance(entry, dict) and entry["name"]
            }
            is_complete = all(len(values) == row_count for values in ranges.values())
            is_ordered = {
                str(entry["field_name"]): bool(entry["metadata"]["ordered"])
                for entry in payload["columns"]
                if entry["pandas_type"] == "categorical"
            }
        except ValueError, LookupError, TypeError, OverflowError, RecursionError:
            return cls()
        if not is_complete:
            warn_input(
                f"{source_name}: the index {format_list(ranges)} is ignored, as the files store it as a range that "
                "does not match their rows. Write them again after reset_index()."
            )
            ranges = {}
        hidden_names = tuple(name for name in stored_names if name.startswith("__") and name.endswith("__"))
        index_names = (*ranges, *(name for name in stored_names if name not in hidden_names))
        return cls(index_names, ranges, hidden_names, is_ordered)

    def order_names(self, stored_names: Sequence[str]) -> list[str]:
        """Return the columns of the frame: its named indexes, followed by the other `stored_names`."""
        index_names = [name for name in self.index_names if (name in self.ranges) != (name in stored_names)]
        return [name for name in dict.fromkeys([*index_names, *stored_names]) if name not in self.hidden_names]


def build_range_column(values: range) -> pl.Series:
    """Convert `values` to an integer column."""
    return pl.int_range(values.start, values.stop, values.step, eager=True)


def read_parquet(path: Path) -> RawTable:
    """Read the Parquet file `path`, or concatenate the files under that directory."""
    files = list_parquet_files(path)
    frames: list[pl.DataFrame] = []
    categories: Categories = {}
    for file, hive_keys in zip(files, parse_hive_keys(path, files), strict=True):
        stored = to_polars(pl.read_parquet(file.absolute(), glob=False, hive_partitioning=False))
        metadata = PandasMetadata.from_json(_read_pandas_document(file), stored.height, path.name)
        columns = {name: pl.repeat(value, stored.height, eager=True) for name, value in hive_keys.items()}
        columns |= {name: build_range_column(values) for name, values in metadata.ranges.items()} | stored.to_dict()
        frames.append(
            pl.DataFrame({name: columns[name] for name in metadata.order_names([*stored.columns, *hive_keys])})
        )
        check_equal_columns(files[0], frames[0].columns, file, frames[-1].columns)
        if len(frames) == 1:
            categories = read_categories(file, metadata)
    frame = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")
    return RawTable(frame, path.name, categories=categories)


def _read_pandas_document(file: Path) -> str | None:
    with file.open("rb") as stream:  # A path would be expanded as a glob pattern.
        return pl.read_parquet_metadata(stream).get("pandas")


def read_categories(file: Path, metadata: PandasMetadata) -> Categories:
    """Return the categorical columns of `file`."""
    scan = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
    schema = scan.collect_schema()
    categories = get_categories(scan)
    for name, is_ordered in metadata.is_ordered.items():
        categories.setdefault(name.strip(), ())
        if not is_ordered or categories[name.strip()]:
            continue
        if name not in schema:
            warn_input(
                t"The partition key {format_value(name)} is ordered, but Parquet does not store the order. "
                t"Pass it in {Argument('measures')}."
            )
        elif schema[name].is_numeric():  # Parquet keeps the order of text levels only.
            values = scan.select(pl.nth(schema.names().index(name)).unique().drop_nulls().sort()).collect().to_series()
            categories[name.strip()] = tuple(filter(None, map(format_as_text, values)))
        elif find_spec("pyarrow"):
            with pq.ParquetFile(file) as reader:
                categories |= get_categories(reader.read_row_groups(range(min(reader.num_row_groups, 1)), [name]))
        else:
            warn_input(f"{file.name}: the order of the levels of {format_value(name)} is ignored. It needs pyarrow.")
    return categories


def list_parquet_files(root: Path) -> list[Path]:
    """Return `root` if it is a file, and otherwise the data files under it in natural order, following links."""
    if not root.is_dir():
        return [root]
    for log_name, format_name in _TRANSACTION_LOGS.items():
        if (root / log_name).is_dir():
            raise InputError(
                f"{root} is a {format_name} table, whose files include deleted rows. Export it as plain Parquet."
            )
    files: list[Path] = []
    visited_paths = {root.resolve()}
    for directory, subdirectory_names, file_names in os.walk(root, followlinks=True):
        candidates = sorted(filter(_is_data_name, subdirectory_names))
        subdirectory_names.clear()
        # A real directory takes precedence over a link to it, such as "latest".
        for name in sorted(candidates, key=lambda name: Path(directory, name).is_symlink()):
            if (resolved_path := Path(directory, name).resolve()) not in visited_paths:
                visited_paths.add(resolved_path)
                subdirectory_names.append(name)
        files += [
            Path(directory, name) for name in filter(_is_data_name, file_names) if name.lower().endswith(_SUFFIXES)
        ]
    if not files:
        raise InputError(
            f"{root} cannot be read: it contains no Parquet file. File names must end in .parquet, .parq or .pq."
        )
    return sorted(files, key=lambda file: (natural_sort_key(str(file)), file))


def _is_data_name(name: str) -> bool:
    """Writers give metadata and incomplete files a name that starts with "." or "_"."""
    return not name.startswith(".") and (not name.startswith("_") or "=" in name)


def parse_hive_keys(root: Path, files: Sequence[Path]) -> list[HiveKeys]:
    """Return the keys of each of `files`. A key is an integer only if that preserves its spelling in every file."""
    texts = [
        {
            unquote(name): None if value == _HIVE_NULL else unquote(value)
            for name, equals_sign, value in (part.partition("=") for part in file.relative_to(root).parts[:-1])
            if equals_sign
        }
        for file in files
    ]
    text_names = {
        name for keys in texts for name, value in keys.items() if value is not None and not _is_integer(value)
    }
    return [
        {name: value if value is None or name in text_names else int(value) for name, value in keys.items()}
        for keys in texts
    ]


def _is_integer(text: str) -> bool:
    return len(text) < 19 and text.removeprefix("-").isdecimal() and str(int(text)) == text


def check_equal_columns(first_file: Path, expected_names: Sequence[str], file: Path, names: Sequence[str]) -> None:
    """Raise unless `file` has the columns of `first_file`, in any order."""
    if mismatched_names := set(names) ^ set(expected_names):
        name = min(mismatched_names)
        file_with_column, file_without_column = (file, first_file) if name in names else (first_file, file)
        raise InputError(
            f"{file_with_column} has a column {format_value(name)}, and {file_without_column} does not. Every "
            "file must have the same columns: add the column, with nulls if necessary, or remove the file."
        )
