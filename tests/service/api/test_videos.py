import csv
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import psutil
import pytest

from tests import footage
from tests.service.api.helpers import (
    BOX_TEXT,
    FORM_HEADERS,
    WAIT_HEADERS,
    assert_problem,
    decode_jpeg,
    make_file_part_header,
    post_form,
    upload_video,
)
from tests.services import get_free_port, wait_until

VIDEOS = footage.SHARED / "videos"


def test_a_video_is_described_and_its_name_is_only_text(idle, tmp_path):
    path = footage.make_moving_scene(20).write(tmp_path / "wide.mp4", pixel_aspect=Fraction(2))
    name = "../../<b>Bär à Å</b>.txt"
    response = post_form(idle, path, "/v1/videos", name=name)
    video = response.json()
    assert (response.status_code, idle.client.get(response.headers["location"]).json()) == (201, video)
    expected = {"name": name, "size": path.stat().st_size, "width": 320, "frame_count": 20, "pixel_aspect": 2}
    assert video.items() >= expected.items()
    assert [file.name for file in idle.list_files()] == [video["id"], f"{video['id']}.details"]
    assert idle.list_files()[0].read_bytes() == path.read_bytes()


def test_file_name_in_a_legacy_encoding_is_accepted(idle, clip):
    body = (
        make_file_part_header().replace(b"a.mp4", "Bär.mp4".encode("cp1252"))
        + clip.read_bytes()
        + b"\r\n--cut--"
    )
    response = idle.client.post("/v1/videos", content=body, headers=FORM_HEADERS)
    assert response.json()["name"] == "B\ufffdr.mp4"


def test_frame_index_out_of_range_is_rejected(idle, clip):
    video = upload_video(idle, clip)
    assert_problem(idle.client.get(f"/v1/videos/{video['id']}/frames/60"), 404, "frame_not_found", "0 to 59")
    assert_problem(idle.client.get(f"/v1/videos/{video['id']}/frames/-1"), 422, "invalid_request", "frame")


@pytest.mark.parametrize(("max_size", "expected_shape"), [(160, (120, 160, 3)), (999, (240, 320, 3))])
def test_max_size_scales_a_frame_down_but_never_up(idle, clip, max_size, expected_shape):
    url = f"/v1/videos/{upload_video(idle, clip)['id']}/frames/0"
    assert decode_jpeg(idle.client.get(url, params={"max_size": max_size})).shape == expected_shape
    assert_problem(idle.client.get(url, params={"max_size": 0}), 422, "invalid_request", "max_size")


def test_concurrent_frame_requests_return_the_right_frames(idle, clip, tmp_path):
    small = footage.make_moving_scene(size=(280, 200)).write(tmp_path / "small.mkv")
    videos = [upload_video(idle, clip), upload_video(idle, small)]

    def frame_image(number):
        response = idle.client.get(f"/v1/videos/{videos[number % 2]['id']}/frames/{number}")
        image = decode_jpeg(response)
        return image.shape[1], footage.read_frame_number(image)

    numbers = [n * 7 % 60 for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(frame_image, numbers)) == [(videos[n % 2]["width"], n) for n in numbers]


@pytest.mark.slow
@footage.needs_shared
def test_real_world_files_are_accepted_or_rejected_with_a_cause(service):
    for expected in csv.DictReader((VIDEOS / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        response = post_form(service, VIDEOS / expected["file"], "/v1/videos", name="upload")
        if expected["frames"] == "refuse":
            assert_problem(response, 422, "unreadable_video")
            continue
        video = response.json()
        assert video["frame_count"] in (None, int(expected["frames"])), expected["file"]
        frame_image = decode_jpeg(service.client.get(f"/v1/videos/{video['id']}/frames/2"))
        size = int(expected["width"]), int(expected["height"])
        assert (video["width"], video["height"]) == frame_image.shape[1::-1] == size, expected["file"]
        service.client.delete(response.headers["location"])


def create_blocking_frame_url(cluster, clip):
    """Return the URL of a frame whose video file was replaced by a FIFO, on which a decoder blocks."""
    video = upload_video(cluster, clip)
    [file, _] = cluster.list_files()
    file.unlink()
    os.mkfifo(file)
    return f"/v1/videos/{video['id']}/frames/0"


@pytest.mark.parametrize(
    ("cause", "status", "code"),
    [(signal.SIGSEGV, 422, "decoder_crashed"), (signal.SIGKILL, 503, "decoder_unavailable")],
)
def test_blocked_or_killed_decoder_affects_only_its_request(idle, clip, cause, status, code):
    frame_image = create_blocking_frame_url(idle, clip)
    read = {child: child.io_counters().read_chars for child in psutil.Process(idle.api.popen.pid).children()}
    with ThreadPoolExecutor() as pool:
        pending_request = pool.submit(idle.client.get, frame_image)
        [blocked_child] = wait_until(
            lambda: [child for child in read if child.io_counters().read_chars > read[child]]
        )
        video = upload_video(idle, clip)
        blocked_child.send_signal(cause)
    assert_problem(pending_request.result(), status, code)
    assert idle.client.get(f"/v1/videos/{video['id']}/frames/0").status_code == 200


@pytest.mark.slow
def test_blocked_decoders_of_other_keys_do_not_block_an_upload(cluster, clip):
    owners = ["first", "second", "third", "last"]
    cluster.start_redis()
    api = cluster.start_api(api_keys=",".join(f"{owner}:{owner}" for owner in owners), stall_seconds=600)
    keys = [{"Authorization": f"Bearer {owner}"} for owner in owners]
    frame_images = []
    for key in keys[:-1]:
        video = post_form(cluster, clip, "/v1/videos", headers=key).json()
        (file := cluster.data_dir / "files" / "videos" / video["id"]).unlink()
        os.mkfifo(file)
        frame_images += 2 * [(f"/v1/videos/{video['id']}/frames/0", key)]
    with ThreadPoolExecutor(len(frame_images)) as pool:
        for url, key in frame_images:
            pool.submit(cluster.client.get, url, headers=key)
        try:
            wait_until(lambda: len(psutil.Process(api.popen.pid).children()) == len(frame_images))
            assert post_form(cluster, clip, "/v1/videos", headers=keys[-1]).status_code == 201
        finally:
            for process in (*psutil.Process(api.popen.pid).children(), api):
                process.kill()


def test_a_decoder_that_dies_while_idle_fails_nothing(idle, clip):
    upload_video(idle, clip)
    api = psutil.Process(idle.api.popen.pid)
    for child in api.children():
        child.kill()
    wait_until(lambda: not api.children())
    assert upload_video(idle, clip)["frame_count"] == 60


@pytest.mark.slow
def test_hung_decoder_times_out(cluster, clip):
    cluster.start_redis()
    cluster.start_api()
    frame_image = create_blocking_frame_url(cluster, clip)
    cluster.start_api(stall_seconds=0.5, port=(port := get_free_port()))
    response = cluster.client.get(f"http://127.0.0.1:{port}{frame_image}")
    assert_problem(response, 422, "decoder_timeout", "KEEPSIGHT_STALL_SECONDS")


@pytest.mark.parametrize(
    ("suffix", "options"), [(".mp4", {"movflags": "faststart"}), (".mkv", {}), (".avi", {})]
)
def test_upload_response_reports_truncation(idle, tmp_path, suffix, options):
    content = (
        footage.make_moving_scene().write(tmp_path / f"clip{suffix}", container_options=options).read_bytes()
    )
    assert upload_video(idle, content)["truncated"] is False
    half = content[: len(content) * 2 // 3]
    assert upload_video(idle, half)["truncated"] is True
    assert post_form(idle, half, box=BOX_TEXT).json()["video"]["truncated"] is True


@pytest.mark.parametrize("matrix", ["YCgCo", "bt2020c", "ICtCp"])
def test_unusual_colour_spaces_are_tracked_and_shown(service, tmp_path, matrix):
    path = footage.make_moving_scene(10).write(
        tmp_path / "clip.mp4", options={"x264-params": f"colormatrix={matrix}"}
    )
    job = post_form(service, path, box=BOX_TEXT, headers=WAIT_HEADERS).json()
    assert job["status"] == "succeeded"
    assert decode_jpeg(service.client.get(f"/v1/videos/{job['video']['id']}/frames/3")).shape == (240, 320, 3)
