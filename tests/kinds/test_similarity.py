"""The measures on sets and points equal reference implementations, and retrieval equals a sort of them."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfVectorizer

import emocell as ec
from emocell.data.colors import convert_to_lab
from emocell.similarity import mixed_search
from tests.kinds.catalogs import KINDS, WHOLE_COLUMNS, make_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
CATALOG = make_catalog(300)
QUERIES = make_catalog(20, seed=1)


def compute_similarities(name, queries=QUERIES):
    base = ec.CaseBase(CATALOG[[name]], kinds={name: KINDS[name]} if name in KINDS else None)
    return base.similarity(queries[[name]])


def test_text_equals_the_cosine_of_tfidf():
    vocabulary = TfidfVectorizer().fit([*CATALOG["title"], *QUERIES["title"]]).vocabulary_
    vectorizer = TfidfVectorizer(vocabulary=vocabulary).fit(CATALOG["title"])
    expected = vectorizer.transform(QUERIES["title"]) @ vectorizer.transform(CATALOG["title"]).T
    assert_allclose(compute_similarities("title"), expected.toarray(), atol=1e-9)


def test_tags_equal_jaccard_including_unseen_tags():
    queries = QUERIES.with_columns(pl.col("tags") + ", t40")
    indicators = [
        [[f"t{tag}" in cell.split(", ") for tag in range(41)] for cell in frame["tags"]] for frame in (queries, CATALOG)
    ]
    assert_allclose(compute_similarities("tags", queries), 1 - cdist(*indicators, "jaccard"), atol=1e-9)


def test_paths_score_the_shared_depth_over_the_greater_depth():
    base = ec.CaseBase({"path": ["A > B > C", "a>b", "A > X > C", "B > B > C", "A > B > C > D"]})
    assert_allclose(base.similarity({"path": "A > B > C"})[0], [1, 2 / 3, 1 / 3, 0, 3 / 4], atol=1e-9)
    assert base.measure("path").shape == (5, 6)


@pytest.mark.parametrize("name", ["shade", "picture"])
def test_points_equal_fnn_similarity(name):
    queries, cases = (
        convert_to_lab(frame[name]) if name == "shade" else frame[name].to_numpy() for frame in (QUERIES, CATALOG)
    )
    scale = np.sqrt([cdist(cases, cases, "sqeuclidean").mean()])
    expected = ec.kernels.fnn_similarity(queries[:, None], cases[:, None], np.ones(1), scale)
    assert_allclose(compute_similarities(name), expected, atol=1e-6)


def test_lab_equals_the_published_coordinates_of_the_primaries():
    expected = [[53.24, 80.09, 67.20], [87.73, -86.18, 83.18], [32.30, 79.19, -107.86], [0, 0, 0]]
    assert_allclose(convert_to_lab(["#f00", "#00FF00", "0000ff", "#000"]), expected, atol=0.03)


def test_text_without_spaces_matches_by_character_pairs():
    base = ec.CaseBase({"title": ["黑色跑步鞋", "红色口红", "X"]}, kinds={"title": "text"})
    similarities = base.similarity([{"title": "跑步鞋"}, {"title": "x"}])
    assert 0.5 < similarities[0, 0] < 1
    assert_array_equal(similarities[:, 1:], [[0, 0], [0, 1]])


@pytest.mark.parametrize("name", WHOLE_COLUMNS)
def test_missing_value_scores_about_the_mean_similarity(name):
    catalog = pl.concat([CATALOG[[name]], CATALOG[[name]].clear(1)])
    base = ec.CaseBase(catalog.with_row_index("id"), kinds={name: KINDS[name]} if name in KINDS else None)
    similarities = base.similarity(QUERIES[[name]])
    assert_allclose(similarities[:, -1], similarities[:, :-1].mean(axis=1), atol=1e-8 if name == "title" else 0.05)


@pytest.fixture
def small_segments(monkeypatch):
    """Make a small base use several segments, and rescore candidates before it scans."""
    monkeypatch.setattr(mixed_search, "_SEGMENT_SIZE", 400)
    monkeypatch.setattr(mixed_search, "_MIN_CANDIDATES", 20)
    monkeypatch.setattr(mixed_search, "_MIN_CASES_PER_CANDIDATE", 2)


def assert_equals_sort(base, queries, k, is_eligible=slice(None), **options):
    similarities = base.similarity(queries)[:, is_eligible]
    order = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
    matches = base.retrieve(queries, k, **options)
    assert_array_equal(matches.ids, np.arange(len(base))[is_eligible][order])
    assert_array_equal(matches.similarity, np.take_along_axis(similarities, order, axis=1))
    assert_allclose(matches.explain().shares.sum(axis=2), matches.similarity, atol=1e-12)


@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("whole_weight", [0.05, 0.5, 5])
def test_retrieval_equals_a_sort_of_similarity(n_jobs, whole_weight):
    catalog = make_catalog(1000, missing_fraction=0.05)
    queries = pl.concat([make_catalog(60, seed=1, missing_fraction=0.3), catalog[:10]])
    weights = dict.fromkeys(WHOLE_COLUMNS, whole_weight)
    base = ec.CaseBase(catalog, labels="brand", kinds=KINDS, weights=weights, n_jobs=n_jobs)
    assert_equals_sort(base, queries, 5)
    assert_equals_sort(base, queries, 5, (catalog["brand"] == "Other").to_numpy(), where={"brand": "Other"})
    assert_equals_sort(base, queries[["part0", "part1"]], 2)
    for name in WHOLE_COLUMNS:
        assert_equals_sort(base, queries[[name]].drop_nulls(), 7)
        assert_equals_sort(base, queries[[name, "part0", "part1"]], 3)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_search_of_near_duplicate_vectors_is_exact(offset):
    rng = np.random.default_rng(0)
    vectors = offset + rng.normal(size=(20, 64)).repeat(50, axis=0) + 1e-3 * rng.normal(size=(1000, 64))
    base = ec.CaseBase({"picture": vectors})
    assert_equals_sort(base, pl.DataFrame({"picture": vectors[::25]}), 5)
    assert_array_equal(base.retrieve(pl.DataFrame({"picture": vectors[:9]}), 1).similarity, 1)


@pytest.mark.usefixtures("small_segments")
def test_distinct_and_threshold_searches_are_exact():
    base = ec.CaseBase(CATALOG, labels="brand", kinds=KINDS)
    similarities = base.similarity(QUERIES)
    best = [similarities[:, (CATALOG["part0"] == level).to_numpy()].max(axis=1) for level in "abcd"]
    assert_array_equal(base.retrieve(QUERIES, 4, distinct="part0").similarity, -np.sort(-np.transpose(best)))
    for threshold in (0.1, 0.5):
        pairs = pl.concat(batch.to_polars() for batch in base.retrieve_above(QUERIES, threshold))
        assert sorted(pairs[["design", "id"]].rows()) == list(map(tuple, np.argwhere(similarities >= threshold)))
    assert_array_equal(base.similarity(QUERIES, CATALOG), similarities)


@pytest.mark.usefixtures("small_segments")
def test_retained_products_are_found_by_new_words():
    catalog = make_catalog(900).with_columns(pl.col("title") + pl.format(" new{}", "id"))
    base = ec.CaseBase(catalog[:500], labels="brand", kinds=KINDS)
    for start, stop in [(500, 501), (501, 520), (520, 900)]:
        base.retrieve(QUERIES)
        base.retain(catalog[start:stop])
        assert base.retrieve({"title": f"new{start}"}, 1).ids.tolist() == [start]
        assert_equals_sort(base, QUERIES, 4)
    assert base.retain(catalog[:3].with_columns(pl.col("id") + 900), only="novel").kept.size == 0


def test_neighbor_graph_and_duplicates_use_whole_columns():
    catalog = pl.concat([CATALOG, CATALOG[:1].with_columns(id=pl.lit(300, pl.Int64))])
    base = ec.CaseBase(catalog, labels="brand", kinds=KINDS)
    distances = np.sort(1 - base.similarity(catalog))[:, 1:4]
    assert_allclose(base.build_neighbor_graph(3).data.reshape(-1, 3), distances, atol=1e-12)
    assert base.find_duplicates()["id"].to_list() == [0, 300]


def test_large_vocabulary_of_tags_is_compared_in_full():
    catalog = pl.DataFrame({"tags": [f"common{index % 300}, own{index}" for index in range(6000)]})
    matches = ec.CaseBase(catalog, kinds={"tags": "tags"}).retrieve({"tags": "own5999"}, 2)
    assert (matches.ids[0], *matches.similarity) == (5999, 0.5, 0)


def test_pickled_matches_hold_no_other_title():
    catalog = CATALOG.with_columns(pl.col("title") + pl.format(" secret{}x", "id"))
    matches = ec.CaseBase(catalog, kinds=KINDS).retrieve(catalog[:1], 1)
    payload = pickle.dumps(matches)
    assert b"secret0x" in payload
    assert b"secret7x" not in payload
    assert_array_equal(pickle.loads(payload).explain().shares, matches.explain().shares)


def test_fashion_titles_and_paths(data):
    base = ec.CaseBase(
        data / "fashion/catalog.csv.gz", features=["productDisplayName", "path"], kinds={"productDisplayName": "text"}
    )
    matches = base.retrieve({"productDisplayName": "Nike Men Black Running Shoe", "path": "Footwear > Shoes"}, 5)
    assert matches.to_polars()["productDisplayName"].str.contains("Shoe").all()
    paths = ["Footwear > Shoes > Casual Shoes", "Personal Care > Lips > Lipstick"]
    similarities = base.similarity({"path": "Footwear > Shoes > Sports Shoes"}, [{"path": path} for path in paths])
    assert_allclose(similarities[0], [2 / 3, 0], atol=1e-9)
    levels = {(feature.feature, feature.level) for feature in base.style(where={"usage": "Sports"}).features}
    assert {("path", "Footwear > Shoes > Sports Shoes"), ("productDisplayName", "nike")} <= levels


def test_shades_have_close_neighbors_and_ranges_of_lightness(data):
    catalog = pl.read_csv(data / "shades/catalog.csv.gz")
    base = ec.CaseBase(catalog, features="hex")
    lab = convert_to_lab(catalog["hex"])
    neighbors = base.retrieve(catalog[:500], 2).ids[:, 1]
    assert np.quantile(np.linalg.norm(lab[:500] - lab[neighbors], axis=1), 0.9) < 2.3  # a just noticeable difference
    labels = [feature.label for style in base.extract_styles("brand").values() for feature in style.features]
    assert any(label.startswith("hex: lightness") for label in labels)
