"""Requesting and cancelling a job's renderings: overlays, blurs, crops and data sets, keyed by options."""

from contextlib import suppress

from tracker.exports.renderings import RenderOptions
from worker.errors import RenderingNotFoundError
from worker.store.database import Database, create_error
from worker.store.files import FileStore
from worker.store.records import JobRecord, Queue, RenderingRecord, Status
from worker.store.transitions import Transitions


class Renderings:
    """The stored renderings. They share the queue with jobs, and are deleted with their job."""

    def __init__(self, transitions: Transitions, database: Database, files: FileStore) -> None:
        self._transitions = transitions
        self._database = database
        self._files = files

    async def get(self, job: JobRecord, options: RenderOptions) -> RenderingRecord:
        """Return the rendering of `job` that was requested with `options`."""
        fields = await self._database.read_record(f"rendering:{job.id}:{options.key}")
        if not fields:
            raise create_error("rendering")
        return RenderingRecord.model_validate(fields)

    async def request(self, job: JobRecord, options: RenderOptions) -> RenderingRecord:
        """Queue a rendering of the ended `job` with `options`, unless it is active or has succeeded."""
        with suppress(RenderingNotFoundError):  # A repeated request needs no free space.
            existing = await self.get(job, options)
            if existing.status not in (Status.FAILED, Status.CANCELLED):
                return existing
        self._files.check_space()
        queue = Queue.DEEP if options.requires_model else Queue.GENERAL
        fields = {"id": job.id, "options": options.model_dump_json(), "queue": queue}
        return await self._transitions.request_rendering(job, options.key, fields)

    async def cancel(self, job: JobRecord, options: RenderOptions) -> RenderingRecord:
        """Stop the rendering of `job` with `options`. One that has ended is returned unchanged."""
        return await self._transitions.cancel_rendering(job, options.key)
