"""Which image files a report embeds."""

import io
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

import emocell as ec
from tests.cli.runner import run_cli
from tests.reporting.pages import extract_images

INTERNAL_SIZE = (8, 8)
EXTERNAL_SIZE = (9, 9)
REPORT_OPTIONS = "--example 0 --example 1 --example 2 --report style.html --image photo"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_catalog(image_paths):
    """With products 0 to 2 as examples, the other six are near misses, so the report has a card for all nine."""
    padded_paths = [*image_paths, *[None] * (9 - len(image_paths))]
    return pl.DataFrame({"id": range(9), "keys": list("aaabbbbbb"), "photo": padded_paths})


def read_thumbnails():
    return [Image.open(io.BytesIO(jpeg)) for jpeg in extract_images(Path("style.html").read_text("utf-8"), "jpeg")]


def write_report(image_paths, **options):
    base = ec.CaseBase(build_catalog(image_paths), labels="photo")
    ec.report(base, base.style(examples=[0, 1, 2]), "style.html", image="photo", **options)


@pytest.fixture
def image_directory(tmp_path):
    """A directory with one image, and links to files and directories inside and outside it."""
    directory = tmp_path / "photos"
    (directory / "nested").mkdir(parents=True)
    (tmp_path / "photos-private").mkdir()
    Image.new("RGB", INTERNAL_SIZE).save(directory / "internal.png")
    Image.new("RGB", EXTERNAL_SIZE).save(tmp_path / "photos-private/external.png")
    (directory / "internal-link.png").symlink_to("internal.png")
    (directory / "external-link.png").symlink_to("../photos-private/external.png")
    (directory / "external-directory").symlink_to("../photos-private", target_is_directory=True)
    (directory / "loop.png").symlink_to("loop.png")
    (tmp_path / "photos-link").symlink_to("photos", target_is_directory=True)
    return directory


@pytest.mark.filterwarnings("error::emocell.InputWarning")
@pytest.mark.parametrize("image_folder", ["photos", "photos-link"])
def test_images_under_image_folder_are_embedded(image_directory, image_folder):
    paths = ["internal.png", "nested/../internal.png", "internal-link.png", str(image_directory / "internal.png")]
    write_report(paths, image_folder=image_folder)
    assert [thumbnail.size for thumbnail in read_thumbnails()] == [INTERNAL_SIZE] * len(paths)


def test_images_outside_image_folder_are_omitted(image_directory):
    rejected_paths = [
        "../photos-private/external.png",
        "nested/../../photos-private/external.png",
        str(image_directory.parent / "photos-private/external.png"),
        "external-link.png",
        "external-directory/external.png",
        "loop.png",
        "null\0.png",
    ]
    with pytest.warns(ec.InputWarning, match="omits 7 images"):
        write_report(["internal.png", *rejected_paths], image_folder=image_directory)
    assert [thumbnail.size for thumbnail in read_thumbnails()] == [INTERNAL_SIZE]


def test_default_image_folder_is_the_working_directory(image_directory, monkeypatch):
    monkeypatch.chdir(image_directory)
    with pytest.warns(ec.InputWarning, match="omits 1 image"):
        write_report(["internal.png", "../photos-private/external.png"])
    assert [thumbnail.size for thumbnail in read_thumbnails()] == [INTERNAL_SIZE]


def test_command_embeds_images_only_from_the_catalog_directory(image_directory):
    build_catalog(["internal.png", "../photos-private/external.png"]).write_csv(image_directory / "catalog.csv")
    assert "omits 1 image" in run_cli(f"style photos/catalog.csv {REPORT_OPTIONS}").stderr
    assert [thumbnail.size for thumbnail in read_thumbnails()] == [INTERNAL_SIZE]


def test_image_folder_option_replaces_the_catalog_directory(image_directory):
    build_catalog(["internal.png", "../photos-private/external.png"]).write_csv("catalog.csv")
    assert "omits 1 image" in run_cli(f"style catalog.csv {REPORT_OPTIONS} --image-folder photos").stderr
    assert [thumbnail.size for thumbnail in read_thumbnails()] == [INTERNAL_SIZE]


def test_command_embeds_the_images_of_a_saved_base(image_directory):
    ec.CaseBase(build_catalog(["internal.png"] * 9), labels="photo").save(image_directory / "base.emocell")
    run_cli(f"style photos/base.emocell {REPORT_OPTIONS}")
    assert len(read_thumbnails()) == 9


def test_only_valid_raster_images_are_embedded_and_metadata_is_stripped():
    exif = Image.Exif()
    exif[0x010E] = "private note"  # ImageDescription
    Image.new("RGB", (2000, 1000), "red").save("large.jpg", exif=exif)
    Image.new("RGBA", (30, 30)).save("transparent.png")
    Path("text.png").write_text("private note")
    Path("truncated.jpg").write_bytes(Path("large.jpg").read_bytes()[:900])
    Path("drawing.svg").write_text("<svg/>")
    Path("directory").mkdir()
    rejected_paths = ["text.png", "truncated.jpg", "drawing.svg", "absent.png", "directory", "file:large.jpg"]
    with pytest.warns(ec.InputWarning, match="omits 6 images"):
        write_report(["large.jpg", "transparent.png", *rejected_paths])
    large, transparent = read_thumbnails()
    assert (large.size, transparent.size) == ((560, 280), (30, 30))
    assert transparent.getpixel((0, 0)) == (255, 255, 255)
    assert b"private" not in b"".join(extract_images(Path("style.html").read_text("utf-8"), "jpeg"))
