import copy
import datetime as dt
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emocell as ec
from emocell.casebase import get_state
from emocell.data.batches import encode_batch
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings
from tests.fixtures import (
    assert_bases_equal,
    build_lamp_base,
    decode_cases,
    decode_ratings,
    make_lamp_ratings,
    make_lamps,
)

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
SHAPES = {"id": range(20), "shape": ["round", "square"] * 10}


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 1000), st.integers(25, 90), st.booleans())
def test_retain_and_forget_preserve_similarities_and_estimates(seed, built_count, is_rated):
    catalog = make_messy_catalog(100, seed)
    ratings = make_ratings(catalog)
    base = build_base_quietly(catalog[:built_count], ratings[:built_count] if is_rated else None)
    expected_similarities = base.similarity(catalog[:5])
    expected_weights = base.weights
    expected_estimates = base.reuse(catalog[:5]).emotion if is_rated else None

    base.retain(catalog[built_count:], ratings[built_count:] if is_rated else None)
    np.testing.assert_array_equal(base.similarity(catalog[:5])[:, :built_count], expected_similarities)
    base.forget([0, 99])
    np.testing.assert_array_equal(base.similarity(catalog[:5])[:, : built_count - 1], expected_similarities[:, 1:])
    assert base.weights == expected_weights
    if is_rated:
        np.testing.assert_array_equal(base.reuse(catalog[:5]).emotion, expected_estimates)


def test_columns_widen_to_hold_new_values():
    base = ec.CaseBase({"id": [1, 2], "size": [1, 2], "code": ["a", "b"]}, kinds={"code": "category"})
    sizes = [None, -300, 2**40, 0.5, None]
    for case_id, size in enumerate(sizes, 3):
        base.retain({"id": case_id, "size": size, "code": "a"})
    base.retain([{"id": f"x{index}", "size": 1, "code": f"c{index}"} for index in range(300)])
    products = decode_cases(base)
    assert products["size"][:7].to_list() == [1, 2, *sizes]
    assert products.row(-1) == ("x299", 1, "c299")
    assert base.retrieve({"code": "c299"}, 1).ids.tolist() == ["x299"]
    with pytest.raises(ec.InputError, match="already has 2 in"):
        base.retain({"id": 2, "size": 1})


def test_serial_ids_are_not_reused():
    base = ec.CaseBase({"shade": ["cone", "drum", "globe"]})
    base.forget(2)
    base.refit()
    assert base.retain([{"shade": "cone"}, {"shade": "bell"}], only="novel").kept.tolist() == [4]
    assert decode_cases(base).rows() == [(0, "cone"), (1, "drum"), (4, "bell")]


@pytest.mark.parametrize(
    ("new_shades", "rated_ids", "is_certain"),
    [
        (None, [0, 1], True),
        (None, [1, 2], False),
        (["bell", "cone"], [4, 5], True),
        (["bell", "cone"], [1, 4, 5], True),
        (["bell", "cone"], [5], False),
        (["bell", "cone"], [1, 2], False),
    ],
)
def test_ratings_join_to_unreported_serial_ids_only_if_certain_or_confirmed(new_shades, rated_ids, is_certain):
    base = ec.CaseBase({"shade": ["cone", "drum", "globe", "drum"]})
    batch = new_shades and {"shade": new_shades}, {"id": rated_ids, "cosy": [1 + case_id for case_id in rated_ids]}
    if is_certain:
        base.retain(*batch)
    else:
        with pytest.raises(ec.InputError, match="number"):
            base.retain(*batch)
        base.retain(*batch, survey_options={"product": "id"})
    assert decode_ratings(base)["id", "cosy"].rows() == [(case_id, 1 + case_id) for case_id in rated_ids]


def test_ratings_join_to_serial_ids_that_retain_reported():
    base = ec.CaseBase({"shade": ["cone", "drum"]})
    new_ids = base.retain({"shade": ["bell", "globe"]}).kept
    assert base.retain(ratings={"id": new_ids[1:], "cosy": [3]}).answers == 1


def test_composite_ids():
    base = ec.CaseBase({"maker": ["A", "A"], "year": [1, 2], "shade": ["cone", "drum"]}, id=["maker", "year"])
    change = base.retain(
        {"maker": "B", "year": 1, "shade": "cone"}, {"maker": ["B", "A"], "year": [1, 2], "cosy": [3, 5]}
    )
    assert change.kept.tolist() == [("B", 1)]
    assert decode_ratings(base)["maker", "year", "cosy"].rows() == [("B", 1, 3), ("A", 2, 5)]
    assert base.forget(("A", 2)).answers == 1


@pytest.mark.parametrize("format_id", [int, "Lamp {}".format])
def test_id_index_finds_ids_as_the_base_grows(format_id):
    def make_batch(rows):
        return {"id": [format_id(row * 7919 % 100_003) for row in rows], "size": [row % 9 for row in rows]}

    base = ec.CaseBase(make_batch(range(9000)))
    for new_rows in (range(9000, 9001), range(9001, 9050), range(9050, 14_000), range(14_000, 14_001)):
        base.retain(make_batch(new_rows))
        expected_rows = [0, 4321, new_rows[0], new_rows[-1]]
        query_ids = [str(case_id).upper() for case_id in make_batch(expected_rows)["id"]]
        assert get_state(base).cases.find_rows([*query_ids, "absent", 100_004]).tolist() == [*expected_rows, -1, -1]
        with pytest.raises(ec.InputError, match="already has"):
            base.retain(make_batch(new_rows[-1:]))


def test_many_retains_leave_few_chunks():
    base = ec.CaseBase({"size": np.arange(5000)})
    for size in range(300):
        base.retain({"size": size})
    assert max(get_state(base).cases.frame.n_chunks("all")) <= 4
    assert decode_cases(base)["size"].to_list() == [*range(5000), *range(300)]


def test_new_answers_move_the_cell_of_a_product():
    base = build_lamp_base()
    previous_membership = base.cell("L0").membership([[7, 7]])
    change = base.retain(ratings={"id": ["L0"] * 6, "COSY": [7, 6, 7, 7, 6, 7], "bold": [7, 7, 6, 7, 7, 6]})
    assert change.answers == 6
    assert get_state(base).cases.ratings.axes == ("cosy", "bold")
    assert base.cell("L0").membership([[7, 7]]) > previous_membership + 0.3
    assert "Since it was fitted: 5 products retained, 15 answers added, 1 product forgotten" in repr(base)


def test_new_scale_is_reported_and_used_after_refit():
    base = build_lamp_base()
    with pytest.warns(ec.InputWarning, match='"warm" is a new scale'):
        base.retain(ratings=make_lamp_ratings(make_lamps(10, 30)).select("id", warm="cosy"))
    assert base.reuse(make_lamps(50, 1)).axes == ("cosy", "bold")
    base.refit()
    assert base.reuse(make_lamps(50, 1)).axes == ("cosy", "bold", "warm")


def test_wide_survey_rates_stored_and_new_products():
    base = build_lamp_base()
    survey = {"respondent": ["z"], "cosy_L45": [2], "cosy_L1": [6], "bold_L45": [3], "bold_L1": [4]}
    base.retain(make_lamps(45, 1), survey)
    assert sorted(decode_ratings(base)["id", "cosy", "bold"].tail(2).rows()) == [("L1", 6, 4), ("L45", 2, 3)]


@pytest.mark.parametrize("rating", [55, 99])
def test_single_slider_answer_is_not_taken_for_a_missing_code(rating):
    ratings = {"id": range(40), "warm": np.linspace(0, 100, 40), "bold": np.linspace(100, 0, 40)}
    base = ec.CaseBase({"id": range(41), "size": range(41)}, ratings)
    base.retain(ratings={"id": 40, "warm": rating, "bold": 5})
    assert decode_ratings(base)["warm", "bold"].row(-1) == (rating, 5)


def save_and_open(base, output_directory):
    base.save(output_directory / "base.emocell")
    return ec.CaseBase.open(output_directory / "base.emocell", write=True)


def make_survey(answers):
    return {"id": [row % 20 for row in range(140)], "warm": [answers[row % len(answers)] for row in range(140)]}


AGREEMENT = [
    "Strongly disagree",
    "Disagree",
    "Somewhat disagree",
    "Neutral",
    "Somewhat agree",
    "Agree",
    "Strongly agree",
]


@pytest.mark.parametrize(
    ("built_answers", "survey_options", "new_answers", "expected"),
    [
        (range(1, 8), {"reverse": "warm", "limits": (1, 7)}, [7, 6], [1, 2]),
        (range(1, 8), {"reverse": "warm"}, [2, 3], [6, 5]),
        (range(1, 8), {"missing": [0]}, [0, 5], [None, 5]),
        ([1, 2, 3, 4, 5, 99], None, [99, 5], [None, 5]),
        ([0, 1, 2, None], {"blank": 0}, [None, 2], [0, 2]),
        (AGREEMENT, None, ["Disagree", "Strongly agree"], [2, 7]),
        (["cold", "mild", "hot"], {"answers": ["cold", "mild", "hot"]}, ["hot", "mild"], [3, 2]),
    ],
)
def test_retain_applies_saved_survey_options_and_inferences(
    tmp_path, built_answers, survey_options, new_answers, expected
):
    base = save_and_open(ec.CaseBase(SHAPES, make_survey(built_answers), survey_options=survey_options), tmp_path)
    base.retain(ratings={"id": [1, 2], "warm": new_answers, "bold": [1, 2]})
    assert decode_ratings(base)["warm"].tail(2).to_list() == expected


@pytest.mark.parametrize(
    ("built_answers", "survey_options", "new_answer"),
    [(range(1, 6), {"limits": (1, 5)}, 6), (AGREEMENT, None, "Often"), (range(1, 8), None, "Agree")],
)
def test_answer_that_the_saved_encoding_cannot_interpret_is_refused(
    tmp_path, built_answers, survey_options, new_answer
):
    base = save_and_open(ec.CaseBase(SHAPES, make_survey(built_answers), survey_options=survey_options), tmp_path)
    with pytest.raises(ec.InputError, match=str(new_answer)):
        base.retain(ratings={"id": 1, "warm": new_answer})


def test_writer_applies_the_encoding_of_a_scale_that_another_writer_added(tmp_path):
    writer = save_and_open(ec.CaseBase(SHAPES), tmp_path)
    ec.CaseBase.open(tmp_path / "base.emocell", write=True).retain(ratings=make_survey(AGREEMENT))
    writer.retain(ratings={"id": 1, "warm": "Strongly agree"})
    assert decode_ratings(writer)["warm"][-1] == 7


@pytest.mark.parametrize(
    ("built_values", "catalog_options", "new_value", "expected"),
    [
        (["1,250", "2,500"], {"decimal": ","}, "3,750", 3.75),
        (["1,25", "2,5"], None, "3,750", 3.75),
        (["01/02/2024", "03/04/2024"], {"day_first": True}, "05/06/2024", dt.date(2024, 6, 5)),
        (["01/25/2024", "03/04/2024"], None, "05/06/2024", dt.date(2024, 5, 6)),
        (["4.1", "4.2"], {"text": ["value"]}, "4.10", "4.10"),
    ],
)
def test_retain_applies_saved_catalog_options_and_inferences(
    tmp_path, built_values, catalog_options, new_value, expected
):
    base = ec.CaseBase({"id": [1, 2], "value": built_values}, catalog_options=catalog_options)
    base = save_and_open(base, tmp_path)
    base.refit()
    ec.CaseBase.open(tmp_path / "base.emocell", write=True).retain({"id": 3, "value": new_value})
    assert decode_cases(ec.CaseBase.open(tmp_path / "base.emocell"))["value"][-1] == expected


def test_options_of_one_retain_override_the_saved_ones_once(tmp_path):
    def write_csv(name, text, encoding):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    base = ec.CaseBase(write_csv("a.csv", "id,wood\n1,дуб\n2,вяз\n", "koi8-r"), catalog_options={"encoding": "koi8-r"})
    base.retain(write_csv("b.csv", "id,wood\n3,бук\n", "cp1251"), catalog_options={"encoding": "cp1251"})
    base.retain(write_csv("c.csv", "id,wood\n4,тис\n", "koi8-r"))
    assert decode_cases(base)["wood"].to_list() == ["дуб", "вяз", "бук", "тис"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to retain"),
        ({"cases": make_lamps(44, 3)}, 'already has "L44"'),
        ({"cases": pl.concat([make_lamps(50, 2), make_lamps(50, 2)])}, "duplicate ids"),
        ({"cases": make_lamps(50, 2).drop("id")}, "needs an id"),
        ({"cases": make_lamps(50, 2).clear()}, "empty"),
        ({"cases": make_lamps(50, 2).rename({"height": "heigth"})}, 'Did you mean "height"'),
        ({"cases": {"id": "new", "maker": "Dara"}}, "none of the base's features"),
        ({"cases": {"id": "new", "shade": "bell", "height": "tall"}}, "not a number"),
        ({"cases": make_lamps(50, 2), "ratings": {"id": "L99", "cosy": 3}}, 'no product "L99"'),
        ({"ratings": {"id": "L1", "cosy": 44}}, "from 1 to 7"),
        ({"cases": make_lamps(50, 2), "only": "new"}, "only must be"),
        ({"cases": make_lamps(50, 2), "only": "novel", "threshold": 2}, "from 0 to 1"),
        ({"cases": make_lamps(50, 2), "threshold": 0.5}, "without only"),
        ({"cases": make_lamps(50, 2), "catalog_options": {"shet": 1}}, 'Did you mean "sheet"'),
        ({"ratings": {"id": "L1", "cosy": 4}, "survey_options": {"limit": 1}}, 'Did you mean "limits"'),
    ],
)
def test_refused_batch_changes_nothing(tmp_path, arguments, message):
    base = save_and_open(build_lamp_base(), tmp_path)
    contents = (tmp_path / "base.emocell").read_bytes()
    state = get_state(base)
    with pytest.raises(ec.InputError, match=message):
        base.retain(**arguments)
    assert get_state(base) is state
    assert (tmp_path / "base.emocell").read_bytes() == contents


@pytest.mark.parametrize("clone", [copy.copy, lambda base: pickle.loads(pickle.dumps(base))], ids=["copy", "pickle"])
def test_copies_change_independently(clone):
    original = build_lamp_base()
    original.retrieve(make_lamps(0, 1))
    duplicate = clone(original)
    assert_bases_equal(duplicate, original, make_lamps(50, 3))
    for base, index in ((original, 50), (duplicate, 60)):
        base.retain(make_lamps(index, 1), {"id": f"L{index}", "cosy": index // 10, "bold": 1})
    for base, index in ((original, 50), (duplicate, 60)):
        assert base.retrieve(make_lamps(index, 1), 1).ids.tolist() == [[f"L{index}"]]
        assert decode_ratings(base)["cosy", "bold"].row(-1) == (index // 10, 1)


def test_threads_query_while_others_retain():
    catalog = make_messy_catalog(3024, missing_fraction=0, names=["shape", "weight", "price"])
    base = build_base_quietly(catalog[:3000])

    def retain_rows(rows):
        for row in rows:
            base.retain(catalog[row])

    def query_until_done():
        while not all(writer.done() for writer in writers):
            matches = base.retrieve(catalog[-1], 10**6)
            assert sorted(matches.ids[0]) == sorted(matches.cases.ids["id"])

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(retain_rows, range(start, 3024, 2)) for start in (3000, 3001)]
        for future in [*writers, pool.submit(query_until_done), pool.submit(query_until_done)]:
            future.result()
    assert sorted(decode_cases(base)["id"]) == list(range(3024))


def test_batch_of_stored_rows_is_encoded_as_they_are_stored():
    catalog = make_messy_catalog(200)
    cases = get_state(build_base_quietly(catalog)).cases
    for rows in (slice(0, 3), slice(100, 200)):
        with warnings.catch_warnings(action="error"):
            batch = encode_batch(catalog[rows], cases.schema)
        assert batch.schema is cases.schema
        np.testing.assert_array_equal(batch.encoded.to_matrix(), cases.encoded.take(rows).to_matrix())
