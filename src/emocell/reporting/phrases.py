"""English predicates for levels and trends, with a plural subject: products "have a mouth" or "are not furry".

A name's part of speech is guessed from its form. A display name that starts with a verb or an article is used as it is.
"""

import re
from collections.abc import Sequence

from emocell.data.filters import format_level
from emocell.data.schema import Feature
from emocell.plot.names import DisplayNames

# A leading verb, with its plural and its negation.
_VERBS = {
    **dict.fromkeys(("is", "are"), ("are", "are not")),
    **dict.fromkeys(("has", "have", "with"), ("have", "do not have")),
    **dict.fromkeys(("does it", "does", "do"), ("", "do not")),
    "can": ("can", "cannot"),
}
_LEADING_VERB = re.compile(rf"({'|'.join(_VERBS)}) (.+)", re.IGNORECASE)
_ADJECTIVE = re.compile(
    r"\w{2,}(?:ous|ful|less|[ai]ble|ical|ish|[^e]ed|(?:rr|pp|tt|ss|zz|mp|ck|k|n|v)y|(?:r|m|n|t)ic|proof)"
    r"|low|high|small|large|big|short|long|tall|light|dark|wide|narrow|thin|thick|slim|medium|average|soft|hard|smooth"
    r"|rough|round|square|flat|sharp|fast|slow|major|minor|matte|simple|complex|regular|irregular|automatic|manual"
    r"|black|white|gr[ae]y|red|green|blue|yellow|brown|pink|purple|silver"
)
_UNCOUNTABLE = re.compile(r"(?:.* )?(?:\w*[^sua]s|hair|fur|bluetooth|wi-?fi|\w+ing|[A-Z\d]{2,})")
_COUNT = re.compile(r"(?:number of|num|n) (.+s)|([a-z]+[^\Wsuai]s)", re.IGNORECASE)
_UNIT = re.compile(r"(.+?) \((.+)\)")
_ABSTRACT_NOUN = re.compile(r"\w+(?:try|ity|ness)")


def is_binary(feature: Feature) -> bool:
    """Return whether `feature` is a number with only the values 0 and 1."""
    return feature.distribution is not None and feature.distribution.lows.tolist() == [0, 1]


def describe_level(names: DisplayNames, feature: Feature, level: object) -> str:
    """Return the predicate of products that have `level`, such as "have 2 or more arms"."""
    name = names.format_feature(feature)
    if feature.tag is not None:
        tag = names.format_value(feature.column, feature.tag)
        return f"have {'' if level == feature.tag else 'no '}“{tag}” in their {names.format_column(feature.column)}"
    text = names.format_level(feature, level)
    if feature.component is not None:  # The text of its level starts with the component.
        return f"have {_add_article(names.format_column(feature.column))} with {text}"
    if names.get_override(feature.column, level):
        if _LEADING_VERB.fullmatch(text):
            return _describe_flag(text, is_set=True)
    elif (flag := format_level(feature, level).lower()) in ("yes", "no", "true", "false"):
        return _describe_flag(name, is_set=flag in ("yes", "true"))

    if text.lower() == "none":
        return f"have no {name}"
    if text.removeprefix("up to ")[:1].isdigit() and (match := _COUNT.fullmatch(name)):
        noun = match[1] or match[2]
        return f"have {'no' if text == '0' else text} {noun.removesuffix('s') if text == '1' else noun}"
    if feature.distribution is None or is_binary(feature):
        is_adjective = _ADJECTIVE.fullmatch(text.lower()) and name not in ("kind", "type")
        return f"have {_add_article(f'{text} {name}')}" if is_adjective else f"have “{text}” as their {name}"
    if match := _UNIT.fullmatch(name):
        number, suffix, _ = text.partition(" or more")
        return f"have {_add_article(match[1])} of {number}{' ' * (match[2] != '%')}{match[2]}{suffix}"
    return f"have {_add_article(name)} of {text}"


def describe_trend(names: DisplayNames, feature: Feature, direction: int) -> str:
    """Return the predicate of products with more (`direction` 1) or less (-1) of a number: "have fewer arms"."""
    comparative = "greater" if direction > 0 else "lower"
    if feature.component is not None:
        return f"have {_add_article(names.format_column(feature.column))} with {comparative} {feature.component}"
    name = names.format_feature(feature)
    if match := _COUNT.fullmatch(name):
        return f"have {'more' if direction > 0 else 'fewer'} {match[1] or match[2]}"
    noun = match[1] if (match := _UNIT.fullmatch(name)) else name
    return f"have {_add_article(f'{comparative} {noun}')}"


def _describe_flag(name: str, *, is_set: bool) -> str:
    if match := _LEADING_VERB.fullmatch(name):
        verb = match[1].lower()
        if _VERBS[verb][0] != "have":
            return f"{_VERBS[verb][not is_set]} {match[2]}".lstrip()
        name = match[2]
    elif _ADJECTIVE.fullmatch(name):
        return f"are {name}" if is_set else f"are not {name}"
    elif _ABSTRACT_NOUN.fullmatch(name):
        return f"are {'' if is_set else 'not '}marked “{name}”"
    noun = re.sub(r"^an? ", "", name)
    if not is_set:
        return f"have no {noun}"
    return f"have {_add_article(name) if noun == name else name}"


def _add_article(noun: str) -> str:
    if _UNCOUNTABLE.fullmatch(noun):
        return noun
    return f"{'an' if re.match('[aeio]|u[^ns]', noun, re.IGNORECASE) else 'a'} {noun}"


def merge_predicates(predicates: Sequence[str]) -> list[str]:
    """Drop the verb "have" after the first predicate, if all of them start with it."""
    if not all(predicate.startswith("have ") for predicate in predicates):
        return list(predicates)
    return [predicate.removeprefix("have ") if index else predicate for index, predicate in enumerate(predicates)]


def join_words(words: Sequence[str]) -> str:
    """Join `words` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
