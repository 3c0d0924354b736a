"""faiss at its fastest setting with a recall of at least `MIN_RECALL`.

Recall is against faiss's own exact Euclidean neighbours, and a tie with the k-th neighbour counts as found. The
benchmarks tune the search parameters of a few index types in each run. To compare the whole `INDEX_GRID` on a simulated
catalog, which takes minutes: `python -m benchmarks.faiss_tuning skewed --rated`.
"""

import sys
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.conftest import time_call  # also selects faiss's BLAS kernels, so it must load first
from benchmarks.search_catalogs import K, build_base, embed_features, simulate_features

import faiss  # isort: skip

MIN_RECALL = 0.99
# `{d1}`, `{d2}` and `{d4}` are the counts of subvectors with 1, 2 and 4 dimensions.
INDEX_GRID = [
    *(f"IVF{list_count},PQ{{d2}}x4fs,RFlat" for list_count in (256, 1024, 2048, 4096)),
    *(f"IVF1024,PQ{{{count}}}x4fs{residual},RFlat" for count in ("d1", "d4") for residual in ("", "r")),
    "IVF1024,PQ{d2}x4fsr,RFlat",
    "IVF1024,Flat",
    "HNSW16",
]

_RECALL_QUERY_COUNT = 512
_TRAINING_POINTS_PER_LIST = 40  # faiss's recommended minimum
_SEARCH_WIDTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 256)
_REFINEMENT_FACTORS = (1, 2, 4, 8)


@dataclass
class TunedIndex:
    index: faiss.Index
    description: str
    parameters: str
    recall: float
    build_seconds: float
    search_seconds: float

    @property
    def name(self):
        return f"faiss `{self.description}`, {self.parameters}, recall {self.recall:.3f}"

    def search(self, points, k=K):
        return self.index.search(points, k)[1]


def pad_points(points):
    """Append zeros up to a dimension that 4 divides, so that subvectors have equal sizes."""
    return np.pad(points, ((0, 0), (0, -points.shape[1] % 4)))


def make_recall_function(case_points, query_points, k=K):
    """Return a function from the neighbours of the first `query_points` to their recall."""
    queries = query_points[:_RECALL_QUERY_COUNT]

    def compute_distances(rows):
        return np.square(case_points[rows] - queries[:, None], dtype=float).sum(axis=2)

    max_distances = compute_distances(faiss.knn(queries, case_points, k)[1]).max(axis=1, keepdims=True) * (1 + 1e-5)
    return lambda rows: np.mean(
        (compute_distances(rows[: len(queries)]) <= max_distances) & (rows[: len(queries)] >= 0)
    )


def build_index(description, points):
    index = faiss.index_factory(points.shape[1], description)
    if not index.is_trained:
        sample_size = _TRAINING_POINTS_PER_LIST * faiss.extract_index_ivf(index).nlist
        index.train(points[:: max(len(points) // sample_size, 1)])
    index.add(points)
    return index


def tune_index(description, case_points, query_points, compute_recall, k=K):
    """Build an index, and set its fastest search parameters with `MIN_RECALL`. Return None if there are none."""
    description = description.format(**{f"d{size}": case_points.shape[1] // size for size in (1, 2, 4)})
    build_seconds, index = time_call(partial(build_index, description, case_points))
    width_name = "efSearch" if description.startswith("HNSW") else "nprobe"
    suffixes = [f",k_factor_rf={factor}" for factor in _REFINEMENT_FACTORS] if "RFlat" in description else [""]
    settings = []
    for suffix in suffixes:
        for width in _SEARCH_WIDTHS:
            parameters = f"{width_name}={width}{suffix}"
            faiss.ParameterSpace().set_index_parameters(index, parameters)
            if (recall := compute_recall(index.search(query_points[:_RECALL_QUERY_COUNT], k)[1])) >= MIN_RECALL:
                seconds = min(time_call(partial(index.search, query_points, k))[0] for _ in range(3))
                settings.append((seconds, parameters, recall))
                break
    if not settings:
        return None
    seconds, parameters, recall = min(settings)
    faiss.ParameterSpace().set_index_parameters(index, parameters)
    return TunedIndex(index, description, parameters, recall, build_seconds, seconds)


def find_fastest_index(descriptions, case_points, query_points, k=K):
    """Return the fastest of the tuned indexes in `descriptions`."""
    compute_recall = make_recall_function(case_points, query_points, k)
    indexes = (tune_index(description, case_points, query_points, compute_recall, k) for description in descriptions)
    return min(filter(None, indexes), key=lambda index: index.search_seconds)


def print_grid(kind, is_rated):
    features = simulate_features(kind, 10**6)
    embed = partial(embed_features, build_base(features, is_rated=is_rated), features)
    case_points, query_points = pad_points(embed(features)), pad_points(embed(simulate_features(kind, 4096, seed=1)))
    compute_recall = make_recall_function(case_points, query_points)
    for description in INDEX_GRID:
        tuned = tune_index(description, case_points, query_points, compute_recall)
        print(f"{tuned.search_seconds * 1e3:.0f} ms: {tuned.name}" if tuned else f"{description}: recall too low")


if __name__ == "__main__":
    print_grid(sys.argv[1], "--rated" in sys.argv)
