import pytest

from tests import footage
from tests.service.api.helpers import upload_video
from tests.services import Cluster


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """60 frames of 320 x 240, with a target that starts in `helpers.BOX`."""
    return footage.make_moving_scene().write(tmp_path_factory.mktemp("footage") / "motion.mp4")


@pytest.fixture(scope="session")
def video(service, clip):
    return upload_video(service, clip)


@pytest.fixture(scope="session")
def _idle_service(tmp_path_factory):
    limits = {"max_video_bytes": "32MiB", "max_queued_jobs": 8, "max_targets": 3, "max_pixels": 640 * 480}
    limits["max_deep_targets"] = 2
    with Cluster(tmp_path_factory.mktemp("idle"), lease_seconds=600, **limits) as cluster:
        cluster.start_redis()
        cluster.start_api()
        yield cluster


@pytest.fixture
def idle(_idle_service):
    """An empty service with low limits and no worker, so that only the test changes its jobs."""
    yield _idle_service
    for kind in ("jobs", "videos"):
        for record in _idle_service.client.get(f"/v1/{kind}").json()[kind]:
            _idle_service.client.delete(f"/v1/{kind}/{record['id']}").raise_for_status()
    assert '"level":"error"' not in _idle_service.api.read_output()
