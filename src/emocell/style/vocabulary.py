"""What a style says about text, paths, colours and vectors, which it sees through derived features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emocell.data.schema import Schema
from emocell.data.terms import PATH_SEPARATOR, TERM_PRESENT
from emocell.io.parsing import normalize_value
from emocell.style.selection import LabeledCases
lazy from emocell.style.critical_features import StyleFeature, match_level

_MIN_RELATIVE_GAP = 0.9  # A longer prefix with this share of a shorter one's gap replaces it.


def can_name_level(feature: StyleFeature, schema: Schema) -> bool:
    """Return False for a component of a vector, and for the absence of a word or a prefix."""
    kind = schema.columns[feature.feature].kind
    return feature.bin_range[0] == TERM_PRESENT if kind in ("text", "hierarchy") else kind != "vector"


def select_named_features(features: list[StyleFeature], schema: Schema) -> list[StyleFeature]:
    """Drop the levels that cannot be named, and all but one of nested prefixes.

    A column of text or paths keeps its critical terms, or else its best one. `features` is sorted by strength.
    """
    features = [feature for feature in features if can_name_level(feature, schema)]
    selected: list[StyleFeature] = []
    for candidate in features:
        kind = schema.columns[candidate.feature].kind
        if kind in ("text", "hierarchy"):
            siblings = [other for other in selected if other.feature == candidate.feature]
            if siblings and not candidate.critical:
                continue
            if kind == "hierarchy" and not _is_most_specific(candidate, features, siblings):
                continue
        selected.append(candidate)
    return selected


def _is_most_specific(prefix: StyleFeature, features: list[StyleFeature], selected: list[StyleFeature]) -> bool:
    if any(_is_ancestor(prefix, other) or _is_ancestor(other, prefix) for other in selected):
        return False
    return not any(
        _is_ancestor(prefix, other)
        for other in features
        if other.feature == prefix.feature
        and other.critical >= prefix.critical
        and other.gap >= _MIN_RELATIVE_GAP * prefix.gap
    )


def _is_ancestor(ancestor: StyleFeature, descendant: StyleFeature) -> bool:
    return normalize_value(descendant.level).startswith(normalize_value(ancestor.level) + PATH_SEPARATOR)


def find_mean_vectors(sample: LabeledCases) -> dict[str, Any]:
    """Return the style's mean of each column of vectors that it uses."""
    features = (sample.encoded.schema.features[index] for index in sample.feature_indices)
    names = dict.fromkeys(feature.column for feature in features if feature.axis is not None)
    return {name: mean for name in names if (mean := find_central_value(name, (), sample)) is not None}


def find_central_value(name: str, features: Sequence[StyleFeature], sample: LabeledCases) -> Any:
    """Return the mean vector of a style, or its colour that is nearest the mean of those in the ranges `features`."""
    points = sample.encoded.get_points(name)
    weights = sample.degrees * ~np.isnan(points[:, 0])
    for feature in features:
        if feature.feature == name and (in_range := weights * match_level(feature, sample.encoded)).any():
            weights = in_range
    if not len(rows := np.flatnonzero(weights)):
        return None
    center = np.average(points[rows], axis=0, weights=weights[rows])
    if sample.encoded.schema.columns[name].kind == "vector":
        return center.tolist()
    return sample.encoded.decode_row(rows[np.square(points[rows] - center).sum(axis=1).argmin()])[name]
