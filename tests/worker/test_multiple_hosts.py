"""APIs and workers that share Redis and an S3 bucket, and no directory."""

import io

import av
import pytest
from obstore.store import S3Store

from tests.services import get_free_port, wait_until
from tests.worker.helpers import get_metric


@pytest.mark.slow
def test_a_job_its_frames_and_its_overlay_are_shared_between_hosts(cluster, s3, clip, tmp_path):
    url = s3.create_url()
    second_port = get_free_port()
    cluster.settings |= {
        "storage_url": url,
        "video_s3_prefixes": "s3://keepsight",
        "lease_seconds": 1,
        "checkpoint_seconds": 0.3,
        "max_attempts": 50,
    }
    cluster.start_redis()
    first = cluster.start_worker("tests.worker.faulty", data_dir=tmp_path / "first worker")
    cluster.start_api(data_dir=tmp_path / "first api")
    cluster.start_api(data_dir=tmp_path / "second api", port=second_port)
    get = cluster.client.get
    second = f"http://127.0.0.1:{second_port}"

    source_url = s3.create_url()
    S3Store.from_url(source_url).put("clip.mp4", clip.path)
    video = cluster.client.post("/v1/videos", json={"video_url": f"{source_url}/clip.mp4"}).json()
    assert video["name"] == "clip.mp4"
    response = cluster.client.post("/v1/videos", json={"video_url": f"{url}/videos/{video['id']}"})
    assert response.json()["code"] == "host_not_allowed"
    uploaded_video = cluster.client.post("/v1/videos", files={"video": clip.path.read_bytes()}).json()
    assert get(f"{second}/v1/videos/{uploaded_video['id']}/frames/0").is_success
    cluster.client.delete(f"/v1/videos/{uploaded_video['id']}").raise_for_status()
    targets = [{"label": "blocked", "keyframes": [{"box": clip.box._asdict()}]}]
    job = cluster.client.post(f"{second}/v1/jobs", json={"video_id": video["id"], "targets": targets}).json()
    wait_until(
        lambda: cluster.get_rows(job) and any(name.endswith(".checkpoint") for name in s3.list_names(url))
    )
    first.kill()
    cluster.start_worker(data_dir=tmp_path / "second worker")
    assert cluster.wait_for_job(job)["status"] == "succeeded"
    assert cluster.get_rows(job) == [row.to_json() for row in clip.rows]
    assert get(f"{second}/v1/videos/{video['id']}/frames/100").headers["content-type"] == "image/jpeg"

    overlay = f"/v1/jobs/{job['id']}/overlay"
    cluster.client.post(overlay)
    response = wait_until(
        lambda: (current := get(second + overlay)).headers["content-type"] == "video/mp4" and current
    )
    with av.open(io.BytesIO(response.content)) as container:
        assert sum(1 for _ in container.decode(video=0)) == 240
    assert get(overlay, headers={"Range": "bytes=10-19"}).content == response.content[10:20]
    assert {get_metric(get(f"{api}/metrics").text, "rows_total") for api in ("", second)} == {240}

    for path in (f"/v1/jobs/{job['id']}", f"/v1/videos/{video['id']}"):
        cluster.client.delete(path).raise_for_status()
    wait_until(lambda: not any("/" in name for name in s3.list_names(url)))
    assert not list(tmp_path.glob("*/files"))
