"""One attempt at a task. The task runs on the main thread, and heartbeats and writes on the event loop."""

import asyncio
import errno
import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Sized
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

from anyio.from_thread import BlockingPortal

from tracker.deep.model import ModelUnavailableError
from tracker.errors import ChildProcessKilledError, KeepsightError
from worker.errors import DecoderTimeoutError, InternalError, UnavailableError, WorkerCrashedError
from worker.logs import OutageLog
from worker.store.backend import Backend
from worker.store.database import drop_none
from worker.store.leases import Commit, Lease, LeaseLostError
from worker.store.records import Status, make_failure
from worker.tasks.job_files import JobFiles
from worker.tasks.protocol import Task
from worker.tasks.rendering import RenderingTask
from worker.tasks.tracking import TrackingTask
from worker.tasks.watchdog import Watchdog

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.25
_OUTAGE_DELAY_SECONDS = 1
_MAX_TRIES = 2
_MAX_PAUSED_ATTEMPTS = 3  # Each keeps its decoder, and its encoder or trackers, in memory.


class Attempt:
    """Runs the task of `lease`, stores its commits, and records its outcome, including any error.

    `is_stopping` returns whether the worker is shutting down. `paused_attempts` holds the other attempts
    that wait for this process.
    """

    def __init__(
        self,
        backend: Backend,
        portal: BlockingPortal,
        lease: Lease,
        is_stopping: Callable[[], bool],
        paused_attempts: Sized,
    ) -> None:
        self._backend = backend
        self._portal = portal
        self._lease = lease
        self._is_stopping = is_stopping
        self._paused_attempts = paused_attempts
        task_name = lease.rendering.options.key if lease.rendering else "job"
        self._log = logging.LoggerAdapter(log, {"job_id": lease.job.id, "task": task_name})
        self._watchdog = Watchdog()
        self._start_time = time.monotonic()
        self._slice_end_time = self._start_time + backend.settings.time_slice_seconds
        self._earliest_requeue_time = math.inf
        self._initial_frames_done = 0
        self._committed_frames_done = 0
        self._pending_commit: Future[None] | None = None
        # Shared with the heartbeat coroutine.
        self._progress: dict[str, object] = {}
        self._is_progress_stale = False
        self._is_finished = False

    def run(self) -> Iterator[bool]:
        """Work until the task ends, is requeued, or loses its lease.

        Yield True when the task is paused for another owner. It keeps its lease and its open files until
        the caller resumes the iterator.
        """
        self._log.info("started")
        self._portal.start_task_soon(self._send_heartbeats)
        try:
            with JobFiles(self._backend, self._portal, self._lease, self._watchdog) as files:
                last_commit = yield from self._run_task(self._create_task(files))
            if last_commit.failure:
                self._log.info("failed: %s", last_commit.failure.code)
            else:
                self._log.info(
                    "%s", "requeued" if last_commit.status is Status.QUEUED else last_commit.status
                )
        except Exception as error:
            with self._watchdog.suspend():
                self._handle_error(error)
        finally:
            self._is_finished = True

    def _create_task(self, files: JobFiles) -> Task:
        lease = self._lease
        if lease.rendering:
            return RenderingTask(files, lease.job, lease.rendering.options)
        checkpoint_seconds = self._backend.settings.checkpoint_seconds
        return TrackingTask(files, lease.job, lease.stored_rows, checkpoint_seconds, cores=lease.core_count)

    def _run_task(self, task: Task) -> Generator[bool, None, Commit]:
        """Run the steps of `task`, and return its last commit once that is stored."""
        self._initial_frames_done, _ = task.get_progress()
        self._committed_frames_done = self._update_progress(task)
        with closing(task.run_steps()) as steps:
            for commit in steps:
                self._watchdog.reset()
                if not self._lease.is_held:
                    raise LeaseLostError
                if commit is None and self._is_stopping():
                    commit = task.suspend()
                elif commit is None and self._is_time_slice_over():
                    commit = yield from self._preempt(task)
                if commit:
                    self._start_commit(task, commit)
                    if commit.status or commit.is_blocking:
                        self._wait_for_commit()
                    if commit.status:
                        return commit
                elif self._is_progress_stale:
                    self._update_progress(task)
        raise AssertionError("The task ended without a commit that has a status.")

    def _is_time_slice_over(self) -> bool:
        is_contended = self._lease.is_preemption_requested or len(self._paused_attempts) > 0
        return is_contended and time.monotonic() >= self._slice_end_time

    def _preempt(self, task: Task) -> Generator[bool, None, Commit | None]:
        """Pause `task` in memory, or return the commit that requeues it, or let it continue.

        Requeueing discards a rendering's work, and makes a job seek to its checkpoint again. So a task is
        requeued only after it has made progress for as long as its start took, and a rendering only if no
        more attempts can be paused.
        """
        can_requeue = time.monotonic() >= self._earliest_requeue_time
        can_pause = len(self._paused_attempts) < _MAX_PAUSED_ATTEMPTS
        if can_pause and (self._lease.rendering or not can_requeue):
            self._log.info("paused")
            with self._watchdog.suspend():
                yield True
            self._slice_end_time = time.monotonic() + self._backend.settings.time_slice_seconds
            return None
        return task.suspend() if can_requeue else None

    def _update_progress(self, task: Task) -> int:
        """Copy the progress of `task` for the next heartbeat, and return its number of frames done."""
        frames_done, frames_total = task.get_progress()
        if self._earliest_requeue_time == math.inf and frames_done > self._initial_frames_done:
            now = time.monotonic()
            self._earliest_requeue_time = now + (now - self._start_time)
        self._progress = drop_none(frames_done=frames_done, frames_total=frames_total)
        self._is_progress_stale = False
        return frames_done

    def _start_commit(self, task: Task, commit: Commit) -> None:
        """Start storing `commit` in the background, once the previous commit is stored."""
        self._wait_for_commit()
        commit.frames = max(self._update_progress(task) - self._committed_frames_done, 0)
        self._committed_frames_done += commit.frames
        commit.fields |= self._progress
        self._pending_commit = self._portal.start_task_soon(self._lease.commit, commit)

    def _wait_for_commit(self) -> None:
        if self._pending_commit:
            with self._watchdog.suspend():
                self._pending_commit.result()

    def _handle_error(self, error: Exception) -> None:
        """Requeue the task if `error` is external to it, fail it for invalid input, or else retry it once."""
        with suppress(Exception):  # Releasing the lease first would discard its rows and its checkpoint.
            self._wait_for_commit()
        with suppress(KeepsightError):
            self._portal.call(self._lease.renew)
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if isinstance(error, LeaseLostError) or not self._lease.is_held:
            self._log.info("stopped: cancelled, deleted or reassigned")
        elif isinstance(error, UnavailableError | ModelUnavailableError) or is_disk_full:
            self._log.warning("requeued: %s", error)
            self._portal.call(self._lease.release)
            time.sleep(_OUTAGE_DELAY_SECONDS)
        elif isinstance(error, ChildProcessKilledError):
            self._log.warning("interrupted: %s", error)
            failure = make_failure(WorkerCrashedError())
            max_attempts = self._backend.settings.max_attempts
            self._portal.call(partial(self._lease.release, failure, max_tries=max_attempts, is_crash=True))
        elif isinstance(error, KeepsightError):
            self._log.info("failed: %s", error.code)
            self._portal.call(self._lease.release, make_failure(error))
        else:
            self._log.error("unexpected error", exc_info=error)
            detail = f"The worker raised an unexpected {type(error).__name__}. Its log has the traceback."
            failure = make_failure(InternalError(detail))
            # The cause may be a corrupt checkpoint.
            self._portal.call(
                partial(self._lease.release, failure, max_tries=_MAX_TRIES, drop_checkpoint=True)
            )

    async def _send_heartbeats(self) -> None:
        """Renew the lease and publish progress until the attempt finishes. Exit the process on a stall."""
        stall_seconds = self._backend.settings.stall_seconds
        outage_log = OutageLog(log, "cannot renew the lease", job_id=self._lease.job.id)
        published_progress: dict[str, object] = {}
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        while not self._is_finished:
            if self._watchdog.count_heartbeat() * _HEARTBEAT_SECONDS > stall_seconds:
                await self._exit_stalled_process(stall_seconds)
            progress = self._progress
            self._is_progress_stale = True
            with outage_log.catch_errors():
                if self._is_stopping() and self._lease.is_waiting_for_store:
                    await self._lease.release()
                await self._lease.renew(None if progress == published_progress else progress)
                published_progress = progress
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _exit_stalled_process(self, stall_seconds: float) -> None:
        """Release the lease and exit, since nothing can interrupt a hung decoder. Celery replaces it."""
        self._log.error("no progress for %g s", stall_seconds)
        error = DecoderTimeoutError(
            f"Decoding made no progress for {stall_seconds:g} s (KEEPSIGHT_STALL_SECONDS), {_MAX_TRIES} "
            "times. Re-encode the video, with ffmpeg for example."
        )
        await self._lease.release(make_failure(error), max_tries=_MAX_TRIES)
        os._exit(1)
