"""The data directory: its permissions, its pairing with Redis, and the disk reserve."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from worker.errors import SettingsError
from worker.settings import Settings
from worker.store import disk_reserve
from worker.store.files import open_file_store


def test_an_existing_store_is_made_private_and_its_parent_is_unchanged(tmp_path):
    (tmp_path / "files").mkdir()
    for path in (tmp_path, tmp_path / "files"):
        path.chmod(0o755)
    open_file_store(Settings(data_dir=tmp_path))
    assert (tmp_path / "files").stat().st_mode & 0o777 == 0o700
    assert tmp_path.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("file_name", ["data", "data/files"])
def test_a_data_directory_that_cannot_be_created_is_rejected(tmp_path, file_name):
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    (tmp_path / file_name).touch()
    with pytest.raises(SettingsError, match="KEEPSIGHT_DATA_DIR"):
        open_file_store(Settings(data_dir=tmp_path / "data"))


@pytest.mark.anyio
async def test_a_data_directory_that_cannot_be_written_is_rejected(backend, tmp_path):
    (tmp_path / "files" / "ready").mkdir()  # Unlike a mode, this also stops root.
    with pytest.raises(SettingsError, match="KEEPSIGHT_DATA_DIR is not writable"):
        await backend.check_configuration()


@pytest.mark.anyio
async def test_processes_that_start_together_agree_on_one_marker(make_backend, tmp_path):
    await asyncio.gather(*(make_backend().check_configuration() for _ in range(5)))
    (marker_path,) = tmp_path.glob("files/store-*")
    assert await make_backend().database.run_command("GET", "store") == marker_path.name


def test_processes_that_start_together_write_one_disk_reserve(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path, min_free_bytes=2**20)
    barrier = threading.Barrier(2)

    def generate_bytes_together(size):
        barrier.wait(60)
        return bytes(size)

    monkeypatch.setattr(os, "urandom", generate_bytes_together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(disk_reserve.adjust_disk_reserve, [settings] * 2))
    assert (tmp_path / "ballast").stat().st_size == 2**20


def test_an_oversized_disk_reserve_is_truncated(tmp_path):
    (tmp_path / "ballast").write_bytes(bytes(2 * 2**20))
    disk_reserve.adjust_disk_reserve(Settings(data_dir=tmp_path, min_free_bytes=2**20))
    assert (tmp_path / "ballast").stat().st_size == 2**20
