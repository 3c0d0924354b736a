"""Splitting of wide-format headers, such as `oak[warm]`, into a product and a scale."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

import polars as pl

from emocell.io.parsing import normalize_column_name, normalize_value, normalize_values
from emocell.io.survey.header_rows import count_common_prefix

type WideColumnMap = dict[str, tuple[str, str]]
"""The (product, scale) of each column."""
type _CandidateSplits = dict[str, list[tuple[str, str]]]

BRACKETED_HEADER = re.compile(r"(.*\S)\s*\[(.+)\]\s*")
_QUESTION_HEADER = re.compile(r"(?i)how (.+?) (?:is|are|was|were) (?:the |this )?(.+?)\??")
_HEADER_DELIMITER = re.compile(r"\s*[_:|/]+\s*|\s+[-–]\s+|[-. ]")
# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = re.compile(r"[^\W_\u2e80-\uffff]+|[^\W_]")
_MAX_ID_TOKENS = 8


class CatalogIds:
    """The catalog's ids, for lookup in a survey's cells and headers. It is false if the ids are unknown."""

    def __init__(self, ids: pl.Series | None) -> None:
        self.ids = pl.Series(dtype=pl.String) if ids is None else ids.drop_nulls()

    def __bool__(self) -> bool:
        return len(self.ids) > 0

    @cached_property
    def _keys(self) -> pl.Series:
        return normalize_values(self.ids)

    @cached_property
    def _id_by_key(self) -> dict[str, str]:
        """Each id by its key, and by its words if they are unique: survey tools write "Aibo (1999)" as Aibo_1999."""
        ids = self.ids.cast(pl.String).to_list()
        word_keys = list(map(normalize_column_name, ids))
        key_counts = Counter(word_keys)
        id_by_words = {key: id_ for key, id_ in zip(word_keys, ids, strict=True) if key and key_counts[key] == 1}
        return id_by_words | dict(zip(self._keys, ids, strict=True))

    def compute_match_rate(self, column: pl.Series) -> float:
        """Return the proportion of the distinct values of `column` that are ids."""
        distinct_values = column.drop_nulls().unique()
        keys = normalize_values(distinct_values)
        if self.ids.dtype.is_integer():
            match_count = _count_matches(self.ids, keys.cast(self.ids.dtype, strict=False))
        else:
            # Normalizing millions of ids takes seconds, so try the exact spelling first.
            match_count = _count_matches(self.ids.cast(pl.String), distinct_values.cast(pl.String))
            if match_count < len(keys):
                match_count = _count_matches(self._keys, keys)
        return match_count / max(keys.n_unique(), match_count, 1)

    def find_id(self, text: str) -> str | None:
        """Return the id that equals `text`, ignoring case and punctuation."""
        return self._id_by_key.get(normalize_value(text)) or self._id_by_key.get(normalize_column_name(text))

    def search_id(self, text: str) -> str | None:
        """Return the longest id in `text`, such as "How does the Nokia 3310 look?", or None if that is not unique."""
        words = normalize_column_name(text).split()
        for length in range(len(words), 0, -1):
            ngrams = (" ".join(words[start : start + length]) for start in range(len(words) - length + 1))
            if matches := {self._id_by_key[ngram] for ngram in ngrams if ngram in self._id_by_key}:
                if len(matches) > 1:
                    # Break the tie by case: in "Rate a look of B", the article is not product A.
                    matches &= set(re.findall(r"\w+", text))
                return matches.pop() if len(matches) == 1 else None
        return None


def _count_matches(ids: pl.Series, values: pl.Series) -> int:
    return ids.filter(ids.is_in(values.implode())).n_unique()


def split_bracketed_headers(headers: Iterable[str], catalog_ids: CatalogIds) -> WideColumnMap:
    """Split headers such as `vis01[elegant]`, or "How elegant is it? [vis01]" if the brackets hold catalog ids."""
    parts = {header: (match[1], match[2]) for header in headers if (match := BRACKETED_HEADER.fullmatch(header))}
    outer_id_count = sum(catalog_ids.find_id(outer) is not None for outer, _ in parts.values())
    inner_id_count = sum(catalog_ids.find_id(inner) is not None for _, inner in parts.values())
    if inner_id_count > max(outer_id_count, len(parts) / 2):
        return {header: (catalog_ids.find_id(inner) or inner, outer) for header, (outer, inner) in parts.items()}
    return parts if outer_id_count or _is_crossed(parts) else {}


def split_question_headers(headers: Iterable[str], catalog_ids: CatalogIds) -> WideColumnMap:
    """Split headers such as "How elegant is the N95?"."""
    parts = {header: (match[2], match[1]) for header in headers if (match := _QUESTION_HEADER.fullmatch(header))}
    may_name_products = not catalog_ids or any(catalog_ids.search_id(product) for product, _ in parts.values())
    return parts if may_name_products and _is_crossed(parts) else {}


def split_delimited_headers(headers: Iterable[str], catalog_ids: CatalogIds) -> WideColumnMap:
    """Split headers such as `vis01_elegant`, or `elegant_vis01` if the suffixes are catalog ids."""
    splits = {header: _list_splits(header) for header in headers}
    swapped = {header: [(suffix, prefix) for prefix, suffix in reversed(pairs)] for header, pairs in splits.items()}
    column_map = max(_select_by_id(splits, catalog_ids), _select_by_id(swapped, catalog_ids), key=len)
    return column_map or _select_by_recurrence(splits)


def split_templated_headers(headers: Iterable[str], catalog_ids: CatalogIds, default_scale_name: str) -> WideColumnMap:
    """Split questions in any language that differ only in a catalog id, such as "Rate design 3 from 1 to 10".

    Each wording is one scale, named after the words in which it differs from the other wordings.
    """
    texts = {header: unicodedata.normalize("NFKC", header) for header in headers}
    candidates = {header: _list_templates(text, catalog_ids) for header, text in texts.items()}
    products_by_template = defaultdict(set)
    for templates in candidates.values():
        for template, product in templates.items():
            products_by_template[template].add(product)
    matches = {}
    for header, templates in candidates.items():
        if templates:
            template = max(templates, key=lambda template: len(products_by_template[template]))
            if len(products_by_template[template]) > 1:
                matches[header] = (templates[template], template)

    scale_names = _name_templates(list(dict.fromkeys(template for _, template in matches.values())), default_scale_name)
    # Keep products that are not in the catalog too, so that they are reported as unmatched.
    for header in texts.keys() - matches.keys():
        for prefix, suffix in scale_names:
            text = texts[header]
            product = text[len(prefix) : len(text) - len(suffix)]
            if text.startswith(prefix) and text.endswith(suffix) and _TOKEN.fullmatch(product):
                matches[header] = (product, (prefix, suffix))
    return {header: (matches[header][0], scale_names[matches[header][1]]) for header in texts if header in matches}


def _list_templates(text: str, catalog_ids: CatalogIds) -> dict[tuple[str, str], str]:
    """Return each catalog id in `text`, keyed by the text before and after it."""
    tokens = list(_TOKEN.finditer(text))
    return {
        (text[: first.start()], text[last.end() :]): product
        for index, first in enumerate(tokens)
        for last in tokens[index : index + _MAX_ID_TOKENS]
        if (product := catalog_ids.find_id(text[first.start() : last.end()]))
    }


def _name_templates(templates: list[tuple[str, str]], default_scale_name: str) -> dict[tuple[str, str], str]:
    """Name each template after its text, without the leading and trailing tokens that all of them share."""
    if len(templates) < 2:
        return dict.fromkeys(templates, default_scale_name)
    texts = [f"{prefix}…{suffix}" for prefix, suffix in templates]
    token_lists = [_TOKEN.findall(text) for text in texts]
    leading_count = count_common_prefix(token_lists)
    trailing_count = count_common_prefix([tokens[::-1] for tokens in token_lists])
    names = []
    for text in texts:
        tokens = list(_TOKEN.finditer(text))
        tokens = tokens[leading_count : len(tokens) - trailing_count]
        names.append(text[tokens[0].start() : tokens[-1].end()] if tokens else text)
    return dict(zip(templates, names if len(set(names)) == len(names) else texts, strict=True))


def _list_splits(header: str) -> list[tuple[str, str]]:
    """Return the (prefix, suffix) around each delimiter in `header`, shortest prefix first."""
    pairs = [(header[: match.start()], header[match.end() :]) for match in _HEADER_DELIMITER.finditer(header)]
    return [pair for pair in pairs if all(pair)]


def _select_by_id(splits: _CandidateSplits, catalog_ids: CatalogIds) -> WideColumnMap:
    """Select for each header the split with the longest prefix that is a catalog id."""
    matched = {
        header: (product, scale)
        for header, pairs in splits.items()
        for prefix, scale in pairs
        if (product := catalog_ids.find_id(prefix))
    }
    # Keep products that are not in the catalog too, so that they are reported as unmatched.
    scales = {scale for _, scale in matched.values()}
    unmatched = {header: pair for header, pairs in splits.items() for pair in reversed(pairs) if pair[1] in scales}
    return unmatched | matched


def _select_by_recurrence(splits: _CandidateSplits) -> WideColumnMap:
    """Select for each header the split whose parts recur most in other headers. The longer prefix breaks a tie."""
    all_pairs = [pair for pairs in splits.values() for pair in pairs]
    prefix_counts = Counter(prefix for prefix, _ in all_pairs)
    suffix_counts = Counter(suffix for _, suffix in all_pairs)
    shared_suffix_counts = Counter(prefix for prefix, suffix in set(all_pairs) if suffix_counts[suffix] > 1)

    def score_split(pair: tuple[str, str]) -> tuple[bool, int, float]:
        prefix, suffix = pair
        return (
            prefix_counts[prefix] > 1 and suffix_counts[suffix] > 1,
            round(2 * shared_suffix_counts[prefix] / prefix_counts[prefix]),
            prefix_counts[prefix] * suffix_counts[suffix] + len(prefix) / 1e3,
        )

    best_splits = {header: max(pairs, key=score_split) for header, pairs in splits.items() if pairs}
    column_map = {header: pair for header, pair in best_splits.items() if prefix_counts[pair[0]] > 1}
    # In kiki_1 and kiki_2, the number is part of the product's name.
    if any(scale.isdigit() for _, scale in column_map.values()):
        return {}
    return column_map if len(column_map) > len(splits) / 2 and _is_crossed(column_map) else {}


def _is_crossed(column_map: WideColumnMap) -> bool:
    """Return whether most columns have a scale that also occurs with another product."""
    scale_counts = Counter(normalize_value(scale) for _, scale in column_map.values())
    return 2 * sum(count for count in scale_counts.values() if count > 1) > len(column_map)
