"""Carrying out the planner's work for one video: upload, submit, and collect the files."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from keepsight_client import Client, ServiceError
from service.cli.batch import jobs
from service.cli.batch.clicks import resolve_clicks
from service.cli.batch.manifest import Manifest, RowProblem
from service.cli.batch.outputs import ExportOptions, Output, expand_outputs, get_result_name
from service.cli.batch.planner import check_work, find_missing_outputs, find_stale_suffixes, plan_work
from service.cli.batch.plans import build_plan
from service.cli.batch.receipts import FileDigest, Receipt, SavedFile
from service.cli.batch.results import read_result_rows, write_result
from service.cli.batch.video_files import VideoFiles
from service.cli.reports import RenderReport, describe_rendering, describe_result, describe_truncation
from service.errors import ManifestError
from service.files import replace_atomically
from tracker.exports.renderings import DatasetOptions, RenderOptions, write_rendering
from tracker.plan import Plan
from tracker.video import open_video

_LOCAL_RENDERING_LOCK = threading.Lock()  # Each rendering uses much memory and every core.


class BatchOptions(NamedTuple):
    """The options for all videos. `plan_defaults` are a plan's fields where no manifest row sets them."""

    output_directory: Path
    plan_defaults: Mapping[str, Any]
    outputs: Sequence[Output]
    metadata: Mapping[str, Any] | None
    clean: bool


class VideoOutcome(StrEnum):
    """How a video ended in one run of a batch."""

    TRACKED = "tracked"
    UNCHANGED = "unchanged"
    FAILED = "failed"


class VideoExecutor:
    """Processes the video at `path` of `manifest`: `submit_jobs`, then `collect_files` unless it has ended.

    Attributes:
        outcome: None until the video has ended.
        has_result: Whether the result file matches the current manifest.
        problems: Errors, which make the batch's exit status 1.
        notes: Other messages for the user.
        receipt: Set by `submit_jobs`.
    """

    receipt: Receipt

    def __init__(self, path: Path, manifest: Manifest, options: BatchOptions) -> None:
        self.files = VideoFiles(options.output_directory, get_result_name(path, manifest.directory))
        self.first_line = manifest.videos[path][0].line
        self.outcome: VideoOutcome | None = None
        self.has_result = False
        self.problems: list[RowProblem] = []
        self.notes: list[str] = []
        self._click_notes: list[str] = []
        self._path = path
        self._manifest = manifest
        self._options = options

    def submit_jobs(self, client: Client, *, find_corrections: bool) -> None:
        """Upload the video and start its jobs, unless its files are up to date or no row is valid."""
        _check_video_file(self._path)
        previous = self.files.load_receipt()
        content = FileDigest.from_path(self._path, previous.content if previous else None)
        if previous and previous.content.sha256 == content.sha256:
            self.receipt = previous.model_copy(update={"content": content})
            with jobs.suppress_not_found():
                if find_corrections:
                    self._adopt_corrections(client)
                self._start_work(client)
                return
            previous = self.receipt
        self._upload_video(client, content, previous)
        self._start_work(client)

    def collect_files(self, client: Client) -> None:
        """Wait for the jobs, and write the result and the other files that are missing."""
        receipt = self.receipt
        if not self.has_result:
            ended_jobs = [client.wait(job_id) for job_id in receipt.job_ids]
            summaries = write_result(self.files.result_path, ended_jobs, receipt.current_plan, client.rows)
            receipt.video = ended_jobs[0].video
            receipt.result_size = self.files.result_path.stat().st_size
            receipt.notes = describe_result(summaries, max(job.damaged_packets for job in ended_jobs))
            self.has_result = True
            self.files.save_receipt(receipt)
        for output in find_missing_outputs(receipt, self._options.outputs, self.files.get_sizes(receipt)):
            receipt.files[output.suffix] = self._write_output(client, output)
            self.files.save_receipt(receipt)
        if self._options.clean:
            for part in receipt.parts:
                jobs.delete_jobs(client, receipt.video, part)
            with suppress(ServiceError):  # Another job may use the video by now.
                client.delete_video(receipt.video.id)
        self._finish(VideoOutcome.TRACKED)

    def record_failure(self, cause: str) -> None:
        """End the video as failed because of `cause`."""
        result_path = self.files.result_path
        with suppress(OSError):  # The name may be too long.
            if not self.has_result and result_path.is_file():
                cause += f" {result_path} and the files beside it are from an earlier run."
        self.problems.append(RowProblem(self.first_line, cause))
        self._finish(VideoOutcome.FAILED)

    def _upload_video(self, client: Client, content: FileDigest, previous: Receipt | None) -> None:
        """Upload the video. The parts of `previous` are kept, without jobs, if it has the same `content`."""
        self.receipt = Receipt(content=content, video=client.upload(self._path))
        if previous:
            self.receipt.files = previous.files
            if previous.content.sha256 == content.sha256:
                self.receipt.click_boxes = previous.click_boxes
                self.receipt.parts = [part.model_copy(update={"job_id": None}) for part in previous.parts]
            elif previous.has_corrections:
                self._save_corrected_plan(previous)
        self.files.save_receipt(self.receipt)

    def _adopt_corrections(self, client: Client) -> None:
        for part in self.receipt.parts:
            with jobs.suppress_not_found():
                if jobs.adopt_correction(client, self.receipt.video, part):
                    self.receipt.result_size = None
                    self.notes.append(f"Adopted the correction made in job {part.job_id}.")
                elif jobs.adopt_renames(client, part):
                    self.receipt.result_size = None
                    for saved in self.receipt.files.values():
                        saved.job_id = ""  # The job id is unchanged, but the file is now stale.
                    self.notes.append(f"Adopted the new labels and classes of job {part.job_id}.")

    def _start_work(self, client: Client) -> None:
        plan = self._build_plan(client)
        if plan is None:
            self._finish(VideoOutcome.FAILED)
            return
        work = plan_work(self.receipt, plan, self._options.outputs, self.files.get_sizes(self.receipt))
        if self.receipt.has_corrections and not work.receipt.has_corrections:
            self._save_corrected_plan(self.receipt)
        self.receipt = work.receipt
        self.has_result = work.has_result
        unread_line = self.problems[0].line if self.problems else self._manifest.find_unread_line(self._path)
        check_work(work, self._options.outputs, unread_line)
        if work.needs_jobs:
            self._start_missing_jobs(client)
        self.files.save_receipt(self.receipt)
        if work.is_done:
            self._finish(VideoOutcome.UNCHANGED)

    def _build_plan(self, client: Client) -> Plan | None:
        """Build the plan and set `problems`. The video is opened only if a row has a time."""
        with ExitStack() as stack:
            get_reader = cache(lambda: stack.enter_context(open_video(self._path, threads=1)))

            def find_frame(time: float) -> int:
                return get_reader().find_frame_at_time(time)

            rows = self._manifest.videos[self._path]
            rows, click_problems, self._click_notes = resolve_clicks(client, self.receipt, rows, find_frame)
            plan, problems = build_plan(
                rows, self.receipt.video_info, find_frame, self._options.plan_defaults
            )
        self.problems = click_problems + problems
        return plan

    def _start_missing_jobs(self, client: Client) -> None:
        receipt = self.receipt
        for part in receipt.parts:
            if not jobs.has_usable_job(client, part):
                part.job_id = None
                receipt.result_size = None
                self.has_result = False
        receipt.parts = [split for part in receipt.parts for split in jobs.split_part(client, part)]
        for part in receipt.parts:
            if not part.job_id:
                jobs.start_job(client, receipt.video, part, self._options.metadata)
                self.files.save_receipt(receipt)

    def _save_corrected_plan(self, receipt: Receipt) -> None:
        """Keep the corrections in `receipt`, which a change to the manifest or the video has outdated."""
        path = self.files.write_file(
            "-corrected-plan.json", [receipt.current_plan.model_dump_json().encode()]
        )
        self.notes.append(f"Changed since it was corrected on the page. That correction is kept in {path}.")

    def _write_output(self, client: Client, output: Output) -> SavedFile:
        path = self.files.get_path(output.suffix)
        notes = []
        if isinstance(output, ExportOptions):
            self.files.write_file(output.suffix, self.files.export_result(self.receipt, output))
        else:
            report = self._render_output(client, output, path)
            rows = read_result_rows(self.files.result_path)
            notes = describe_rendering(output, report, self.receipt.current_plan, rows, _format_absent_row)
        return SavedFile(job_id=self.receipt.jobs_key, key=output.key, size=path.stat().st_size, notes=notes)

    def _render_output(self, client: Client, options: RenderOptions, path: Path) -> RenderReport:
        """Render one job on the service. It cannot combine several, so those are rendered in this process."""
        job_id, *other_job_ids = self.receipt.job_ids
        if not other_job_ids:
            download = client.dataset if isinstance(options, DatasetOptions) else client.overlay
            query = options.model_dump(exclude_defaults=True)
            return jobs.retry_while_queue_full(partial(download, job_id, destination=path, **query))
        read_rows = partial(read_result_rows, self.files.result_path)
        plan = self.receipt.current_plan
        with (
            _LOCAL_RENDERING_LOCK,
            open_video(self._path) as video,
            replace_atomically(path) as temporary_path,
        ):
            steps = write_rendering(
                video, read_rows, plan, options, temporary_path, source=self._path.name, job_id=job_id
            )
            return deque(steps, maxlen=1).pop()

    def _finish(self, outcome: VideoOutcome) -> None:
        """Set `outcome`, and report on the result and its files, whichever run wrote them."""
        self.outcome = outcome
        if not self.has_result:
            return
        receipt = self.receipt
        self.notes += self._click_notes + describe_truncation(receipt.video) + receipt.notes
        if outcome is not VideoOutcome.FAILED:
            for output in expand_outputs(receipt.current_plan, self._options.outputs):
                self.notes += receipt.files[output.suffix].notes
        for suffix in find_stale_suffixes(receipt, self.files.get_sizes(receipt)):
            self.notes.append(f"{self.files.get_path(suffix)} is from an earlier job.")


def _format_absent_row(start_frame: int, end_frame: int) -> str:
    return f'a "not here" row with frame {start_frame} and end_frame {end_frame}'


def _check_video_file(path: Path) -> None:
    if path.is_dir():
        raise ManifestError(
            "This is a directory, and the service accepts only files. Add a row for each video in it, or "
            "track a directory of images with `keepsight track`."
        )
    if not path.is_file():
        raise ManifestError(f"There is no such file. Paths are relative to the manifest's directory: {path}")
