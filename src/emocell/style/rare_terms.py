"""The search of a whole vocabulary for terms that are too rare to be features of the base, but common in one style."""

from dataclasses import replace

import numpy as np

from emocell.arrays import BoolArray, FloatArray
from emocell.data.schema import Feature, Schema
from emocell.data.terms import TERM_KINDS, TermSets, hash_terms
from emocell.style.significance import compute_upper_tails
lazy from emocell.style.critical_features import FALSE_DISCOVERY_RATE, MIN_GAP
lazy from emocell.style.selection import LabeledCases

_MAX_RARE_TERMS = 32  # of one column


def find_rare_terms(labeled: LabeledCases) -> tuple[Feature, ...]:
    """Return new features for the terms that may be critical after a Bonferroni correction for their vocabulary.

    A random style almost never has one, so they do not make the cross-validation of its membership optimistic.
    """
    return tuple(
        feature
        for name, terms in _list_known_terms(labeled).items()
        for feature in _search_column(name, labeled.encoded.get_terms(name), terms, labeled.degrees)
    )


def find_unknown_terms(labeled: LabeledCases) -> dict[str, BoolArray]:
    """Return the mask of the terms that are not features, for each column of `labeled` that has such terms."""
    masks = {
        name: ~np.isin(labeled.encoded.get_terms(name).matrix.term_ids, hash_terms(terms))
        for name, terms in _list_known_terms(labeled).items()
    }
    return {name: mask for name, mask in masks.items() if mask.any()}


def has_frequent_term(terms: TermSets, mask: BoolArray) -> bool:
    """Return whether a term in `mask` is frequent enough in `terms`, a style's rows, to have a gap of `MIN_GAP`."""
    return bool(terms.count_rows()[mask].max() / max(int(np.count_nonzero(terms.codes)), 1) >= MIN_GAP)


def _list_known_terms(labeled: LabeledCases) -> dict[str, list[str]]:
    schema = labeled.encoded.schema
    known_terms: dict[str, list[str]] = {}
    for feature in (schema.features[index] for index in labeled.feature_indices):
        if schema.columns[feature.column].kind in TERM_KINDS:
            known_terms.setdefault(feature.column, []).append(str(feature.tag))
    return known_terms


def _search_column(name: str, terms: TermSets, known_terms: list[str], degrees: FloatArray) -> list[Feature]:
    present_count = np.count_nonzero(terms.codes)
    positive_count = float(degrees @ (terms.codes > 0))
    if not 0 < positive_count < present_count:
        return []
    counts = terms.count_rows()
    joint_counts = terms.count_rows(degrees)
    gaps = joint_counts / positive_count - (counts - joint_counts) / (present_count - positive_count)
    indices = np.flatnonzero(gaps >= MIN_GAP)
    indices = indices[~np.isin(terms.matrix.term_ids[indices], hash_terms(known_terms))]
    if not len(indices):
        return []

    vocabulary_size = int(np.count_nonzero(counts))
    ones = np.ones((len(indices), 1))
    p_values = compute_upper_tails(
        ones * present_count, ones * positive_count, counts[indices, None], joint_counts[indices, None]
    )
    indices = indices[p_values * vocabulary_size < FALSE_DISCOVERY_RATE]
    return [
        Feature(
            name,
            terms.matrix.spellings[index],
            counts=np.array([len(degrees) - present_count, present_count - counts[index], counts[index]]),
            search_size=vocabulary_size,
        )
        for index in indices[np.argsort(-gaps[indices], kind="stable")[:_MAX_RARE_TERMS]].tolist()
    ]


def add_features(labeled: LabeledCases, features: tuple[Feature, ...]) -> LabeledCases:
    """Return `labeled` with `features`, a result of `find_rare_terms`, after those of its schema."""
    if not features:
        return labeled
    schema = labeled.encoded.schema
    new_indices = range(len(schema.features), len(schema.features) + len(features))
    encoded = labeled.encoded.recode(replace(schema, features=(*schema.features, *features)))
    return replace(labeled, encoded=encoded, feature_indices=(*labeled.feature_indices, *new_indices))


def extend_design_effects(design_effects: FloatArray, schema: Schema) -> FloatArray:
    """Give each rare term of `schema` the largest of the `design_effects` of its column's other terms."""
    if len(design_effects) == len(schema.features):
        return design_effects
    columns = np.array([feature.column for feature in schema.features])
    measured_columns = columns[: len(design_effects)]
    rare_effects = [design_effects[measured_columns == name].max() for name in columns[len(design_effects) :]]
    return np.append(design_effects, rare_effects)
