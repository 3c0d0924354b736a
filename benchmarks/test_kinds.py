"""Building on text, and exact search of text and vectors."""

import faiss
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

import emocell as ec
from emocell.parallel import map_chunks
from tests.kinds.catalogs import make_titles

QUERY_COUNT = 1024
K = 10


def read_fashion_titles(data):
    return (
        pl.read_csv(data / "fashion/catalog.csv.gz", null_values="NA")["productDisplayName"].drop_nulls().alias("title")
    )


def build_text_base(titles):
    return ec.CaseBase(titles.to_frame().with_row_index("id"), kinds={"title": "text"})


def test_build_on_titles(comparison, data):
    titles = read_fashion_titles(data)
    base = comparison.measure(f"build on {len(titles):,} real titles", lambda: build_text_base(titles))
    texts = titles.to_list()
    matrix = comparison.measure_baseline(
        "TfidfVectorizer.fit_transform", lambda: TfidfVectorizer().fit_transform(texts), target=0.5
    )
    assert_allclose(base.similarity({"title": texts[0]}), (matrix[:1] @ matrix.T).toarray(), atol=1e-8)


@pytest.mark.parametrize("source", ["real", "simulated"])
def test_title_queries(comparison, request, source):
    is_real = source == "real"
    titles = read_fashion_titles(request.getfixturevalue("data")) if is_real else make_titles(10**6, 50_000)
    queries = titles.sample(QUERY_COUNT, seed=0).to_frame()
    base = build_text_base(titles)
    matches = comparison.measure(f"1,024 queries on {len(titles):,} {source} titles", lambda: base.retrieve(queries, K))

    vectorizer = TfidfVectorizer(dtype=np.float32)
    postings = vectorizer.fit_transform(titles.to_list()).T.tocsr()
    texts = queries["title"].to_list()[: QUERY_COUNT if is_real else QUERY_COUNT // 8]

    def search_sparse():
        """Partition only the non-zero scores of each row, on all threads."""
        query_matrix = vectorizer.transform(texts)

        def search_block(block):
            scores = query_matrix[block] @ postings
            rows = np.split(scores.data, scores.indptr[1:-1])
            return [
                row[np.argpartition(row, -K)[-K:]] if len(row) > K else np.pad(row, (0, K - len(row))) for row in rows
            ]

        return np.vstack(map_chunks(search_block, len(texts), 16 if is_real else 4))

    scores = comparison.measure_baseline(
        "a sparse TF-IDF product with argpartition, on all threads",
        search_sparse,
        target=3,
        fraction=len(texts) / QUERY_COUNT,
    )
    assert_allclose(matches.similarity[: len(texts)], -np.sort(-scores), atol=1e-5)


@pytest.mark.parametrize(("feature_count", "target"), [(10, 1), (0, None)])
def test_vector_queries(comparison, feature_count, target):
    rng = np.random.default_rng(0)
    row_count = 200_000 + QUERY_COUNT
    vectors = rng.standard_normal((row_count, 384), np.float32)
    features = {f"level{index}": rng.choice(list("abcde"), row_count) for index in range(feature_count * 7 // 10)}
    features |= {f"number{index}": rng.normal(size=row_count) for index in range(feature_count * 3 // 10)}
    frame = pl.DataFrame({"picture": vectors, **features})
    queries = frame[:QUERY_COUNT]
    base = ec.CaseBase(frame[QUERY_COUNT:])
    matches = comparison.measure(
        f"1,024 queries on 200,000 simulated vectors of 384 dimensions and {feature_count} other features",
        lambda: base.retrieve(queries, K),
    )
    assert_array_equal(matches.ids[:8], np.argsort(-base.similarity(queries[:8]), kind="stable")[:, :K])

    index = faiss.IndexFlatL2(384)
    index.add(vectors[QUERY_COUNT:])
    _, ids = comparison.measure_baseline(
        "faiss IndexFlatL2 on the vectors alone", lambda: index.search(vectors[:QUERY_COUNT], K), target=target
    )
    assert feature_count or (ids == matches.ids).mean() > 0.99  # faiss rounds near ties differently
