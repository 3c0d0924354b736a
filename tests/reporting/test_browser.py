"""Reports in headless Chromium, at desktop and mobile widths."""

import shutil

import pytest

import emocell as ec
from tests.plot.studies import SPECIAL_NAMES, simulate_tables_with_name

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on the PATH"),
    pytest.mark.filterwarnings("ignore::emocell.InputWarning"),
]


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS.split())


def load_page(browser, path):
    """Return the page's text, after asserting that it loads without errors, requests or horizontal overflow."""
    page = browser.new_page(offline=True)
    events = []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda payload: events.append(payload))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or events.append(request))
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)").count(False) == 0
        assert page.locator("#map img:visible").count() == 1
    assert events == []
    return page.inner_text("body")


def test_simulated_study_with_special_and_long_names(browser, tmp_path):
    name = "".join(SPECIAL_NAMES) + "W" * 40
    base = ec.CaseBase(*simulate_tables_with_name(name), labels=["brand"])
    for subject in (
        base.style(where={"brand": name}),
        base.estimate_effects(),
        base.extract_styles(f"{name}B", min_size=2),
    ):
        assert name in load_page(browser, ec.report(base, subject, tmp_path / "style.html"))


def test_social_robots(browser, tmp_path, data):
    base = ec.CaseBase(data / "robots/catalog.csv", data / "robots/ratings.csv", labels=["year", "country_of_origin"])
    for subject in (base.style(word="social"), base.estimate_effects()):
        assert "a mouth" in load_page(browser, ec.report(base, subject, tmp_path / "style.html"))


def test_nokia_phones(browser, tmp_path, data):
    base = ec.CaseBase(data / "phones/catalog.csv", labels=["brand", "year"])
    style = base.style(where={"brand": "Nokia"}, within="year")
    assert "os: symbian" in load_page(browser, ec.report(base, style, tmp_path / "style.html"))


def test_calm_and_pleasant_vibrations(browser, tmp_path, data):
    base = ec.CaseBase(data / "vibviz/catalog.csv", data / "vibviz/ratings.csv")
    calm = ec.EmotionalCell.from_moments({"pleasantness": 1.5, "arousal": -1.5}, 0.9, ranges=(-3, 3), name="calm")
    assert "soft: yes" in load_page(browser, ec.report(base, base.style(cell=calm), tmp_path / "style.html"))
