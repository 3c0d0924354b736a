"""Conversion of a survey in any layout to a typed frame with one row per respondent and product.

`reader` has the entry points. It runs the first two steps, and `converter` runs the others:

1. `header_rows` merges the header rows of survey tools, and `spss` reads .sav files.
2. `layout` assigns a role to each column, using `product_location`, `wide_format`, `structure` and `column_names`.
   `typed_survey` recognizes the reader's own output instead.
3. `answers` parses the cells into numbers, using `linguistic_scale` and `multi_select`.
4. `screening` and `structure` find missing-value codes, and numeric columns that are not rating scales.
5. `long_format` and `pivot` reshape the result, and `blanks` decides what an empty cell means.

`options` holds what the user specified and what the reader inferred. A base saves both, and applies them to later
batches.
"""
