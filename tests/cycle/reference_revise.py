"""Revision by enumerating every design."""

from itertools import combinations, product

import numpy as np

from emocell.casebase import get_state


def find_conflicting_pairs(catalog):
    """Return each (feature, level, feature, level) that never occurs, despite an expected count of at least 3."""
    conflicts = set()
    for left_name, right_name in combinations(catalog.columns, 2):
        pairs = catalog[left_name, right_name].drop_nulls().rows()
        left_values, right_values = zip(*pairs, strict=True)
        for left, right in product(set(left_values), set(right_values)):
            if (left, right) not in pairs and left_values.count(left) * right_values.count(right) >= 3 * len(pairs):
                conflicts.add((left_name, left, right_name, right))
    return conflicts


def list_levels(catalog, degrees, *, must_be_favoured, allowed=None):
    """Map each feature to its supported levels that the target's products have and, optionally, favour."""
    levels = {}
    for column in catalog:
        is_present = column.is_not_null().to_numpy()
        values = column.drop_nulls().to_numpy()
        weights = degrees[is_present]
        supported = [level for level, count in column.drop_nulls().value_counts().rows() if count >= 5]
        supported = [level for level in supported if level in (allowed or {}).get(column.name, supported)]
        levels[column.name] = [
            level
            for level in supported
            if (weights[values == level] >= 0.5).any()
            and (not must_be_favoured or weights[values == level].mean() >= weights.mean() - 1e-12)
        ]
        if column.name in (allowed or {}):
            levels[column.name] = levels[column.name] or supported
    return levels


def list_target_levels(catalog, base, style, **options):
    return list_levels(catalog, np.asarray(style.spec.compute_degrees(get_state(base).cases)), **options)


def list_revised_designs(catalog, design, levels, max_changes):
    """Return `design`, and each copy with up to `max_changes` of `levels` that has no new conflicting pair."""
    conflicts = find_conflicting_pairs(catalog)
    designs = [design]
    for change_count in range(1, max_changes + 1):
        for names in combinations(levels, change_count):
            for values in product(*(set(levels[name]) - {design.get(name)} for name in names)):
                revised = design | dict(zip(names, values, strict=True))
                has_new_conflict = any(
                    revised.get(left_name) == left and revised.get(right_name) == right
                    for left_name, left, right_name, right in conflicts
                    if left_name in names or right_name in names
                )
                if not has_new_conflict:
                    designs.append(revised)
    return designs
