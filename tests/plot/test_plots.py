import io
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Annotation, Text

import emocell as ec
from emocell.casebase import get_state
from emocell.data.filters import format_level
from emocell.plot.products import get_product_names
from tests.plot.studies import SPECIAL_NAMES, build_rated_study, simulate_tables_with_name

PLOTS = {
    "emotion_map": lambda base, style, ax: ec.plot.emotion_map(base, style, ax=ax),
    "form_map": lambda base, style, ax: ec.plot.form_map(base, style, ax=ax),
    "critical_features": lambda base, style, ax: ec.plot.critical_features(style, ax=ax),
    "weights": lambda base, style, ax: ec.plot.weights(base, ax=ax),
    "level_points": lambda base, style, ax: ec.plot.level_points(base, ax=ax),
    "profile": lambda base, style, ax: ec.plot.profile(base, style.typical, ax=ax),
    "why_matched": lambda base, style, ax: ec.plot.why_matched(base.retrieve(style.average_case), ax=ax),
    "predicted": lambda base, style, ax: ec.plot.predicted(base.validate(), ax=ax),
    "scores": lambda base, style, ax: ec.plot.scores(base.estimate_effects(), ax=ax),
    "effect_map": lambda base, style, ax: ec.plot.effect_map(base.estimate_effects(), ax=ax),
    "style_map": lambda base, style, ax: ec.plot.style_map(base.extract_styles("brand"), ax=ax),
    "history": lambda base, style, ax: ec.plot.history(base.history(style, over="A"), ax=ax),
    "memberships": lambda base, style, ax: ec.plot.memberships(base.members(style), ax=ax),
}
SPECIAL_NAME = " ".join(SPECIAL_NAMES[1:5])


@pytest.fixture(scope="module")
def base():
    return build_rated_study(features=6)[0]


@pytest.fixture(scope="module")
def style(base):
    return base.style(where={"brand": "Planted"})


@pytest.fixture(scope="module")
def special_name_study():
    base = ec.CaseBase(*simulate_tables_with_name(SPECIAL_NAME), labels=["brand"])
    return base, base.style(where={"brand": SPECIAL_NAME})


def get_rendered_texts(ax):
    """Return the text elements of the SVG. Text that was parsed as a formula would be split into symbols."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return [element.text or "" for element in ElementTree.fromstring(buffer.getvalue()).findall(".//{*}text")]


def make_cell(valence, arousal, name=None):
    return ec.EmotionalCell.from_moments({"valence": valence, "arousal": arousal}, 0.6, ranges=(1, 9), name=name)


def test_all_public_plots_are_covered():
    assert sorted(PLOTS) == ec.plot.__all__


@pytest.mark.parametrize("plot_name", PLOTS)
def test_plot_renders_names_literally_and_preserves_rc_params(plot_name, special_name_study, ax):
    original_rc_params = matplotlib.rcParams.copy()
    assert PLOTS[plot_name](*special_name_study, ax) is ax
    assert any(SPECIAL_NAME in text for text in get_rendered_texts(ax)) or plot_name == "memberships"
    assert dict.items(matplotlib.rcParams) == dict.items(original_rc_params)


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_product_label_is_rendered_literally(name, ax):
    base = ec.CaseBase(*simulate_tables_with_name(name), labels=["brand"])
    ec.plot.emotion_map(base, label=[name], ax=ax)
    assert get_rendered_texts(ax).count(name) == 2  # The product and the scale.


def test_pyplot_is_imported_only_without_ax():
    script = """if True:
        import sys, emocell as ec
        base = ec.CaseBase(ec.datasets.simulate(features=4).catalog, labels=["brand"])
        ec.plot, ec.report
        assert "matplotlib" not in sys.modules
        from matplotlib.figure import Figure
        ec.plot.form_map(base, base.style(where={"brand": "Planted"}), ax=Figure().add_subplot())
        assert "matplotlib.pyplot" not in sys.modules
        assert ec.plot.weights(base).figure.number == 1
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("figure_size", "min_visible_count"), [((3, 3), 8), ((7, 5), 40), ((14, 9), 76)])
def test_labels_are_disjoint_and_inside_the_axes(figure_size, min_visible_count, base, ax):
    ec.plot.emotion_map(base, label=list(range(1, 79)), ax=ax)
    ax.figure.set_size_inches(figure_size)
    FigureCanvasAgg(ax.figure).draw()
    boxes = [Text.get_window_extent(text) for text in ax.texts if isinstance(text, Annotation) and text.get_visible()]
    assert len(boxes) >= min_visible_count
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max) for box in boxes)


def test_emotion_map_plots_mean_ratings(base, style, ax):
    negatives, positives, *_ = ec.plot.emotion_map(base, style, axes=["arousal", "valence"], ax=ax).collections
    study = ec.datasets.simulate(features=6)
    means = study.ratings.group_by("id").mean().join(study.catalog, "id").sort("id")
    for scatter, brand in ((negatives, "Other"), (positives, "Planted")):
        assert np.allclose(scatter.get_offsets(), means.filter(brand=brand)["arousal", "valence"])


def test_cell_contours_are_at_the_documented_memberships(ax):
    cell = make_cell(6, 3)
    ec.plot.emotion_map(cells=cell, ax=ax)
    contours = [collection for collection in ax.collections if not getattr(collection, "filled", True)]
    for contour, membership in zip(contours, (0.5, 0.95, 0.05), strict=True):
        assert cell.membership(contour.get_paths()[0].vertices) == pytest.approx(membership, abs=0.01)


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_emotion_map_labels_concepts_and_one_axis_cells(base, ax):
    pleasant = ec.EmotionalCell.from_moments({"valence": 7}, 0.6, ranges=(1, 9), name="pleasant")
    ec.plot.emotion_map(base, cells=[pleasant, make_cell(3, 7, "tense") | make_cell(3, 3, "sad")], ax=ax)
    assert {"pleasant", "tense or sad"} <= set(get_rendered_texts(ax))


def test_emotion_map_draws_only_the_centers_of_many_cells(ax):
    ec.plot.emotion_map(cells={f"w{index}": make_cell(2 + index % 7, 2 + index // 20) for index in range(140)}, ax=ax)
    assert len(ax.collections[-2].get_offsets()) == 140
    assert 20 < sum(text.startswith("w") for text in get_rendered_texts(ax)) <= 50


def test_cell_with_different_ranges_warns(base, ax):
    with pytest.warns(ec.InputWarning, match="scales seem to differ"):
        ec.plot.emotion_map(base, cells=make_cell(5, 5).rescaled((-3, 3)), ax=ax)


def test_each_style_region_contains_only_its_products(base, ax):
    ec.plot.emotion_map(base, [base.style(word="valence"), base.style(word="low valence")], ax=ax)
    regions = [collection.get_paths()[0] for collection in ax.collections if getattr(collection, "filled", False)]
    style_points = [scatter.get_offsets() for scatter in ax.collections[1:3]]
    coverage = [[region.contains_points(points).mean() for points in style_points] for region in regions]
    assert coverage == [[1, 0], [0, 1]]


def test_many_products_are_drawn_as_density_images(ax):
    base, style = build_rated_study(150_000, features=4, rated=100)
    ec.plot.emotion_map(base, style, estimate=True, ax=ax)
    assert len(ax.images) == 2
    assert sum(len(scatter.get_offsets()) for scatter in ax.collections) == 3


def test_form_map_y_axis_is_the_variation_unrelated_to_the_style(ax):
    rng = np.random.default_rng(0)
    in_style, is_large = rng.random((2, 300)) < 0.5
    sizes = {name: 10 * is_large + rng.normal(size=300) for name in ("height", "width")}
    catalog = pl.DataFrame({"in_style": in_style, "keys": in_style ^ (rng.random(300) < 0.1), **sizes})
    base = ec.CaseBase(catalog, labels=["in_style"])
    negatives, positives, *_ = ec.plot.form_map(base, base.style(where={"in_style": True}), ax=ax).collections
    assert np.median(negatives.get_offsets().data[:, 0]) < 0 < np.median(positives.get_offsets().data[:, 0])
    assert ((positives.get_offsets()[:, 1] > 0) == is_large[in_style]).mean() > 0.95
    [top_label] = [text for text in get_rendered_texts(ax) if text.startswith("↑")]
    assert "high height" in top_label
    assert "high width" in top_label


def test_form_map_omits_products_outside_the_comparison(base, ax):
    ec.plot.form_map(base, base.style(examples=[5, 6, 7], against=[1, 2]), label=[6, 9], ax=ax)
    assert [len(scatter.get_offsets()) for scatter in ax.collections] == [2, 3, 1]
    assert "No. 6" in get_rendered_texts(ax)


def test_critical_feature_bars_are_the_proportions(style, ax):
    actual = [bar.get_width() for bar in ec.plot.critical_features(style, ax=ax).patches]
    features = style.features
    assert actual == [feature.in_style for feature in features] + [feature.elsewhere for feature in features]


def test_why_matched_bars_sum_to_the_similarity(base, ax):
    matches = base.retrieve([{"A": "A1"}, {name: f"{name}4" for name in base.features}], k=3)
    _, contributions = ec.plot.why_matched(matches, 3, design=1, ax=ax).containers
    assert sum(contributions.datavalues) == pytest.approx(matches.similarity[1, 2])


def test_style_that_the_axes_do_not_separate_has_no_region(base, ax):
    styles = [base.style(examples=list(range(start, 79, 2))) for start in (1, 2)]
    ec.plot.emotion_map(base, styles, ax=ax)
    assert not any(getattr(collection, "filled", False) for collection in ax.collections)


def test_profile_scales_each_row_to_its_own_range(ax):
    catalog = pl.DataFrame({"id": range(5), "a": list("xxyyy")})
    ratings = catalog.select("id", warm=pl.col("id") - 2.0, sales=100.0 * (4 - pl.col("id")))
    ec.plot.profile(ec.CaseBase(catalog, ratings), 1, ax=ax)
    assert ax.lines[0].get_xdata() == pytest.approx([0.25, 0.75])
    assert [text.get_text() for text in ax.texts] == ["−2", "2", "0", "400"]


def test_scores_are_drawn_at_their_intervals(base, ax):
    effects = base.estimate_effects("arousal")
    segments = ec.plot.scores(effects, ax=ax).collections[0].get_segments()
    np.testing.assert_allclose(np.array(segments)[..., 0], effects.to_polars()["ci_low", "ci_high"])


def test_effect_map_labels_only_drivers(base, ax):
    effects = base.estimate_effects()
    rows = [label.get_text() for label in ec.plot.effect_map(effects, ax=ax).get_yticklabels()]
    actual = {(text.get_position()[0], rows[text.get_position()[1]]): float(text.get_text()) for text in ax.texts}
    assert actual == {
        (column, scores.feature.name): round(scores.partial_correlation, 2)
        for column, scale in enumerate(effects.scales.values())
        for scores in scale.drivers
    }


def test_style_map_puts_similar_styles_together(ax):
    catalog = ec.datasets.simulate(400, features=6, share=0.5).catalog
    base = ec.CaseBase(catalog.with_columns(pl.col("brand") + (pl.col("id") % 2).cast(str)), labels="brand")
    points = {text.get_text(): text.xy for text in ec.plot.style_map(base.extract_styles("brand"), ax=ax).texts}
    distances = {name: np.linalg.norm(np.subtract(point, points["Planted0"])) for name, point in points.items()}
    assert 2 * distances["Planted1"] < min(distances["Other0"], distances["Other1"])


def test_history_names_each_trend(ax):
    years = np.arange(400) % 4
    is_own = np.arange(400) < 200
    catalog = pl.DataFrame({"own": is_own, "year": years, "new": is_own & (years > 1), "constant": is_own})
    catalog = catalog.with_columns(constant=pl.col("constant") & (pl.int_range(400) % 5 > 0))
    base = ec.CaseBase(catalog, labels=["own", "year"], group=())
    ec.plot.history(base.history(base.style(where={"own": True}), over="year"), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["held overall", "rose 100 points"]


def test_profile_marks_an_unrated_product_as_estimated(ax):
    base, _ = build_rated_study(features=4, rated=60)
    ec.plot.profile(base, [1, 78], ax=ax)
    assert {"No. 1", "No. 78 (estimated)"} <= set(get_rendered_texts(ax))


def test_display_names_of_levels_and_products():
    catalog = pl.DataFrame({"model": ["N73", "E61", None], "mouth": [0, 1, 1], "size": [-1.23456, 0.5, 9.0]})
    cases = get_state(ec.CaseBase(catalog, features=["mouth", "size"])).cases
    mouth, size = cases.schema.features
    assert [format_level(mouth, level) for level in (0, 1)] == ["no", "yes"]
    levels = [-1.23456, ec.between(-1.23456, 0.5), ec.between(0.5, 9)]
    assert [format_level(size, level) for level in levels] == ["−1.23", "up to 0.5", "0.5 or more"]
    assert get_product_names(cases, np.arange(3)) == ["N73", "E61", "No. 2"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda base, ax: ec.plot.emotion_map(ax=ax), "needs a base"),
        (lambda base, ax: ec.plot.emotion_map(base, "valence", ax=ax), "style must be a Style"),
        (lambda base, ax: ec.plot.emotion_map(base, axes=["valence"], ax=ax), "two different scales"),
        (lambda base, ax: ec.plot.emotion_map(base, axes=["valnce", "arousal"], ax=ax), 'mean "valence"'),
        (lambda base, ax: ec.plot.emotion_map(base, cells=["calm"], ax=ax), "cells must be"),
        (
            lambda base, ax: ec.plot.emotion_map(base, cells=make_cell(5, 5).rescaled(rename={"arousal": "a"}), ax=ax),
            "A cell is over",
        ),
        (lambda base, ax: ec.plot.emotion_map(ec.CaseBase(ec.datasets.simulate().catalog), ax=ax), "form_map"),
        (lambda base, ax: ec.plot.critical_features(base, ax=ax), "style must be a Style"),
        (lambda base, ax: ec.plot.why_matched(base.retrieve({"A": "A1"}, 2), 3, ax=ax), "no rank 3"),
        (lambda base, ax: ec.plot.profile(base, 999, ax=ax), "999"),
    ],
)
def test_invalid_arguments_raise(draw, message, base, ax):
    with pytest.raises(ec.InputError, match=message):
        draw(base, ax)
