"""Reading of files into raw tables: format dispatch, size limit, text decoding, JSON and multi-file input."""

import gzip
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
lazy import chardet

from emocell.errors import Argument, InputError, find_closest_match, format_list, format_value, warn_input
from emocell.io.categories import get_categories
from emocell.io.dataframes import Table, to_polars
from emocell.io.delimited import LARGE_FILE_BYTES, read_delimited, try_read_regular
from emocell.io.parquet import read_parquet
from emocell.io.parsing import normalize_value
from emocell.io.raw_table import RawTable, ReadOptions, check_column_count, format_location, report_malformed_lines
from emocell.io.table_detection import UNNAMED_COLUMN_REGEX, assign_column_names
from emocell.io.workbooks import WORKBOOK_SIGNATURES, ZIP_SIGNATURE, read_workbook

MAX_BYTES = 2 << 30
"""The limit on the uncompressed size of a file that is loaded whole: all but Parquet and regular UTF-8 CSV."""

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_TABLE_SUFFIXES = {
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
    ".parquet",
    *_JSON_SUFFIXES,
}
_PARQUET_SIGNATURE = b"PAR1"
_SIGNATURE_BYTES = 512
_GZIP_SIGNATURE = b"\x1f\x8b"
_MAX_DEFLATE_RATIO = 1032
_CHUNK_BYTES = 1 << 24
_MAX_UNMEASURED_BYTES = 1 << 27
_UNSUPPORTED_SIGNATURES = {
    "HTML": rb"(?i)\s*<(?:!doctype html|html|table)[\s>]",
    "XML": rb"\s*<(?:\?xml|rss|feed|[\w:]+(?:\s+[\w:]+=[^<>]*)?>\s*<)",
    "PDF": rb"%PDF-",
    "SQLite": rb"SQLite format 3\0",
    "Arrow IPC (Feather)": rb"ARROW1\0",
    "Avro": rb"Obj\x01",
    "SPSS": rb"\$FL[23]@",
    "pickle": rb"\x80[\x02-\x05]",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "7z": rb"7z\xbc\xaf",
}

# Unicode, and the code pages in which spreadsheets save. Rarer encodings add wrong guesses. cp1254 decodes Western text
# almost as cp1252 does, and without it chardet takes a file with one accented letter for Cyrillic.
_CANDIDATE_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1254", "cp1251", "cp932", "gb18030", "cp949"),
]


def get_format_suffix(path: Path) -> str:
    """Return the lower-case extension of `path`, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_raw_table(source: Table, options: ReadOptions, text: Collection[str] = ()) -> RawTable:
    """Read a file or a frame without inferring types. The CSV reader does not parse the columns named in `text`."""
    if not isinstance(source, str | os.PathLike):
        return _normalize_names(RawTable(to_polars(source), categories=get_categories(source)))
    path = Path(os.path.expanduser(source))
    try:
        if not path.exists():
            closest_name = find_closest_match(path.name, [sibling.name for sibling in path.parent.glob("*")])
            suggestion = f" Did you mean {format_value(closest_name)}?" if closest_name else ""
            raise InputError(f"There is no file {source}.{suggestion}")
        if path.is_dir() and not os.fspath(source):
            raise InputError("The path is empty. Give the path of a file.")
        return _normalize_names(read_parquet(path)) if path.is_dir() else _read_file(path, options, text)
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{source} cannot be read ({cause}). Give the path of a complete, readable file.") from error


def _normalize_names(table: RawTable) -> RawTable:
    """Strip the column names of `table`, and replace those that are unusable."""
    names = table.frame.columns
    if all(name == name.strip() and not UNNAMED_COLUMN_REGEX.fullmatch(name) for name in names):
        return table
    return assign_column_names(table, [name.strip() for name in names])


def _read_file(path: Path, options: ReadOptions, text: Collection[str]) -> RawTable:
    name = path.name
    with path.open("rb") as file:
        head = file.peek(_SIGNATURE_BYTES)[:_SIGNATURE_BYTES]
        if head.startswith(_PARQUET_SIGNATURE):
            return _normalize_names(read_parquet(path))
        _check_format(head, name)
        is_gzip = head.startswith(_GZIP_SIGNATURE)
        is_json = get_format_suffix(path) in _JSON_SUFFIXES
        is_plain_text = not (is_gzip or is_json or options.encoding or head.startswith(WORKBOOK_SIGNATURES))
        is_large = path.stat().st_size > LARGE_FILE_BYTES
        if is_plain_text and is_large and (table := try_read_regular(path.absolute(), name, options, text)):
            return table
        data = _read_bytes(file, name, is_gzip=is_gzip)
    if data.startswith(ZIP_SIGNATURE):
        data, name = _extract_single_table(data, name)
    if data.startswith(WORKBOOK_SIGNATURES):
        return read_workbook(data, name, options.sheet, MAX_BYTES)
    _check_format(data[:_SIGNATURE_BYTES], name)
    decoded = _decode_text(data, name, options.encoding)
    if get_format_suffix(Path(name)) in _JSON_SUFFIXES:
        return _read_json(decoded, name, options)
    return read_delimited(decoded, name, options, text)


def _check_format(head: bytes, name: str) -> None:
    """Raise if the first bytes of a file, `head`, are the signature of a format that is not read."""
    for format_name, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head.removeprefix(b"\xef\xbb\xbf")):
            raise InputError(
                f"{name} is in {format_name} format, which is not supported. "
                "Convert it to CSV, JSON Lines, Parquet or .xlsx."
            )


def _extract_single_table(data: bytes, name: str) -> tuple[bytes, str]:
    """Return the content and the name of the one table in the zip archive `data`; or its arguments for a workbook."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if any(path == "content.xml" or path.startswith("xl/") for path in archive.namelist()):
                return data, name
            paths = _select_tables([Path(path) for path in archive.namelist()])
            if len(paths) != 1 or get_format_suffix(paths[0]) == ".parquet" or paths[0].suffix == ".gz":
                raise InputError(
                    f"{name} must contain one text table or workbook, but has "
                    f"{format_list(archive.namelist())}. Extract it first."
                )
            member = next(member for member in archive.infolist() if Path(member.filename) == paths[0])
            _check_size(member.file_size, name)
            return archive.read(member), f"{name}/{paths[0].name}"
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"{name} is not a workbook or a zip archive that can be opened ({error}).") from error


def _select_tables(paths: Sequence[Path]) -> list[Path]:
    """Return the `paths` that are tables, without hidden files, spreadsheets' lock files and a README."""
    paths = [path for path in paths if _is_visible(path) and get_format_suffix(path) in _TABLE_SUFFIXES]
    if any(get_format_suffix(path) != ".txt" for path in paths):
        return [path for path in paths if not path.name.lower().startswith("readme")]
    return paths


def _is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "~$"))


def _read_bytes(file: BinaryIO, name: str, *, is_gzip: bool) -> bytes:
    """Read and decompress `file`. If it is seekable, check its size before much of it is in memory."""
    is_measurable = file.seekable()
    if is_measurable:
        _check_size(_get_declared_size(file, is_gzip=is_gzip), name)
    stream = gzip.GzipFile(fileobj=file) if is_gzip else file
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        buffer.write(chunk)
        _check_size(buffer.tell(), name)
        if is_gzip and is_measurable and buffer.tell() > _MAX_UNMEASURED_BYTES:
            # The declared size is modulo 4 GiB, and covers only the last member. Seeking decompresses without storing.
            _check_size(stream.seek(MAX_BYTES + 1), name)
            stream.seek(buffer.tell())
            is_measurable = False
    return buffer.getvalue()


def _get_declared_size(file: BinaryIO, *, is_gzip: bool) -> int:
    """Return the size of `file`, or the uncompressed size in its gzip trailer."""
    size = file.seek(0, os.SEEK_END)
    if is_gzip:
        file.seek(max(size - 4, 0))
        trailer_size = int.from_bytes(file.read(4), "little")
        size = trailer_size if trailer_size <= size * _MAX_DEFLATE_RATIO else 0  # A truncated file has no trailer.
    file.seek(0)
    return size


def _check_size(byte_count: int, name: str) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(
            f"{name} is over {MAX_BYTES / 2**30:g} GB uncompressed, the limit, or is a truncated gzip file. "
            "Save it as Parquet or as plain UTF-8 CSV."
        )


def _decode_text(data: bytes, name: str, declared_encoding: str | None) -> str:
    """Decode `data` with `declared_encoding`, or else with the detected encoding."""
    encoding = declared_encoding or _detect_encoding(data, name)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(
            f'{format_value(encoding)} is not a text encoding. Common ones are "utf-8" and "cp1252".',
            parameter="encoding",
        ) from None
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            t"{name}, line {line_number}: the bytes are not valid {encoding}. Pass another {Argument('encoding')}."
        ) from None
    is_guess = not declared_encoding and not encoding.startswith("utf")
    if is_guess and (word := re.search(r"[A-Za-z]{0,12}[^\0-\x7f][^\0-@]{0,12}", text)):
        warn_input(
            t"{name} is not UTF-8, and is read as {encoding}: {format_value(word[0])}. "
            t"If that is wrong, pass {Argument('encoding')}."
        )
    return text


def _detect_encoding(data: bytes, name: str) -> str:
    result = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=_CANDIDATE_ENCODINGS)
    if result["encoding"] is None:
        raise InputError(
            t"{name} is not text in a common encoding. If it is text, name the encoding, as in "
            t"{Argument('encoding', 'cp1250')}."
        )
    return result["encoding"]


def _read_json(text: str, name: str, options: ReadOptions) -> RawTable:
    """Read JSON Lines, or one JSON array of records."""
    is_array = text.lstrip().startswith("[")
    documents = [text] if is_array else io.StringIO(text, newline=None)
    records: list[dict[str, Any]] = []
    line_numbers: list[int] = []
    malformed_lines = []
    for line_number, document in enumerate(documents, 1):
        if not document.strip():
            continue
        try:
            values = json.loads(document) if is_array else [json.loads(document)]
        except (ValueError, RecursionError) as error:
            malformed_lines.append(getattr(error, "lineno", 1) if is_array else line_number)
            continue
        if all(isinstance(value, dict) for value in values):
            records += values
            line_numbers += range(1, len(values) + 1) if is_array else [line_number]
        else:
            malformed_lines.append(line_number)
    if malformed_lines:
        location = format_location(name, "line", malformed_lines)
        problem = f'{location}: not a JSON record such as {{"id": 1, "colour": "red"}}'
        report_malformed_lines(problem, "Correct it", options)
    if not any(records):
        raise InputError(f"{name} is empty. It must have one JSON record on each line.")
    check_column_count(len({key for record in records for key in record}), name)
    unit = "record" if is_array else "line"
    return _normalize_names(RawTable(to_polars(records), name, unit, pl.Series(line_numbers)))


# Multi-file input


def read_raw_tables(source: Any, options: ReadOptions, text: Collection[str]) -> RawTable:
    """Like `read_raw_table`, but also accept a directory or a list of paths, and concatenate their files."""
    if isinstance(source, str | os.PathLike) and os.path.isdir(directory := os.path.expanduser(source)):
        return _concat_files(_list_table_files(Path(directory)), str(source), options, text)
    if isinstance(source, list | tuple) and source and all(isinstance(path, str | os.PathLike) for path in source):
        if len(source) == 1:
            return read_raw_tables(source[0], options, text)
        return _concat_files([Path(path) for path in source], "the survey", options, text)
    return read_raw_table(source, options, text)


def strip_extensions(file_names: pl.Series) -> pl.Series:
    """Remove the extension, and any ".gz" after it, from each of `file_names`."""
    return file_names.str.replace(r"(?i)\.\w+(\.gz)?$", "")


def _list_table_files(directory: Path) -> list[Path]:
    visible_paths = sorted(filter(_is_visible, directory.iterdir()))
    table_paths = _select_tables([path for path in visible_paths if path.is_file()])
    if not table_paths:
        raise InputError(f"The directory {directory} has no tables. It must have one file for each product.")
    if skipped_paths := sorted(set(visible_paths) - set(table_paths)):
        warn_input(f"{directory}: skipped, as they are not tables: {format_list(path.name for path in skipped_paths)}.")
    return table_paths


def _concat_files(paths: Sequence[Path], name: str, options: ReadOptions, text: Collection[str]) -> RawTable:
    """Concatenate the tables in `paths`, matching columns by normalised name and recording each row's file."""
    tables = [read_raw_table(path, options, text) for path in paths]
    names_by_key: dict[str, str] = {}
    frames = []
    for table in tables:
        old_names = table.frame.columns
        new_names = [names_by_key.setdefault(normalize_value(column), column) for column in old_names]
        is_unique = len(set(new_names)) == len(new_names)
        frames.append(table.frame.rename(dict(zip(old_names, new_names, strict=True))) if is_unique else table.frame)
    for table, frame in zip(tables, frames, strict=True):
        if missing_names := [column for column in names_by_key.values() if column not in frame.columns]:
            warn_input(f"{table.name} lacks columns that other files have: {format_list(missing_names)}.")
    file_names = [pl.repeat(table.name, table.frame.height, dtype=pl.String, eager=True) for table in tables]
    return replace(
        tables[0],
        frame=pl.concat(frames, how="diagonal_relaxed"),
        name=name,
        line_numbers=pl.concat([table.get_physical_line_numbers() for table in tables]),
        file_names=pl.concat(file_names),
        count_embedded_newlines=None,
    )
