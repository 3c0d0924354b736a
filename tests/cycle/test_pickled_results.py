"""A pickled result behaves like the original, and holds nothing of the base that it does not show."""

import multiprocessing
import pickle
import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import emocell as ec

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

CASE_COUNT = 300
DESIGN = {"body": "flip", "finish": "gold"}
RESULT_BUILDERS = {
    "matches": lambda base: base.retrieve(DESIGN, 3),
    "batch matches": lambda base: base.retrieve([DESIGN, {"body": "new level", "size": 2}], 3),
    "explanation": lambda base: base.retrieve(DESIGN, 3).explain(),
    "pairs": lambda base: next(base.retrieve_above(DESIGN | {"size": 0.0}, 0.97)),
    "estimate": lambda base: base.reuse(DESIGN),
    "vote": lambda base: base.reuse(DESIGN, method="vote"),
    "deferred estimate": lambda base: base.reuse([DESIGN] * 1001),
    "revisions": lambda base: base.revise({"body": "bar", "finish": "matte", "lens": 0}, toward="posh", target=0.9),
    "revision": lambda base: base.revise({"body": "bar"}, toward="posh")[0],
    "validation": lambda base: base.validate(),
    "level points": lambda base: base.points,
}


def round_trip(result):
    return pickle.loads(pickle.dumps(result))


@pytest.fixture(scope="module")
def catalog():
    """Simulated cases whose id, name and maker each end in a marker that identifies the row."""
    rng = np.random.default_rng(0)
    markers = [f"marker-{row:03}" for row in range(CASE_COUNT)]
    has_tag = rng.random((CASE_COUNT, 3)) < 0.5
    return pl.DataFrame(
        {
            "id": [f"a long id with {marker}" for marker in markers],
            "name": [f"a long name with {marker}" for marker in markers],
            "maker": [f"the maker of {marker}" for marker in markers],
            "award": [None] * (CASE_COUNT - 2) + ["secret award"] * 2,
            "body": [*rng.choice(["bar", "flip", "slide"], CASE_COUNT - 2), "rare body", "rare body"],
            "finish": [", ".join(np.array(["gold", "matte", "slim"])[mask]) or None for mask in has_tag],
            "lens": rng.integers(2, size=CASE_COUNT),
            "size": rng.uniform(0, 9, CASE_COUNT),
        }
    )


@pytest.fixture(scope="module")
def base(catalog):
    posh = (pl.col("body") == "flip") + pl.col("finish").str.contains("gold").fill_null(False) + pl.col("lens")
    ratings = pl.concat(
        catalog.select("id", respondent=pl.lit(f"person{index}@example.org"), posh=posh + pl.col("size") / 5 + index)
        for index in range(3)
    )
    kinds = {"maker": "category", "finish": "tags"}
    return ec.CaseBase(catalog, ratings, labels=["name", "maker", "award"], kinds=kinds, group=())


@pytest.mark.parametrize("name", RESULT_BUILDERS)
def test_round_trip_preserves_the_table_and_the_text(base, name):
    expected = RESULT_BUILDERS[name](base)
    actual = round_trip(round_trip(expected))
    assert_frame_equal(actual.to_polars(), expected.to_polars(), check_exact=True)
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("name", RESULT_BUILDERS)
def test_pickle_holds_no_respondents_and_no_other_cases(base, catalog, name):
    result = RESULT_BUILDERS[name](base)
    if name == "level points":
        expected_ids = []
    elif name == "revisions":
        expected_ids = np.concatenate([revision.precedents.ids for revision in result])
    else:
        expected_ids = getattr(result, "precedents", getattr(result, "matches", result)).ids.ravel()

    payload = pickle.dumps(result)

    assert b"example.org" not in payload
    assert b"secret award" not in payload
    assert (b"rare body" in payload) == (name == "level points")
    text = payload.replace(b"\0", b"").decode("latin-1")  # NumPy stores strings as UTF-32.
    assert set(re.findall(r"marker-\d{3}", text)) == {case_id[-10:] for case_id in expected_ids}
    other_sizes = catalog.filter(~pl.col("id").is_in(list(expected_ids)))["size"].to_numpy()
    disclosed_sizes = {size for size in other_sizes if size.tobytes() in payload}
    if name == "level points":
        assert len(disclosed_sizes) == len(result.to_polars().filter(feature="size"))
    else:
        revisions = {"revisions": result, "revision": [result]}.get(name, [])
        assert disclosed_sizes <= {revision.design.get("size") for revision in revisions}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_results_pickle_in_a_forked_process(base):
    """Polars has no thread pool after a fork, so any use of it would hang."""
    results = [build_result(base) for build_result in RESULT_BUILDERS.values()]
    process = multiprocessing.get_context("fork").Process(target=pickle.dumps, args=(results,))
    process.start()
    process.join(timeout=60)
    exit_code = process.exitcode
    process.kill()
    assert exit_code == 0


@pytest.mark.parametrize("designs", [DESIGN, [DESIGN, {"size": 3}]])
def test_unpickled_matches_have_the_same_explanation(base, designs):
    expected = base.retrieve(designs, 4)
    actual = round_trip(expected)
    assert_array_equal(actual.ids, expected.ids)
    assert actual.explain().features == expected.explain().features
    assert_array_equal(actual.explain().shares, expected.explain().shares)
    assert_array_equal(actual.explain().possible, expected.explain().possible)


def test_unpickled_matches_have_the_same_plot_labels(base):
    matches = base.retrieve(DESIGN | {"lens": 1, "size": 3})
    expected, actual = (ec.plot.why_matched(result, 2).get_yticklabels() for result in (matches, round_trip(matches)))
    assert [label.get_text() for label in actual] == [label.get_text() for label in expected]


def test_unpickled_estimate_has_the_same_completed_designs(base):
    assert round_trip(base.reuse(DESIGN)).completed == base.reuse(DESIGN).completed
    designs = [DESIGN, {"body": "new level", "size": 2.5}]
    assert_frame_equal(round_trip(base.reuse(designs)).completed, base.reuse(designs).completed)


def test_unpickled_results_keep_the_pandas_index(base):
    designs = pl.DataFrame({"body": ["flip", "bar"]}).to_pandas().set_axis(["first", "second"])
    for result in (base.retrieve(designs, 2), base.reuse(designs), next(base.retrieve_above(designs, 1))):
        assert round_trip(result).to_pandas().index.equals(result.to_pandas().index)
