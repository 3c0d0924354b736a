"""Files and frames to typed Polars frames. All inference about input happens here."""
