"""Segmentation by clicks over HTTP. The masks' quality is tested with the segmenter."""

import psutil
import pytest

from service import replies
from tests import footage
from tests.service.api.helpers import assert_problem, upload_video
from tracker.deep.model import get_model_directory, is_model_ready
from tracker.deep.points import PointSegmenter
from tracker.image import PlanarImage
from tracker.prompts import PromptPoint
from tracker.shapes import Box
from tracker.video import open_video

POINT = {"x": 60, "y": 80}


@pytest.mark.parametrize(
    ("frame", "body", "status", "code", "expected_word"),
    [
        (0, {"points": []}, 422, "invalid_points", "positive"),
        (0, {"points": [POINT | {"positive": False}]}, 422, "invalid_points", "positive"),
        (0, {"points": [POINT, {"x": 321, "y": 0}]}, 422, "invalid_points", "points[1]"),
        (0, {"points": [POINT] * 33}, 422, "invalid_points", "33"),
        (0, {"points": [{"x": "nan", "y": 0}]}, 422, "invalid_request", "points[0].x"),
        (0, POINT, 422, "invalid_request", "points"),
        (60, {"points": [POINT]}, 404, "frame_not_found", "0 to 59"),
    ],
)
def test_invalid_click_is_rejected(idle, clip, frame, body, status, code, expected_word):
    url = f"/v1/videos/{upload_video(idle, clip)['id']}/frames/{frame}/segment"
    assert_problem(idle.client.post(url, json=body), status, code, expected_word)


@pytest.mark.slow
@pytest.mark.skipif(not is_model_ready(), reason="needs the SAM 2.1 model")
def test_click_names_the_setup_command_and_then_matches_the_library(cluster, tmp_path):
    """The clip is stored rotated, so the points and the box must be in displayed coordinates."""
    scene = footage.make_moving_scene(30)
    path = scene.write(tmp_path / "rotated.mov", rotation=90)
    cluster.start_redis()
    api = psutil.Process(cluster.start_api(model_dir=tmp_path / "model").popen.pid)
    frames_url = f"/v1/videos/{upload_video(cluster, path)['id']}/frames"

    def has_model(process):
        return any("onnxruntime" in area.path for area in process.memory_maps())

    response = cluster.client.post(f"{frames_url}/0/segment", json={"points": [POINT]})
    assert_problem(response, 422, "model_unavailable", "keepsight model")
    (tmp_path / "model").symlink_to(get_model_directory())
    segmenter = PointSegmenter()
    for frame in (0, 29):
        box = scene.boxes[frame]
        point = PromptPoint(x=box.x + box.width / 2, y=box.y + box.height / 2)
        response = cluster.client.post(f"{frames_url}/{frame}/segment", json={"points": [dict(point)]})
        segmentation = replies.Segmentation.model_validate(response.json(), extra="forbid")
        with open_video(path) as video:
            expected = segmenter.segment_points(PlanarImage.from_array(video.read_array(frame)), [point])
        assert (Box(**dict(segmentation.box)), segmentation.polygons, segmentation.score) == expected
        assert expected.box.compute_iou(box) > 0.7
        cluster.client.get(f"{frames_url}/{frame}").raise_for_status()
    assert not has_model(api)
    assert sorted(map(has_model, api.children())) == [False, True]
