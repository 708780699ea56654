"""The blur rendering, which makes each selected target unrecognisable on every frame."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from tracker.errors import InvalidExportError
from tracker.exports.renderings.blur_fills import fill_frame, fill_outline
from tracker.exports.renderings.blur_regions import UNBOUNDED_REGION, compute_blur_regions
from tracker.exports.renderings.blur_shapes import DilatedMask, Ellipse, Outline, Rectangle
from tracker.exports.renderings.blur_smoothing import smooth_regions
from tracker.exports.renderings.masks import MaskFinder
from tracker.exports.renderings.mp4 import FINAL_ENCODING, OutputFormat, Planes, get_canvas_size, write_mp4
from tracker.exports.renderings.options import VideoOptions
from tracker.exports.renderings.progress import (
    RenderProgress,
    RowsByFrame,
    RowSource,
    SpanCollector,
)
from tracker.identity import IdentityTimeline
from tracker.image import PlanarImage
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.summary import Span, find_overlap_spans, is_in_spans
from tracker.video.cursor import DecodedFrame
from tracker.video.reader import VideoReader

# Between a mask's bounding box and the row's box. Below it, the mask may omit part of the target.
_MIN_MASK_IOU = 0.5


def write_blur(
    video: VideoReader, rows: RowSource, plan: Plan, options: VideoOptions, path: Path
) -> Generator[RenderProgress]:
    """Write `video` to `path` with the targets covered. Raise on a frame where one of them has no row."""
    blurrer = _FrameBlurrer(video, rows, plan, options)
    output_format = OutputFormat(
        get_canvas_size(video), video.info.pixel_aspect, FINAL_ENCODING, options.audio
    )
    progress = RenderProgress()
    for progress in write_mp4(video, plan, blurrer.blur_frame, output_format, path):
        yield progress
    yield progress._replace(
        frames_fully_blurred=blurrer.fully_blurred_count,
        fully_blurred_spans=blurrer.fully_blurred.spans,
        unblurred_spans=blurrer.unblurred.spans,
    )


def mark_uncertain_rows(rows: RowSource, overlap_spans: Sequence[Sequence[Span]]) -> RowSource:
    """Return `rows` with the state `occluded` wherever a confident box may be on another object.

    Those are the rows in their target's `overlap_spans`, and those on which the two tracking passes disagree.
    """

    def read_rows() -> Iterator[Row]:
        remaining_spans = [deque(spans) for spans in overlap_spans]
        for row in rows():
            is_uncertain = is_in_spans(row.frame, remaining_spans[row.target]) or row.passes_disagree
            yield row._replace(state=State.OCCLUDED) if is_uncertain and row.state is State.TRACKED else row

    return read_rows


class _FrameBlurrer:
    """Covers the targets on consecutive frames, and records what it covered entirely or not at all."""

    def __init__(self, video: VideoReader, rows: RowSource, plan: Plan, options: VideoOptions) -> None:
        self.fully_blurred_count = 0
        self.fully_blurred = SpanCollector()
        self.unblurred = SpanCollector()
        self._video = video
        self._options = options
        self._mask_finder = MaskFinder(video) if options.shape == "mask" else None
        self._target_count = len(plan.targets)
        self._selected_targets = set(options.target or range(self._target_count))
        self._frame_box = Box(0, 0, *get_canvas_size(video))
        overlap_spans = find_overlap_spans(rows() if self._target_count > 1 else (), self._target_count)
        self._identities = IdentityTimeline(plan, rows(), overlap_spans)
        rows = mark_uncertain_rows(rows, overlap_spans)
        regions = compute_blur_regions(rows, options.effective_padding, plan.start_frame)
        self._regions = smooth_regions(regions, self._target_count)
        self._rows = RowsByFrame(rows())

    def blur_frame(self, frame: DecodedFrame, planes: Planes) -> Planes:
        """Cover the selected targets in `planes`, in place. Frames must be consecutive."""
        all_regions = next(self._regions)
        rows = {row.target: row for row in self._rows.pop_rows(frame.number)}
        if missing_targets := self._selected_targets - set(rows):
            raise InvalidExportError(
                f"A blur would expose what was not tracked: target {min(missing_targets)} on frame "
                f"{frame.number}. Run the job over its whole range."
            )
        regions = {}
        covered_tracks: set[int] = set()
        is_fully_blurred = False
        for target in sorted(self._selected_targets):
            if all_regions[target] is None:
                continue
            for track in self._identities.get_candidate_tracks(target, frame.number):
                # If a track that may be on the target has ended, the target's position is unknown.
                region = all_regions.get(track, UNBOUNDED_REGION)
                if region is None:
                    continue
                covered_tracks.add(track)
                if region.intersection(self._frame_box) == self._frame_box:
                    self.fully_blurred.add_frame(target, frame.number)
                    is_fully_blurred = True
                else:
                    regions[track] = region
        self._record_unblurred_targets(frame.number, covered_tracks)
        if is_fully_blurred:
            self.fully_blurred_count += 1
            fill_frame(planes, self._options.fill)
            return planes
        image = PlanarImage.from_array(self._video.to_array(frame.image)) if self._mask_finder else None
        for target, region in regions.items():
            fill_outline(planes, self._choose_outline(rows[target], region, image), self._options.fill)
        return planes

    def _record_unblurred_targets(self, frame: int, covered_tracks: set[int]) -> None:
        """Record each absent target, and each unselected one that may be outside `covered_tracks`."""
        for target in range(self._target_count):
            is_covered = target in covered_tracks and (
                target in self._selected_targets
                or self._identities.get_candidate_tracks(target, frame) <= covered_tracks
            )
            if not is_covered:
                self.unblurred.add_frame(target, frame)

    def _choose_outline(self, row: Row, region: Box, image: PlanarImage | None) -> Outline:
        """Return the requested shape for `row`, or all of `region` if `image` gives no reliable mask."""
        if row.box and self._options.shape == "ellipse":
            return Ellipse.from_region(region, row.box, self._options.effective_padding)
        if row.box and self._mask_finder and image and not (row.state.hidden or row.needs_review):
            mask = self._mask_finder.find_mask(image, row.box)
            if mask and mask.box.compute_iou(row.box.intersection(image.box)) >= _MIN_MASK_IOU:
                return DilatedMask.from_region(region, row.box, mask)
        return Rectangle(region)
