import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emocell import InputError, Panel
from emocell.emotion.votes import infer_answer_limits

# Puuronen and Terziyan's example, as (product, word, respondent). The Communicator's last word and the Software's
# fourth are inferred from their results.
VOTES = [
    [[1, 0, 0, 1], [-1, -1, 0, -1], [-1, 0, -1, 0], [0, 1, 1, 0], [-1, -1, 0, 1]],
    [[-1, 1, 1, -1], [0, -1, -1, 0], [-1, -1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]],
    [[1, 0, -1, -1], [0, 1, -1, -1], [1, 0, 1, 1], [-1, -1, -1, -1], [0, 1, 1, 1]],
]
WORDS = ["nice", "expensive", "easy", "reliable", "safe"]
PRODUCT_WORD = np.array([[2, -3, -2, 2, -1], [0, -2, -2, 2, 2], [-1, -1, 3, -4, 3]])
RESPONDENT_PRODUCT = np.array([[8, 4, 6], [6, 4, 6], [4, 6, 12], [4, 2, 12]])
RESPONDENT_WORD = np.array([[1, 3, 7, 4, 3], [0, 4, 2, 6, 4], [1, 3, 5, 8, 5], [3, 4, 3, 6, 2]])


def make_survey(answers):
    """Convert an array of shape (n_products, n_words, n_respondents) to a table."""
    product_count, word_count, respondent_count = np.shape(answers)
    rows = np.transpose(answers, (2, 0, 1)).reshape(respondent_count * product_count, word_count)
    keys = {
        "respondent": np.arange(respondent_count).repeat(product_count),
        "id": np.tile(np.arange(product_count), respondent_count),
    }
    return pl.DataFrame(keys | dict(zip(WORDS, rows.T, strict=False)), nan_to_null=True)


def simulate_answers(seed, word_count=1, random_count=6):
    """Return 30 raters' 7-point answers for 40 products, and the true means. The first `random_count` are noise."""
    rng = np.random.default_rng(seed)
    true_means = rng.normal(4, 1, (40, word_count)).clip(1, 7)
    answers = (true_means[..., None] + rng.normal(0, 1, (40, word_count, 30))).round().clip(1, 7)
    answers[..., :random_count] = rng.integers(1, 8, (40, word_count, random_count))
    return answers, true_means


def test_external_relations_match_the_paper():
    panel = Panel(make_survey(VOTES))
    for rows, columns, sums, normalized in [
        ("product", "word", PRODUCT_WORD, (PRODUCT_WORD + 4) / 8),
        ("respondent", "word", RESPONDENT_WORD, (RESPONDENT_WORD + 3 * 2) / (2 * 3 * 3)),
        ("respondent", "product", RESPONDENT_PRODUCT, (RESPONDENT_PRODUCT + 5 * 2) / (2 * 5 * 3)),
    ]:
        assert (panel.relation(rows, columns, form="sum").values == sums).all()
        np.testing.assert_allclose(panel.relation(columns, rows).values, normalized.T)
    np.testing.assert_allclose(panel.quality, [0.5333, 0.5111, 0.5778, 0.5333], atol=5e-5)
    thresholded = panel.relation("respondent", "product", form="thresholded").values
    assert thresholded.tolist() == [[1, -1, 1], [1, -1, 1], [-1, 1, 1], [-1, -1, 1]]


@pytest.mark.parametrize(
    ("set_name", "via", "expected"),
    [
        ("product", "word", [[22, 12, -16], [12, 16, -6], [-16, -6, 36]]),
        ("product", "respondent", RESPONDENT_PRODUCT.T @ RESPONDENT_PRODUCT),
        ("product", ["word", "respondent"], PRODUCT_WORD @ RESPONDENT_WORD.T @ RESPONDENT_PRODUCT),
        ("respondent", "product", RESPONDENT_PRODUCT @ RESPONDENT_PRODUCT.T),
        ("respondent", "word", RESPONDENT_WORD @ RESPONDENT_WORD.T),
        ("respondent", ["word", "product"], RESPONDENT_WORD @ PRODUCT_WORD.T @ RESPONDENT_PRODUCT.T),
        ("word", "product", PRODUCT_WORD.T @ PRODUCT_WORD),
        ("word", "respondent", RESPONDENT_WORD.T @ RESPONDENT_WORD),
        ("word", ["product", "respondent"], PRODUCT_WORD.T @ RESPONDENT_PRODUCT.T @ RESPONDENT_WORD),
    ],
)
def test_internal_relations_match_the_paper(set_name, via, expected):
    assert (Panel(make_survey(VOTES)).relation(set_name, set_name, via=via, form="sum").values == expected).all()


def test_verdicts_match_the_paper():
    assert Panel(make_survey(VOTES)).verdicts.to_polars().rows() == [
        (0, ["nice", "reliable"], ["expensive", "easy"]),
        (1, ["reliable", "safe"], ["expensive", "easy"]),
        (2, ["easy", "safe"], ["reliable"]),
    ]


@given(st.integers(2, 6), st.integers(1, 5), st.integers(2, 7), st.sampled_from([3, 7]), st.integers(0, 999))
def test_quality_is_equal_over_products_and_words(product_count, word_count, respondent_count, level_count, seed):
    panel = Panel(
        make_survey(
            np.random.default_rng(seed).integers(level_count, size=(product_count, word_count, respondent_count))
        ),
        limits=(0, level_count - 1),
    )
    for set_name in ("product", "word"):
        competence = panel.relation("respondent", set_name).values
        assert 0 <= competence.min() <= competence.max() <= 1
        np.testing.assert_allclose(competence.mean(axis=1), panel.quality)


@pytest.mark.parametrize("word_count", [1, 4])
def test_weights_reduce_the_error_from_random_raters(word_count):
    errors = []
    for seed in range(20):
        answers, true_means = simulate_answers(seed, word_count)
        means = [
            np.average(answers, axis=2, weights=weights) for weights in (None, Panel(make_survey(answers)).weights)
        ]
        errors.append([np.sqrt(((mean - true_means) ** 2).mean()) for mean in means])
    unweighted_error, weighted_error = np.mean(errors, axis=0)
    assert weighted_error < 0.8 * unweighted_error


def test_agreement_is_the_leave_one_out_correlation_with_missing_values():
    answers, _ = simulate_answers(0)
    answers[np.random.default_rng(0).random(answers.shape) < 0.3] = np.nan
    respondent_answers = answers[:, 0, 9]
    other_means = np.nanmean(np.delete(answers[:, 0], 9, axis=1), axis=1)
    is_present = ~np.isnan(respondent_answers)
    assert Panel(make_survey(answers)).agreement[9] == pytest.approx(
        np.corrcoef(respondent_answers[is_present], other_means[is_present])[0, 1]
    )


def test_duplicate_words_do_not_change_weights():
    answers = simulate_answers(0)[0][:8]
    np.testing.assert_allclose(
        Panel(make_survey(answers.repeat(5, axis=1))).weights, Panel(make_survey(answers)).weights
    )


def test_only_a_constant_respondent_is_downweighted():
    answers, _ = simulate_answers(0, word_count=3, random_count=0)
    answers[..., 0] = 4
    weights = Panel(make_survey(answers)).weights
    assert weights[0] < 0.2 < 0.9 < weights[1:].min()


@pytest.mark.parametrize("product_count", [1, 40])
def test_weights_are_one_without_significant_agreement(product_count):
    panel = Panel(make_survey(simulate_answers(0, word_count=4, random_count=30)[0][:product_count]))
    assert (panel.weights == 1).all()
    assert "too little agreement" in repr(panel)


def test_ratings_multiply_existing_weights():
    table = make_survey(simulate_answers(0)[0])
    panel = pickle.loads(pickle.dumps(Panel(table.with_columns(respondent_weight=2.0).to_pandas())))
    assert panel.ratings.select(table.columns).rows() == table.rows()
    np.testing.assert_allclose(panel.ratings["respondent_weight"], 2 * panel.weights.repeat(40))
    assert "30 respondents, 40 products, 1 word; answers from 1 to 7" in repr(panel)


def test_pickled_results_contain_respondent_ids_only_if_they_show_them():
    table = make_survey(simulate_answers(0, word_count=2)[0]).with_columns(
        respondent=pl.format("p{}@example.org", "respondent")
    )
    panel = Panel(table)
    anonymous_results = [
        panel.verdicts,
        panel.relation("product", "word"),
        panel.relation("product", "product", via="respondent"),
        panel.relation("word", "word", via=["product", "respondent"]),
    ]
    for result in anonymous_results:
        assert b"@example.org" not in pickle.dumps(result)
    assert b"@example.org" in pickle.dumps(panel.relation("respondent", "word"))


def test_missing_answers_are_ignored_and_repeats_count_once():
    table = pl.DataFrame({"respondent": list("aaabcb"), "id": list("xxxxxy"), "soft": [1, 1, 1, 0, None, None]})
    np.testing.assert_array_equal(Panel(table).relation("product", "word").values, [[0.5], [np.nan]])


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_checkbox_encodings_are_equivalent():
    is_checked = np.random.default_rng(0).random((4, 3, 9)) < 0.5
    marks = make_survey(np.where(is_checked, 1, np.nan)).cast(pl.Int64)
    for table in (make_survey(is_checked), make_survey(is_checked.astype(int)), marks):
        np.testing.assert_allclose(Panel(table).relation("product", "word").values, is_checked.mean(axis=2))


@pytest.mark.parametrize(
    ("observed_ranges", "limits"),
    [
        ([(1, 7), (5, 7), (1, 1)], [(1, 7)] * 3),
        ([(2, 7), (1, 6)], [(1, 7)] * 2),
        ([(-3, 3), (1, 9), (0, 1)], [(-3, 3), (1, 9), (0, 1)]),
        ([(0, 100), (1, 7), (2, 7)], [(0, 100), (1, 7), (1, 7)]),
        ([(-1, 1), (0, 1)], [(-1, 1)] * 2),
        ([(0, 1), (0, 0), (1, 1)], [(0, 1)] * 3),
    ],
)
def test_only_similar_scales_share_limits(observed_ranges, limits):
    assert list(map(tuple, infer_answer_limits(np.array(observed_ranges, float).T).T)) == limits


def compute_prediction_errors(table):
    """Return the RMSE on held-out answers of `Panel.predict`, and of each product's mean."""
    table = table.sample(fraction=1, shuffle=True, seed=0)
    held_out = table[:100]
    panel = Panel(table[100:])
    words = list(panel.words)
    means = table[100:].group_by("id").agg(pl.col(words).mean())
    predicted = [list(panel.predict(*pair).values()) for pair in held_out["respondent", "id"].rows()]
    baseline = held_out[["id"]].join(means, on="id", maintain_order="left")[words].to_numpy()
    return [np.sqrt(((held_out[words].to_numpy() - predictions) ** 2).mean()) for predictions in (predicted, baseline)]


def test_predictions_recover_simulated_preferences():
    rng = np.random.default_rng(0)
    answers = 4 + rng.normal(0, 1.2, (25, 3, 1)) * rng.choice([-1, 1], 30) + rng.normal(0, 0.5, (25, 3, 30))
    panel_error, baseline_error = compute_prediction_errors(make_survey(answers.round().clip(1, 7)))
    assert panel_error < 0.6 * baseline_error
    assert Panel(make_survey(VOTES)).predict(0, 0) == dict(zip(WORDS, [1, -1, -1, 0, -1], strict=True))


def test_predictions_beat_product_means_on_animals(data):
    panel_error, baseline_error = compute_prediction_errors(pl.read_csv(data / "animals" / "ratings.csv"))
    assert panel_error < 0.92 * baseline_error


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: Panel(table.drop("respondent")), "respondent"),
        (lambda table: Panel(table.filter(respondent=0)), "at least 2 respondents"),
        (lambda table: Panel(table, limits={"nice": (0, 1)}), '"nice" range from -1 to 1, so limits='),
        (lambda table: Panel(table, limits={"saef": (-1, 1)}), 'Did you mean "safe"'),
        (lambda table: Panel(make_survey(simulate_answers(0)[0]), limits=(1, 5)), "limits"),
        (lambda table: Panel(table).predict(9, 0), "no respondent 9"),
        (lambda table: Panel(table).relation("words", "product"), 'rows must be one of .*"word"'),
        (lambda table: Panel(table).relation("word", "word"), "via"),
        (lambda table: Panel(table).relation("word", "word", via="word"), "via"),
        (lambda table: Panel(table).relation("word", "product", via="respondent"), "via"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call(make_survey(VOTES))
