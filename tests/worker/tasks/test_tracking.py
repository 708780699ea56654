"""The tracking task, run in this process."""

import io
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal

from tests import footage
from tests.worker.helpers import OWNER, compute_reference_rows, create_plan, read_summary, submit_job
from tracker.plan import Plan
from tracker.run import Run
from tracker.shapes import Box
from tracker.summary import summarize
from tracker.video import open_video
from worker.errors import StorageUnavailableError
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.details import JobDetails
from worker.store.leases import Lease
from worker.store.spans import SpanIndex
from worker.tasks import tracking
from worker.tasks.attempt import Attempt


def test_large_checkpoints_are_less_frequent(clip, monkeypatch):
    def measure_checkpoint_sizes(bytes_per_second):
        monkeypatch.setattr(tracking, "monotonic", partial(next, count(step=0.01)))
        monkeypatch.setattr(tracking, "_MAX_CHECKPOINT_BYTES_PER_SECOND", bytes_per_second)
        details = JobDetails.from_plan(create_plan(clip.box, end_frame=59))
        job = SimpleNamespace(attempts=1, checkpoint=None, settled_before=0, target_count=1)
        with open_video(clip.path, threads=1) as video:
            files = SimpleNamespace(read_details=lambda: details, open_video=lambda: video)
            task = tracking.TrackingTask(files, job, SpanIndex([]), checkpoint_seconds=0.1, cores=1)
            return [len(commit.checkpoint) for commit in task.run_steps() if commit and commit.checkpoint]

    unlimited_sizes = measure_checkpoint_sizes(2**40)
    assert len(unlimited_sizes) > 5
    assert measure_checkpoint_sizes(unlimited_sizes[0] / 10) == unlimited_sizes[:1]


def test_two_tracks_that_converge_are_marked_in_the_stored_summary(idle_redis, tmp_path):
    scene = footage.make_moving_scene(60)
    path = scene.write(tmp_path / "clip.mp4")
    converging_keyframes = [{"frame": frame, "box": Box(250, 10, 40, 40)} for frame in (0, 19)]
    converging_keyframes.append({"frame": 20, "box": scene.boxes[20]})
    plan = Plan(
        targets=[{"keyframes": [{"frame": 0, "box": scene.boxes[0]}]}, {"keyframes": converging_keyframes}]
    )
    backend = Backend(Settings(**idle_redis.settings | {"data_dir": tmp_path}))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(backend):
        portal.call(backend.database.redis.flushall)
        job = portal.call(submit_job, backend, path.read_bytes(), plan)
        assert (
            list(Attempt(backend, portal, portal.call(Lease.claim, backend), lambda: False, []).run()) == []
        )
        summaries = portal.call(read_summary, backend, portal.call(backend.jobs.get, OWNER, job.id))
    assert summaries == summarize(plan, compute_reference_rows(path, plan))
    for summary in summaries:
        assert "target_overlap" in {span.reason for span in summary.review_spans}


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_storage_error_in_mid_video_is_not_treated_as_its_end(tmp_path, suffix):
    scene = footage.make_moving_scene(90)
    path = scene.write(
        tmp_path / f"clip{suffix}", codec="mpeg2video", options={"qmax": "1", "qmin": "1", "g": "1"}
    )
    plan = create_plan(scene.boxes[0])
    expected_rows = compute_reference_rows(path, plan)
    rows = []

    class FailingFile(io.BytesIO):
        def read(self, size):
            if rows:
                raise StorageUnavailableError
            return super().read(size)

    with pytest.raises(StorageUnavailableError), open_video(FailingFile(path.read_bytes())) as video:
        for finalized_rows in Run(video, plan):
            rows += finalized_rows
    assert rows == expected_rows[: len(rows)]
