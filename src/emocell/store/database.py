"""SQLite transactions, and the checksummed JSON and Parquet blobs that the file consists of."""

import errno
import io
import json
import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

import polars as pl

from emocell.data.append import find_merge_start
from emocell.errors import InputError, format_list

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"emoc")
LOCK_TIMEOUT_SECONDS = 120.0
MAX_BATCH_BYTES = 2**26  # Measured in memory. SQLite's limit for a blob is 1 GB.

_CREATE_TABLE_SQL = (
    "CREATE TABLE parts (name TEXT NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL, "
    "checksum INTEGER NOT NULL, data BLOB NOT NULL)"
)
_NEW_FILE_PRAGMAS = ("page_size = 8192", "auto_vacuum = FULL")
_CONNECTION_PRAGMAS = (
    "trusted_schema = OFF",
    "cell_size_check = ON",
    "secure_delete = ON",  # Overwrite deleted data.
    "synchronous = EXTRA",  # A commit also waits until the journal's removal is on disk.
)


class CorruptFileError(Exception):
    """The file violates the format specification."""


class UnknownExtensionError(Exception):
    """The file uses extensions that this release does not support. The arguments are their names."""


def check_integrity(condition: object, message: str) -> None:
    """Raise `CorruptFileError(message)` unless `condition` is true."""
    if not condition:
        raise CorruptFileError(message)


class _Blob(NamedTuple):
    start: int
    stop: int
    data: bytes


@dataclass(frozen=True)
class BlobStore:
    """The `parts` table within one transaction: JSON documents, and tables stored as Parquet batches."""

    connection: sqlite3.Connection

    def get_format_version(self) -> int:
        return int(self.connection.execute("PRAGMA user_version").fetchone()[0])

    def update_format_version(self) -> None:
        """Set the file's format version to `FORMAT_VERSION`. A rollback restores the previous one."""
        if self.get_format_version() != FORMAT_VERSION:
            self.connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def is_empty(self) -> bool:
        return self.connection.execute("SELECT 1 FROM parts").fetchone() is None

    def clear(self) -> None:
        self.connection.execute("DELETE FROM parts")

    def read_document(self, name: str) -> Any:
        blobs = self._read_blobs(name, min_stop=0)
        check_integrity(len(blobs) == 1, f'document "{name}" is missing or repeated')
        return json.loads(blobs[0].data)

    def write_document(self, name: str, document: object) -> None:
        self._delete_blobs(name, min_start=0)
        self._insert_blob(name, _Blob(0, 0, json.dumps(document, allow_nan=False).encode()))

    def read_table(self, name: str, row_count: int, start_row: int = 0) -> pl.DataFrame:
        """Read the rows from `start_row` onward of a table of `row_count` rows, where `start_row < row_count`."""
        blobs = self._read_blobs(name, min_stop=start_row + 1)
        starts = [blob.start for blob in blobs]
        stops = [blob.stop for blob in blobs]
        check_integrity(
            blobs and 0 <= starts[0] <= start_row and starts[1:] == stops[:-1] and stops[-1] == row_count,
            f'table "{name}" is missing batches; expected rows {start_row} to {row_count}',
        )
        batches = [pl.read_parquet(blob.data) for blob in blobs]
        for blob, batch in zip(blobs, batches, strict=True):
            check_integrity(
                len(batch) == blob.stop - blob.start,
                f'table "{name}" has {len(batch)} rows in its batch of rows {blob.start} to {blob.stop}',
            )
        return pl.DataFrame([column.rechunk() for column in pl.concat(batches).slice(start_row - starts[0])])

    def prepare_append(self, name: str, row_count: int, bytes_per_row: float) -> int:
        """Prepare a table to grow to `row_count` rows, and return the first row that the caller must write.

        Small trailing batches are deleted, so that they are rewritten as one batch with the new rows.
        """
        query = "SELECT start, stop FROM parts WHERE name = ? ORDER BY start"
        row_ranges: list[tuple[int, int]] = self.connection.execute(query, [name]).fetchall()
        stored_count = row_ranges[-1][1] if row_ranges else 0
        if stored_count == row_count:
            return row_count
        row_ranges.append((stored_count, row_count))
        batch_sizes = [stop - start for start, stop in row_ranges]
        start_row, _ = row_ranges[find_merge_start(batch_sizes, MAX_BATCH_BYTES / bytes_per_row)]
        self._delete_blobs(name, min_start=start_row)
        return start_row

    def write_rows(self, name: str, rows: pl.DataFrame, start_row: int) -> None:
        """Write `rows` to a table, as its rows from `start_row` onward."""
        batch_size = max(1, int(MAX_BATCH_BYTES * len(rows) / max(rows.estimated_size(), 1)))
        for offset in range(0, len(rows), batch_size):
            batch = rows.slice(offset, batch_size)
            buffer = io.BytesIO()
            batch.write_parquet(buffer, compression="zstd", compression_level=1, statistics=False)
            self._insert_blob(name, _Blob(start_row + offset, start_row + offset + len(batch), buffer.getvalue()))

    def _read_blobs(self, name: str, min_stop: int) -> list[_Blob]:
        query = "SELECT checksum, start, stop, data FROM parts WHERE name = ? AND stop >= ?"
        blobs = []
        for checksum, *fields in self.connection.execute(query, [name, min_stop]):
            blob = _Blob(*fields)
            check_integrity(
                isinstance(blob.data, bytes) and checksum == _compute_checksum(name, blob),
                f'part "{name}" does not match its checksum',
            )
            blobs.append(blob)
        return sorted(blobs)

    def _insert_blob(self, name: str, blob: _Blob) -> None:
        row = [name, blob.start, blob.stop, _compute_checksum(name, blob), blob.data]
        self.connection.execute("INSERT INTO parts VALUES (?, ?, ?, ?, ?)", row)

    def _delete_blobs(self, name: str, min_start: int) -> None:
        self.connection.execute("DELETE FROM parts WHERE name = ? AND start >= ?", [name, min_start])


def _compute_checksum(name: str, blob: _Blob) -> int:
    return zlib.crc32(blob.data, zlib.crc32(f"{name} {blob.start} {blob.stop}".encode()))


def is_case_base_path(path: str) -> bool:
    """Return whether `path` has the suffix of a case base or the header of a SQLite file. Nothing else is checked."""
    if path.lower().endswith(".emocell"):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def format_sqlite_uri(path: PurePath) -> str:
    """Return the URI of the absolute `path`, with the empty authority that SQLite requires.

    `Path.as_uri` would put the server of a UNC path in the authority.
    """
    posix_path = path.as_posix().removeprefix("/")
    return f"file:///{quote(os.fsencode(posix_path))}"


@contextmanager
def open_transaction(path: Path, *, write: bool) -> Iterator[BlobStore]:
    """Open the case base at `path` for one transaction, during which no other writer can commit."""
    if path.is_dir():
        raise InputError(f"{path} is a directory, not a case base.")
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with _begin_transaction(path, path, write=write) as store:
        _check_format(store, path)
        yield store


@contextmanager
def open_for_saving(path: Path) -> Iterator[BlobStore]:
    """Open a write transaction on the case base at `path`, which is created atomically if it is absent or empty."""
    if not path.parent.is_dir():
        raise InputError(f"There is no directory {path.parent} to save in.")
    if not path.exists():
        with _create_atomically(path) as draft_path, _begin_transaction(draft_path, path, create=True) as store:
            yield store
    elif path.is_file() and not path.stat().st_size:
        with _begin_transaction(path, path, create=True) as store:
            yield store
    else:
        # Write in place: renaming over the file would bypass the locks and the journal of other writers.
        try:
            with open_transaction(path, write=True) as store:
                yield store
        except InputError as error:
            raise InputError(t"{error} The file was not replaced.") from None


@contextmanager
def _begin_transaction(
    path: Path, reported_path: Path, *, write: bool = True, create: bool = False
) -> Iterator[BlobStore]:
    """Run one transaction on `path`, and roll it back on any exception. Error messages name `reported_path`."""
    # A reader also needs write access, to roll back the journal of a killed writer.
    uri = f"{format_sqlite_uri(path)}?mode=rw"
    pragmas = _NEW_FILE_PRAGMAS + _CONNECTION_PRAGMAS if create else _CONNECTION_PRAGMAS
    try:
        with closing(sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True)) as connection:
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if create:
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.execute(_CREATE_TABLE_SQL)
            yield BlobStore(connection)
            connection.execute("COMMIT")
    # SQLite quotes a corrupt schema in its message, which Python then cannot decode.
    except (sqlite3.Error, CorruptFileError, UnicodeDecodeError) as error:
        raise _translate_error(error, reported_path) from error
    except UnknownExtensionError as error:
        raise InputError(
            f"{reported_path} uses {format_list(error.args)}, from a newer emocell. Upgrade emocell."
        ) from None


def _translate_error(error: Exception, path: Path) -> Exception:
    """Convert a SQLite error or a `CorruptFileError` to the exception that the public API documents."""
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_NOTADB:
            return _make_foreign_file_error(path)
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return TimeoutError(
                f"Another process has locked {path} for {LOCK_TIMEOUT_SECONDS:g} s. Nothing was changed; try again."
            )
        case sqlite3.SQLITE_FULL:
            return OSError(errno.ENOSPC, f"The disk is full, so {path} is unchanged. Free disk space and try again.")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return PermissionError(
                f"{path} cannot be accessed ({error}). Check the permissions of the file and its directory."
            )
        case sqlite3.SQLITE_IOERR:
            return OSError(errno.EIO, f"{path} could not be read or written ({error}). Check the free disk space.")
        case _:
            return InputError(f"{path} is corrupt or truncated ({error}). Restore it from a backup.")


def _make_foreign_file_error(path: Path) -> InputError:
    return InputError(f"{path} is not a saved case base. `emocell build` and `CaseBase.save` write one.")


def _check_format(store: BlobStore, path: Path) -> None:
    if store.connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise _make_foreign_file_error(path)
    version = store.get_format_version()
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} is in format {version}, from a newer emocell; this one reads formats up to {FORMAT_VERSION}. "
            "Upgrade emocell."
        )
    check_integrity(version >= 1, f"its format version is {version}")

    # A view or a trigger would run SQL from the file. The statistics tables that ANALYZE creates contain none.
    query = "SELECT name, sql FROM sqlite_master WHERE NOT (type = 'table' AND name GLOB 'sqlite_stat[1-4]')"
    definitions = dict(store.connection.execute(query))
    check_integrity(definitions.pop("parts", None) == _CREATE_TABLE_SQL, 'table "parts" was altered or dropped')
    if definitions:
        raise InputError(
            f"{path} contains SQL objects that another program added: {format_list(definitions)}. "
            'Drop them; a case base has only the table "parts".'
        )


@contextmanager
def _create_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty draft file in the directory of `path`, and move it to `path` if the block succeeds."""
    draft_path = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.draft")
    draft_path.touch(exist_ok=False)
    try:
        yield draft_path
        if not path.exists():
            # SQLite would apply the journal of a deleted file to the new one.
            _get_journal_path(path).unlink(missing_ok=True)
        _link_exclusively(draft_path, path)
        if os.name == "posix":
            directory_descriptor = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory_descriptor)
            finally:
                os.close(directory_descriptor)
    finally:
        draft_path.unlink(missing_ok=True)
        _get_journal_path(draft_path).unlink(missing_ok=True)


def _link_exclusively(draft_path: Path, path: Path) -> None:
    """Give the draft the name `path`. Unlike a rename, a hard link fails if `path` was created in the meantime."""
    try:
        os.link(draft_path, path)
    except OSError:
        if path.exists():
            raise InputError(
                f"Another process created {path} during the save. Save again, or to another path."
            ) from None
        draft_path.rename(path)  # Some file systems have no hard links.


def _get_journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")
