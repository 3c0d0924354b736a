"""Direct access to a saved base, as another program would have."""

import io
import json
import sqlite3
import zlib
from contextlib import closing

import polars as pl


def execute_sql(path, *query):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(*query).fetchall()


def edit_part(path, name, edit):
    """Apply `edit` to a table's first batch, or in place to a document, and store it with a valid checksum."""
    start, stop, data = execute_sql(path, "SELECT start, stop, data FROM parts WHERE name = ?", [name])[0]
    if stop:
        buffer = io.BytesIO()
        edit(pl.read_parquet(data)).write_parquet(buffer)
        data = buffer.getvalue()
    else:
        document = json.loads(data)
        edit(document)
        data = json.dumps(document).encode()
    checksum = zlib.crc32(f"{name} {start} {stop}".encode() + data)
    query = "UPDATE parts SET data = ?, checksum = ? WHERE name = ? AND start = ?"
    execute_sql(path, query, [data, checksum, name, start])


def read_parts(path):
    """Return each part as Python values, without the random version stamps."""
    parts = {}
    for name, start, stop, data in execute_sql(path, "SELECT name, start, stop, data FROM parts"):
        if stop:
            batch = pl.read_parquet(data).drop("stamp", strict=False)
            parts[name, start] = batch.schema, batch.fill_nan(None).rows()
        else:
            parts[name] = {key: value for key, value in json.loads(data).items() if key != "stamp"}
    return parts
