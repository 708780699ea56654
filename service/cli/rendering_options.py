"""The rendering options that `track` and `batch` share."""

import argparse
from collections.abc import Sequence
from typing import Any, get_args

from pydantic import ValidationError

from tracker.errors import InvalidExportError
from tracker.exports.renderings import DatasetOptions, RenderOptions, VideoOptions
from tracker.exports.renderings.options import DEFAULT_PADDING, STYLES_BY_OPTION, BlurFill, BlurShape, Style
from tracker.plan import describe_first_error

_VIDEO_OPTIONS = ("padding", "shape", "fill", "aspect", "height", "audio")
_DATASET_OPTIONS = ("every", "masks")


def add_rendering_options(group: argparse._ActionsContainer) -> None:
    """Add the options that `parse_rendering_options` reads to `group`."""
    group.add_argument(
        "--padding",
        type=float,
        metavar="FRACTION",
        help=f"the margin on each side, in box sizes (default: {DEFAULT_PADDING}; less for a mask)",
    )
    group.add_argument(
        "--shape", choices=get_args(BlurShape), help="of a blur's regions (default: rectangle)"
    )
    group.add_argument("--fill", choices=get_args(BlurFill), help="of a blur's regions (default: blur)")
    group.add_argument("--aspect", metavar="W:H", help="a crop's aspect ratio, such as 9:16")
    group.add_argument("--height", type=int, metavar="PIXELS", help="scale a crop to this height")
    group.add_argument(
        "--audio",
        action=argparse.BooleanOptionalAction,
        help="keep the source's audio in a video (default: on)",
    )
    group.add_argument(
        "--every", type=int, metavar="N", help="put every Nth frame in a data set (default: 1)"
    )
    group.add_argument(
        "--masks", action="store_true", default=None, help="label a data set with masks. Needs the model"
    )


def parse_rendering_options(
    arguments: argparse.Namespace,
    styles: Sequence[str],
    dataset_formats: Sequence[str],
    targets: Sequence[int] | None = None,
) -> list[RenderOptions]:
    """Return the options of a video in each of `styles`, then of a data set in each of `dataset_formats`.

    Each option in `arguments` goes to the renderings that take it. `targets` is the videos' `target`.
    """
    video_values = _get_given_values(arguments, _VIDEO_OPTIONS)
    for name in video_values:
        if set(styles).isdisjoint(_get_styles(name)):
            expected = " or ".join(_get_styles(name))
            raise InvalidExportError(
                f"--{name} is for a video in the style {expected}, and none was requested."
            )
    dataset_values = _get_given_values(arguments, _DATASET_OPTIONS)
    if dataset_values and not dataset_formats:
        raise InvalidExportError(
            f"--{next(iter(dataset_values))} is for a data set. Request one with --dataset."
        )
    options: list[RenderOptions] = []
    try:
        for style in styles:
            values = {name: value for name, value in video_values.items() if style in _get_styles(name)}
            options.append(VideoOptions.model_validate({"style": style, "target": targets, **values}))
        for format_name in dataset_formats:
            options.append(DatasetOptions.model_validate({"format": format_name, **dataset_values}))
    except ValidationError as error:
        message = describe_first_error(error)
        names_field = message.startswith((*video_values, *dataset_values))
        raise InvalidExportError(f"--{message}" if names_field else message) from None
    return options


def _get_styles(option_name: str) -> Sequence[str]:
    return STYLES_BY_OPTION.get(option_name, get_args(Style))


def _get_given_values(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
