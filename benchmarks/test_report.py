"""Reports and maps of 1M products. A report may take at most five times as long as one on 200 products."""

import pickle

import pytest
from matplotlib.figure import Figure

import emocell as ec
from emocell.casebase import get_state

MILLION = 1_000_000


def make_report_writer(path, product_count, rated_count):
    """Return a function that writes a report. It unpickles the base and style, so that no cache survives a run."""
    rater_count = 20 if (rated_count or 0) <= 1000 else 2
    study = ec.datasets.simulate(product_count, rated=rated_count or 1, raters=rater_count)
    base = ec.CaseBase(study.catalog, study.ratings if rated_count else None, labels=["brand"])
    pickled_arguments = pickle.dumps((base, base.style(where={"brand": "Planted"})))
    return lambda: ec.report(*pickle.loads(pickled_arguments), path)


@pytest.mark.parametrize("rated_count", [None, 1000, MILLION], ids=["none", "1,000", "all"])
def test_report_on_a_million_products(comparison, tmp_path, request, rated_count):
    large_report = comparison.measure(
        f"A report on 1M products, {request.node.callspec.id} of them rated",
        make_report_writer(tmp_path / "large.html", MILLION, rated_count),
    )
    small_report = comparison.measure_baseline(
        "the report on 200 products", make_report_writer(tmp_path / "small.html", 200, rated_count), target=1 / 5
    )
    for path in (large_report, small_report):
        assert all(f"“{level}”" in path.read_text() for level in ("B3", "M3"))
    assert large_report.stat().st_size < 1_000_000


def test_emotion_map_of_a_million_products(comparison, tmp_path):
    study = ec.datasets.simulate(MILLION)
    base = ec.CaseBase(study.catalog, study.ratings, labels=["brand"])
    style = base.style(where={"brand": "Planted"})

    def render_png(draw):
        figure = Figure(layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(tmp_path / "map.png")
        return figure.axes[0]

    def draw_scatter(ax):
        ax.scatter(*base.points.predict(get_state(base).cases.encoded).T, s=2, linewidths=0)

    actual = comparison.measure(
        "An emotion map of 1M products",
        lambda: render_png(lambda ax: ec.plot.emotion_map(base, style, estimate=True, ax=ax)),
        approximation="drawn as a density image",
    )
    expected = comparison.measure_baseline("Matplotlib's scatter", lambda: render_png(draw_scatter))
    assert actual.get_xlim() == pytest.approx(expected.get_xlim(), abs=0.3)
