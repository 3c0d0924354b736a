"""The levels, and the combinations of levels, that contribute most to each membership."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.encoded import EncodedFeatures
from emocell.data.filters import format_level
from emocell.data.schema import Feature, Schema
from emocell.parallel import map_chunks, run_interruptible
from emocell.style.membership import LogisticMembership, MembershipModel
from emocell.style.rules import RuleSet
from emocell.style.style import Style

_MAX_REASONS = 3
_CHUNK_SIZE = 2**12
_TERMS_PER_BATCH = 128


class _FeatureReasons(NamedTuple):
    """The occurrences of one feature among the reasons."""

    feature: Feature
    flat_indices: IntArray  # Into an array of shape (_MAX_REASONS, max_features, n_rows).
    values: Array  # The number or code at each index.


@dataclass(frozen=True, eq=False)
class Reasons:
    """The features of each row's largest terms, and its values of them."""

    schema: Schema
    shape: tuple[int, ...]  # (_MAX_REASONS, max_features, n_rows), where a rule has several features.
    by_feature: list[_FeatureReasons]

    @classmethod
    def from_rows(cls, style: Style, encoded: EncodedFeatures, is_member: BoolArray) -> Reasons:
        """Find the terms that most raise the membership where `is_member`, and that most lower it elsewhere."""

        def find_in_chunk(rows: slice) -> IntArray:
            return _find_largest_terms(style.model, encoded.take(rows), is_member[rows])

        features = style.model.features
        feature_indices = np.dstack(map_chunks(find_in_chunk, len(encoded), _CHUNK_SIZE, style.n_jobs))
        used_indices = np.flatnonzero(feature_indices < len(features))
        used_features = feature_indices.ravel()[used_indices]
        stops = np.cumsum(np.bincount(used_features, minlength=len(features)))
        index_groups = np.split(used_indices[np.argsort(used_features, kind="stable")], stops)
        by_feature = [
            _FeatureReasons(feature, flat_indices, encoded.get_values(feature)[flat_indices % len(encoded)])
            for feature, flat_indices in zip(features, index_groups, strict=False)
        ]
        return cls(encoded.schema, feature_indices.shape, by_feature)

    def to_series(self, rows: IntArray | slice = slice(None)) -> pl.Series:
        """Return the reasons of each of `rows` as the text "column: level; column: level and column: level"."""
        texts: list[str | None] = [None]
        text_indices = np.zeros(self.shape, np.uint32)
        for feature, flat_indices, values in self.by_feature:
            feature_texts, inverse = _format_distinct_values(feature, values, self.schema)
            text_indices.put(flat_indices, inverse + len(texts))
            texts += feature_texts
        gather_texts = pl.Series(texts, dtype=pl.String).gather
        reasons = [
            _join_texts([gather_texts(indices) for indices in rank_indices], " and ")
            for rank_indices in text_indices[..., rows]
        ]
        return _join_texts(reasons, "; ").fill_null("")


def _join_texts(columns: list[pl.Series], separator: str) -> pl.Series:
    """Join the non-null texts of each row. The result is null where all are."""
    if len(columns) == 1:
        return columns[0]
    expression = pl.concat_str(columns, separator=separator, ignore_nulls=True).replace("", None)
    return run_interruptible(lambda: pl.select(expression)).to_series()


def _find_largest_terms(model: MembershipModel, encoded: EncodedFeatures, is_member: BoolArray) -> IntArray:
    """Return the feature indices of each reason, of shape (_MAX_REASONS, max_features, n_rows).

    The padding is the feature count.
    """
    signs = np.where(is_member, 1, -1)
    contributions = (model.compute_terms(encoded) - model.neutral_terms) * signs
    feature_count = len(contributions)
    largest, term_indices = _select_largest(contributions)
    term_features = np.arange(feature_count)[:, None]
    if isinstance(model, LogisticMembership) and (rules := model.training.rules) is not None:
        codes = rules.coding.transform(model.training.layout.transform_designs(encoded))
        _merge_rule_terms(rules, codes, signs, largest, term_indices, feature_count)
        padding = ((0, 0), (0, rules.term_features.shape[1] - 1))
        term_features = np.vstack([np.pad(term_features, padding, constant_values=-1), rules.term_features])
    feature_indices = np.where(largest[..., None] > 0, term_features[term_indices], -1) % (feature_count + 1)
    return np.asarray(feature_indices.transpose(0, 2, 1), np.min_scalar_type(feature_count))


def _select_largest(contributions: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the `_MAX_REASONS` largest values of each column and their indices. This overwrites `contributions`."""
    rows = np.arange(contributions.shape[1])
    largest = np.empty((_MAX_REASONS, len(rows)))
    indices = np.empty((_MAX_REASONS, len(rows)), np.intp)
    for rank in range(_MAX_REASONS):
        indices[rank] = contributions.argmax(axis=0)
        largest[rank] = contributions[indices[rank], rows]
        contributions[indices[rank], rows] = -np.inf
    return largest, indices


def _merge_rule_terms(
    rules: RuleSet, codes: Array, signs: IntArray, largest: FloatArray, term_indices: IntArray, first_index: int
) -> None:
    """Update `largest` and `term_indices` with the terms of `rules`, which are numbered from `first_index`."""
    for start in range(0, len(rules.term_bounds), _TERMS_PER_BATCH):
        rows = np.flatnonzero(largest[-1] < rules.term_bounds[start])
        if not len(rows):
            break
        stop = min(start + _TERMS_PER_BATCH, len(rules.term_bounds))
        contributions = rules.compute_terms(codes[:, rows], start, stop) * signs[rows]
        is_improved = contributions.max(axis=0) > np.maximum(largest[-1, rows], 0)
        rows = rows[is_improved]
        largest[:, rows], indices = _select_largest(np.vstack([largest[:, rows], contributions[:, is_improved]]))
        previous_indices = np.take_along_axis(term_indices[:, rows], indices % _MAX_REASONS, axis=0)
        term_indices[:, rows] = np.where(
            indices < _MAX_REASONS, previous_indices, indices - _MAX_REASONS + first_index + start
        )


def _format_distinct_values(feature: Feature, values: Array, schema: Schema) -> tuple[list[str], IntArray]:
    """Return the distinct texts of `values`, and each value's index among them."""
    # Round numbers to their printed precision first, so that few distinct values remain.
    if feature.distribution is None:
        values = np.where(values > 0, values, np.nan)
    elif schema.columns[feature.column].is_date:
        values = np.floor(values)
    else:
        numbers = pl.Series(values, dtype=pl.Float64)
        values = np.where(numbers.abs() < 100, numbers.round_sig_figs(3), numbers.round(1))
    distinct_values, inverse = np.unique(values, return_inverse=True)
    levels = (
        "blank" if np.isnan(value) else format_level(feature, schema.decode_level(feature, value))
        for value in distinct_values
    )
    return [f"{feature.column}: {level}" for level in levels], inverse
