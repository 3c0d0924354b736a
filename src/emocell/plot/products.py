"""The product layer of a map: each product's coordinates, style and display name."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from emocell.arrays import FloatArray, IntArray
from emocell.casebase import CaseBase
from emocell.cycle.state import State
from emocell.data.cases import CaseId, Cases
from emocell.errors import InputError
from emocell.fork_proxy import call_fork_safe
from emocell.plot.axes import GRAY, TEXT_COLOR, LegendEntry, check_instance, draw_points, get_series_style
from emocell.style.style import Style

_NO_STYLE = -1
_MAX_PRODUCTS_ALL_LABELED = 25
_NAME_SAMPLE_SIZE = 200
_MAX_NAME_LENGTH = 80
_URL_OR_IMAGE_PATH = re.compile(r"://|\.(png|jpe?g|gif|webp|bmp|tiff?|svg)$", re.IGNORECASE)


class EmotionCoordinates(NamedTuple):
    """`values` has shape (len(rows), len(scales)). `rows` are ascending row indices of the case base."""

    scales: tuple[str, ...]
    rows: IntArray
    values: FloatArray


def check_base(base: object) -> CaseBase:
    return check_instance(base, "base", CaseBase, "ec.CaseBase()")


def get_emotion_coordinates(state: State, *, estimate: bool = False) -> EmotionCoordinates:
    """Return the rated products' means or, if `estimate` is true or no product is rated, all additive estimates."""
    ratings = state.cases.ratings
    if ratings is not None and not estimate:
        return EmotionCoordinates(ratings.axes, ratings.means.rows, ratings.means.values)
    model = state.fit.model or state.fit.points
    if model is None:
        raise InputError("The base has no ratings, so it has no emotion space. ec.plot.form_map does not need ratings.")
    return EmotionCoordinates(model.axes, np.arange(len(state.cases)), model.predict(state.cases.encoded))


def assign_styles(degrees: FloatArray) -> IntArray:
    """Return the index of each product's style of highest degree, or `_NO_STYLE` if no degree reaches 0.5.

    `degrees` has shape (n_styles, n_products).
    """
    below_threshold = np.full(degrees.shape[1], np.nextafter(0.5, 0))
    return np.asarray(np.vstack([below_threshold, np.nan_to_num(degrees)]).argmax(axis=0) - 1)


def draw_products(ax: Axes, points: FloatArray, style_indices: IntArray, styles: Sequence[Style]) -> list[LegendEntry]:
    """Draw each style's products in its colour, over the other products in grey. Return the legend entries."""
    is_unassigned = style_indices == _NO_STYLE
    draw_points(ax, points[is_unassigned], GRAY)
    entries = []
    for style_index, style in enumerate(styles):
        draw_points(ax, points[style_indices == style_index], **get_series_style(style_index))
        entries.append((style.name, get_series_style(style_index)))
    if is_unassigned.any():
        entries.append(("other products" if styles else "products", {"color": GRAY, "marker": "o"}))
    return entries


def highlight_points(ax: Axes, points: FloatArray, style_indices: IntArray) -> None:
    """Redraw `points` with an outline, above the scatter and density layers."""
    for style_index in np.unique(style_indices).tolist():
        x, y = points[style_indices == style_index].T
        properties = {"color": GRAY} if style_index == _NO_STYLE else get_series_style(style_index)
        ax.scatter(x, y, s=44, edgecolors=TEXT_COLOR, linewidths=1.1, zorder=4, **properties)


def select_labeled_points(
    cases: Cases, rows: IntArray, styles: Sequence[Style], label: CaseId | Iterable[CaseId] | None
) -> IntArray:
    """Return the indices into the ascending `rows` of the products to label, in order of priority.

    If `label` is None, these are the typical products of `styles`, followed by all of `rows` if there are few.
    """
    if label is not None:
        requested_rows = call_fork_safe(cases.resolve_ids, label, "label")
    else:
        count_per_style = 3 if len(styles) < 3 else 1
        requested_rows = call_fork_safe(
            cases.find_rows, [case_id for style in styles for case_id in style.typical[:count_per_style]]
        )
        if len(rows) <= _MAX_PRODUCTS_ALL_LABELED:
            requested_rows = np.concatenate([requested_rows, rows])
    unique_rows = np.array(list(dict.fromkeys(requested_rows.tolist())), np.intp)
    indices = np.minimum(np.searchsorted(rows, unique_rows), len(rows) - 1)
    return np.asarray(indices[rows[indices] == unique_rows])


def find_name_column(cases: Cases) -> str | None:
    """If the ids are integers, return the label or text feature with the product names, such as a model."""
    schema = cases.schema
    if not _has_integer_ids(cases):
        return None
    group_column = cases.find_group_column()
    text_features = [name for name, column in schema.feature_columns.items() if column.kind == "text"]
    for column in sorted([*text_features, *schema.labels], key=lambda label: label != group_column):
        kind = schema.columns[column].kind
        if kind not in ("text", "category"):
            continue
        values = cases.decode_rows(slice(_NAME_SAMPLE_SIZE), (column,)).to_series().drop_nulls().cast(str)
        is_distinct = kind == "text" or values.n_unique() == len(values) > 0.6 * len(cases)
        if is_distinct and not any(
            len(value) > _MAX_NAME_LENGTH or _URL_OR_IMAGE_PATH.search(value) for value in values
        ):
            return column
    return None


def get_product_names(cases: Cases, rows: IntArray) -> list[str]:
    """Return the display name of each of `rows`: its value in the name column, or else its id."""
    # The public plots cannot be proxied as a whole, because they modify the caller's axes.
    return call_fork_safe(_decode_product_names, cases, rows)


def _decode_product_names(cases: Cases, rows: IntArray) -> list[str]:
    id_texts = [" ".join(map(str, id_values)) for id_values in cases.ids[rows].rows()]
    if _has_integer_ids(cases):
        id_texts = [f"No. {id_text}" for id_text in id_texts]
    name_column = find_name_column(cases)
    if name_column is None:
        return id_texts
    names = cases.decode_rows(np.asarray(rows), (name_column,)).to_series()
    return [id_text if name is None else str(name) for name, id_text in zip(names, id_texts, strict=True)]


def _has_integer_ids(cases: Cases) -> bool:
    return all(dtype.is_integer() for dtype in cases.ids.dtypes)
