"""End to end: upload over HTTP, track in a real worker, and compare the rows with the ground truth."""

from statistics import mean

import pytest

from benchmarks.http_accuracy import OTB, compute_auc_over_http
from keepsight_client import Client
from tests import footage
from tests.service.api.helpers import (
    WAIT_HEADERS,
    compute_ious,
    decode_jpeg,
    iter_events,
    make_target,
    post_form,
    run_job,
    upload_video,
)
from tracker.evaluation.dataset import read_dataset
from tracker.exports import FORMATS, export_rows
from tracker.plan import Plan
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video
from tracker.video.sample import FRAME_COUNT, get_sample_box

PROFILES = ["paper", "standard", "accurate"]


@pytest.fixture
def track(service, tmp_path):
    def track(scene, name="clip.mp4", options=None, **fields):
        path = scene.write(tmp_path / name, **options or {})
        response = post_form(service, path, box=str(scene.boxes[0]), headers=WAIT_HEADERS, **fields)
        assert (response.status_code, response.json()["status"]) == (200, "succeeded"), response.text
        return response.json(), service.get_rows(response.json())

    return track


@pytest.mark.parametrize("profile", PROFILES)
def test_the_box_follows_motion(track, profile):
    job, rows = track(scene := footage.make_moving_scene(), profile=profile)
    assert [row["frame"] for row in rows] == list(range(60))
    assert [row["time"] for row in rows] == pytest.approx([n / 30 for n in range(60)], abs=1e-3)
    assert (rows[0]["state"], rows[0]["psr"], Box(**rows[0]["box"])) == ("keyframe", None, scene.boxes[0])
    assert {(row["state"], row["occluded"]) for row in rows[1:]} == {("tracked", False)}
    assert min(compute_ious(rows, scene.boxes)) > 0.75
    assert (job["progress"], job["video"]["frame_count"]) == ({"frames_done": 60, "frames_total": 60}, 60)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(("start", "end"), [(40, 72), (72, 40)])
def test_the_box_follows_scale(track, profile, start, end):
    _, rows = track(footage.make_scaling_scene(start=start, end=end), profile=profile)
    assert rows[-1]["box"]["width"] == pytest.approx(end, rel=0.12)


@pytest.mark.parametrize("profile", PROFILES)
def test_psr_falls_during_occlusion_and_the_model_is_not_updated(track, profile):
    """If the model were updated on the occluder, PSR would recover before the occlusion ends."""
    _, rows = track(footage.make_occlusion_scene(), profile=profile)
    assert max(row["psr"] for row in rows[36:50]) < mean(row["psr"] for row in rows[25:35]) / 3
    assert mean(row["occluded"] for row in rows[35:50]) > 0.9


@pytest.mark.parametrize("profile", ["standard", "accurate"])
def test_target_is_redetected_after_occlusion(track, profile):
    job, rows = track(scene := footage.make_occlusion_scene(), profile=profile)
    assert mean(row["psr"] for row in rows[52:62]) > 0.7 * mean(row["psr"] for row in rows[25:35])
    assert min(compute_ious(rows[52:], scene.boxes)) > 0.7
    spans = job["summary"][0]["hidden_spans"]
    hidden = [n for span in spans for n in range(span["start_frame"], span["end_frame"] + 1)]
    assert hidden == [row["frame"] for row in rows if row["occluded"]]


@pytest.mark.parametrize("profile", PROFILES)
def test_a_still_scene_never_drifts_and_is_never_flagged(track, profile):
    job, rows = track(scene := footage.make_static_scene(200), profile=profile)
    assert min(compute_ious(rows, scene.boxes)) > 0.95
    assert job["summary"][0]["hidden_frames"] == 0


def test_rows_are_deterministic_and_match_the_library(service, track, tmp_path):
    (job, first) = track(footage.make_occlusion_scene())
    (_, second) = track(footage.make_occlusion_scene())
    with open_video(tmp_path / "clip.mp4") as video:
        local = sorted(row for rows in Run(video, Plan.model_validate(job["plan"])) for row in rows)
    assert first == second == [row.to_json() for row in local]


def test_boxes_and_frames_of_a_rotated_clip_are_upright(service, track):
    job, rows = track(scene := footage.make_moving_scene(), "turned.mov", {"rotation": 90})
    assert min(compute_ious(rows, scene.boxes)) > 0.75
    for number in (41, 42, 3, 59, 0):
        response = service.client.get(f"/v1/videos/{job['video']['id']}/frames/{number}")
        frame_image = decode_jpeg(response)
        assert (frame_image.shape, footage.read_frame_number(frame_image)) == ((240, 320, 3), number)


@pytest.mark.parametrize(
    ("direction", "frames"),
    [("forward", range(30, 51)), ("backward", range(10, 31)), ("both", range(10, 51))],
)
def test_a_range_in_each_direction(service, video, direction, frames):
    boxes = footage.make_moving_scene().boxes
    job = run_job(
        service, video, [make_target((30, boxes[30]))], direction=direction, start_frame=10, end_frame=50
    )
    rows = service.get_rows(job)
    assert [row["frame"] for row in rows] == list(frames)
    assert min(compute_ious(rows, boxes)) > 0.75


def test_several_targets_get_the_rows_that_each_has_alone(service, tmp_path):
    scene = footage.make_two_target_scene()
    video = upload_video(service, scene.write(tmp_path / "pair.mp4"))
    targets = [make_target((0, scene.tracks[0][0])), make_target((20, scene.tracks[1][20]))]
    joint_rows = service.get_rows(run_job(service, video, targets))
    for index, one in enumerate(targets):
        separate_rows = service.get_rows(run_job(service, video, [one]))
        assert [row | {"target": 0} for row in joint_rows if row["target"] == index] == separate_rows
        assert min(compute_ious(separate_rows, scene.tracks[index])) > 0.75


def test_added_keyframe_corrects_a_track_without_another_upload(service, tmp_path):
    scene = footage.Scene(
        ([Box(30, 40, 44, 40)] * 30 + footage.interpolate_boxes((220, 170, 44, 40), (180, 150, 44, 40), 30),)
    )
    video = upload_video(service, scene.write(tmp_path / "jump.mp4"))
    first = (0, scene.boxes[0])
    last = (59, scene.boxes[59])
    drifted_rows = service.get_rows(run_job(service, video, [make_target(first)], profile="paper"))
    corrected = service.get_rows(run_job(service, video, [make_target(first, last)], profile="paper"))
    assert max(compute_ious(drifted_rows[45:], scene.boxes)) < 0.5
    assert min(compute_ious(corrected[:15] + corrected[45:], scene.boxes)) > 0.75
    assert min(compute_ious([row for row in corrected if not row["occluded"]], scene.boxes)) > 0.75
    assert (corrected[59]["state"], Box(**corrected[59]["box"])) == ("keyframe", scene.boxes[59])


def test_events_exports_and_the_overlay_carry_the_same_result(service, video, clip, tmp_path):
    job = run_job(service, video, [make_target((0, footage.make_moving_scene().boxes[0]), label="=1+1 <b>")])
    path = f"/v1/jobs/{job['id']}"
    rows = service.get_rows(job)
    plan = Plan.model_validate(job["plan"])
    streamed = [
        data["frames"]
        for name, _, data in iter_events(service.client.get(f"{path}/events"))
        if name == "rows"
    ]
    assert [row for chunk in streamed for row in chunk] == rows
    with open_video(clip) as source:
        local = sorted(row for rows in Run(source, plan) for row in rows)
        for name, kind in FORMATS.items():
            response = service.client.get(f"{path}/export", params={"format": name})
            assert response.headers["content-type"] == kind.media_type
            assert response.content == b"".join(
                export_rows(name, local, plan, source.info, source="clip.mp4", job_id=job["id"])
            )
    assert service.client.post(f"{path}/overlay", headers=WAIT_HEADERS).json()["status"] == "succeeded"
    (tmp_path / "overlay.mp4").write_bytes(service.client.get(f"{path}/overlay").content)
    with open_video(tmp_path / "overlay.mp4") as overlay:
        frame_images = [image.to_ndarray(format="rgb24") for *_, image in overlay.decode_frames()]
    assert list(map(footage.read_frame_number, frame_images)) == list(range(60))


def test_the_sample_comes_with_its_box(service):
    sample = service.client.get("/v1/sample").json()
    box = str(Box(**sample["box"]))
    job = post_form(service, service.client.get(sample["url"]).content, box=box, headers=WAIT_HEADERS).json()
    rows = service.get_rows(job)
    assert len(rows) == FRAME_COUNT
    assert Box(**rows[40]["box"]).compute_iou(get_sample_box(40)) > 0.7


@pytest.mark.slow
@footage.needs_shared
def test_the_paper_profile_scores_on_real_footage(service):
    with Client(service.url) as client:
        scores = compute_auc_over_http(
            client, read_dataset(OTB, ["Boy", "CarDark", "Crossing", "Man"]), "paper"
        )
    assert len(scores) == 4
    assert mean(scores.values()) > 0.65
