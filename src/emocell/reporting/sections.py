"""The template data of the descriptive sections: headline, critical features, product cards and map."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from emocell.arrays import IntArray
from emocell.casebase import CaseBase, get_state
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.data.colors import normalize_color
from emocell.data.filters import Filter, between, exclude, format_filter
from emocell.display import format_cell
from emocell.errors import format_count, format_list
from emocell.plot.axes import truncate_text
from emocell.plot.emotion_map import emotion_map, get_defining_scales
from emocell.plot.form_map import draw_form_map
from emocell.plot.names import DisplayNames
from emocell.plot.products import find_name_column, get_emotion_coordinates, get_product_names
from emocell.reporting.figures import FigureSize, ThumbnailLoader, render_svg
from emocell.reporting.phrases import describe_level, join_words, merge_predicates
from emocell.style.critical_features import MIN_GAP, StyleFeature, match_level
from emocell.style.members import Members
from emocell.style.selection import is_negative, is_positive
from emocell.style.style import Style, has_enough_cases
from emocell.validation import as_list

type MapKind = Literal["rated", "estimated", "form"]

_MAX_HEADLINE_FEATURES = 4
_MIN_FEATURE_ROWS = 4
_MAX_ALTERNATIVE_LEVELS = 4
_MAX_CARDS_PER_SECTION = 6
_MAX_CARD_FEATURES = 5
_MAX_CARD_LABELS = 3
_MAX_CARD_RATINGS = 3
_MAX_SWATCHES = 6
_MAX_CARD_CANDIDATES = 2000  # The top ranks that are searched for products of distinct groups.


@dataclass(frozen=True)
class Headline:
    """The opening sentence is `prefix` followed by `predicates`. `strata` names the columns of `within`."""

    title: str
    prefix: str
    predicates: list[str]
    notes: list[str]
    strata: str


@dataclass(frozen=True)
class FeatureRow:
    feature: StyleFeature
    name: str
    level: str
    alternative_levels: list[str]
    stability: float
    swatches: list[str]  # For a range of colours, some of the style's colours in it, each as "#rrggbb".


class CardLevel(NamedTuple):
    """A product's level of a critical feature. `is_match` is true if it is one of the style's levels."""

    feature: str
    level: str
    is_match: bool


@dataclass(frozen=True, kw_only=True)
class ProductCard:
    name: str
    labels: list[str]
    mean_ratings: list[tuple[str, float]]  # On the scales that define the style.
    membership: float
    levels: list[CardLevel]
    swatches: list[str]  # The product's colours, each as "#rrggbb".
    image_url: str | None
    row: int


@dataclass(frozen=True)
class ProductCards:
    typical: list[ProductCard]
    near_misses: list[ProductCard]

    @property
    def has_images(self) -> bool:
        return any(card.image_url for card in self.typical + self.near_misses)


@dataclass(frozen=True)
class MapSection:
    kind: MapKind
    desktop_url: str
    mobile_url: str


def build_headline(style: Style, has_negatives: bool, names: DisplayNames) -> Headline:
    """Summarise `style` in a sentence. `has_negatives` is false if every compared product is an example."""
    name = _format_style_name(style, names)
    title = _find_proper_name(style, names) or name
    subject = _format_subject(style, title, name)
    predicates = describe_style(style, names)
    if predicates and style.rule == "average":
        prefix = f"{subject[0].upper()}{subject[1:]} typically"
    elif predicates:
        prefix = f"{subject[0].upper()}{subject[1:]} more often"
    elif has_negatives:
        prefix = f"No single feature sets {subject} apart beyond chance"
    else:
        prefix = f"No single feature marks {subject}"

    strata = join_words([names.format_column(column) for column in as_list(style.spec.within)])
    notes = _format_comparison_notes(style, "" if title == name else f" ({name})", strata, has_negatives, names)
    if not predicates and not has_enough_cases(style):
        notes.append("There are too few products to tell.")
    return Headline(title, prefix, predicates, notes, strata)


def describe_style(style: Style, names: DisplayNames, max_count: int = _MAX_HEADLINE_FEATURES) -> list[str]:
    """Return the predicates of the strongest critical features that repeat no other."""
    features = _get_nonredundant_features(style)[:max_count]
    return merge_predicates([describe_level(names, feature.bins.feature, feature.level) for feature in features])


def _format_style_name(style: Style, names: DisplayNames) -> str:
    if style.spec.where is not None:
        return _format_conditions(style.spec.where, names)
    return names.substitute(style.name, [word.removeprefix("low ") for word in style.cutoffs])


def _format_conditions(where: Filter, names: DisplayNames) -> str:
    return format_filter(
        {
            names.format_column(column): [names.format_value(column, value) for value in as_list(values)]
            for column, values in where.items()
        }
    )


def _find_proper_name(style: Style, names: DisplayNames) -> str | None:
    """Return a filter's only value if it is a proper name, such as "Nokia"."""
    conditions = [(column, value) for column, values in (style.spec.where or {}).items() for value in values]
    if len(conditions) != 1 or isinstance(conditions[0][1], between | exclude):
        return None
    text = names.format_value(*conditions[0])
    return text if text[:1].isupper() and text.lower() not in ("yes", "no", "true", "false") else None


def _format_subject(style: Style, title: str, name: str) -> str:
    spec = style.spec
    if spec.word is not None or spec.cell is not None:
        return f"products rated “{name}”"
    if spec.where is not None:
        return f"products with {name}" if title == name else f"{title} products"
    return "products like this one" if style.size == 1 else f"these {format_count(style.size, 'product')}"


def _format_comparison_notes(
    style: Style, definition: str, strata: str, has_negatives: bool, names: DisplayNames
) -> list[str]:
    """Describe which products were compared with which."""
    against = style.spec.against
    if has_negatives:
        verb = "is" if style.size == 1 else "are"
        notes = [f"{format_count(style.size, 'product')} of {style.compared:,} {verb} in the style{definition}."]
    else:
        notes = [
            f"All {format_count(style.compared, 'product')} are examples, so there is nothing to compare them with."
        ]
    if strata:
        notes.append(f"Each is compared with others of the same {strata}.")
    if against is not None and has_negatives:
        negatives = _format_conditions(against, names) if isinstance(against, Mapping) else format_list(against)
        notes.append(f"They are compared with {negatives}.")
    for word, cutoff in style.cutoffs.items():
        name = names.substitute(word, [word.removeprefix("low ")])
        notes.append(f"“{name}” starts at a mean rating of {format_cell(cutoff)}.")
    return notes


def _get_nonredundant_features(style: Style) -> list[StyleFeature]:
    return [feature for feature in style.features if feature.repeats is None]


def build_feature_rows(base: CaseBase, style: Style, names: DisplayNames) -> list[FeatureRow]:
    """List each critical feature, followed by those that repeat it. A short list is padded with the largest gaps."""
    features = list(style.features)
    if style.rule == "contrast" or not features:
        candidates = style.candidates[:_MIN_FEATURE_ROWS]
        features += [candidate for candidate in candidates if not candidate.critical and candidate.gap >= MIN_GAP]
    first_indices: dict[str | None, int] = {}
    for index, feature in enumerate(features):
        if feature.repeats is None:
            first_indices.setdefault(feature.feature, index)
    order = sorted(range(len(features)), key=lambda index: first_indices.get(features[index].repeats, index))

    selection_frequencies = base.stability(style).shares
    return [
        FeatureRow(
            feature,
            names.format_feature(feature.bins.feature),
            names.format_level(feature.bins.feature, feature.level),
            [names.format_level(feature.bins.feature, level) for level in feature.also[:_MAX_ALTERNATIVE_LEVELS]],
            selection_frequencies[feature.bins.feature.name],
            _select_range_swatches(get_state(base).cases, style, feature),
        )
        for feature in (features[index] for index in order)
    ]


def _select_range_swatches(cases: Cases, style: Style, style_feature: StyleFeature) -> list[str]:
    """Return evenly spaced colours of the style's products in the range `style_feature`, if it is one of colours."""
    feature = style_feature.bins.feature
    if style.schema.columns[feature.column].kind != "color":
        return []
    examples = cases.take(np.flatnonzero(is_positive(style.spec.compute_degrees(cases)))).recode(style.schema)
    examples = examples.take(np.flatnonzero(match_level(style_feature, examples)))
    order = np.argsort(examples.get_values(feature), kind="stable")
    rows = [chunk[len(chunk) // 2] for chunk in np.array_split(order, _MAX_SWATCHES) if len(chunk)]
    levels = examples.schema.columns[feature.column].levels
    return _format_swatches(levels[code - 1] for code in examples.arrays[feature.column][rows])


def _format_swatches(colors: Iterable[object]) -> list[str]:
    """Normalise `colors` and drop missing ones. The results hold only hexadecimal digits, so they are safe in CSS."""
    return list(filter(None, map(normalize_color, colors)))


def build_product_cards(
    members: Members, names: DisplayNames, thumbnail_loader: ThumbnailLoader | None
) -> ProductCards:
    """Describe the most typical products and the near misses."""
    cases = members.cases
    typical_ranks, near_miss_ranks = _select_card_ranks(members)
    ranks = np.concatenate([typical_ranks, near_miss_ranks])
    rows = members.rows[ranks]
    product_names = get_product_names(cases, rows)
    labels = _format_card_labels(cases, rows, names, thumbnail_loader.column if thumbnail_loader else None)
    mean_ratings = _get_card_ratings(members, rows)
    color_columns = tuple(name for name, column in cases.schema.columns.items() if column.kind == "color")
    colors = cases.decode_rows(rows, color_columns).get_columns()
    levels = _get_card_levels(members, rows, names)
    image_urls = thumbnail_loader.load_thumbnails(rows) if thumbnail_loader else [None] * len(rows)
    cards = [
        ProductCard(
            name=product_names[index],
            labels=labels[index],
            mean_ratings=mean_ratings[index],
            membership=float(members.membership[rank]),
            levels=levels[index],
            swatches=_format_swatches(column[index] for column in colors),
            image_url=image_urls[index],
            row=int(rows[index]),
        )
        for index, rank in enumerate(ranks)
    ]
    return ProductCards(cards[: len(typical_ranks)], cards[len(typical_ranks) :])


def _select_card_ranks(members: Members) -> tuple[IntArray, IntArray]:
    """Return the ranks of the most typical products and of the near misses.

    Near misses are the top negatives that score no higher than any typical product or, if there is no negative, the
    top examples with a membership below 0.5.
    """
    positive_mask = is_positive(members.degree)
    near_miss_mask = is_negative(members.degree)
    if not near_miss_mask.any():
        near_miss_mask = positive_mask & is_negative(members.membership)
    typical_ranks = _take_first_per_group(
        members, np.flatnonzero(positive_mask & ~near_miss_mask)[:_MAX_CARD_CANDIDATES]
    )
    near_miss_mask &= members.membership <= members.membership[typical_ranks].min(initial=1)
    return typical_ranks, _take_first_per_group(members, np.flatnonzero(near_miss_mask)[:_MAX_CARD_CANDIDATES])


def _take_first_per_group(members: Members, ranks: IntArray) -> IntArray:
    """Return the first `_MAX_CARDS_PER_SECTION` of `ranks` that are in distinct groups."""
    group_column = members.style.group
    if group_column is not None and group_column in members.cases.schema.columns:
        groups = members.cases.decode_rows(members.rows[ranks], (group_column,)).to_series().to_list()
    else:
        groups = [None] * len(ranks)
    first_ranks: dict[object, int] = {}
    for rank, group in zip(ranks.tolist(), groups, strict=True):
        first_ranks.setdefault((rank,) if group is None else group, rank)
    return np.array(list(first_ranks.values())[:_MAX_CARDS_PER_SECTION], int)


def _format_card_labels(cases: Cases, rows: IntArray, names: DisplayNames, image_column: str | None) -> list[list[str]]:
    """Format each row's first few labels, and its id if the card shows a name in place of it."""
    schema = cases.schema
    name_column = find_name_column(cases)
    excluded_columns = (name_column, image_column, *(cases.ratings.axes if cases.ratings else ()))
    columns = [
        name
        for name in schema.displayed_labels
        if name not in excluded_columns and not schema.columns[name].is_unstructured
    ]
    columns = columns[:_MAX_CARD_LABELS]
    if name_column and not schema.has_serial_ids:
        columns += schema.id_columns
    if not columns:
        return [[] for _ in rows]

    def format_label(column: str, value: object) -> str:
        text = names.format_value(column, value)
        return truncate_text(text if isinstance(value, str) else f"{names.format_column(column)} {text}")

    return [
        [format_label(column, value) for column, value in record.items() if value is not None]
        for record in cases.decode_rows(rows, tuple(columns)).rows(named=True)
    ]


def _get_card_ratings(members: Members, rows: IntArray) -> list[list[tuple[str, float]]]:
    ratings = members.cases.ratings
    if ratings is None:
        return [[] for _ in rows]
    scales = get_defining_scales(members.style, ratings.axes)[:_MAX_CARD_RATINGS]
    means_by_scale = {scale: ratings.get_case_means(scale, len(members)) for scale in scales}
    return [
        [(scale, means[row]) for scale, means in means_by_scale.items() if not np.isnan(means[row])] for row in rows
    ]


def _get_card_levels(members: Members, rows: IntArray, names: DisplayNames) -> list[list[CardLevel]]:
    encoded = members.cases.take(rows).recode(members.style.schema)
    levels_by_row: list[list[CardLevel]] = [[] for _ in rows]
    for style_feature in _get_nonredundant_features(members.style)[:_MAX_CARD_FEATURES]:
        feature = style_feature.bins.feature
        values = encoded.to_matrix([feature])[:, 0]
        for card_levels, value, has_level in zip(
            levels_by_row, values, match_level(style_feature, encoded), strict=True
        ):
            level = None if np.isnan(value) else encoded.schema.decode_level(feature, value)
            text = "not known" if level is None else names.format_level(feature, level)
            is_match = bool(has_level) or level in style_feature.also
            card_levels.append(CardLevel(names.format_feature(feature), text, is_match))
    return levels_by_row


def build_map_section(
    base: CaseBase, members: Members, cards: ProductCards, names: DisplayNames, title: str
) -> MapSection:
    """Render the map at two sizes, with the first few products of `cards` labelled and the style named `title`."""
    state = get_state(base)
    kind = _select_map_kind(state, members)
    scales = state.fit.points.axes if state.fit.points else ()
    legend = {truncate_text(members.style.name): truncate_text(title)}

    def render_map(size: FigureSize, typical_count: int, near_miss_count: int) -> str:
        labeled_cards = cards.typical[:typical_count] + cards.near_misses[:near_miss_count]
        ids = members.cases.get_ids(np.array([card.row for card in labeled_cards], np.intp)).tolist()
        if kind == "form":
            return render_svg(lambda ax: names.rename_axes(draw_form_map(members, ids, ax, names), (), legend), size)
        draw = partial(emotion_map, base, members.style, label=ids)
        return render_svg(lambda ax: names.rename_axes(draw(ax=ax), scales, legend), size)

    return MapSection(kind, desktop_url=render_map((8.6, 5.4), 6, 3), mobile_url=render_map((3.9, 4.6), 3, 1))


def _select_map_kind(state: State, members: Members) -> MapKind:
    """Use the emotion map if any product in the style has coordinates on two scales, and otherwise the form map."""
    if state.cases.ratings is None:
        model = state.fit.points
        return "estimated" if model is not None and len(model.axes) > 1 else "form"
    coordinates = get_emotion_coordinates(state)
    has_two_scales = np.zeros(len(members), bool)
    has_two_scales[coordinates.rows] = (~np.isnan(coordinates.values)).sum(axis=1) > 1
    return "rated" if has_two_scales[members.rows[is_positive(members.degree)]].any() else "form"
