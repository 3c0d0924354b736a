"""The SQLite file of a saved case base, as specified in docs/file-format.md."""
