"""Blocking access to the files of a leased job, for the thread that runs its task."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from anyio.from_thread import BlockingPortal

from tracker.plan import VIDEO_END
from tracker.rows import Row
from tracker.video import open_video
from tracker.video.reader import VideoReader
from worker.errors import FileMissingError
from worker.store.backend import Backend
from worker.store.details import JobDetails
from worker.store.file_names import get_video_file_name
from worker.store.leases import Lease, LeaseLostError
from worker.tasks.watchdog import Watchdog

Result = TypeVar("Result")


class JobFiles(ExitStack):
    """The files of `lease.job`, read through the event loop of `portal`. Exiting closes what was opened."""

    def __init__(self, backend: Backend, portal: BlockingPortal, lease: Lease, watchdog: Watchdog) -> None:
        super().__init__()
        self._backend = backend
        self._portal = portal
        self._lease = lease
        self._watchdog = watchdog

    def read_details(self) -> JobDetails:
        """Read the job's details. Raise `StoreMismatchError` if this worker has the wrong file store."""
        try:
            return self._call(self._backend.jobs.read_details, self._lease.job)
        except FileMissingError:
            self._call(self._backend.marker.verify)
            raise

    def open_video(self) -> VideoReader:
        """Open the job's video, with multithreaded decoding only if the lease has more than one core."""
        job = self._lease.job
        file = self._backend.files.open(get_video_file_name(job.video_id), self._watchdog.suspend)
        video = open_video(
            file,
            max_pixels=self._backend.settings.max_pixels,
            threads=None if self._lease.core_count > 1 else 1,
            info=job.info,
            on_progress=self._on_progress,
        )
        return self.enter_context(video)

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`."""
        return self._call(self._backend.files.read, name)

    def iter_rows(self) -> Iterator[Row]:
        """Yield every committed row of the job, ordered by frame and then by target."""
        job = self._lease.job.model_copy(update={"settled_before": VIDEO_END})
        batches = self._backend.rows.iter_batches(job)
        while batch := self._call(anext, batches, None):
            yield from batch

    def create_rendering_file(self) -> Path:
        """Return the temporary path for the rendering that the next commit stores."""
        name = self._lease.next_file_names.rendering
        return self.enter_context(self._backend.files.create_temporary_file(name))

    def check_rendering_file(self, path: Path) -> None:
        """Raise `StorageFullError` if `path`, from `create_rendering_file`, may not continue to grow."""
        self._backend.files.check_temporary_file(path)

    def _on_progress(self) -> None:
        """Count each packet of a long seek as progress, and abort the seek if the lease is lost."""
        self._watchdog.reset()
        if not self._lease.is_held:
            raise LeaseLostError

    def _call(self, function: Callable[..., Awaitable[Result]], *arguments: object) -> Result:
        with self._watchdog.suspend():
            return self._portal.call(function, *arguments)
