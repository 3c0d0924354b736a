import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.data.ids import IdIndex, check_new_serial_ids, find_rows, to_id_frame, validate_ids

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")

FEATURES = {"body": ["bar", "flip", "bar"]}


def build_cases(catalog, ratings=None, **options):
    return get_state(ec.CaseBase(catalog, ratings, **options)).cases


@pytest.mark.parametrize("name", ["id", "ID", "item_id", "setID", "Product Id"])
def test_unique_column_named_like_an_id_is_the_id(name):
    schema = build_cases({**FEATURES, name: [7, 8, 9]}).schema
    assert schema.id_columns == (name,)
    assert schema.feature_column_names == ("body",)
    assert not schema.has_serial_ids


@pytest.mark.parametrize("column", [{"grid": [7, 8, 9]}, {"maker_id": [7, 7, 9]}, {"maker_id": [7, None, 9]}])
def test_ids_default_to_serial_numbers(column):
    cases = build_cases({**FEATURES, **column})
    assert cases.schema.has_serial_ids
    assert cases.get_ids(np.arange(3)).tolist() == [0, 1, 2]


def test_lowercase_id_column_takes_precedence():
    assert build_cases({"ID": [1, 1, 2], "id": [1, 2, 3], **FEATURES}).schema.id_columns == ("id",)


def test_serial_ids_are_not_reused():
    base = ec.CaseBase(FEATURES)
    base.forget(2)
    base.retain({"body": "bar"})
    assert base.retrieve({"body": "bar"}, 2).ids.tolist() == [0, 3]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_ratings_join_on_any_unique_text_column(dtype):
    cases = build_cases({**FEATURES, "name": pl.Series(list("xyz"), dtype=dtype)}, {"name": ["z", "X"], "warm": [1, 2]})
    assert cases.ratings.rows.tolist() == [2, 0]


def test_ratings_that_match_an_integer_column_do_not_join_to_serial_ids():
    catalog = {"product": [1, 2, 3], **FEATURES}
    ratings = {"product": [1, 2], "warm": [1, 7]}
    with pytest.raises(ec.InputError, match='id="product"'):
        build_cases(catalog, ratings)
    assert build_cases(catalog, ratings, id="product").ratings.rows.tolist() == [0, 1]


def test_ratings_join_to_serial_ids_only_if_they_certainly_count_from_zero():
    assert build_cases(FEATURES, {"id": [2, 0], "warm": [1, 7]}).ratings.rows.tolist() == [2, 0]
    with pytest.raises(ec.InputError, match="from 0 or from 1"):
        build_cases(FEATURES, {"id": [1, 2], "warm": [1, 7]})
    with pytest.raises(ec.InputError, match="no product 3"):
        build_cases(FEATURES, {"id": [1, 3], "warm": [1, 7]})


@pytest.mark.parametrize("rated_ids", [[0, 1, 2], [1, 2, 3], [11, 12], [10, 11], [11, 12, 13]])
def test_ratings_of_new_serial_ids_must_span_them(rated_ids):
    check_new_serial_ids(np.array([12, 10]), 10, 3)
    with pytest.raises(ec.InputError, match="numbered 10 to 12"):
        check_new_serial_ids(np.array(rated_ids), 10, 3)


@pytest.mark.parametrize("use_index", [False, True])
@pytest.mark.parametrize(
    ("stored_ids", "query_ids", "expected_rows", "expected_exact_rows"),
    [
        ([7, 8], [8.0, "7", " 8 ", "7.0", 7.5, "x", "007"], [1, 0, 1, 0, -1, -1, 0], [1, 0, 1, 0, -1, -1, -1]),
        (["007", "7"], ["007", 7, 7.0], [0, 1, 1], [0, 1, -1]),
        (["Ab", "c"], ["AB", " c"], [0, 1], [-1, 1]),
        (["ab", "AB"], ["AB", "ab", "Ab"], [1, 0, -1], [1, 0, -1]),
        (["caf\u00e9", "c"], ["cafe\u0301"], [0], [-1]),
        ([2**60, 2**60 + 1], [2**60 + 1], [1], [1]),
    ],
)
def test_lookup_normalizes_ids_unless_exact(stored_ids, query_ids, expected_rows, expected_exact_rows, use_index):
    padding = map(type(stored_ids[0]), range(100, 400))
    ids = validate_ids(pl.DataFrame({"id": [*stored_ids, *padding]}))
    id_index = IdIndex.build(ids) if use_index else None
    queries = to_id_frame(query_ids, ("id",))
    assert find_rows(ids, queries, id_index).tolist() == expected_rows
    assert find_rows(ids, queries, id_index, exact=True).tolist() == expected_exact_rows


@pytest.mark.parametrize(("id_", "similar_id"), [("aB", "Ab"), ("007", "7"), ("7.0", "7"), ("caf\u00e9", "cafe\u0301")])
def test_forgetting_an_id_twice_does_not_remove_a_similar_one(id_, similar_id):
    base = ec.CaseBase({"id": [id_, similar_id, "8"], **FEATURES}, id="id")
    base.forget(id_)
    base.refit()
    with pytest.raises(ec.InputError, match="no product"):
        base.forget(id_)
    assert len(base) == 2


def test_index_finds_appended_ids_in_under_five_bytes_per_row():
    ids = pl.DataFrame({"id": range(5010)})
    id_index = IdIndex.build(ids[:5000]).append(ids[5000:])
    assert find_rows(ids, pl.DataFrame({"id": [5009, 3, 5010]}), id_index).tolist() == [5009, 3, -1]
    assert sum(array.nbytes for array in vars(id_index).values()) < 5 * len(ids)


def test_composite_ids():
    catalog = {"make": ["a", "a", "b"], "year": [1, 2, 1], **FEATURES}
    cases = build_cases(catalog, {"make": ["b"], "year": [1], "warm": [5]}, id=["make", "year"])
    assert cases.get_ids(np.array([1])).tolist() == [("a", 2)]
    assert cases.find_rows(("b", 1)).tolist() == [2]
    assert cases.find_rows([("a", 2), ("b", 2)]).tolist() == [1, -1]
    assert cases.ratings.rows.tolist() == [2]
