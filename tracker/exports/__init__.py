"""Exports of a result in the formats that other tools read, streamed in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from tracker.errors import InvalidExportError
from tracker.exports import cvat, label_studio, tables
from tracker.exports.result import Result
from tracker.plan import Plan
from tracker.rows import Row
from tracker.video.info import VideoInfo

ExportName = Literal["json", "csv", "otb", "mot", "cvat", "label-studio"]

_CHUNK_SIZE = 64 * 1024


class ExportFormat(NamedTuple):
    """A format's media type, file name suffix and writer."""

    media_type: str
    suffix: str
    write: Callable[[Result], Iterator[str]]


FORMATS: dict[ExportName, ExportFormat] = {
    "json": ExportFormat("application/json", ".json", tables.write_json),
    "csv": ExportFormat("text/csv; charset=utf-8", ".csv", tables.write_csv),
    "otb": ExportFormat("text/plain; charset=utf-8", ".otb.txt", tables.write_otb),
    "mot": ExportFormat("text/plain; charset=utf-8", ".mot.txt", tables.write_mot),
    "cvat": ExportFormat("application/xml", ".cvat.xml", cvat.write_cvat),
    "label-studio": ExportFormat("application/json", ".label-studio.json", label_studio.write_label_studio),
}


def export_rows(
    name: ExportName,
    rows: Iterable[Row],
    plan: Plan,
    info: VideoInfo,
    target: int | None = None,
    source: str = "video.mp4",
    *,
    job_id: str | None = None,
    frame_names: Sequence[str] | None = None,
) -> Iterator[bytes]:
    """Return the chunks of an export in the format `name`, of every target or only of `target`.

    The other parameters are those of `Result`. `rows` should hold all targets, since one target's review
    spans depend on the others. An invalid `target` raises here, before any chunk is produced.
    """
    targets = dict(enumerate(plan.targets))
    if target is not None:
        if target not in targets:
            raise InvalidExportError(f"There is no target {target}: expected 0 to {len(targets) - 1}.")
        targets = {target: targets[target]}
    if name == "otb" and len(targets) > 1:
        raise InvalidExportError(
            f"An OTB file holds one target. Set `target` to a value from 0 to {len(targets) - 1}."
        )
    return _encode_chunks(FORMATS[name].write(Result(rows, plan, targets, info, source, job_id, frame_names)))


def _encode_chunks(fragments: Iterator[str]) -> Iterator[bytes]:
    chunk = bytearray()
    for fragment in fragments:
        chunk += fragment.encode(errors="replace")
        if len(chunk) >= _CHUNK_SIZE:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
