import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from emocell import EmotionalCell, InputError
from emocell.cells.reach import MixedReach, Reach

AXES = ["valence", "arousal"]
QUERIES = np.random.default_rng(0).uniform(0, 8, (60, 2))
rngs = st.integers(0, 2**32).map(np.random.default_rng)
kernels = st.sampled_from(["auto", "point", "disc", "flat"])


def simulate_ratings(rng, count, mean, sd, max_rating=7, correlation=0.0):
    """Simulate normal ratings on two axes, rounded and clipped to 1 to `max_rating`."""
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], count)
    return np.clip(mean + sd * noise, 1, max_rating).round()


def simulate_bimodal_ratings(rng, first_mean=(2, 2), second_mean=(6, 6), sd=0.7, first_fraction=0.5, max_rating=7):
    means = np.where(np.arange(300)[:, None] < 300 * first_fraction, first_mean, second_mean)
    return simulate_ratings(rng, 300, means, sd, max_rating)


@pytest.mark.parametrize("max_rating", [5, 7])
@pytest.mark.parametrize(("rating_count", "trial_count"), [(30, 40), (120, 20), (300, 20), (30_000, 6)])
def test_rounded_and_clipped_gaussian_is_not_flat(max_rating, rating_count, trial_count):
    rng = np.random.default_rng([max_rating, rating_count])
    for trial in range(trial_count):
        mean = rng.uniform(1, max_rating, 2) if trial % 2 else max_rating + rng.uniform(-1, 0.5, 2)
        ratings = simulate_ratings(rng, rating_count, mean, rng.uniform(0.5, 2, 2), max_rating, rng.uniform(-0.8, 0.8))
        assert EmotionalCell.fit(ratings).kind != "flat"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"first_fraction": 0.2},
        {"sd": 1},
        {"first_mean": (2, 4), "second_mean": (5, 4), "sd": 0.6},
        {"first_mean": (1, 1), "second_mean": (7, 7), "sd": 0.3},
        {"first_mean": (1.5, 4.5), "second_mean": (4.5, 1.5), "max_rating": 5},
        {"first_mean": (2, 2), "second_mean": (4, 4), "sd": 0.5, "max_rating": 5},
        {"first_mean": (4, 2.5), "second_mean": (4, 5.5), "sd": np.array([2, 0.4])},
    ],
)
def test_bimodal_ratings_are_flat(options):
    rng = np.random.default_rng(0)
    assert {EmotionalCell.fit(simulate_bimodal_ratings(rng, **options)).kind for _ in range(10)} == {"flat"}


@pytest.mark.parametrize("axis_count", [1, 2, 6])
def test_fit_recovers_three_components(axis_count):
    noise = np.random.default_rng(0).normal(size=(600, axis_count))
    cell = EmotionalCell.fit(np.repeat([0, 10, 20], [300, 200, 100])[:, None] + noise)
    np.testing.assert_allclose(cell.centres, np.outer([0, 10, 20], np.ones(axis_count)), atol=0.4)
    np.testing.assert_allclose(cell.covariances, np.tile(np.eye(axis_count), (3, 1, 1)), atol=0.45)
    assert (cell.membership(np.outer([0, 5, 10], np.ones(axis_count))) > 0.5).tolist() == [True, False, True]


@pytest.mark.parametrize("kernel", ["auto", "point", "disc", "flat"])
@pytest.mark.parametrize(
    ("points", "auto_kind"),
    [
        ([[3, 4]], "point"),
        ([[3.3, 4.1]] * 50, "point"),
        ([[3, 4], [4, 4], [4, 5]] * 20, "point"),
        ([[1, 1], [7, 7]], "disc"),
        (np.outer(np.linspace(0, 1, 50), [1, 2]), "disc"),
        (np.outer(np.random.default_rng(0).normal(size=5000), [1, 2, 0]), "disc"),
    ],
)
def test_fit_accepts_degenerate_ratings(points, auto_kind, kernel):
    cell = EmotionalCell.fit(points, kernel=kernel)
    assert cell.kind == (auto_kind if kernel == "auto" else kernel)
    assert np.isfinite(cell.logpdf(points)).all()
    assert cell.membership(cell.centres[0]) == 1
    assert cell.membership(cell.centres[0] + 100) < 1e-6


@given(rngs, kernels, st.booleans())
def test_integer_weights_equal_shuffled_repeated_rows(rng, kernel, is_on_grid):
    points = simulate_bimodal_ratings(rng)[::6] + (0 if is_on_grid else rng.random((50, 2)))
    counts = rng.integers(0, 4, 50)
    weighted = EmotionalCell.fit(points, weights=counts, kernel=kernel)
    repeated = EmotionalCell.fit(rng.permutation(np.repeat(points, counts, axis=0)), kernel=kernel)
    np.testing.assert_array_equal(weighted.membership(QUERIES), repeated.membership(QUERIES))
    np.testing.assert_array_equal(weighted.logpdf(QUERIES), repeated.logpdf(QUERIES))


def test_normalized_weights_keep_the_sample_size():
    points = simulate_bimodal_ratings(np.random.default_rng(0))
    assert EmotionalCell.fit(points, weights=np.full(300, 1 / 300)).kind == "flat"


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e8), (1e-6, 0), (25, -25)])
def test_fit_is_invariant_to_units(factor, offset):
    points = simulate_bimodal_ratings(np.random.default_rng(0), first_fraction=0.3)
    actual = EmotionalCell.fit(points * factor + offset).membership(QUERIES * factor + offset)
    np.testing.assert_allclose(actual, EmotionalCell.fit(points).membership(QUERIES), atol=1e-5)


def test_disc_matches_its_definition():
    points = np.random.default_rng(0).normal(4, 1, (200, 2))
    cell = EmotionalCell.fit(points)
    centre_distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
    distances = np.maximum(centre_distances - np.sort(centre_distances)[49], 0)
    np.testing.assert_allclose(cell.distance(points), distances, atol=1e-8)
    np.testing.assert_allclose(cell.membership(points), Reach.fit(distances).membership(distances), atol=1e-7)
    normal = stats.multivariate_normal(points.mean(axis=0), np.cov(points.T, ddof=0))
    np.testing.assert_allclose(cell.logpdf(QUERIES), normal.logpdf(QUERIES), atol=1e-10)
    assert cell.centre_logpdf == pytest.approx(normal.logpdf(normal.mean))


@pytest.mark.parametrize("reach", [Reach(1, 0.5), MixedReach((Reach(0, 0.5), Reach(2, 0.3)), (1, 2))])
def test_shell_spans_memberships_from_95_to_5_percent(reach):
    cell = replace(EmotionalCell.from_moments([4, 4], 2), reach=reach)
    np.testing.assert_allclose(reach.membership(cell.shell), [0.95, 0.05])
    np.testing.assert_array_equal(cell.in_lower(QUERIES), cell.membership(QUERIES) >= 0.95)
    np.testing.assert_array_equal(cell.in_upper(QUERIES), cell.membership(QUERIES) >= 0.05)


@pytest.mark.parametrize("sd", [[1], [0.5, 2], [1, 1, 2, 1, 3]])
def test_from_moments_matches_a_fit_to_its_samples(sd):
    cell = EmotionalCell.from_moments(np.ones(len(sd)), sd)
    points = cell.sample(40_000)
    np.testing.assert_allclose(points.std(axis=0), sd, rtol=0.02)
    fitted_cell = EmotionalCell.fit(points, kernel="disc")
    np.testing.assert_allclose(fitted_cell.membership(points), cell.membership(points), atol=0.03)


def test_sample_follows_the_mixture_weights_and_the_seed():
    cell = EmotionalCell.fit(simulate_bimodal_ratings(np.random.default_rng(0), first_fraction=0.3))
    assert np.mean(cell.sample(5000).sum(axis=1) < 8) == pytest.approx(0.3, abs=0.03)
    np.testing.assert_array_equal(cell.sample(9, seed=1), cell.sample(9, seed=1))


def test_distance_and_overlap_between_cells():
    first = EmotionalCell.from_moments({"valence": 0, "arousal": 0}, 0.6)
    second = EmotionalCell.from_moments({"arousal": 4, "valence": 3}, 1.5)
    assert first.distance(second) == second.distance(first) == pytest.approx(5 - first.radii[0] - second.radii[0])
    expected = (first & second).membership(np.outer(np.linspace(0, 1, 100_001), [3, 4])).max()
    assert (first.overlap(second), second.overlap(first)) == pytest.approx((expected, expected), abs=1e-4)
    assert first.overlap(first) == 1


@pytest.mark.parametrize(
    ("crisp_reach", "other_reach", "expected"),
    [
        (Reach(1.3, 0), Reach(2, 1), float(Reach(2, 1).membership(3.7))),
        (Reach(0, 0), Reach(2, 1), float(Reach(2, 1).membership(5))),
        (Reach(2, 0), Reach(3.5, 0), 1),
        (Reach(2, 0), Reach(2.5, 0), 0),
    ],
)
def test_overlap_with_a_crisp_reach_is_symmetric(crisp_reach, other_reach, expected):
    crisp = replace(EmotionalCell.from_moments([0], 1, kernel="point"), reach=crisp_reach)
    other = replace(EmotionalCell.from_moments([5], 1, kernel="point"), reach=other_reach)
    assert (crisp.overlap(other), other.overlap(crisp)) == pytest.approx((expected, expected))


def test_fuzzy_operators_match_their_formulas():
    a = EmotionalCell.from_moments([2, 2], 2, name="a")
    b = EmotionalCell.from_moments([5, 5], 2, name="b")
    concept = ~(a | b) | (a & b.quite())
    in_a = a.membership(QUERIES)
    in_b = b.membership(QUERIES)
    expected = np.maximum(1 - np.maximum(in_a, in_b), np.minimum(in_a, in_b - in_b * np.log(in_b)))
    np.testing.assert_allclose(concept.membership(QUERIES), expected)
    assert pickle.loads(pickle.dumps(concept)) == concept != ~a
    assert len({a, b, pickle.loads(pickle.dumps(a))}) == 2
    assert repr(concept) == "Concept: not (a or b) or (a and quite b)"
    assert (a.very().membership(QUERIES) <= in_a).all()


@pytest.mark.parametrize(
    "make_table",
    [
        dict,
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: pl.DataFrame(columns).to_arrow(),
        lambda columns: pl.DataFrame(columns).to_dicts(),
    ],
)
def test_table_columns_are_matched_by_name(make_table):
    cell = EmotionalCell.fit(make_table({"valence": [1, 2, 4], "arousal": [7, 5, 6]}))
    queries = make_table({"arousal": QUERIES[:, 1], "note": ["x"] * len(QUERIES), "valence": QUERIES[:, 0]})
    assert (cell.axes, cell.ranges) == (tuple(AXES), ((1, 4), (5, 7)))
    np.testing.assert_array_equal(cell.membership(queries), cell.membership(QUERIES))
    assert cell.membership(pd.Series({"arousal": 6, "valence": 2})) == cell.membership([2, 6])


CELL = EmotionalCell.from_moments([4, 4], 1, axes=AXES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EmotionalCell.fit([]), "empty"),
        (lambda: EmotionalCell.fit([[1, np.nan]]), r"points\[0, 1\] is nan"),
        (lambda: EmotionalCell.fit(np.ones((2, 2, 2))), "must have shape"),
        (lambda: EmotionalCell.fit(QUERIES, weights=-QUERIES[:, 0]), "negative"),
        (lambda: EmotionalCell.fit(QUERIES, weights=[1]), r"weights has shape \(1,\)"),
        (lambda: EmotionalCell.fit(QUERIES, kernel="disk"), 'kernel must be one of .*"disc"'),
        (lambda: EmotionalCell.fit(QUERIES, axes=["valence"]), "2 columns"),
        (lambda: EmotionalCell.fit(QUERIES, ranges=(1, 5)), "outside its range"),
        (lambda: EmotionalCell.fit({"word": ["calm"]}), "real numbers"),
        (lambda: EmotionalCell.from_moments([1, 1], [1, 0]), "above 0"),
        (lambda: CELL.membership([1, 2, 3]), "a column for each"),
        (lambda: CELL.membership({"valance": 1, "arousal": 1}), 'no column "valence"'),
        (lambda: CELL.membership({"valence": [1, 2], "arousal": [1]}), "equal length"),
        (lambda: CELL.membership({"valence": [None], "arousal": [1]}), "is nan"),
        (lambda: CELL & EmotionalCell.fit(QUERIES), "Name them all"),
        (lambda: CELL.overlap(EmotionalCell.fit(QUERIES)), "same axes"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
