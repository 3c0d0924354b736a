import pickle

import numpy as np
import polars as pl
import pytest

from emocell import EmotionalCell, InputError, InputWarning, Lexicon, fit_cells

AXES = ["E", "A"]
QUERIES = np.random.default_rng(0).uniform(-4, 4, (40, 2))


@pytest.fixture(scope="module")
def simulated_ratings():
    """200 words with 90 ratings each. Every tenth word is bimodal."""
    rng = np.random.default_rng(0)
    word_indices = rng.permutation(np.repeat(np.arange(200), 90))
    means = rng.uniform(-2, 2, (200, 2))[word_indices]
    means = np.where(word_indices[:, None] % 10, means, rng.choice([-2.5, 2.5], (len(word_indices), 1)))
    points = np.clip(means + rng.normal(0, 0.8, means.shape), -4, 4).round(1)
    return pl.DataFrame({"term": [f"w{index}" for index in word_indices], "E": points[:, 0], "A": points[:, 1]})


@pytest.fixture(scope="module")
def real_ratings(data):
    return pl.read_csv(data / "words" / "ratings.csv.gz").drop_nulls(AXES)


@pytest.fixture(scope="module")
def lexicon(simulated_ratings):
    return fit_cells(simulated_ratings, "term", AXES)


@pytest.mark.parametrize("kernel", ["auto", "disc"])
@pytest.mark.parametrize("source", ["simulated_ratings", "real_ratings"])
def test_memberships_are_calibrated_on_held_out_ratings(request, source, kernel):
    ratings = request.getfixturevalue(source)
    is_held_out = np.random.default_rng(0).random(len(ratings)) < 1 / 3
    cells = fit_cells(ratings.filter(~is_held_out), "term", AXES, kernel=kernel)
    test_sets = [
        (cells[term], group[AXES].to_numpy()) for (term,), group in ratings.filter(is_held_out).group_by("term")
    ]
    memberships = np.concatenate([cell.membership(points)[cell.distance(points) > 0] for cell, points in test_sets])
    assert 0.2 <= 1 - len(memberships) / is_held_out.sum() <= 0.3
    assert 0.45 <= np.mean(memberships >= 0.5) <= 0.58
    assert 0.85 <= np.mean(memberships >= 0.1) <= 0.93


def test_batched_fit_matches_individual_fits(simulated_ratings, lexicon):
    assert list(lexicon) == simulated_ratings["term"].unique(maintain_order=True).to_list()
    assert {word for word, cell in lexicon.items() if cell.kind == "flat"} == {
        f"w{index}" for index in range(0, 200, 10)
    }
    for column, word in enumerate(list(lexicon)[:30]):
        expected_cell = EmotionalCell.fit(simulated_ratings.filter(term=word), axes=AXES)
        np.testing.assert_allclose(lexicon[word].membership(QUERIES), expected_cell.membership(QUERIES), atol=1e-9)
        np.testing.assert_allclose(lexicon.membership(QUERIES)[:, column], expected_cell.membership(QUERIES), atol=1e-9)
        assert lexicon.centre_logpdf[column] == pytest.approx(expected_cell.centre_logpdf)


def test_result_is_invariant_to_thread_count_and_pickling(simulated_ratings):
    ratings = pl.concat([simulated_ratings.with_columns(copy=index) for index in range(5)])
    serial, parallel = (fit_cells(ratings, ["term", "copy"], AXES, n_jobs=n_jobs) for n_jobs in (1, 3))
    np.testing.assert_array_equal(serial.membership(QUERIES), pickle.loads(pickle.dumps(parallel)).membership(QUERIES))
    assert serial["w3", 4].name == "w3 4"
    assert len(serial.nearest(QUERIES, 2).to_pandas()) == 80


def test_pickled_results_contain_no_respondent_ids(simulated_ratings):
    ratings = simulated_ratings.with_columns(respondent=pl.format("person{}@example.org", pl.int_range(pl.len()) % 30))
    cells = fit_cells(ratings, "term", AXES)
    for result in (cells, cells["w1"], cells.concept("w1 or w2"), cells.nearest(ratings[:5])):
        assert b"@example.org" not in pickle.dumps(result)


def test_nearest_ranks_by_membership_and_then_by_distance(lexicon):
    points = np.vstack([QUERIES, [[500, 500]]])
    for point, actual in zip(points[::4], lexicon.nearest(points, 7).words[::4], strict=True):
        sort_keys = {
            word: (-cell.membership(point)[0], np.linalg.norm(cell.centres - point, axis=1).min())
            for word, cell in lexicon.items()
        }
        assert list(actual) == sorted(sort_keys, key=sort_keys.get)[:7]
    assert lexicon.nearest(points[:0], 999).words.shape == (0, 200)


def test_concept_matches_the_operators(lexicon):
    expected = (lexicon["w1"].very() & ~lexicon["w10"]).membership(QUERIES)
    np.testing.assert_array_equal(lexicon.concept("very w1 and not W10").membership(QUERIES), expected)
    np.testing.assert_allclose(lexicon.concept("low w1").membership(QUERIES), lexicon["w1"].membership(-QUERIES))


def test_rows_with_missing_values_or_zero_weight_are_dropped():
    table = {"word": ["a", "a", "a", None, "b"], "x": [1, 4, None, 2, 3], "n": [2, 1, 1, 1, 0]}
    with pytest.warns(InputWarning, match="Dropped 2 rows"):
        cells = fit_cells(pl.DataFrame(table), "word", "x", weights="n")
    assert list(cells) == ["a"]
    assert cells["a"].centres == pytest.approx(2)
    assert cells.get("b") is None


NORMS = pl.DataFrame({"word": ["null", "007"], "v_mean": [2.0, 7], "v_sd": [1.0, 2], "a_mean": [3, 4], "a_sd": [2, 1]})


def test_from_norms_matches_from_moments(tmp_path):
    NORMS.write_csv(tmp_path / "norms.csv")
    cells = Lexicon.from_norms(tmp_path / "norms.csv")
    assert (list(cells), cells.axes) == (["null", "007"], ("v", "a"))
    np.testing.assert_allclose(
        cells["007"].membership(QUERIES), EmotionalCell.from_moments([7, 4], [2, 1]).membership(QUERIES)
    )


def test_real_norms_give_tranquil_for_high_valence_and_low_arousal(data):
    cells = Lexicon.from_norms(data / "words" / "norms.csv", axes=["valence", "arousal"])
    assert (len(cells), cells.ranges) == (5553, ((1, 9), (1, 9)))
    assert "tranquil" in cells.rescaled((-3, 3)).nearest({"valence": 2.2, "arousal": -1.9}).words


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_cells(NORMS, "wrod", ["v_mean"]), 'Did you mean "word"'),
        (lambda: fit_cells(NORMS.with_columns(word=pl.lit("calm")), "v_mean", ["word"]), "real numbers"),
        (lambda: fit_cells(NORMS, "word", []), "axes must be"),
        (lambda: fit_cells(NORMS[:0], "word", ["v_mean"]), "[Nn]o row"),
        (lambda: Lexicon.from_norms(NORMS["word", "v_mean"]), "Norms need columns"),
        (lambda: Lexicon.from_norms(pl.concat([NORMS, NORMS])), "several rows"),
        (lambda: Lexicon.from_norms(NORMS.with_columns(v_sd=-1)), "standard deviation of -1"),
        (lambda: Lexicon.from_norms(NORMS)["nul"], 'Did you mean "null"'),
        (lambda: Lexicon.from_norms(NORMS).nearest([1, 1], k=0), "k must be"),
        (lambda: Lexicon.from_norms(NORMS).concept("low null"), "ranges="),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
