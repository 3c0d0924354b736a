"""Plots and product thumbnails as data URLs, for embedding in the page."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

lazy import matplotlib.style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from PIL import Image, ImageOps

from emocell.arrays import IntArray
from emocell.data.cases import Cases
from emocell.data.schema import resolve_name
from emocell.errors import Argument, InputError, format_count, format_list, format_value, warn_input

type FigureSize = tuple[float, float]

# Text is stored as text, so that the browser's fonts cover any script. The fixed salt makes element ids reproducible.
_RC_PARAMS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "emocell",
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
}
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_THUMBNAIL_SIZE = (560, 420)


def render_svg(draw: Callable[[Axes], object], size: FigureSize = (4.2, 3.7)) -> str:
    """Call `draw` on a figure of `size` inches in Matplotlib's default style, and return the SVG as a data URL."""
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(buffer, format="svg", dpi=170, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return _encode_data_url(buffer.getvalue(), "image/svg+xml")


@dataclass(frozen=True)
class ThumbnailLoader:
    """Loads the images whose paths are in `column`. Only files under `directory`, a resolved path, are read."""

    cases: Cases
    column: str
    directory: Path

    @classmethod
    def from_arguments(cls, cases: Cases, image: str, image_folder: Path) -> Self:
        column = resolve_name(image, [*cases.schema.columns, *cases.schema.id_columns], "image")
        if column in cases.schema.feature_column_names:
            raise InputError(
                t"image: {format_value(column)} was read as a feature, so products are compared by their file names. "
                t"Build the base with {Argument('labels', [column])}.",
                parameter="image",
            )
        return cls(cases, column, image_folder.expanduser().resolve())

    def load_thumbnails(self, rows: IntArray) -> list[str | None]:
        """Return a data URL, or None, for each of `rows`. One warning lists the paths that were rejected."""
        paths = [str(path or "").strip() for path in self.cases.decode_rows(rows, (self.column,)).to_series()]
        thumbnails = {path: self._load_thumbnail(path) for path in paths if path}
        if rejected_paths := [path for path, thumbnail in thumbnails.items() if thumbnail is None]:
            warn_input(
                f"The report omits {format_count(len(rejected_paths), 'image')}: {format_list(rejected_paths, 3)}. "
                f"Each must be a {', '.join(_IMAGE_FORMATS[:-1])} or {_IMAGE_FORMATS[-1]} file under "
                f"{self.directory}, after symbolic links are resolved."
            )
        return [thumbnails.get(path) for path in paths]

    def _resolve_image_path(self, path: str) -> Path | None:
        """Return the real path of `path` if it is a regular file under `directory`."""
        if path.replace("\\", "/").startswith("//"):  # Resolving a UNC path would open a network connection.
            return None
        real_path = (self.directory / path).resolve()
        return real_path if real_path.is_relative_to(self.directory) and real_path.is_file() else None

    def _load_thumbnail(self, path: str) -> str | None:
        """Re-encode the pixels as a JPEG, so that no metadata or other content of the file reaches the page."""
        try:
            real_path = self._resolve_image_path(path)
            if real_path is None:
                return None
            with Image.open(real_path, formats=_IMAGE_FORMATS) as source:
                source.thumbnail(_THUMBNAIL_SIZE)
                thumbnail = ImageOps.exif_transpose(source).convert("RGBA")
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            return None
        opaque_thumbnail = Image.new("RGB", thumbnail.size, "white")
        opaque_thumbnail.paste(thumbnail, mask=thumbnail)
        buffer = io.BytesIO()
        opaque_thumbnail.save(buffer, "JPEG", quality=88)
        return _encode_data_url(buffer.getvalue(), "image/jpeg")


def _encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
