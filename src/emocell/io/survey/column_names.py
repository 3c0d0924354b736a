"""Reserved column names, and the roles that a column's name suggests."""

import re
from collections.abc import Collection, Iterable

from emocell.errors import InputError, format_suggestion, format_value
from emocell.io.parsing import normalize_column_name, normalize_value
from emocell.io.survey.header_rows import is_display_order_code

RESPONDENT_COLUMN = "respondent"
WEIGHT_COLUMN = "respondent_weight"
RESPONDENT_COLUMNS = (RESPONDENT_COLUMN, WEIGHT_COLUMN)
"""The optional columns of a typed survey, which are neither product keys nor scales."""

# Each pattern matches the result of `normalize_column_name`.
_ID_SUFFIX = r"(?: ?(?:id|no|nr|number|code|name))?"
RESPONDENT_NAME = re.compile(
    rf"(?:respondent|participant|rater|subject|panell?ist|assessor|judge|consumer|person|user|worker){_ID_SUFFIX}"
    r"|response ?id|prolific pid|pid"
)
PRODUCT_NAME = re.compile(rf"(?:product|stimulus|stimuli|sample|item|design|concept|model|image|sku){_ID_SUFFIX}")
UNAMBIGUOUS_PRODUCT_NAME = re.compile(r"product|stimulus|stimuli|sku|.+(?:id|no|nr|number|code|name)")
"""The matches of `PRODUCT_NAME` that cannot also name a rating scale."""
WEIGHT_NAME = re.compile(r"respondent weight")
SCALE_NAME = re.compile(r"scale|word|kansei(?: word)?|attribute|adjective|descriptor|question|variable|axis|emotion")
VALUE_NAME = re.compile(r"value|rating|score|answer|response")
TIMESTAMP_NAME = re.compile(r"time ?stamp|(?:start|end|recorded|submit) ?(?:date|time)|date ?stamp|date submitted")

# A rating scale may have one of these names, so the column's values decide.
_METADATA_NAME = re.compile(
    r"date|(?:.* )?(?:duration|seconds|secs|ms|rt|latency)(?: .*)?"
    r"|time(?: taken| spent| elapsed)?|(?:response|reaction|completion|total|interview|group|page) ?time.*"
    r"|(?:trial|block|session|wave|page|row|order|position|replicate|rep|repetition)(?: no| number| index)?|index"
    r"|(?:your )?(?:age|gender|sex|e ?mail(?: address)?|income|education|occupation|nationality|consent)(?: group)?"
    r"|how old are you|what is your (?:age|gender)|(?:year of birth|birth year)|comments?|notes?|remarks?"
)
# The fixed fields of survey tools, ids, and statistics of the ratings.
_RESERVED_NAME = re.compile(
    rf"{TIMESTAMP_NAME.pattern}|.*(?:timestamp|first click|last click|page submit|click count)"
    r"|(?:display|presentation|serving) order|last ?page|start ?language|user ?language|seed|token|ip ?addr(?:ess)?"
    r"|location ?(?:latitude|longitude)|recipient ?.+|external ?reference|distribution ?channel|q recaptcha score"
    r"|(?:.* )?id|n|count|(?:n|number of) (?:raters|ratings|respondents|answers)"
    r"|.* (?:sd|sem|std|stdev|count)|(?:sd|se|std) .*"
)
_ATTENTION_CHECK_NAME = re.compile(
    r"(?:.* )?(?:(?:attention|attn|att|quality|sanity) ?(?:check|test)|catch (?:trial|item|question)|imc)"
    r"(?: ?\d+| .*)?"
    r"|(?:attention|attn|check|catch|trap) ?\d*|.*paying attention.*"
    r"|.*(?:select|choose|answer|mark|tick) (?:the )?(?:option |number )?(?:\d|(?:\w+ )?(?:dis)?agree|neutral)"
    r"(?: here| for this.*)?"
)
# These can also name a rating scale, so they count as metadata only in a survey tool's export.
_EXPORT_METADATA_NAMES = {"status", "progress", "finished", "username", "name", "score", "total score"}


def matches_role(name: str, pattern: re.Pattern[str]) -> bool:
    """Return whether the normalized `name` matches `pattern`."""
    return pattern.fullmatch(normalize_column_name(name)) is not None


def find_by_role(names: Iterable[str], pattern: re.Pattern[str]) -> str | None:
    """Return the first of `names` that matches `pattern`."""
    return next((name for name in names if matches_role(name, pattern)), None)


def is_reserved_name(name: str) -> bool:
    """Return whether `name` is a survey tool's field, an id, a statistic or an attention check, and never a scale."""
    key = normalize_column_name(name)
    return (
        any(pattern.fullmatch(key) for pattern in (_RESERVED_NAME, _ATTENTION_CHECK_NAME))
        or name.endswith(("_n", "_se", "_N", "_SE"))
        or is_display_order_code(name)
    )


def is_metadata_name(name: str, *, is_export: bool = False) -> bool:
    """Return whether `name` suggests the respondent, the session or a statistic, and not a rating of a product."""
    key = normalize_column_name(name)
    return (
        any(pattern.fullmatch(key) for pattern in (_METADATA_NAME, RESPONDENT_NAME))
        or is_reserved_name(name)
        or (is_export and key in _EXPORT_METADATA_NAMES)
    )


def find_name(name: str, candidates: Collection[str]) -> str | None:
    """Return the candidate that equals `name`: exactly, else ignoring case, else also ignoring punctuation."""
    if name in candidates:
        return name
    for normalize in (normalize_value, normalize_column_name):
        key = normalize(name)
        if matches := [candidate for candidate in candidates if normalize(candidate) == key]:
            return matches[0]
    return None


def require_name(name: str, candidates: Collection[str], noun: str, source_name: str) -> str:
    """Return `find_name(name, candidates)`, or raise an error that `source_name` has no such `noun`."""
    match = find_name(name, candidates)
    if match is None:
        raise InputError(f"{source_name} has no {noun} {format_value(name)}. {format_suggestion(name, candidates)}")
    return match
