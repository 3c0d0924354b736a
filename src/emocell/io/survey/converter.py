"""Conversion of one table to ratings, given its layout, the options and the encoding of earlier batches."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.parsing import to_numbers
from emocell.io.raw_table import RawTable
from emocell.io.survey import blanks, long_format, screening, structure
from emocell.io.survey.answers import AnswerParser, has_text_answers
from emocell.io.survey.column_names import (
    RESPONDENT_COLUMN,
    RESPONDENT_COLUMNS,
    WEIGHT_COLUMN,
    find_name,
    is_metadata_name,
    is_reserved_name,
    require_name,
)
from emocell.io.survey.layout import SCALE_KEY, SurveyLayout
from emocell.io.survey.linguistic_scale import LinguisticScale
from emocell.io.survey.multi_select import is_multi_select
from emocell.io.survey.options import ScaleEncoding, SurveyEncoding, SurveyOptions, ValueRange
from emocell.io.survey.pivot import locate_column
from emocell.io.survey.screening import RatingSummary
from emocell.io.survey.wide_format import CatalogIds
from emocell.io.type_inference import try_cast_to_integers

_MAX_REFERENCE_SCALES = 20
_TYPED_SURVEY_NOTE = (
    "The table has the form that read_survey returns, so it is not altered by inference. "
    "Pass it through read_survey to screen it like a file. CaseBase takes the reader's options in survey_options."
)


class Provenance(Enum):
    """What a table's dtypes show about its origin, which determines what inference may do to it."""

    RAW = auto()
    """Not reader output: inference drops columns and replaces values, with warnings."""
    TYPED = auto()
    """Possibly reader output: it is refused where inference would alter it."""
    SCREENED = auto()
    """Marked as reader output: nothing is inferred."""


class Survey(NamedTuple):
    """A typed frame, as `read_survey` returns it, and the encoding to apply to later batches."""

    frame: pl.DataFrame
    encoding: SurveyEncoding


class SurveyConverter:
    """Converts one table, whose layout is known, to a `Survey`.

    Decisions in `encoding` are applied as they are, and only the other scales are subject to inference. The options may
    mention `optional_names` even if the table lacks them.
    """

    def __init__(
        self,
        table: RawTable,
        layout: SurveyLayout,
        options: SurveyOptions,
        encoding: SurveyEncoding,
        optional_names: Collection[str] = (),
        provenance: Provenance = Provenance.RAW,
    ) -> None:
        table, layout = long_format.clean_keys(table, layout, options.segments)
        if SCALE_KEY in layout.keys.columns:
            table, layout = long_format.pivot_scales(table, layout)
        else:
            layout = layout.match_spelling(encoding.choices)
            table, layout, encoding = long_format.expand_multi_select(table, layout, options, encoding)
        scale_names = dict.fromkeys(layout.scale_names)
        layout = layout.rename_scales(
            {
                require_name(old_name, scale_names, "scale", table.name): new_name
                for old_name, new_name in options.scale_renames.items()
                if find_name(old_name, scale_names) or not (new_name in scale_names or new_name in optional_names)
            }
        )
        self.table = table
        self.layout = layout.match_spelling([*encoding.scales, *encoding.excluded_names])
        self.encoding = encoding
        self.is_typed = provenance is not Provenance.RAW
        self.is_screened = provenance is Provenance.SCREENED
        self.options = self._resolve_scale_names(options, set(optional_names))

    def convert(self, catalog_ids: CatalogIds, prior: Mapping[str, RatingSummary]) -> Survey:
        """Parse, screen and reshape the table."""
        parser = AnswerParser(self.table, self.options, self.encoding)
        ratings = self._parse_ratings(parser)
        ratings, missing_codes = self._mask_missing_codes(ratings, prior)
        parsed_names = set(self.layout.group_columns(ratings))
        ratings = self._drop_unanswered_scales(ratings)
        unanswered_names = parsed_names - set(self.layout.group_columns(ratings))
        frame = long_format.to_long_format(self.layout, ratings)

        scale_names = list(self.layout.group_columns(ratings))
        other_names = {*scale_names, *RESPONDENT_COLUMNS, *self.options.segments}
        key_columns = [name for name in frame.columns if name not in other_names]
        if self.options.scales:
            scale_names = [name for name in self.options.scales if name in scale_names]
        else:
            scale_names = self._screen_scales(frame, key_columns, scale_names)

        blank_values = self._get_blank_values(frame, scale_names, parser.checkbox_columns)
        has_unshown_products = self.encoding.has_unshown_products
        if blank_values:
            frame, has_unshown_products = self._fill_blanks(frame, ratings.columns, scale_names, blank_values)
        if self.layout.product_by_column and len(scale_names) > 1:
            frame = long_format.drop_unrated_rows(frame, scale_names)
        new_names = [name for name in scale_names if name not in self.encoding.scales]
        if new_names and not self.options.scales and not self.is_typed:
            screening.warn_unanimous_scales(frame, new_names, self.table.name)
            screening.warn_large_values(frame, new_names, self.table.name)
        reversal_bounds = self._get_reversal_bounds(frame, scale_names, parser.linguistic_scales)
        frame = frame.with_columns(
            (low + high - frame[name]).alias(name) for name, (low, high) in reversal_bounds.items()
        )

        if key_columns == ["id"]:
            ids = long_format.extract_catalog_ids(frame["id"], catalog_ids, self.table.name)
            frame = frame.with_columns(try_cast_to_integers(ids))
        output_names = (RESPONDENT_COLUMN, *key_columns, WEIGHT_COLUMN, *self.options.segments, *scale_names)
        present_names = set(frame.columns)
        frame = pl.DataFrame([frame[name] for name in output_names if name in present_names])

        scales = dict(self.encoding.scales)
        for name in scale_names:
            inferred = ScaleEncoding(
                answer_values=parser.linguistic_scales.get(name),
                blank_value=blank_values.get(name),
                reversal_bounds=reversal_bounds.get(name),
            )
            scales[name] = replace(scales.get(name, inferred), missing_codes=missing_codes[name])
        encoding = replace(
            self.encoding,
            scales=scales,
            excluded_names=self._list_excluded_names({*scales, *unanswered_names}),
            decimal_mark=self.encoding.decimal_mark or parser.decimal_mark,
            roles=self.encoding.roles.fill_from(self.layout.roles),
            has_unshown_products=has_unshown_products,
        )
        return Survey(frame, encoding)

    def _resolve_scale_names(self, options: SurveyOptions, optional_names: set[str]) -> SurveyOptions:
        """Spell the scales in `options` as the layout does, and remove the optional ones that it lacks."""
        candidates = dict.fromkeys(self.layout.scale_names)

        def resolve_names(names: Iterable[str], optional_names: set[str]) -> dict[str, str]:
            return {
                name: require_name(name, candidates, "scale", self.table.name)
                for name in names
                if name not in optional_names or find_name(name, candidates)
            }

        scale_names = tuple(dict.fromkeys(resolve_names(options.scales, optional_names).values()))
        has_unknown_column = any(
            name not in (*scale_names, *self.encoding.excluded_names) and not is_metadata_name(name)
            for name in candidates
        )
        if has_unknown_column or not scale_names:
            resolve_names(options.scales, set())  # An absent scale may be the unknown column, misspelled.
        answer_names = resolve_names(filter(None, options.answers), optional_names)
        return replace(
            options,
            scales=scale_names,
            reverse=tuple(resolve_names(options.reverse, optional_names).values()),
            answers={
                name and answer_names[name]: scale
                for name, scale in options.answers.items()
                if name is None or name in answer_names
            },
        )

    def _select_candidate_scales(self) -> set[str]:
        """Return the scales to parse: all but those whose names suggest metadata, and whose cells do not refute it."""
        if self.options.scales:
            return set(self.options.scales)
        names = set(self.layout.scale_names) - set(self.encoding.excluded_names)
        new_names = set() if self.is_typed else names - set(self.encoding.scales)
        is_wide = bool(self.layout.product_by_column)
        is_export = not is_wide and structure.is_tool_export(self.table.frame)
        # In wide format, a question about at most half of the products is an attention check among the real scales.
        column_counts = Counter(self.layout.scale_by_column.values())
        min_column_count = max(column_counts.values(), default=0) // 2 + 1
        names -= {name for name in new_names if is_reserved_name(name) or column_counts[name] < min_column_count}
        suspect_names = {name for name in names & new_names if is_metadata_name(name, is_export=is_export)}
        if not suspect_names:
            return names
        columns_by_scale = self.layout.group_columns(self.table.frame)
        other_names = [name for name in columns_by_scale if name in names and name not in suspect_names]
        other_scales = [_pool_columns(columns_by_scale[name]) for name in other_names[:_MAX_REFERENCE_SCALES]]
        return names - {name for name in suspect_names if not self._holds_ratings(columns_by_scale[name], other_scales)}

    def _holds_ratings(self, columns: list[pl.Series], other_scales: list[pl.Series]) -> bool:
        """Return whether `columns` resemble `other_scales`, and are known to depend on the product."""
        cells = _pool_columns(columns)
        keys = self.layout.keys
        if self.layout.product_by_column:
            depends_on_product = True
        elif RESPONDENT_COLUMN in keys.columns:
            depends_on_product = screening.varies_within(keys[RESPONDENT_COLUMN], columns[0])
        else:
            depends_on_product = keys.width > 0 and keys.is_unique().all() and not structure.holds_integers(cells)
        return depends_on_product and (screening.resembles_ratings(cells, other_scales) or _has_graded_answers(cells))

    def _parse_ratings(self, parser: AnswerParser) -> pl.DataFrame:
        """Parse the candidate scales, and drop those of which at least half the columns do not hold answers."""
        scale_names = self._select_candidate_scales() - {*self.layout.keys.columns, "id"}
        scale_by_column = {column: name for column, name in self.layout.scale_by_column.items() if name in scale_names}
        ratings = parser.parse_columns(scale_by_column)

        frame = self.table.frame
        parsed_columns = set(ratings.columns)
        unparsed_columns = [
            column for column in scale_by_column if column not in parsed_columns and frame[column].count()
        ]
        parsed_counts = Counter(scale_by_column[column.name] for column in ratings if column.count())
        unparsed_counts = Counter(scale_by_column[column] for column in unparsed_columns)
        for column in unparsed_columns:
            name = scale_by_column[column]
            if name in self.encoding.scales:
                reason = "which the base has no values for"
            elif parsed_counts[name] > unparsed_counts[name]:
                reason = "unlike the ratings of the other products"
            else:
                continue
            raise InputError(
                t"{self.table.name}: {format_value(column)} has {_format_cells(frame[column])}, {reason}. "
                t"Correct it, or pass {Argument('answers')} or {Argument('missing', function='read_survey')}."
            )
        return pl.DataFrame([column for column in ratings if scale_by_column[column.name] not in unparsed_counts])

    def _mask_missing_codes(
        self, ratings: pl.DataFrame, prior: Mapping[str, RatingSummary]
    ) -> tuple[pl.DataFrame, dict[str, tuple[float, ...]]]:
        """Replace the listed, saved and newly inferred codes with null. Also return the last two for each scale."""
        limits = self.options.limits
        listed_codes = to_numbers(pl.Series(list(map(str, self.options.missing)), dtype=pl.String)).drop_nulls()
        ratings = pl.DataFrame([screening.mask_codes(column, listed_codes.to_list()) for column in ratings])
        columns_by_scale = self.layout.group_columns(ratings)
        new_codes = screening.find_missing_codes(
            {name: pl.concat(columns) for name, columns in columns_by_scale.items()}, limits, self._undo_reversal(prior)
        )

        if self.is_screened and not limits:
            new_codes = {name: [] for name in new_codes}

        codes_by_scale = {}
        masked_columns = []
        masked_cells: dict[str, pl.Series] = {}
        for column in ratings:
            name = self.layout.scale_by_column[column.name]
            saved = self.encoding.scales.get(name, ScaleEncoding())
            if self.is_typed and not limits:
                self._check_no_codes(column, set(new_codes[name]) - set(saved.missing_codes))
            codes_by_scale[name] = tuple(sorted({*saved.missing_codes, *new_codes[name]}))
            masked = screening.mask_codes(column, codes_by_scale[name])
            if masked.null_count() > column.null_count():
                masked_cells[column.name] = masked.is_null() & column.is_not_null()
            if bounds := limits or saved.reversal_bounds:
                screening.check_bounds(self.table, masked, bounds)
            masked_columns.append(masked)

        if masked_cells:
            first_name, *other_names = masked_cells
            codes = {
                code for name, is_masked in masked_cells.items() for code in ratings[name].filter(is_masked).unique()
            }
            others = f", also in {format_list(other_names, 3)}" if other_names else ""
            warn_input(
                t"{locate_column(self.table, first_name).format_location(masked_cells[first_name].arg_true())}: "
                t"{', '.join(f'{code:g}' for code in sorted(codes))} is off the scale of {format_value(first_name)}, "
                t"and is read as missing{others}. If it is a rating, pass {Argument('limits')}."
            )
        return pl.DataFrame(masked_columns), codes_by_scale

    def _undo_reversal(self, prior: Mapping[str, RatingSummary]) -> dict[str, RatingSummary]:
        """Convert the ranges of stored ratings to ranges of cell values."""
        summaries = dict(prior)
        for name, scale in self.encoding.scales.items():
            if scale.reversal_bounds and name in prior:
                rating_count, low, high = prior[name]
                offset = sum(scale.reversal_bounds)
                summaries[name] = RatingSummary(rating_count, offset - high, offset - low)
        return summaries

    def _check_no_codes(self, column: pl.Series, codes: set[float]) -> None:
        if codes and len(row_indices := column.is_in(list(codes)).fill_null(False).arg_true()):
            code = int(column[row_indices[0]])
            raise InputError(
                t"{self.table.format_location(row_indices.head(1))}: {format_value(column.name)} is {code}, which may "
                t"be a missing-value code. If it is, pass {Argument('missing', [code])}; if it is a rating, "
                t"pass {Argument('limits')}. {_TYPED_SURVEY_NOTE}"
            )

    def _drop_unanswered_scales(self, ratings: pl.DataFrame) -> pl.DataFrame:
        """Drop the scales with no rating. Raise if that leaves none, or drops a new one that was requested."""
        answered_names = {self.layout.scale_by_column[column.name] for column in ratings if column.count()}
        answered_names |= {
            name
            for name in self.layout.group_columns(ratings).keys() & self.encoding.scales.keys()
            if self.encoding.scales[name].blank_value is not None
        }
        absent_names = set(self.options.scales) - answered_names - set(self.encoding.scales)
        if answered_names and not absent_names:
            return pl.DataFrame(
                [column for column in ratings if self.layout.scale_by_column[column.name] in answered_names]
            )

        absent_names = absent_names or self._select_candidate_scales()
        if columns := [column for column, name in self.layout.scale_by_column.items() if name in absent_names]:
            cause = f"{format_value(columns[0])} has {_format_cells(self.table.frame[columns[0]])}"
        else:
            cause = f"its only columns are {format_list(self.table.frame.columns)}"
        raise InputError(
            t"{self.table.name} lacks ratings: {cause}. A scale is a column of numbers. For text answers, list them "
            t"from lowest to highest: pass {Argument('answers', ['low', 'medium', 'high'], 'read_survey')}."
        )

    def _screen_scales(self, frame: pl.DataFrame, key_columns: list[str], scale_names: list[str]) -> list[str]:
        """Return `scale_names` without the new ones whose values are not ratings, and report all dropped columns."""
        new_names = set() if self.is_screened else set(scale_names) - set(self.encoding.scales)
        rejected_names = set()
        if new_names:
            rejected_names = screening.find_non_rating_columns(frame, key_columns, scale_names, is_typed=self.is_typed)
            rejected_names &= new_names
        accepted_names = [name for name in scale_names if name not in rejected_names] or scale_names
        if not self.is_typed and len(accepted_names) > 1:
            candidates = [name for name in accepted_names if name in new_names]
            design_names = set(structure.find_design_columns(frame, key_columns, candidates) if candidates else ())
            accepted_names = [name for name in accepted_names if name not in design_names] or accepted_names
        if self.is_typed and len(accepted_names) < len(scale_names):
            raise InputError(
                t"{self.table.name}: {format_list(name for name in scale_names if name in rejected_names)} may "
                t"describe the respondent or the session, and not the product. "
                t"List the scales to keep in {Argument('scales')}. {_TYPED_SURVEY_NOTE}"
            )
        kept_names = {*accepted_names, *self.encoding.scales}
        dropped_names = [name for name in self.layout.scale_names if name not in kept_names]
        dropped_names += self.layout.unused_columns
        if dropped_names:
            warn_input(
                t"{self.table.name}: not read as scales: {format_list(dropped_names, 12)}. "
                t"To choose the scales, pass {Argument('scales')}."
            )
        return accepted_names

    def _get_blank_values(
        self, frame: pl.DataFrame, scale_names: list[str], checkbox_columns: set[str]
    ) -> dict[str, float]:
        """Return the rating that an empty cell stands for, for each scale where it is not missing."""
        if self.options.blank is not None:
            return dict.fromkeys(scale_names, self.options.blank)
        saved_scales = self.encoding.scales
        symbol_names = {self.layout.scale_by_column[column] for column in checkbox_columns}
        checkbox_names = [
            name
            for name in screening.find_checkbox_scales(frame, scale_names, symbol_names)
            if name not in saved_scales
        ]
        if self.is_screened or (self.is_typed and self.options.limits):
            checkbox_names = []
        if checkbox_names:
            finding = f"{self.table.name}: {format_list(checkbox_names)} has only checked and empty cells"
            if (
                self.is_typed and len(checkbox_names) == 1
            ):  # Row selection can leave one scale like that, but hardly two.
                raise InputError(
                    t"{finding}. If an empty cell is an unchecked box, pass {Argument('blank', 0, 'read_survey')}; "
                    t"if it is missing, pass {Argument('limits')}. {_TYPED_SURVEY_NOTE}"
                )
            warn_input(f"{finding}, which are read as 1 and 0.")
        saved_values = {name: saved_scales[name].blank_value for name in scale_names if name in saved_scales}
        blank_values = {name: value for name, value in saved_values.items() if value is not None}
        choice_names = {name for choices in self.encoding.choices.values() for name in choices.values()}
        if not self.is_typed:  # A null that the reader returned is a declined answer.
            checkbox_names += [name for name in scale_names if name in choice_names]
        return {
            name: value for name, value in blank_values.items() if not self.is_typed or name not in choice_names
        } | dict.fromkeys(checkbox_names, 0.0)

    def _fill_blanks(
        self, frame: pl.DataFrame, columns: list[str], scale_names: list[str], blank_values: Mapping[str, float]
    ) -> tuple[pl.DataFrame, bool]:
        """Fill the cells of `frame` that were empty in `columns`. Also return whether some products were not shown."""
        empty_cells = pl.DataFrame([blanks.find_empty_cells(self.table.frame[name]) for name in columns])
        empty_cells = long_format.to_long_format(self.layout, empty_cells)
        empty_cells = pl.DataFrame([empty_cells[name] for name in scale_names])
        is_wide = bool(self.layout.product_by_column)
        is_empty_row = blanks.find_empty_rows(empty_cells)
        has_unshown_products = self.encoding.has_unshown_products
        if is_empty_row.any() and blanks.are_empty_rows_unshown(empty_cells, blank_values, is_wide=is_wide):
            has_unshown_products = True
            warn_input(
                f"{self.table.name}: {is_empty_row.sum():,} pairs of a respondent and a product have no answer at all. "
                "They are read as not shown, so their empty cells are missing."
            )
        is_shown = ~(is_empty_row & has_unshown_products)
        filled_columns = [
            frame[name].set(empty_cells[name].fill_null(False) & is_shown, value)
            for name, value in blank_values.items()
        ]
        return frame.with_columns(filled_columns), has_unshown_products

    def _get_reversal_bounds(
        self, frame: pl.DataFrame, scale_names: list[str], linguistic_scales: Mapping[str, LinguisticScale]
    ) -> dict[str, ValueRange]:
        """Return the (low, high) of each scale to reverse."""
        for name in set(self.options.reverse) - set(self.encoding.scales):
            require_name(name, scale_names, "scale", self.table.name)
        bounds = {}
        for name in scale_names:
            if saved_bounds := self.encoding.scales.get(name, ScaleEncoding()).reversal_bounds:
                bounds[name] = saved_bounds
            elif name not in self.options.reverse:
                continue
            elif self.options.limits:
                bounds[name] = self.options.limits
            elif name in linguistic_scales:
                bounds[name] = (min(linguistic_scales[name].values), max(linguistic_scales[name].values))
            else:
                low, high = bounds[name] = screening.estimate_bounds(frame, name, scale_names)
                warn_input(
                    t"{self.table.name}: {format_value(name)} is reversed as a scale from {low:g} to {high:g}. "
                    t"If it has other limits, pass {Argument('limits')}."
                )
        return bounds

    def _list_excluded_names(self, scale_names: set[str]) -> tuple[str, ...]:
        """Return the saved exclusions and this table's non-empty questions, apart from `scale_names`."""
        columns_by_name = self.layout.group_columns(self.table.frame)
        names = [name for name, columns in columns_by_name.items() if any(column.count() for column in columns)]
        return tuple(name for name in dict.fromkeys([*self.encoding.excluded_names, *names]) if name not in scale_names)


def _pool_columns(columns: list[pl.Series]) -> pl.Series:
    """Concatenate the first of the unparsed `columns` of one scale."""
    frames = [column.to_frame("cell") for column in columns[:_MAX_REFERENCE_SCALES]]
    return pl.concat(frames, how="vertical_relaxed").to_series()


def _has_graded_answers(cells: pl.Series) -> bool:
    """Return whether `cells` hold standard text answers, and more of them than "yes" and "no"."""
    return has_text_answers(cells) and cells.drop_nulls().n_unique() > 2 and not is_multi_select([cells])


def _format_cells(column: pl.Series) -> str:
    return format_list(column.drop_nulls().unique(maintain_order=True)) or "only empty cells"
