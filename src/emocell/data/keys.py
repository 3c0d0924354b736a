"""Recognition of the columns that refer to something, such as foreign keys and URLs, and do not describe form."""

import re

import polars as pl

from emocell.data.columns import Column

_KEY_NAME = re.compile(r"(?i:^id[ _.-]|[ _.-]id$)|[a-z](ID|Id)$")
_LOCATOR = re.compile(
    r"""
    ([a-z][a-z0-9+.-]*:// | www\. | //) \S.*                        # URL
    | ([a-z]:\\ | \\\\ | (~|\.{1,2})?/) [^/\\]+ [/\\] .+            # absolute or explicitly relative path
    | .+ \. (avif|bmp|gif|heic|html?|jpe?g|mp[34]|pdf|png|svg|tiff?|wav|webp) (\?\S*)?  # file name
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MIN_LOCATOR_FRACTION = 0.8
_MAX_CHECKED_LEVELS = 200


def is_key_column(column: Column, encoded: pl.Series) -> bool:
    """Return whether `column` holds URLs or file paths, or else integers or codes under a name such as "brand_id"."""
    if column.kind == "number":
        return encoded.dtype.is_integer() and not column.is_date and bool(_KEY_NAME.search(column.name))
    levels = column.levels[:_MAX_CHECKED_LEVELS]
    if _KEY_NAME.search(column.name) and all(re.search(r"\d", str(level)) for level in levels):
        return True
    return sum(bool(_LOCATOR.fullmatch(str(level))) for level in levels) > _MIN_LOCATOR_FRACTION * len(levels)
