"""Fuzzy operators, and a parser for phrases such as "very happy and not scary"."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import xlog1py, xlogy

from emocell.arrays import FloatArray
from emocell.errors import InputError, format_suggestion, format_value

MAX_NESTING_DEPTH = 40

_BINARY_OPERATORS = {"or": np.maximum, "and": np.minimum}
_UNARY_OPERATORS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "not": lambda degree: 1 - degree,
    "very": lambda degree: degree + xlog1py(1 - degree, -degree),
    "quite": lambda degree: degree - xlogy(degree, degree),
}
_END_TOKEN = ""
_WORD_TERMINATORS = {*_BINARY_OPERATORS, ")", _END_TOKEN}


def apply_operator(operator: str, operands: Iterable[FloatArray]) -> FloatArray:
    """Apply "and" or "or" to any number of membership arrays, or "not", "very" or "quite" to one. NaN propagates."""
    if operator in _BINARY_OPERATORS:
        return reduce(_BINARY_OPERATORS[operator], operands)
    (operand,) = operands
    return np.clip(_UNARY_OPERATORS[operator](operand), 0.0, 1.0)


@dataclass(frozen=True)
class Phrase:
    """A syntax tree node: an `operator` with its `operands`, or a leaf `word`, which `is_low` if "low" precedes it."""

    operator: str | None = None
    operands: tuple[Phrase, ...] = ()
    word: str = ""
    is_low: bool = False

    @property
    def words(self) -> tuple[str, ...]:
        """The distinct words of the leaves, in order of first appearance."""
        if self.operator is None:
            return (self.word,)
        return tuple(dict.fromkeys(word for operand in self.operands for word in operand.words))

    def evaluate(self, get_memberships: Callable[[str, bool], FloatArray]) -> FloatArray:
        """Compute the phrase's memberships from those of its leaves, `get_memberships(word, is_low)`."""
        if self.operator is None:
            return get_memberships(self.word, self.is_low)
        return apply_operator(self.operator, (operand.evaluate(get_memberships) for operand in self.operands))


def parse_phrase(text: str, vocabulary: Collection[str]) -> Phrase:
    """Parse `text` over the words in `vocabulary`. "not", "very" and "quite" bind tightest, then "and", then "or".

    Examples
    --------
    >>> parse_phrase("Very happy and not (scary or low calm)", ["calm", "happy", "scary"]).words
    ('happy', 'scary', 'calm')
    """
    if not isinstance(text, str):
        raise InputError(
            f'A word must be a string, such as "elegant" or "very happy and not scary", not {format_value(text)}.'
        )
    if text in vocabulary:
        return Phrase(word=text)
    return _PhraseParser(text, vocabulary).parse()


def _tokenize_text(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[()]|[^\s()]+", unicodedata.normalize("NFC", text)))


def _casefold_tokens(tokens: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(token.casefold() for token in tokens)


class _PhraseParser:
    """A recursive descent parser. Vocabulary words take precedence over keywords, so "not for me" can be one word."""

    def __init__(self, text: str, vocabulary: Collection[str]) -> None:
        self.text = text
        self.vocabulary = vocabulary
        self.position = 0
        self.tokens = _tokenize_text(text)
        self.folded_tokens = (*_casefold_tokens(self.tokens), _END_TOKEN)
        self.words_by_tokens = {_tokenize_text(word): word for word in vocabulary}
        self.words_by_folded_tokens = {
            _casefold_tokens(tokens): word for tokens, word in reversed(self.words_by_tokens.items())
        }
        self.max_word_tokens = max(map(len, self.words_by_tokens), default=0)

    def parse(self) -> Phrase:
        phrase = self._parse_chain("or", depth=0)
        if self.position < len(self.tokens):
            token = format_value(self.tokens[self.position])
            raise self._make_syntax_error(f'has an unexpected {token}; expected "and", "or" or the end.')
        return phrase

    def _parse_chain(self, operator: str, depth: int) -> Phrase:
        """Parse one or more operands separated by the binary `operator`."""
        operands: list[Phrase] = []
        while not operands or self._accept_keyword(operator):
            operands.append(self._parse_chain("and", depth) if operator == "or" else self._parse_operand(depth))
        return operands[0] if len(operands) == 1 else Phrase(operator, tuple(operands))

    def _parse_operand(self, depth: int) -> Phrase:
        if depth > MAX_NESTING_DEPTH:
            raise self._make_syntax_error(
                f"is nested more than {MAX_NESTING_DEPTH} levels deep. Use fewer parentheses and modifiers."
            )
        if (word := self._accept_word()) is not None:
            return Phrase(word=word)
        for operator in _UNARY_OPERATORS:
            if self._accept_keyword(operator):
                return Phrase(operator, (self._parse_operand(depth + 1),))
        if self._accept_keyword("("):
            phrase = self._parse_chain("or", depth + 1)
            if not self._accept_keyword(")"):
                raise self._make_syntax_error('has a "(" that is not closed.')
            return phrase
        if self._accept_keyword("low") and (word := self._accept_word()) is not None:
            return Phrase(word=word, is_low=True)
        raise self._make_unknown_word_error()

    def _accept_keyword(self, keyword: str) -> bool:
        """Consume the next token if it is `keyword`."""
        if self.folded_tokens[self.position] != keyword:
            return False
        self.position += 1
        return True

    def _accept_word(self) -> str | None:
        """Consume the longest vocabulary word that starts at `position` and is followed by a terminator."""
        start = self.position
        for stop in range(min(start + self.max_word_tokens, len(self.tokens)), start, -1):
            exact_match = self.words_by_tokens.get(self.tokens[start:stop])
            word = exact_match or self.words_by_folded_tokens.get(self.folded_tokens[start:stop])
            if word is not None and self.folded_tokens[stop] in _WORD_TERMINATORS:
                self.position = stop
                return word
        return None

    def _make_unknown_word_error(self) -> InputError:
        start = stop = self.position
        while self.folded_tokens[stop] not in _WORD_TERMINATORS:
            stop += 1
        unknown_word = " ".join(self.tokens[start:stop])[:200]
        if not unknown_word:
            location = f"before {format_value(self.tokens[stop])}" if stop < len(self.tokens) else "at its end"
            return self._make_syntax_error(f'lacks a word {location}. Write it like "very happy and not scary".')
        lacks_operator = stop - start > 1 and self.folded_tokens[start : start + 1] in self.words_by_folded_tokens
        advice = (
            'Join words with "and" or "or".' if lacks_operator else format_suggestion(unknown_word, self.vocabulary)
        )
        return InputError(f"{format_value(unknown_word)} is not a known word. {advice}")

    def _make_syntax_error(self, reason: str) -> InputError:
        excerpt = self.text if len(self.text) <= 80 else self.text[:80] + "…"
        return InputError(f"The phrase {format_value(excerpt)} {reason}")
