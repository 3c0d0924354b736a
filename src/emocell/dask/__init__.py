"""Styles and retrieval on a catalog that is too large for one base: a directory of Parquet files, or a Dask frame.

- `fit` builds an ordinary `CaseBase` from a sample. It supplies the schema, the measures and the weights.
- `style`, `extract_styles` and `retrieve` run the base's own code on each partition, and merge the results.
- `membership` scores every product lazily.
"""

from emocell.errors import import_optional

for _module in ("dask", "pyarrow"):
    import_optional(_module, "dask")

from emocell.dask.retrieval import retrieve  # noqa: E402
from emocell.dask.sampling import fit  # noqa: E402
from emocell.dask.scoring import membership  # noqa: E402
from emocell.dask.set_extraction import extract_styles  # noqa: E402
from emocell.dask.style_extraction import style  # noqa: E402

__all__ = ["extract_styles", "fit", "membership", "retrieve", "style"]
