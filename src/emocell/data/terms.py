"""Values that are sets of terms: the tags of a list, the words of a text and the prefixes of a path."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate, chain, count, pairwise

import numpy as np
from scipy import sparse

from emocell.arrays import Array, FloatArray, IntArray
from emocell.io.lists import ESCAPED_COMMA
from emocell.io.parsing import normalize_value

PATH_SEPARATOR = " > "
TERM_ABSENT = 1
TERM_PRESENT = 2

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"  # Thai to Han
_COMBINING_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # `\w` omits vowel signs
_ASCII_WORD_REGEX = re.compile(r"\w\w+", re.ASCII)  # the tokens of scikit-learn's vectorisers
_WORD_REGEX = re.compile(rf"([{_UNSPACED}]+)|((?:(?![{_UNSPACED}])[\w{_COMBINING_MARKS}]){{2,}})")


def split_tags(level: object) -> list[str]:
    """Split a comma-separated `level` into its non-empty tags."""
    return [tag.replace(ESCAPED_COMMA, ",") for part in str(level).split(",") if (tag := part.strip())]


def split_words(text: str) -> list[str]:
    """Split `text` into lower-case words of two or more characters, or character pairs in a script without spaces.

    >>> split_words("Nike Men's T-Shirt"), split_words("USB™充电器")
    (['nike', 'men', 'shirt'], ['usb', '充电', '电器'])
    """
    if text.isascii():
        return _ASCII_WORD_REGEX.findall(text.lower())
    words: list[str] = []
    # NFKC, which `hash_terms` applies to each word, would here join a symbol such as ™ to its word.
    for unspaced_run, word in _WORD_REGEX.findall(unicodedata.normalize("NFC", text).lower()):
        words += map("".join, pairwise(unspaced_run)) if len(unspaced_run) > 1 else [unspaced_run or word]
    return words


def split_prefixes(path: str) -> list[str]:
    """Return the prefixes of `path`, the shortest first.

    >>> split_prefixes("Footwear>Shoes > Heels")
    ['Footwear', 'Footwear > Shoes', 'Footwear > Shoes > Heels']
    """
    segments = filter(None, map(str.strip, path.split(">")))
    return list(accumulate(segments, lambda prefix, segment: prefix + PATH_SEPARATOR + segment))


_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "tags": split_tags,
    "text": split_words,
    "hierarchy": split_prefixes,
}
TERM_KINDS = tuple(_SPLITTERS)


def split_terms(kind: str, value: object) -> list[str]:
    """Split a `value` of a column of `kind`. A value without terms, such as the text "X", is its own only term."""
    text = str(value)
    return _SPLITTERS[kind](text) or [text.lower()]


def hash_terms(terms: Sequence[str]) -> IntArray:
    """Return the 64-bit id of each normalised term. It needs no vocabulary, so all batches and partitions agree."""
    keys = (normalize_value(term).encode(errors="surrogatepass") for term in terms)
    return np.frombuffer(b"".join(blake2b(key, digest_size=8).digest() for key in keys), "<i8")


@dataclass(frozen=True, eq=False)
class TermMatrix:
    """The occurrences of terms in some values. Row 0 is empty, and stands for a missing value."""

    counts: sparse.csr_array  # (n_values + 1, n_terms), with sorted indices
    term_ids: IntArray  # (n_terms,), ascending
    spellings: list[str]  # the first spelling of each term

    @classmethod
    def from_values(cls, kind: str, values: Sequence[object]) -> TermMatrix:
        """Split the non-missing `values` of a column of `kind`."""
        term_lists = [split_terms(kind, value) for value in values]
        indices_by_spelling = defaultdict[str, int](count().__next__)
        spelling_indices = np.fromiter(map(indices_by_spelling.__getitem__, chain.from_iterable(term_lists)), np.intp)
        spellings = list(indices_by_spelling)
        term_ids, first_indices, term_indices = np.unique(hash_terms(spellings), return_index=True, return_inverse=True)
        row_starts = np.cumsum([0, 0, *map(len, term_lists)])
        counts = sparse.csr_array(
            (np.ones(len(spelling_indices), np.float32), term_indices[spelling_indices], row_starts),
            shape=(len(values) + 1, len(term_ids)),
        )
        counts.sum_duplicates()
        return cls(counts, term_ids, [spellings[index] for index in first_indices.tolist()])

    @cached_property
    def indicators(self) -> sparse.csc_array:
        """Whether each value has each term, by term."""
        return self.counts.astype(bool).tocsc()

    def find_values(self, term: str) -> IntArray:
        """Return the rows that contain `term`."""
        term_ids = hash_terms([term])
        start = self.indicators.indptr[np.searchsorted(self.term_ids, term_ids[0], "left")]
        stop = self.indicators.indptr[np.searchsorted(self.term_ids, term_ids[0], "right")]
        return np.asarray(self.indicators.indices[start:stop])


@dataclass(frozen=True, eq=False)
class TermSets:
    """The terms of each row of a column: row i has those in row `codes[i]` of `matrix`."""

    matrix: TermMatrix
    codes: IntArray

    @classmethod
    def from_encoded(cls, kind: str, levels: Sequence[object], encoded: Array) -> TermSets:
        """Split `encoded`, which holds strings and None for the kind "text", and otherwise codes of `levels`."""
        if kind == "text":
            is_present = np.not_equal(encoded, np.array(None))
            return cls(TermMatrix.from_values(kind, encoded[is_present].tolist()), np.cumsum(is_present) * is_present)
        used_levels, codes = compact_levels(levels, encoded)
        return cls(TermMatrix.from_values(kind, used_levels), codes)

    def __getitem__(self, rows: slice | IntArray) -> TermSets:
        return TermSets(self.matrix, self.codes[rows])

    def get_term_codes(self, term: str) -> Array:
        """Return 0 for each row that is missing, and otherwise `TERM_ABSENT` or `TERM_PRESENT`."""
        term_codes = np.full(self.matrix.counts.shape[0], TERM_ABSENT, np.uint8)
        term_codes[0] = 0
        term_codes[self.matrix.find_values(term)] = TERM_PRESENT
        return term_codes.take(self.codes)

    def count_rows(self, weights: FloatArray | None = None) -> FloatArray:
        """Return the number of rows that have each term of `matrix`, or the sum of their `weights`."""
        value_weights = np.bincount(self.codes, weights, self.matrix.counts.shape[0])
        return np.asarray(self.matrix.indicators.T @ value_weights.astype(float))


def compact_levels(levels: Sequence[object], codes: Array) -> tuple[list[object], IntArray]:
    """Return the `levels` that `codes` use, and the codes among those. A query then parses only its own levels."""
    is_used = np.zeros(len(levels) + 1, bool)
    is_used[codes] = True
    is_used[0] = False
    return [levels[code - 1] for code in np.flatnonzero(is_used).tolist()], np.cumsum(is_used).take(codes)
