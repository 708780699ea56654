"""Replacing the clicks in a video's manifest rows by boxes."""

from keepsight_client import Client
from service.cli.batch.manifest import ManifestRow, RowProblem
from service.cli.batch.plans import FrameLookup
from service.cli.batch.receipts import Receipt
from service.cli.clicks import check_click_score, describe_click
from tracker.prompts import PromptPoint, check_points
from tracker.shapes import Box


def resolve_clicks(
    client: Client, receipt: Receipt, rows: list[ManifestRow], find_frame: FrameLookup
) -> tuple[list[ManifestRow], list[RowProblem], list[str]]:
    """Return `rows` with a box for each valid click, the problems of the others, and notes."""
    resolved_rows = []
    problems = []
    notes = []
    for row in rows:
        if row.click is None:
            resolved_rows.append(row)
            continue
        try:
            frame = row.keyframe.resolve(find_frame).frame or 0
            box = _fetch_box(client, receipt, frame, row.click)
        except ValueError as error:  # The row is invalid. An error of the service is not a ValueError.
            problems.append(RowProblem(row.line, str(error)))
        else:
            resolved_rows.append(
                row.model_copy(update={"keyframe": row.keyframe.model_copy(update={"box": box})})
            )
            notes.append(describe_click(row.click, frame, box))
    return resolved_rows, problems, notes


def _fetch_box(client: Client, receipt: Receipt, frame: int, point: PromptPoint) -> Box:
    """Return the box for a click, and cache it in `receipt`, so that a rerun has the same plan offline."""
    key = f"{frame}:{point.x},{point.y}"
    if key not in receipt.click_boxes:
        receipt.video_info.check_frame(frame)
        check_points([point], receipt.video.width, receipt.video.height)
        segmentation = client.segment(receipt.video.id, frame, [(point.x, point.y)])
        check_click_score(segmentation.score, point, frame)
        receipt.click_boxes[key] = Box(*segmentation.box)
    return receipt.click_boxes[key]
