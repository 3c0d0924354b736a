"""Mappings from text answers, such as "slightly relaxed", to numbers."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from numbers import Real

from emocell.errors import InputError, format_list, format_suggestion, format_value
from emocell.io.parsing import normalize_value

type LinguisticScaleLike = LinguisticScale | Sequence[str] | Mapping[str, float]


def normalize_answer(answer: object) -> str:
    """Return the comparison key of `answer`, which ignores case, spacing and a trailing period."""
    key = normalize_value(answer)
    return " ".join(key.split()).removesuffix(".") or key


@dataclass(frozen=True, init=False, repr=False)
class LinguisticScale:
    """An ordered set of text answers, each with a numeric value.

    Parameters
    ----------
    answers : list of str, or mapping of str to float
        The answers from lowest to highest, or a mapping from each answer to its value.
    values : list of float, optional
        One value per answer. The default for a list of answers is 1, 2, 3 and so on.

    Attributes
    ----------
    answers : tuple of str
        The answers, in the order given.
    values : tuple of float
        The value of each answer.

    Raises
    ------
    InputError
        If `answers` is empty, unordered or has duplicates, or `values` is not one finite number per answer.

    Examples
    --------
    >>> arousal = LinguisticScale(["very relaxed", "relaxed", "neutral", "excited", "very excited"])
    >>> arousal("Very excited")
    5.0
    >>> LinguisticScale({"cold": -1, "mild": 0, "hot": 2})
    LinguisticScale(cold = -1, mild = 0, hot = 2)
    """

    answers: tuple[str, ...]
    values: tuple[float, ...]

    def __init__(self, answers: Sequence[str] | Mapping[str, float], values: Iterable[float] | None = None) -> None:
        if isinstance(answers, str | set | frozenset) or not isinstance(answers, Iterable) or not len(answers):
            raise InputError(
                f'answers must be a list from lowest to highest, such as ["low", "high"], not {answers!r}.',
                parameter="answers",
            )
        if values is None:
            values = answers.values() if isinstance(answers, Mapping) else range(1, len(answers) + 1)
        values = list(values)
        are_finite = all(isinstance(value, Real) and math.isfinite(value) for value in values)
        if len(values) != len(answers) or not are_finite:
            raise InputError(
                f"values must have one finite number for each of the {len(answers)} answers, "
                f"not {format_list(values, 12)}.",
                parameter="values",
            )
        key_counts = Counter(map(normalize_answer, answers))
        if duplicates := [key for key, count in key_counts.items() if count > 1]:
            raise InputError(
                f"answers has {format_value(duplicates[0])} more than once. List each answer once.", parameter="answers"
            )
        object.__setattr__(self, "answers", tuple(map(str, answers)))
        object.__setattr__(self, "values", tuple(map(float, values)))

    @cached_property
    def _value_by_key(self) -> dict[str, float]:
        return dict(zip(map(normalize_answer, self.answers), self.values, strict=True))

    def __contains__(self, answer: object) -> bool:
        return normalize_answer(answer) in self._value_by_key

    def __call__(self, answer: object) -> float:
        """Look up the value of an answer.

        Parameters
        ----------
        answer : str
            The answer. Case, spacing and a trailing period are ignored.

        Returns
        -------
        float
            Its value.

        Raises
        ------
        InputError
            If `answer` is not in the scale.
        """
        if answer not in self:
            raise InputError(
                f"{format_value(answer)} is not an answer of this scale. {format_suggestion(answer, self.answers)}"
            )
        return self._value_by_key[normalize_answer(answer)]

    def __str__(self) -> str:
        return ", ".join(f"{answer} = {value:g}" for answer, value in get_answer_values(self).items())

    def __repr__(self) -> str:
        return f"LinguisticScale({self})"


def get_answer_values(scale: LinguisticScale) -> dict[str, float]:
    """Return the mapping from which `LinguisticScale` rebuilds `scale`."""
    return dict(zip(scale.answers, scale.values, strict=True))


# Each template lists its points from lowest to highest. "|" separates the synonyms of one point.
_INTENSITY_TEMPLATES = [
    "not at all, slightly|a little, moderately|somewhat|fairly, very|very much|a lot|quite|quite a bit, extremely",
    "not at all, slightly|a little, moderately|somewhat, quite|quite a bit, very much|very|a lot",
    "not at all, slightly|a little, somewhat, moderately|fairly, quite|quite a bit, very|very much|a lot, extremely",
]
_UNIPOLAR_TEMPLATES = [
    "never, rarely|seldom, sometimes|occasionally, often|frequently|usually, always",
    "never, rarely|seldom, occasionally, sometimes, often|frequently, usually, always",
    "very poor, poor, fair|average, good, very good|excellent",
    "poor, fair|average, good, very good, excellent",
    "very poor, poor, fair|average, good, very good, excellent",
    "very low, low, medium|moderate, high, very high",
    *_INTENSITY_TEMPLATES,
]
_RANK_BY_ADVERB = {
    **dict.fromkeys(["slightly", "a little", "a bit", "mildly"], 1),
    **dict.fromkeys(["somewhat", "rather", "tend to"], 2),
    **dict.fromkeys(["moderately", "fairly", "mostly"], 3),
    "": 4,
    "quite": 5,
    **dict.fromkeys(["very", "very much", "strongly"], 6),
    **dict.fromkeys(["extremely", "completely", "totally"], 7),
}
_ADVERB_PATTERN = "|".join(sorted(filter(None, ["not at all", *_RANK_BY_ADVERB]), key=len, reverse=True))
_GRADED_ANSWER = re.compile(rf"(?:({_ADVERB_PATTERN}) )?(\w+)(?: ({_ADVERB_PATTERN}))?")
_NEUTRAL_ANSWER = re.compile(r"neutral|undecided|neither(?: .+ n?or .+)?")
_ANTONYMS = [
    *product(("relaxed", "calm"), ("excited", "aroused", "exciting")),
    ("negative", "positive"),
    ("bad", "good"),
    ("sad", "happy"),
    ("weak", "strong"),
    ("ugly", "beautiful"),
    ("low", "high"),
]

type _GradedAnswers = dict[str, tuple[str, str]]
"""The (adverb, adjective) of each answer key. The adverb may be empty."""


def find_standard_scales(answers: Iterable[str]) -> list[LinguisticScale]:
    """Return the standard English scales that `answers` could come from, worded as in `answers`.

    >>> find_standard_scales(["Agree", "Neutral", "Strongly disagree"])
    [LinguisticScale(strongly disagree = 1, disagree = 2, neutral = 3, agree = 4, strongly agree = 5)]
    """
    keys = sorted(set(map(normalize_answer, answers)))
    graded = {key: (match[1] or match[3] or "", match[2]) for key in keys if (match := _GRADED_ANSWER.fullmatch(key))}
    neutral_keys = [key for key in keys if _NEUTRAL_ANSWER.fullmatch(key)]
    return [*_generate_unipolar_scales(keys, graded), *_generate_bipolar_scales(neutral_keys, graded)]


def _generate_unipolar_scales(keys: list[str], graded: _GradedAnswers) -> Iterator[LinguisticScale]:
    """Yield each template of which at least two points occur in `keys`."""
    # An intensity may be followed by an adjective: "not at all elegant" to "very elegant".
    suffixes = [f" {adjective}" for adverb, adjective in graded.values() if adverb == "not at all"]
    for template, suffix in [*product(_UNIPOLAR_TEMPLATES, [""]), *product(_INTENSITY_TEMPLATES, suffixes)]:
        points = [[synonym + suffix for synonym in point.split("|")] for point in template.split(", ")]
        observed_points = [[synonym for synonym in point if synonym in keys] for point in points]
        if sum(map(bool, observed_points)) > 1:
            yield _build_scale([observed or point[:1] for observed, point in zip(observed_points, points, strict=True)])


def _generate_bipolar_scales(neutral_keys: list[str], graded: _GradedAnswers) -> Iterator[LinguisticScale]:
    """Yield a symmetric scale with a midpoint for each pair of antonyms, including points that do not occur."""
    adjectives = {adjective for _, adjective in graded.values()}
    negations = [(prefix + word, word) for word in sorted(adjectives) for prefix in ("un", "dis", "in", "im")]
    pole_pairs = [pair for pair in [*_ANTONYMS, *negations] if adjectives.issuperset(pair)]
    if ("agree" in adjectives) != ("disagree" in adjectives):
        pole_pairs.append(("disagree", "agree"))

    for low_pole, high_pole in pole_pairs:
        keys_by_point: dict[tuple[int, str], list[str]] = {}
        adverb_by_rank = {}
        for key, (adverb, adjective) in graded.items():
            if adjective in (low_pole, high_pole) and adverb in _RANK_BY_ADVERB:
                keys_by_point.setdefault((_RANK_BY_ADVERB[adverb], adjective), []).append(key)
                adverb_by_rank[_RANK_BY_ADVERB[adverb]] = adverb
        if not adverb_by_rank:
            continue
        # Each side has at least one moderate point and one extreme point.
        if min(adverb_by_rank) >= _RANK_BY_ADVERB["very"]:
            adverb_by_rank[_RANK_BY_ADVERB[""]] = ""
        if max(adverb_by_rank) < _RANK_BY_ADVERB["very"]:
            adverb_by_rank[_RANK_BY_ADVERB["very"]] = "strongly" if high_pole == "agree" else "very"
        low_points, high_points = (
            [
                keys_by_point.get((rank, pole), [f"{adverb} {pole}".strip()])
                for rank, adverb in sorted(adverb_by_rank.items())
            ]
            for pole in (low_pole, high_pole)
        )
        yield _build_scale([*reversed(low_points), neutral_keys or ["neutral"], *high_points])


def _build_scale(points: list[list[str]]) -> LinguisticScale:
    """Number `points` from 1. Each point is a list of synonyms."""
    return LinguisticScale({synonym: value for value, synonyms in enumerate(points, 1) for synonym in synonyms})
