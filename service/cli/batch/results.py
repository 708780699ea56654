"""A video's result file: the rows and summaries of all its jobs, as JSON with one row on each line."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import orjson

from keepsight_client import Job
from keepsight_client import Row as ClientRow
from service.files import write_atomically
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import Box
from tracker.summary import Summarizer, TargetSummary


def write_result(
    path: Path, jobs: Sequence[Job], plan: Plan, fetch_rows: Callable[[str], Iterable[ClientRow]]
) -> list[TargetSummary]:
    """Write the result of `jobs` to `path`, with their targets numbered consecutively as in `plan`.

    `fetch_rows` takes a job id. Returns the summaries, which are computed from the rows of all jobs together,
    since no single job can detect that one of its targets overlaps a target of another job.
    """
    targets: list[Any] = []
    target_job_ids: list[str] = []
    row_streams = []
    for job in jobs:
        row_streams.append(_convert_rows(fetch_rows(job.id), len(targets)))
        targets += job.plan.model_dump(mode="json")["targets"]
        target_job_ids += [job.id] * len(job.plan.targets)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=path.parent) as row_file:
        summarizer = Summarizer(plan)
        for index, row in enumerate(heapq.merge(*row_streams, key=attrgetter("frame"))):
            summarizer.add_row(row)
            row_file.write((b",\n" if index else b"\n") + orjson.dumps(row.to_json()))
        summaries = summarizer.get_summaries()
        header = {
            "job_id": jobs[0].id,
            "video": jobs[0].video.model_dump(mode="json"),
            "targets": targets,
            "summary": [
                summary.model_dump(mode="json") | {"job_id": job_id}
                for summary, job_id in zip(summaries, target_job_ids, strict=True)
            ],
        }
        row_file.seek(0)
        write_atomically(path, chain([orjson.dumps(header)[:-1], b',\n"frames": ['], row_file, [b"\n]}\n"]))
    return summaries


def read_result_rows(path: Path) -> Iterator[Row]:
    """Stream the rows of the result file at `path`."""
    with path.open("rb") as file:
        for line in file:
            if line.startswith(b'{"frame":'):
                yield Row.from_json(orjson.loads(line.rstrip(b",\n")))


def _convert_rows(rows: Iterable[ClientRow], target_offset: int) -> Iterator[Row]:
    for row in rows:
        box = Box(*row.box) if row.box else None
        yield Row._make(row)._replace(target=target_offset + row.target, box=box)
