"""The cases of a base, ranked by their membership in a style."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.designs import DesignsLike, read_designs
from emocell.data.encoded import EncodedFeatures
from emocell.data.subset import extract_cases
from emocell.display import TabularResult, concat_columns
from emocell.errors import InputError
from emocell.fork_proxy import fork_safe
from emocell.io.parsing import normalize_value
from emocell.parallel import run_interruptible
from emocell.style.membership import LogisticMembership
from emocell.style.reasons import Reasons
from emocell.style.selection import is_negative, is_positive
from emocell.style.style import Style, correct_prior

_MAX_MISLABELLED_POSITIVE_MEMBERSHIP = 0.1
_MIN_MISLABELLED_NEGATIVE_SCORE = 0.8  # For both the membership and the probability.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Members(TabularResult):
    """Every product of a base, by descending membership in a style. See `CaseBase.members`.

    Attributes
    ----------
    style : Style
        The style.
    membership : ndarray of shape (n_products,)
        From 0 to 1. For a product in the style's training sample it is predicted out of fold, by a model that was
        fitted without the product's group, if `is_held_out`.
    probability : ndarray of shape (n_products,)
        The membership, corrected for the style's prevalence. Threshold this at 0.5 to classify.
    degree : ndarray of shape (n_products,)
        The degree that the style's selector assigns, or NaN for a product outside the comparison.
    """

    style: Style
    cases: Cases
    rows: IntArray  # The row of `cases` at each rank.
    membership: FloatArray
    probability: FloatArray
    degree: FloatArray
    _stored_reasons: Reasons | None = None  # Set by pickling, which drops the features from `cases`.

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        """Keep only what `to_polars` shows of the base: ids, labels and reasons, but no features or ratings."""
        cases, rows = extract_cases(self.cases, self.rows, self.cases.schema.labels)
        return vars(self) | {
            "cases": cases,
            "rows": rows,
            "_stored_reasons": self._stored_reasons or self._find_reasons(),
        }

    @property
    def ids(self) -> Array:
        """The ids, in rank order."""
        return self.cases.get_ids(self.rows)

    @property
    def is_held_out(self) -> bool:
        """Whether the memberships are out of fold, which needs two products or groups in the style and two outside."""
        model = self.style.model
        return isinstance(model, LogisticMembership) and model.training.is_held_out

    @property
    def mislabelled(self) -> BoolArray:
        """True for an example with a membership under 0.1, and for others with a membership and probability over 0.8.

        In a style that covers most products, the prior alone gives every product a high probability.
        """
        is_unlikely_positive = is_positive(self.degree) & (self.membership < _MAX_MISLABELLED_POSITIVE_MEMBERSHIP)
        scores = np.minimum(self.membership, self.probability)
        is_unlikely_negative = is_negative(self.degree) & (scores > _MIN_MISLABELLED_NEGATIVE_SCORE)
        return is_unlikely_positive | is_unlikely_negative

    def to_polars(self) -> pl.DataFrame:
        """Convert the ranking to a frame.

        Returns
        -------
        polars.DataFrame
            One row per product, with its ids, labels, `membership`, `probability`, `degree`, `mislabelled` and
            `reasons`.
        """
        return self.head(len(self))

    def head(self, n: int) -> pl.DataFrame:
        """Return the first rows of `to_polars`, without computing the reasons of the others.

        Parameters
        ----------
        n : int
            The maximum number of rows.

        Returns
        -------
        polars.DataFrame
            The `n` products with the highest membership.
        """
        return tabulate_members(self, np.arange(min(n, len(self))))

    def _format_reasons(self, ranks: IntArray) -> pl.Series:
        if self._stored_reasons is not None:
            return self._stored_reasons.to_series(ranks)
        return self._find_reasons(ranks).to_series()

    def _find_reasons(self, ranks: IntArray | slice = slice(None)) -> Reasons:
        encoded = self.cases.encoded.take(self.rows[ranks]).recode(self.style.schema)
        return Reasons.from_rows(self.style, encoded, is_positive(self.membership[ranks]))

    def _format_heading(self) -> list[str]:
        return [f"Members of the style {self.style.name}; {self.mislabelled.sum():,} likely mislabelled"]

    def _format_notes(self) -> list[str]:
        if self.is_held_out:
            return []
        return [
            "The memberships are not held out, and favour the examples: too few products are in or out of the style."
        ]

    def _build_display_head(self, max_rows: int | None) -> tuple[pl.DataFrame, int]:
        schema = self.cases.schema
        hidden_labels = set(schema.labels) - set(schema.displayed_labels)
        return self.head(len(self) if max_rows is None else max_rows).drop(hidden_labels), len(self)


@fork_safe
def tabulate_members(members: Members, ranks: IntArray) -> pl.DataFrame:
    """Return the rows `ranks` of `Members.to_polars`, without computing the reasons of the others."""
    schema = members.cases.schema
    labels = members.cases.decode_rows(members.rows[ranks], (*schema.id_columns, *schema.labels))
    results = {
        "membership": members.membership[ranks],
        "probability": members.probability[ranks],
        "degree": pl.Series(members.degree[ranks], nan_to_null=True),
        "mislabelled": members.mislabelled[ranks],
        "reasons": members._format_reasons(ranks),
    }
    return concat_columns(labels, pl.DataFrame(results))


def rank_members(style: Style, cases: Cases, n_jobs: int | None) -> Members:
    """Rank `cases`, which may be from another base than `style`, by descending membership."""
    encoded = _recode_cases(cases, style)
    membership = style.model.predict(encoded, n_jobs)
    probability = membership
    if isinstance(style.model, LogisticMembership):
        training_rows, out_of_fold_memberships = style.model.training.find_out_of_fold(cases, encoded)
        membership[training_rows] = out_of_fold_memberships
        probability = correct_prior(style, membership)
    try:
        degree = style.spec.compute_degrees(cases)
    except InputError:  # The selector refers to a column or a word that this base lacks.
        degree = np.full(len(cases), np.nan)
    order = run_interruptible(lambda: pl.Series(membership).arg_sort(descending=True)).to_numpy().astype(np.intp)
    return Members(
        style=style,
        cases=cases,
        rows=order,
        membership=membership.take(order),
        probability=probability.take(order),
        degree=degree.take(order),
    )


def predict_membership(cases: Cases, style: Style, n_jobs: int | None) -> FloatArray:
    """Return the membership of `cases`, which may be from another base than `style`."""
    return style.model.predict(_recode_cases(cases, style), n_jobs)


def compute_mean_example_membership(style: Style, cases: Cases) -> float:
    """Return the membership of a new product that is as close to `style` as its examples in `cases` are on average."""
    model = style.model
    if isinstance(model, LogisticMembership):
        return model.training.mean_example_membership  # Out of fold, as a new product's membership is.
    examples = style.spec.label_cases(cases).encoded.recode(style.schema)
    return float(model.apply_link(model.compute_scores(examples, style.n_jobs).mean(keepdims=True))[0])


def score_designs(style: Style, designs: DesignsLike) -> pl.DataFrame:
    """Return the `membership` and `reasons` of each design, after its non-feature columns or else its number."""
    encoded = read_designs(designs, style.schema, style.n_jobs).encoded
    membership = style.model.predict(encoded, style.n_jobs)
    reasons = Reasons.from_rows(style, encoded, is_positive(membership)).to_series()
    feature_keys = set(map(normalize_value, style.schema.feature_column_names))
    columns = designs.get_columns() if isinstance(designs, pl.DataFrame) else []
    label_columns = [column for column in columns if normalize_value(column.name) not in feature_keys]
    labels = pl.DataFrame(label_columns or {"design": np.arange(1, len(encoded) + 1)})
    return concat_columns(labels, pl.DataFrame({"membership": membership, "reasons": reasons}))


def _recode_cases(cases: Cases, style: Style) -> EncodedFeatures:
    """Return the features of `cases` in the codes of `style`."""
    if not any(feature.column in cases.schema.feature_column_names for feature in style.model.features):
        raise InputError("This base has none of the style's features.")
    return cases.encoded.recode(style.schema)
