"""Pairs a Redis database with one file store, through an empty marker file whose name Redis holds."""

from worker.errors import FileMissingError, StoreMismatchError
from worker.store.database import PREFIX, Database, generate_id
from worker.store.file_names import get_marker_file_name
from worker.store.files import FileStore

_KEY = "store"


class StoreMarker:
    """Detects a process that has the right Redis and the wrong data directory or bucket."""

    def __init__(self, database: Database, files: FileStore) -> None:
        self._database = database
        self._files = files

    async def register(self) -> None:
        """Pair Redis with this file store unless it is already paired, and then `verify` the pairing."""
        if not await self._database.run_command("EXISTS", _KEY):
            # The file comes first, so that no process reads the name of a file that does not exist yet.
            name = get_marker_file_name(generate_id())
            await self._files.write(name, b"")
            await self._database.run_command("SET", _KEY, name, "NX")
            if await self._database.run_command("GET", _KEY) != name:
                await self._files.remove(name)
        await self.verify()

    async def verify(self) -> None:
        """Raise `StoreMismatchError` if Redis is paired with another file store."""
        name = await self._database.run_command("GET", _KEY)
        try:
            if name:
                await self._files.read(name)
        except FileMissingError:
            raise StoreMismatchError(
                f"This process's file store is not the one paired with this Redis: it has no file {name}. "
                "Give every API and worker the same KEEPSIGHT_DATA_DIR or KEEPSIGHT_STORAGE_URL. "
                f"If that store is permanently lost, delete the Redis key {PREFIX}{_KEY}."
            ) from None
