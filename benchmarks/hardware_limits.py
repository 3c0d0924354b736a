"""Bare loops that bound the cost of a workload on this machine, on emocell's thread pool."""

import numba
import numpy as np

from emocell.parallel import map_chunks
from emocell.thread_limits import resolve_thread_count

VECTOR_BYTES = 64
TABLE_WORD_COUNT = 4096  # Fits in the L1 cache.


def run_on_all_threads(function, item_count):
    return map_chunks(function, item_count, -(-item_count // resolve_thread_count(None)))


def fill_memory(float_count):
    """Write newly allocated memory once."""
    output = np.empty(float_count)
    run_on_all_threads(lambda chunk: output[chunk].fill(1), float_count)


def read_memory(floats):
    words = floats.ravel().view(np.uint64)
    run_on_all_threads(lambda chunk: _sum_words(words[chunk], 1), len(words))


def add_vectors(vector_count):
    """Add `vector_count` aligned 64-byte vectors from the L1 cache."""
    buffer = np.ones(TABLE_WORD_COUNT + 8, np.uint64)
    table = buffer[-buffer.ctypes.data % VECTOR_BYTES // 8 :][:TABLE_WORD_COUNT]
    run_on_all_threads(
        lambda chunk: _sum_words(table, (chunk.stop - chunk.start) * VECTOR_BYTES // table.nbytes), vector_count
    )


@numba.njit(nogil=True)
def _sum_words(words, pass_count):
    total = np.uint64(0)
    for _ in range(pass_count):
        for index in range(len(words)):
            total += words[index]
    return total
