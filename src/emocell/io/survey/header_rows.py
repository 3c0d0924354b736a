"""The headers of survey tools, which spread each column's name over a code, a question and an item.

Every function returns one name per column, in the form "question [item]" for an item of a matrix question.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile, zip_longest

from emocell.io.parsing import NUMERIC_MISSING_TOKENS, UNKNOWN_TOKENS, is_date, is_numeral

type Row = list[str]

GENERATED_CODE = re.compile(r"(?:G\d+)?Q[\d.]+|[A-Z][A-Z\d]\d\d|V\d+|VAR\d+")
"""A question code that Qualtrics, LimeSurvey, SoSci Survey or SPSS assigned, and that therefore names nothing."""

_MATRIX_CODE = re.compile(r"(.+)_\d+")
_LOOP_CODE = re.compile(r"(\d+)_(.+)")
_LOOP_IMPORT_ID = re.compile(r'\{"ImportId":\s*"\d+_QID')
_DISPLAY_ORDER_CODE = re.compile(r".+_DO(?:_.*)?")
_CODE_AND_TEXT = re.compile(r"([A-Za-z]\w*)((?:\[\w+\])*)\. (.*?)(?:\s*\[(.+)\])?", re.DOTALL)
_ITEM_DELIMITERS = (" - ", ": ", "-")


def count_common_prefix(sequences: Sequence[Sequence[str]]) -> int:
    """Return the number of leading elements that all `sequences` share."""
    return sum(1 for _ in takewhile(lambda elements: len(set(elements)) == 1, zip(*sequences, strict=False)))


def is_display_order_code(name: str) -> bool:
    """Return whether `name` is Qualtrics' code for the order in which items or blocks were displayed."""
    return _DISPLAY_ORDER_CODE.fullmatch(name) is not None


def is_import_id_row(row: Row) -> bool:
    """Return whether `row` is the last header row of a Qualtrics export."""
    return any(cell.startswith('{"ImportId"') for cell in row)


def is_question_row(codes: Row, row: Row, following_rows: Sequence[Row]) -> bool:
    """Return whether `row`, which is below the header `codes`, has a distinct text above each numeric column."""
    if any(map(is_import_id_row, following_rows[:1])):
        return True
    # Outside an export, such a row is more likely a first response with text answers.
    has_timestamp = any(":" in cell and is_date(cell) for data_row in following_rows[:1] for cell in data_row)
    if not has_timestamp and not any(map(_is_generated, codes)):
        return False
    texts = []
    for code, (text, *cells) in zip(codes, zip_longest(row, *following_rows, fillvalue=""), strict=False):
        if text in cells and text:
            return False
        if code and any(cells) and all(map(_is_number_or_date, filter(None, cells))):
            if text.lower() in NUMERIC_MISSING_TOKENS | UNKNOWN_TOKENS or _is_number_or_date(text):
                return False
            texts.append(text)
    return len(set(texts)) >= max(2 if has_timestamp else 4, len(texts) / 2)


def _is_number_or_date(cell: str) -> bool:
    return is_numeral(cell) or is_date(cell)


def merge_question_row(codes: Row, texts: Row, import_ids: Row) -> Row:
    """Combine `codes` such as "Q3_1" with `texts` such as "Oak - warm". `import_ids` is the third row, if any."""
    columns = list(zip_longest(codes, texts, import_ids, fillvalue=""))[: len(codes)]
    loops = [_match_loop_code(code, import_id) for code, _, import_id in columns]
    sibling_texts = defaultdict(list)
    for (code, text, _), loop in zip(columns, loops, strict=True):
        sibling_texts[("loop", loop[2]) if loop else ("matrix", code.rpartition("_")[0])].append(text)
    common_prefixes = {key: siblings[0][: count_common_prefix(siblings)] for key, siblings in sibling_texts.items()}
    common_parts = {
        key: set.intersection(*(set(text.split(" - ")) for text in siblings)) for key, siblings in sibling_texts.items()
    }

    names = []
    for (code, text, _), loop in zip(columns, loops, strict=True):
        if not text or text == code or is_display_order_code(code):
            names.append(code)
        elif loop:
            names.append(_build_loop_name(loop[1], loop[2], text, common_parts["loop", loop[2]]))
        elif matrix := _MATRIX_CODE.fullmatch(code):
            question, item = _split_item(text, common_prefixes["matrix", matrix[1]])
            names.append(_build_name(matrix[1], question, item) if question else _build_name(code, text, ""))
        else:
            names.append(_build_name(code, text, ""))
    return names


def _match_loop_code(code: str, import_id: str) -> re.Match[str] | None:
    """Match a code such as "2_Q5", whose prefix counts the iterations of a Qualtrics loop."""
    loop = _LOOP_CODE.fullmatch(code)
    return loop if loop and (_is_generated(loop[2]) or _LOOP_IMPORT_ID.match(import_id)) else None


def _is_generated(code: str) -> bool:
    return GENERATED_CODE.fullmatch(re.sub(r"_\d+$", "", code)) is not None


def _build_loop_name(loop_number: str, code: str, text: str, common_parts: set[str]) -> str:
    """Name a column after the loop's field, which is the part of `text` that differs between iterations."""
    parts = text.split(" - ")
    fields = [part for part in parts if part not in common_parts]
    question_parts = [part for part in parts if part in common_parts]
    has_own_code = not (_is_generated(code) or _MATRIX_CODE.fullmatch(code))
    item = code if has_own_code or not question_parts else question_parts[-1]
    # Without a field, the number is joined to a word, so that it cannot match a product id.
    return f"{' - '.join(fields) or f'loop{loop_number}'} [{item}]"


def _split_item(text: str, common_prefix: str) -> tuple[str, str]:
    """Split `text` into a question and an item, at the last delimiter that all items of the question share."""
    for delimiter in _ITEM_DELIMITERS:
        if (index := common_prefix.rfind(delimiter)) > 0 and (delimiter == " - " or common_prefix != text):
            return text[:index], text[index + len(delimiter) :]
    question, _, item = text.rpartition(" - ")
    return question, item


def _build_name(code: str, question: str, item: str) -> str:
    """Name a column after its `code` if the author chose it, and otherwise after its `question`."""
    if not _is_generated(code):
        return f"{code} [{item}]" if item else code
    return f"{code} {question} [{item}]" if item else question


def split_code_and_text(names: Row) -> Row:
    """Shorten LimeSurvey's headings, such as "G01Q02[SQ001]. Oak [warm]". Return any other `names` unchanged."""
    matches = [match for name in names if (match := _CODE_AND_TEXT.fullmatch(name))]
    if len(matches) < len(names) or not any(match[2] or match[1] == "id" for match in matches):
        return names
    return [_build_name(match[1], match[3], match[4] or match[2][1:-1]) for match in matches]


def is_item_row(questions: Row, row: Row, following_rows: Sequence[Row]) -> bool:
    """Return whether `row` holds the items of `questions`, each of which spans its items, as in SurveyMonkey."""
    cells = list(zip_longest(questions, row, fillvalue=""))
    data_rows = [data_row for data_row in following_rows if any(data_row)]
    starts_with_metadata = len(cells) > 2 and all(question and not item for question, item in cells[:2])
    has_spanning_question = any(item and not question for question, item in cells)
    has_placeholder = any(item in ("Response", "Open-Ended Response") for item in row)
    return (
        starts_with_metadata
        and (has_spanning_question or has_placeholder)
        and bool(data_rows)
        and all(data_row[0] for data_row in data_rows)
    )


def merge_item_row(questions: Row, items: Row) -> Row:
    """Combine the rows that `is_item_row` accepts. The item of a question with one column is only a placeholder."""
    cells = list(zip_longest(questions, items, fillvalue=""))
    names = []
    current_question = ""
    for (question, item), (next_question, next_item) in zip(cells, [*cells[1:], ("", "")], strict=True):
        current_question = question or current_question
        is_matrix = item and (not question or (next_item and not next_question))
        names.append(f"{current_question} [{item}]" if is_matrix else question)
    return names
