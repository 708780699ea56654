import os
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tracker import scratch
from tracker.scratch import OutputReservation, ScratchFile, choose_output_directory, configure_scratch

MIB = 2**20


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A temporary directory on a disk with a terabyte `free`, and a reserve of 512 MiB."""
    usage = SimpleNamespace(free=2**40)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    monkeypatch.setattr(
        "psutil.disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype="ext4")]
    )
    monkeypatch.setattr(scratch, "_reserve_bytes", 512 * MIB)
    return usage


def fill_files(disk, count):
    """Grow `count` files in turn until each is refused, and return their sizes in MiB."""
    sizes = []
    with ExitStack() as stack:
        for _ in range(count):
            file = stack.enter_context(closing(ScratchFile()))
            sizes.append(0)
            while file.reserve((sizes[-1] + 64) * MIB):
                sizes[-1] += 64
                disk.free -= 64 * MIB
    disk.free += sum(sizes) * MIB
    return sizes


def test_files_share_one_budget_and_closing_releases_it(disk):
    assert fill_files(disk, 3) == fill_files(disk, 3) == [4096, 2048, 1024]


@pytest.mark.parametrize("free_mib", [0, 570, 900, 5000])
@pytest.mark.parametrize("reserve_mib", [0, 512, 2000])
def test_files_leave_the_reserve_and_about_half_of_the_rest(disk, free_mib, reserve_mib):
    disk.free = free_mib * MIB
    configure_scratch(reserve_mib * MIB)
    usable_mib = max(free_mib - reserve_mib, 0)
    total_mib = sum(fill_files(disk, 6))
    assert usable_mib / 2 - 64 <= total_mib <= min(usable_mib, usable_mib / 2 + 32)


def test_a_directory_in_memory_has_a_small_budget(disk, tmp_path, monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=tmp_path, fstype="tmpfs"),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert fill_files(disk, 4) == [128, 64, 64, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_a_real_tmpfs_is_recognized():
    assert scratch._is_in_memory(Path("/dev/shm"))
    assert not scratch._is_in_memory(Path("/proc"))


def test_another_process_holds_its_reservation_until_it_is_killed(disk, tmp_path):
    program = (
        "from tracker.scratch import *; configure_scratch(0); file = ScratchFile();"
        "print(file.reserve(1), flush=True); input()"
    )
    disk.free = (512 + 64) * MIB
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"True\n"
        assert fill_files(disk, 1) == [0]
        process.kill()
    assert fill_files(disk, 1) == [64]


def test_a_scratch_file_has_no_name_and_is_private(disk, tmp_path):
    with closing(ScratchFile()) as scratch_file:
        assert scratch_file.reserve(1)
        status = os.fstat(scratch_file.file.fileno())
        assert (status.st_nlink, stat.S_IMODE(status.st_mode)) == (0, 0o600)
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o700]


def test_an_output_on_disk_displaces_caches_and_is_limited_only_by_the_reserve(disk, tmp_path):
    with closing(OutputReservation(tmp_path)) as reservation:
        assert reservation.reserve(4096 * MIB)
        assert fill_files(disk, 1) == [2048]
        assert reservation.reserve(20_000 * MIB)
        assert fill_files(disk, 1) == [0]
        disk.free = 511 * MIB
        assert not reservation.reserve(20_000 * MIB)
    disk.free = 2**40
    assert fill_files(disk, 1) == [4096]


def test_an_output_in_memory_shares_the_small_budget_with_caches(disk, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_is_in_memory", lambda directory: True)
    with closing(ScratchFile()) as cache, closing(OutputReservation(tmp_path)) as reservation:
        assert cache.reserve(128 * MIB)
        assert reservation.reserve((128 + 16) * MIB)
        assert not reservation.reserve((128 + 17) * MIB)


def test_an_output_avoids_a_default_temporary_directory_in_memory(disk, tmp_path, monkeypatch):
    disk_directory = tmp_path / "var"
    disk_directory.mkdir()
    monkeypatch.setattr(scratch, "_DISK_DIRECTORY", disk_directory)
    monkeypatch.delenv("TMPDIR", raising=False)
    assert choose_output_directory() == tmp_path
    monkeypatch.setattr(scratch, "_is_in_memory", lambda directory: directory == tmp_path)
    assert choose_output_directory() == disk_directory
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert choose_output_directory() == tmp_path
