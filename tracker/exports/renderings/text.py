"""Text rendering for any script, with OpenCV's built-in font and the Noto fonts."""

import unicodedata
from functools import cache, lru_cache
from importlib.resources import files
from importlib.util import find_spec

import cv2
import numpy as np

from tracker.image import Pixels

_FONT_WEIGHT = 600
_BUILT_IN_FONT = "sans"
_FONT_PACKAGES = ("manimgx_fonts", "manimgx_fonts_cjk")  # The second is installed by the `cjk` extra.
_UNASSIGNED_CODE_POINT = "\u0378"


def render_text(text: str, font_size: int) -> Pixels:
    """Return the glyph coverage of one line of `text`, from 0 to 255, with a margin and an even shape.

    `font_size` is in pixels. A character that no installed font has is written as its code point.
    """
    runs: list[tuple[str, str]] = []
    for character in unicodedata.normalize("NFC", text):
        previous_font = runs[-1][0] if runs else _BUILT_IN_FONT
        # Spaces and joiners stay in the previous run, so that right-to-left words keep their order.
        font = previous_font if _is_invisible(character) else _find_font(character)
        characters = character if font else f"[U+{ord(character):04X}]"
        font = font or _BUILT_IN_FONT
        if runs and font == previous_font:
            characters = runs.pop()[1] + characters
        runs.append((font, characters))
    margin = font_size // 3
    line = np.hstack([_render_run(characters, font, font_size) for font, characters in runs])
    return np.pad(line, ((0, 0), (margin, margin + line.shape[1] % 2)))


def _render_run(text: str, font: str, font_size: int) -> Pixels:
    face = _load_font_face(font)
    left, _, width, _ = cv2.getTextSize((0, 0), text, (0, 0), face, font_size, _FONT_WEIGHT)
    coverage = np.zeros((2 * round(font_size * 0.75), max(width, 1)), np.uint8)
    cv2.putText(coverage, text, (-left, round(font_size * 1.1)), [255], face, font_size, _FONT_WEIGHT)
    return coverage


def _is_invisible(character: str) -> bool:
    is_space_or_joiner = unicodedata.category(character) in ("Zs", "Cf")
    return is_space_or_joiner or "VARIATION SELECTOR" in unicodedata.name(character, "")


@lru_cache(4096)
def _find_font(character: str) -> str | None:
    """Return the first font that has `character`. OpenCV draws every missing glyph as a question mark."""
    for font in _list_fonts():
        missing_glyph = _render_run(_UNASSIGNED_CODE_POINT, font, 16)
        if character == "?" or not np.array_equal(_render_run(character, font, 16), missing_glyph):
            return font
    return None


@cache
def _list_fonts() -> list[str]:
    """List the installed upright fonts, with the large CJK font last so that it is loaded only if needed."""
    fonts = [_BUILT_IN_FONT]
    for package in filter(find_spec, _FONT_PACKAGES):
        paths = [path for path in files(package).iterdir() if path.name.endswith((".ttf", ".ttc"))]
        fonts += sorted((str(path) for path in paths if "Italic" not in path.name), reverse=True)
    return fonts


@cache
def _load_font_face(font: str) -> cv2.FontFace:
    return cv2.FontFace(font)
