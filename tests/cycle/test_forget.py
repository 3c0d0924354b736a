import os
import pickle

import polars as pl
import pytest

import emocell as ec
from tests.fixtures import LAMP_OPTIONS, assert_bases_equal, decode_cases, make_lamp_ratings, make_lamps
from tests.store.editing import read_parts

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


@pytest.mark.parametrize(
    ("ids", "message"), [(["a", "c"], 'no product "c"'), (["a", "b"], "every product"), ("A", 'Did you mean "a"')]
)
def test_invalid_ids_are_refused(ids, message):
    base = ec.CaseBase({"id": ["a", "b"], "size": [1, 2]})
    with pytest.raises(ec.InputError, match=message):
        base.forget(ids)
    assert len(base.forget([]).left_out) == 0
    assert len(base) == 2


@pytest.mark.parametrize(("case_id", "similar_id"), [("aB", "Ab"), ("007", "7"), ("1.0", "1"), ("é", "e\u0301")])
@pytest.mark.parametrize("is_refitted", [False, True])
def test_second_forget_does_not_remove_a_similar_id(case_id, similar_id, is_refitted):
    base = ec.CaseBase({"id": [case_id, similar_id, "3"], "size": [1, 2, 3]})
    assert base.forget(case_id).left_out.tolist() == [case_id]
    if is_refitted:
        base.refit()
    with pytest.raises(ec.InputError, match="no product"):
        base.forget(case_id)
    assert decode_cases(base)["size"].to_list() == [2, 3]


@pytest.mark.parametrize("case_id", [7, 7.0, "7"])
def test_integer_id_is_accepted_as_number_or_text(case_id):
    assert ec.CaseBase({"id": [7, 8], "size": [1, 2]}).forget(case_id).left_out.tolist() == [7]


def test_forgetting_the_last_rated_product_leaves_no_ratings():
    base = ec.CaseBase({"id": ["a", "b"], "size": [1, 2]})
    base.retain(ratings={"id": "a", "cosy": 3})
    base.forget("a")
    base.refit()
    assert base.points is None


def test_forget_erases_ids_labels_and_respondents_from_the_file(tmp_path, monkeypatch):
    write_parquet = pl.DataFrame.write_parquet
    monkeypatch.setattr(
        pl.DataFrame, "write_parquet", lambda frame, file, **_: write_parquet(frame, file, compression="uncompressed")
    )
    secret_lamp = make_lamps(40, 1).with_columns(
        pl.lit(f"secret {name} of a lamp").alias(name) for name in ("id", "maker", "name")
    )
    secret_ratings = make_lamp_ratings(secret_lamp).with_columns(respondent=pl.lit("secret rater of a lamp"))
    catalog = pl.concat([make_lamps(), secret_lamp])
    path = tmp_path / "lamps"
    ec.CaseBase(catalog, pl.concat([make_lamp_ratings(make_lamps()), secret_ratings]), **LAMP_OPTIONS).save(path)
    base = ec.CaseBase.open(path, write=True)
    base.retain({"id": "secret 2", "shade": "secret shade"})
    base.retain({"id": "later", "shade": "bell", "maker": "Dara"})
    assert all(f"secret {word}".encode() in path.read_bytes() for word in ("id", "maker", "name", "rater", "shade"))

    base.forget(["secret id of a lamp", "secret 2"])
    assert b"secret" not in path.read_bytes()
    assert b"secret" not in pickle.dumps(base)
    assert os.listdir(tmp_path) == ["lamps"]
    assert decode_cases(base).select("id", "maker", "shade").row(-1) == ("later", "Dara", "bell")
    assert_bases_equal(ec.CaseBase.open(path), base, make_lamps(50, 3))


# Each value is longer than the 12 bytes that Polars stores inline, or needs a wider dtype than the other lamps.
SECRET_LAMP = {
    "id": "secret identifier",
    "maker": "secret manufacturer",
    "name": "secret product name",
    "shade": "secret shade level",
    "arms": 70_000.5,
    "height": 987.125,
    "rooms": "hall, secret room tag",
}
SECRET_RATINGS = {
    "respondent": ["secret respondent 1", "secret respondent 2"],
    "id": ["secret identifier", "secret identifier"],
    "respondent_weight": [2.5, 3.5],
    "cosy": [2, 7],
    "secret scale name": [3, 4],
}


@pytest.mark.parametrize("is_built_in", [False, True], ids=["retained", "built in"])
def test_forget_and_refit_leave_the_file_of_a_base_that_never_had_the_product(tmp_path, is_built_in):
    catalog = make_lamps()
    ratings = make_lamp_ratings(catalog).drop("respondent")
    ec.CaseBase(catalog, ratings, **LAMP_OPTIONS).save(tmp_path / "expected")
    if is_built_in:
        catalog = pl.concat([pl.DataFrame([SECRET_LAMP]), catalog], how="diagonal_relaxed").select(catalog.columns)
        ratings = pl.concat([ratings.with_columns(respondent_weight=1.0), pl.DataFrame(SECRET_RATINGS)], how="diagonal")
    ec.CaseBase(catalog, ratings, **LAMP_OPTIONS).save(tmp_path / "actual")
    base = ec.CaseBase.open(tmp_path / "actual", write=True)
    if not is_built_in:
        base.retain(SECRET_LAMP, SECRET_RATINGS)
        base.refit()
    assert "secret scale name" in repr(base)

    base.forget(SECRET_LAMP["id"])
    base.refit()
    assert read_parts(tmp_path / "actual") == read_parts(tmp_path / "expected")
    assert b"secret" not in (tmp_path / "actual").read_bytes()
    assert b"secret" not in pickle.dumps(base)
