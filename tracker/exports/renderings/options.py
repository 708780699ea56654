"""The options of each kind of rendering. Importing this module loads no decoder."""

import hashlib
from fractions import Fraction
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tracker.errors import InvalidExportError

Style = Literal["boxes", "blur", "crop"]
BlurShape = Literal["rectangle", "ellipse", "mask"]
BlurFill = Literal["blur", "mosaic", "solid"]
DatasetFormat = Literal["yolo", "coco"]

# Approximately the limit of H.264's highest level, and what a worker's memory is sized for.
MAX_ENCODED_PIXELS = 8192 * 4320
MIN_CROP_SIDE = 48  # The minimum that Windows' H.264 decoder documents.
MAX_CROP_SIDE = 8192
DEFAULT_PADDING = 0.5
DEFAULT_MASK_PADDING = 0.1

STYLES_BY_OPTION = {
    "padding": ("blur", "crop"),
    "target": ("blur", "crop"),
    "shape": ("blur",),
    "fill": ("blur",),
    "aspect": ("crop",),
    "height": ("crop",),
}


class VideoOptions(BaseModel):
    """An MP4 of the job's range of frames."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    media_type: ClassVar[str] = "video/mp4"

    style: Style = Field(default="boxes", description="Draw the boxes, blur them, or follow one with a crop.")
    padding: float | None = Field(
        default=None,
        ge=0,
        le=4,
        description=f"Blur and crop: the margin on each side, in box sizes. By default {DEFAULT_PADDING}, "
        f"or {DEFAULT_MASK_PADDING} around a mask.",
    )
    target: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(
        default=None,
        description="Target indices, from 0. Blur: repeat it to select targets; by default all are covered. "
        "Crop: the one to follow, required if the job has several.",
    )
    shape: BlurShape = Field(
        default="rectangle", description="Blur: the outline of each region. `mask` needs the SAM 2.1 model."
    )
    fill: BlurFill = Field(default="blur", description="Blur: what replaces the pixels of each region.")
    aspect: str | None = Field(
        default=None,
        pattern=r"^[0-9]{1,4}(\.[0-9]{1,3})?:[0-9]{1,4}(\.[0-9]{1,3})?$",
        description="Crop: the aspect ratio as width:height, such as 9:16. Without `padding`, the window is "
        "the largest with that ratio.",
    )
    height: int | None = Field(
        default=None,
        ge=MIN_CROP_SIDE,
        le=MAX_CROP_SIDE,
        multiple_of=2,
        description="Crop: the output height in pixels. By default the window is not scaled.",
    )
    audio: bool = Field(default=True, description="Whether to keep the source's audio tracks.")

    @field_validator("target", mode="before")
    @classmethod
    def _wrap_single_target(cls, value: object) -> object:
        return (value,) if isinstance(value, int) else value

    @field_validator("target")
    @classmethod
    def _sort_targets(cls, targets: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if targets == ():
            raise InvalidExportError("`target` is empty. Give at least one index, or omit it.")
        return targets and tuple(sorted(set(targets)))

    @field_validator("aspect")
    @classmethod
    def _check_aspect(cls, aspect: str | None) -> str | None:
        if aspect:
            width, height = map(Fraction, aspect.split(":"))
            if not 0 < max(width, height) <= 10 * min(width, height):
                raise InvalidExportError(f"`aspect` must be from 1:10 to 10:1, not {aspect}.")
        return aspect

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        for name, styles in STYLES_BY_OPTION.items():
            if self.style not in styles and getattr(self, name) != VideoOptions.model_fields[name].default:
                raise InvalidExportError(
                    f"`{name}` applies only to {' and '.join(styles)}, not to the style {self.style}."
                )
        if self.style == "crop" and len(self.target or ()) > 1:
            raise InvalidExportError("A crop follows one target. Give `target` once.")
        if self.aspect_ratio and self.height:
            compute_output_size(self.aspect_ratio, self.height)
        return self

    @property
    def effective_padding(self) -> float:
        """`padding` or its default, to three decimals."""
        if self.padding is None:
            return DEFAULT_MASK_PADDING if self.shape == "mask" else DEFAULT_PADDING
        return abs(round(self.padding, 3))

    @property
    def requires_model(self) -> bool:
        """Whether rendering needs the SAM 2.1 model."""
        return self.shape == "mask"

    @property
    def crop_target(self) -> int:
        """The index of the target that a crop follows."""
        return self.target[0] if self.target else 0

    @property
    def aspect_ratio(self) -> float | None:
        """`aspect` as width divided by height."""
        return float(Fraction(*map(Fraction, self.aspect.split(":")))) if self.aspect else None

    @property
    def uses_largest_window(self) -> bool:
        """Whether a crop's window is the largest with the ratio `aspect`, instead of fitting the target."""
        return self.aspect is not None and self.padding is None

    @property
    def key(self) -> str:
        """An identifier that equivalent options share, safe in a file name. It is part of stored data."""
        parts: list[object] = [self.style]
        if self.style == "crop":
            parts.append(self.crop_target)
        if self.style != "boxes":
            parts.append("largest" if self.uses_largest_window else f"{self.effective_padding:g}")
        variant = self.model_dump(exclude={"style", "padding"}, exclude_defaults=True)
        if self.style == "crop":
            variant.pop("target", None)
        if self.aspect:
            variant["aspect"] = self.aspect_ratio
        if variant:
            parts.append(hashlib.sha256(repr(sorted(variant.items())).encode()).hexdigest()[:16])
        return "-".join(map(str, parts))

    @property
    def suffix(self) -> str:
        """The end of a download's file name. It counts targets from 1, as the page does."""
        names = {"boxes": "overlay", "blur": "blur", "crop": f"crop-target-{self.crop_target + 1}"}
        return f"-{names[self.style]}.mp4"


class DatasetOptions(BaseModel):
    """A zip of JPEGs and their labels, for training a model."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    media_type: ClassVar[str] = "application/zip"

    format: DatasetFormat
    every: int = Field(default=1, ge=1, le=1_000_000, description="Sample every Nth frame of the range.")
    masks: bool = Field(default=False, description="Label each object with a mask. Needs the SAM 2.1 model.")

    @property
    def requires_model(self) -> bool:
        """Whether rendering needs the SAM 2.1 model."""
        return self.masks

    @property
    def key(self) -> str:
        """An identifier that equivalent options share, safe in a file name. It is part of stored data."""
        return f"{self.format}-{self.every}" + ("-masks" if self.masks else "")

    @property
    def suffix(self) -> str:
        """The end of a download's file name."""
        return f"-{self.format}.zip"


RenderOptions = VideoOptions | DatasetOptions


def compute_output_size(aspect_ratio: float, height: int) -> tuple[int, int]:
    """Return the even size of a crop with `aspect_ratio` and `height`, or raise if it cannot be encoded."""
    width = 2 * round(height * aspect_ratio / 2)
    if not MIN_CROP_SIDE <= width <= MAX_CROP_SIDE or width * height > MAX_ENCODED_PIXELS:
        raise InvalidExportError(
            f"`height` gives a crop of {width} x {height}. Expected a width from {MIN_CROP_SIDE} to "
            f"{MAX_CROP_SIDE} and at most {MAX_ENCODED_PIXELS:,} pixels."
        )
    return width, height
