"""Rendering a job as a video or a data set. It has no checkpoint: a new attempt starts from frame 0."""

import errno
from collections.abc import Generator
from contextlib import closing

from tracker.exports.renderings import RenderOptions, RenderProgress, write_rendering
from worker.errors import StorageFullError
from worker.store.leases import Commit
from worker.store.records import JobRecord, Status
from worker.tasks.job_files import JobFiles


class RenderingTask:
    """Renders `job` with `options` to one file. It fails if free space falls below `min_free_bytes`."""

    def __init__(self, files: JobFiles, job: JobRecord, options: RenderOptions) -> None:
        self._files = files
        self._job = job
        self._options = options
        self._details = files.read_details()
        self._plan = self._details.parse_plan()
        self._progress = RenderProgress()
        self._frames_total = self._plan.count_frames_in_range(job.info)

    def run_steps(self) -> Generator[Commit | None]:
        """Render, yielding None after each frame and then the commit that stores the file."""
        files = self._files
        source = self._details.video_name or "video.mp4"
        video = files.open_video()
        output_path = files.create_rendering_file()
        steps = write_rendering(
            video, files.iter_rows, self._plan, self._options, output_path, source=source, job_id=self._job.id
        )
        try:
            with closing(steps):
                for progress in steps:
                    self._progress = progress
                    files.check_rendering_file(output_path)
                    yield None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise StorageFullError(
                "The worker's disk is full. With S3, renderings are written to its TMPDIR first."
            ) from error
        self._frames_total = self._progress.frames_done
        yield Commit(dict(self._progress.to_record_fields()), rendering=output_path, status=Status.SUCCEEDED)

    def get_progress(self) -> tuple[int, int | None]:
        """Return the number of frames rendered, and the total if it is known."""
        return self._progress.frames_done, self._frames_total

    def suspend(self) -> Commit:
        """Return the commit that requeues the task, discarding its progress."""
        self._progress = RenderProgress()
        return Commit(status=Status.QUEUED)
