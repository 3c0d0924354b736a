from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emocell import InputError
from emocell.cells.phrases import parse_phrase

MEMBERSHIPS = {"happy": 0.7, "scary": 0.2, "calm": 0.4, "not for me": 0.11, "happy and calm": 0.12, "low": 0.13}
MEMBERSHIPS |= {"Size (cm)": 0.14, "high_tech": 0.15, "CALM": 0.16, "unrated": np.nan, "all": 1.0, "none": 0.0}


def evaluate_phrase(text):
    return parse_phrase(text, MEMBERSHIPS).evaluate(
        lambda word, is_low: np.array([MEMBERSHIPS[word] / (10 if is_low else 1)])
    )[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("very happy", 0.338808),
        ("quite happy", 0.949672),
        ("very all and quite all", 1),
        ("very none or quite none", 0),
        ("  NOT Scary ", 0.8),
        ("happy or calm and scary", 0.7),
        ("(happy or calm)and scary", 0.2),
        ("not very happy", 1 - 0.338808),
        ("not low happy", 0.93),
        ("not not for me", 0.89),
        ("Happy and calm", 0.12),
        ("(happy) and calm", 0.4),
        ("low or low low", 0.13),
        ("(size (cm)) or none", 0.14),
        ("not High_Tech", 0.85),
        ("not CALM", 0.84),
        ("very unrated or happy", np.nan),
        (" and ".join(["happy"] * 5000), 0.7),
    ],
    ids=lambda value: str(value)[:30],
)
def test_phrase_membership(text, expected):
    assert evaluate_phrase(text) == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("very hapy", 'Did you mean "happy"'),
        ("happy scary", "Join words"),
        ("", "lacks a word"),
        ("happy and or calm", 'lacks a word before "or"'),
        ("(happy", "not closed"),
        ("happy)", "expected .and., .or. or the end"),
        ("(" * 5000, "nested more than"),
        ("not " * 5000 + "happy", "nested more than"),
        (3, "must be a string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_phrase_raises(text, message):
    with pytest.raises(InputError, match=message):
        parse_phrase(text, MEMBERSHIPS)


@given(st.lists(st.sampled_from(["happy", "calm", "and", "or", "not", "very", "quite", "low", "(", ")"]), max_size=6))
def test_arbitrary_tokens_raise_only_input_errors(tokens):
    with suppress(InputError):
        assert 0 <= evaluate_phrase(" ".join(tokens)) <= 1


def join_operands(operands):
    """Extend a strategy of (phrase, expected membership) pairs by one operator."""
    return st.one_of(
        operands.map(lambda operand: (f"not ({operand[0]})", 1 - operand[1])),
        st.builds(lambda left, right: (f"({left[0]}) and ({right[0]})", min(left[1], right[1])), operands, operands),
        st.builds(lambda left, right: (f"({left[0]}) or ({right[0]})", max(left[1], right[1])), operands, operands),
    )


@given(st.recursive(st.sampled_from([("happy", 0.7), ("scary", 0.2), ("calm", 0.4)]), join_operands, max_leaves=8))
def test_valid_phrase_matches_reference(example):
    text, expected = example
    assert evaluate_phrase(text) == pytest.approx(expected)
