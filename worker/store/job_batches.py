"""Reads many jobs with one Redis command and one call to the file store."""

from collections.abc import Iterable

import orjson

from worker.store.database import PREFIX, Database
from worker.store.details import JobDetails
from worker.store.file_names import get_details_file_name
from worker.store.files import FileStore
from worker.store.records import FORMAT_VERSION, JobRecord

# One JSON string is far cheaper for the client to parse than a pipeline's responses.
_READ_HASHES_SCRIPT = """#!lua flags=no-writes
local hashes = {}
for index, key in ipairs(KEYS) do hashes[index] = redis.call('HGETALL', key) end
return cjson.encode(hashes)
"""

JobBatch = dict[str, tuple[JobRecord, JobDetails]]
"""Jobs with their details, by id."""


class JobBatchReader:
    """Reads records from `database` and their details from `files`."""

    def __init__(self, database: Database, files: FileStore) -> None:
        self._database = database
        self._files = files
        self._read_hashes = database.redis.register_script(_READ_HASHES_SCRIPT)

    async def read(self, owner: str, ids: Iterable[str], max_size: int) -> JobBatch:
        """Return `owner`'s jobs among `ids` whose `description_size` is below `max_size` bytes.

        A job that cannot be read is omitted. `Jobs.get` and `Jobs.read_details` raise the cause.
        """
        async with self._database.translate_errors():
            hashes = orjson.loads(await self._read_hashes(keys=[f"{PREFIX}job:{id}" for id in ids]))
        jobs = []
        for names_and_values in filter(None, hashes):
            fields = dict(zip(names_and_values[::2], names_and_values[1::2], strict=True))
            if fields["owner"] == owner and fields["version"] == str(FORMAT_VERSION):
                jobs.append(JobRecord.model_validate(fields))
        jobs = [job for job in jobs if job.description_size < max_size]
        names = [get_details_file_name("job", job.id, job.details_revision) for job in jobs]
        contents = await self._files.read_many(names)
        return {
            job.id: (job, JobDetails.decode(content))
            for job, content in zip(jobs, contents, strict=True)
            if content
        }
