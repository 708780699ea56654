"""Tracking a job, from its checkpoint if it has one."""

import logging
from collections.abc import Generator
from contextlib import closing, suppress
from time import monotonic

from tracker.deep.model import ModelUnavailableError
from tracker.errors import ChildProcessKilledError, KeepsightError
from tracker.rows import Row
from tracker.run import Run
from tracker.summary import find_overlap_spans
from tracker.version import compute_tracking_digest
from worker.errors import FileMissingError, UnavailableError
from worker.store.leases import Commit
from worker.store.records import JobRecord, Status, make_failure
from worker.store.spans import SpanIndex, compute_overlap_edges
from worker.tasks.job_files import JobFiles

log = logging.getLogger(__name__)

_CHUNK_SECONDS = 0.4
_MAX_CHECKPOINT_BYTES_PER_SECOND = 4 * 2**20


class TrackingTask:
    """Tracks `job` on `cores` cores, committing finalized rows in chunks.

    It skips the `stored_rows` of earlier attempts, and adds a checkpoint about every `checkpoint_seconds`.
    """

    def __init__(
        self, files: JobFiles, job: JobRecord, stored_rows: SpanIndex, checkpoint_seconds: float, cores: int
    ) -> None:
        self._files = files
        self._job = job
        self._stored_rows = stored_rows
        self._checkpoint_seconds = checkpoint_seconds
        plan = files.read_details().parse_plan()
        self._video = files.open_video()
        self._run = Run(self._video, plan, _read_checkpoint(files, job), cores=cores)
        self._pending_rows: list[Row] = []

    def run_steps(self) -> Generator[Commit | None]:
        """Track, yielding a commit or None after each frame. An invalid video ends with a failed commit."""
        failure = None
        try:
            yield from self._track_frames()
        except (UnavailableError, ModelUnavailableError, ChildProcessKilledError):
            raise
        except KeepsightError as error:
            failure = make_failure(error)
        overlap_edges = []
        if self._job.target_count > 1:
            # Overlaps depend on all targets' rows in frame order, which only the store has.
            commit = self._create_commit()
            commit.is_blocking = True
            yield commit
            overlap_spans = find_overlap_spans(self._files.iter_rows(), self._job.target_count)
            overlap_edges = compute_overlap_edges(overlap_spans)
        commit = self._create_commit(Status.FAILED if failure else Status.SUCCEEDED)
        commit.failure = failure
        commit.edges = overlap_edges
        commit.fields["has_overlap_edges"] = 1
        yield commit

    def get_progress(self) -> tuple[int, int | None]:
        """Return the number of frames tracked, and the total if it is known."""
        return self._run.frames_done, self._run.frames_total

    def suspend(self) -> Commit:
        """Return the commit that requeues the task with its pending rows and a checkpoint."""
        return self._create_commit(Status.QUEUED, with_checkpoint=True)

    def _track_frames(self) -> Generator[Commit | None]:
        checkpoint_interval = self._checkpoint_seconds
        if self._job.attempts > 1:  # If workers crash repeatedly, only early checkpoints give progress.
            checkpoint_interval = min(_CHUNK_SECONDS, checkpoint_interval)
        chunk_due_time = monotonic() + _CHUNK_SECONDS
        checkpoint_due_time = monotonic() + checkpoint_interval
        with closing(iter(self._run)) as steps:
            for rows in steps:
                # An earlier attempt may have stored rows beyond its checkpoint, and those are immutable.
                self._pending_rows += (row for row in rows if row not in self._stored_rows)
                is_checkpoint_due = monotonic() >= checkpoint_due_time
                is_chunk_due = self._pending_rows and monotonic() >= chunk_due_time
                if not (is_checkpoint_due or is_chunk_due):
                    yield None
                    continue
                commit = self._create_commit(with_checkpoint=is_checkpoint_due)
                yield commit
                chunk_due_time = monotonic() + _CHUNK_SECONDS
                if commit.checkpoint:
                    checkpoint_interval = min(2 * checkpoint_interval, self._checkpoint_seconds)
                    min_interval = len(commit.checkpoint) / _MAX_CHECKPOINT_BYTES_PER_SECOND
                    checkpoint_due_time = monotonic() + max(checkpoint_interval, min_interval)

    def _create_commit(self, status: Status | None = None, *, with_checkpoint: bool = False) -> Commit:
        """Move the pending rows into a new commit."""
        rows = self._pending_rows
        self._pending_rows = []
        fields = {
            "settled_before": max(self._run.finalized_before, self._job.settled_before),
            "info": self._run.info.model_dump_json(),
            "damaged_packets": self._video.damaged_packets,
        }
        checkpoint = _get_checkpoint_header() + self._run.checkpoint() if with_checkpoint else None
        return Commit(fields, rows=rows, checkpoint=checkpoint, status=status)


def _get_checkpoint_header() -> bytes:
    """Identify the tracker's code, since other code might misread a checkpoint without an error."""
    return f"keepsight checkpoint {compute_tracking_digest()}\n".encode()


def _read_checkpoint(files: JobFiles, job: JobRecord) -> bytes | None:
    if not job.checkpoint:
        return None
    header = _get_checkpoint_header()
    with suppress(FileMissingError):
        content = files.read_file(job.checkpoint)
        if content.startswith(header):
            return content[len(header) :]
    log.warning("restarting: the checkpoint is missing or from other tracker code", extra={"job_id": job.id})
    return None
