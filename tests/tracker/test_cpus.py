import io
import os

import pytest

from tracker.cpus import count_available_cpus


def make_cgroup_v1_files(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 16),
        (make_cgroup_v1_files("400000"), 4),
        (make_cgroup_v1_files("-1"), 16),
    ],
)
def test_the_affinity_mask_and_a_cpu_quota_limit_the_count(files, expected):
    contents = {f"/sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    count_available_cpus()  # Completes the imports before file access is replaced.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 32)
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
        patch.setattr(os.path, "exists", contents.__contains__)
        patch.setattr("builtins.open", lambda path: io.StringIO(contents[path]))
        count = count_available_cpus()
    assert count == expected
