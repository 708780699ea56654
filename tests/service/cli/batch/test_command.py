import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from keepsight_client import Client
from service.cli.main import main
from tests import footage
from tests.deep_model import needs_model
from tests.services import ROOT, TIMEOUT_SECONDS, Cluster, build_environment, get_free_port, wait_until
from tracker.video import probe_video

HEADER = "video,x,y,width,height,frame,label\n"
MOVING_BOX = "40,60,48,40"
STATIC_BOX = "130,100,48,40"
TWO_VIDEO_ROWS = f"a/clip.mp4,{MOVING_BOX}\nb/clip.mp4,{STATIC_BOX}\n"
API_KEY = "a-secret-for-the-batch-test"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    moving_clip = footage.make_moving_scene(20).write(directory / "moving.mp4")
    static_clip = footage.make_static_scene(12).write(directory / "static.mp4")
    return moving_clip, static_clip


@pytest.fixture
def directory(tmp_path, clips):
    """The manifest's directory, with the moving clip as a/clip.mp4 and the static one as b/clip.mp4."""
    for name, clip in zip("ab", clips, strict=True):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(clip, tmp_path / "in" / name / "clip.mp4")
    return tmp_path / "in"


@pytest.fixture
def run_batch(directory, capsys):
    def run_batch(url, rows, *arguments, header=HEADER):
        (directory / "manifest.csv").write_text(header + rows)
        status = main(["batch", str(directory / "manifest.csv"), "--url", url, *arguments])
        return status, "".join(capsys.readouterr())

    return run_batch


@pytest.fixture(scope="module")
def _limited_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limited")
    with Cluster(directory, api_keys=f"batch:{API_KEY}", max_queued_jobs=1, max_targets=2) as cluster:
        yield cluster.start(model_dir=directory / "no-model")


@pytest.fixture
def limited_service(_limited_cluster, monkeypatch):
    """An empty service with a key, a queue of one job, two targets for each job, and no model."""
    monkeypatch.setenv("KEEPSIGHT_API_KEY", API_KEY)
    yield _limited_cluster
    with Client(_limited_cluster.url, API_KEY) as client:
        for job in list(client.jobs()):
            client.delete(job.id)
        for video in list(client.videos()):
            client.delete_video(video.id)


def read_result(directory, name):
    return json.loads((directory / "results" / f"{name}.json").read_text())


def read_combined_csv(directory):
    return list(csv.DictReader((directory / "results/all-videos.csv").read_text().splitlines()))


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def get_unreachable_url():
    return f"http://127.0.0.1:{get_free_port()}"


def submit_correction(url, job_id, absent_frame, original_id):
    """Track the first target again with one more keyframe, as the page does."""
    with Client(url, os.environ.get("KEEPSIGHT_API_KEY")) as client:
        job = client.job(job_id)
        target = job.plan.targets[0].model_dump()
        target["keyframes"].append({"frame": absent_frame, "box": None})
        metadata = {"corrects": original_id} if original_id else None
        return client.submit(job.video, targets=[target], metadata=metadata).id


def test_each_video_gets_the_rows_of_its_own_job(service, run_batch, directory):
    rows = f"a/clip.mp4,{MOVING_BOX},,=1+1\nb/clip.mp4,{STATIC_BOX}\n./a/clip.mp4,9,99,40,40,5\nTotal,9,9,9,9"
    status, output = run_batch(service.url, rows)
    assert status == 0
    assert "2 tracked, 0 unchanged, 0 failed" in output
    assert "line 5: skipped, since it is a total" in output
    result = read_result(directory, "a/clip.mp4")
    assert [target["label"] for target in result["targets"]] == ["=1+1", None]
    assert len(result["frames"]) == 20 + 15
    job = service.wait_for_job(service.submit_job(directory / "b/clip.mp4", (130, 100, 48, 40)))
    result = read_result(directory, "b/clip.mp4")
    assert result["frames"] == service.get_rows(job)
    assert result["summary"] == [job["summary"][0] | {"job_id": result["job_id"]}]


@pytest.mark.parametrize("example_index", [0, 1])
def test_the_examples_in_the_docs(service, tmp_path, monkeypatch, capsys, example_index):
    blocks = re.findall(r"```(?:csv|console)\n(.*?)```", (ROOT / "docs/batch.md").read_text(), re.DOTALL)
    manifest, transcript = blocks[2 * example_index : 2 * example_index + 2]
    (tmp_path / "manifest.csv").write_text(manifest)
    (tmp_path / "north").mkdir()
    footage.make_moving_scene(30, size=(480, 270)).write(tmp_path / "north/clip.mp4")
    shutil.copytree(tmp_path / "north", tmp_path / "south")
    command, *_, summary = transcript.replace("http://localhost:8000", service.url).splitlines()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEEPSIGHT_URL", service.url)
    assert main(command.split()[2:]) == 0
    assert capsys.readouterr().out.strip() == summary


def test_invalid_rows_and_videos_do_not_stop_the_batch(service, run_batch, directory):
    (directory / "notes.mp4").write_text("not a video")
    rows = f"gone.mp4,{MOVING_BOX}\nnotes.mp4,{MOVING_BOX}\na/clip.mp4,900,9,9,9\na/clip.mp4,{MOVING_BOX}\n"
    rows += f"b/clip.mp4,x,1,2,3\nb/clip.mp4,{STATIC_BOX},12\n{'n' * 300},{STATIC_BOX}\na,{STATIC_BOX}\n"
    for totals in ("1 tracked, 0 unchanged, 5 failed", "0 tracked, 1 unchanged, 5 failed"):
        status, output = run_batch(service.url, rows)
        assert status == 1
        assert totals in output
        assert "line 2: gone.mp4: There is no" in output
        assert "line 3: notes.mp4" in output
        assert "line 4: a/clip.mp4: The box" in output
        assert "line 6: x is 'x'" in output
        assert "line 7: b/clip.mp4: There is no frame 12" in output
        assert "line 9: a: This is a directory" in output
    assert [path.name for path in (directory / "results").rglob("*.json")] == ["clip.mp4.json"]
    assert len(read_result(directory, "a/clip.mp4")["frames"]) == 20


def test_a_rerun_repeats_only_what_changed(service, run_batch, directory, clips):
    rows = TWO_VIDEO_ROWS
    run_batch(service.url, rows)
    os.utime(directory / "a/clip.mp4")
    assert "0 tracked, 2 unchanged" in run_batch(get_unreachable_url(), f"\n{rows}")[1]

    (directory / "results/a/clip.mp4.json").write_text("{")
    assert "1 tracked, 1 unchanged" in run_batch(service.url, rows)[1]
    assert len(read_result(directory, "a/clip.mp4")["frames"]) == 20

    rows += f"b/clip.mp4,{MOVING_BOX}\n"
    assert "1 tracked, 1 unchanged" in run_batch(service.url, rows)[1]
    assert len(read_result(directory, "b/clip.mp4")["targets"]) == 2

    shutil.copy2(clips[1], directory / "a/clip.mp4")
    assert "1 tracked, 1 unchanged" in run_batch(service.url, rows)[1]
    assert len(read_result(directory, "a/clip.mp4")["frames"]) == 12
    assert "2 tracked" in run_batch(service.url, rows, "--profile", "paper")[1]


def test_truncation_is_reported_whether_or_not_the_job_reaches_the_cut(service, run_batch, directory):
    options = {"movflags": "faststart"}
    path = footage.make_moving_scene(60).write(directory / "cut.mp4", container_options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    status, output = run_batch(service.url, f"cut.mp4,{MOVING_BOX}")
    assert status == 1
    assert re.search(r"line 2: cut\.mp4: .* after frame \d+", output)
    assert [path.name for path in (directory / "results").iterdir()] == [".keepsight"]

    for totals in ("1 tracked", "1 unchanged"):
        status, output = run_batch(service.url, f"cut.mp4,{MOVING_BOX},2", header="video,x,y,w,h,end_frame\n")
        assert status == 0
        assert totals in output
        assert "cut.mp4: The video file is truncated" in output


def test_results_of_videos_outside_the_directory_stay_inside_the_output(service, run_batch, directory, clips):
    shutil.copy(clips[0], directory.parent / "clip.mp4")
    shutil.copy(clips[1], directory / "clip.mp4")
    assert run_batch(service.url, f"../clip.mp4,{MOVING_BOX}\n{directory}/clip.mp4,{STATIC_BOX}")[0] == 0
    outside_name = f"_outside{directory.parent}/clip.mp4"
    assert len(read_result(directory, outside_name)["frames"]) == 20
    assert len(read_result(directory, "clip.mp4")["frames"]) == 12
    assert len(list(directory.parent.rglob("*.json"))) == 2
    assert (
        "would share" in run_batch(service.url, f"../clip.mp4,{MOVING_BOX}\n{outside_name},{STATIC_BOX}")[1]
    )
    assert "is reserved" in run_batch(service.url, f"all-videos,{MOVING_BOX}")[1]


@pytest.mark.slow
def test_a_rerun_collects_the_jobs_of_an_interrupted_batch(cluster, run_batch, directory):
    def count_submitted_videos():
        return sum('"job_id":"' in path.read_text() for path in (directory / "results").rglob("*.receipt"))

    cluster.start_redis()
    cluster.start_api()
    (directory / "manifest.csv").write_text(HEADER + TWO_VIDEO_ROWS)
    command = [sys.executable, "-m", "service", "batch", directory / "manifest.csv"]
    with subprocess.Popen(command, cwd=ROOT, env=build_environment(url=cluster.url)) as process:
        try:
            wait_until(lambda: count_submitted_videos() == 2)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_SECONDS) == 130
    cluster.start_worker()
    assert "2 tracked" in run_batch(cluster.url, TWO_VIDEO_ROWS)[1]
    assert len(cluster.client.get("/v1/jobs").json()["jobs"]) == 2


@pytest.mark.slow
def test_the_generated_key_a_full_queue_and_clean(limited_service, run_batch, directory, monkeypatch):
    monkeypatch.delenv("KEEPSIGHT_API_KEY")
    monkeypatch.setenv("KEEPSIGHT_DATA_DIR", str(directory))
    status, output = run_batch(limited_service.url, TWO_VIDEO_ROWS)
    assert status == 1
    assert "KEEPSIGHT_API_KEY" in output

    (directory / "api-key").write_text(f"{API_KEY}\n")
    assert run_batch(limited_service.url, TWO_VIDEO_ROWS, "--clean")[0] == 0
    assert limited_service.list_files() == []
    (directory / "results/a/clip.mp4.json").unlink()
    assert "1 tracked, 1 unchanged" in run_batch(limited_service.url, TWO_VIDEO_ROWS)[1]


def test_times_ranges_classes_and_several_keyframes(service, run_batch, directory):
    header = "Video,X,Y,W,H,Time (s),Target,Class,Direction,End frame,Weather\n"
    rows = f"b/clip.mp4,{STATIC_BOX},0.1,1,car,both,,rain\nb/clip.mp4,not here,,,,0.2,1\n"
    rows += f"b/clip.mp4,{STATIC_BOX},0.3,1\nb/clip.mp4,{STATIC_BOX},0.1,,,,5\nb/clip.mp4,{STATIC_BOX},9\n"
    status, output = run_batch(service.url, rows, "--metadata", '{"study": 7}', header=header)
    assert status == 1
    assert "not used: Weather" in output
    assert "Problems: 1" in output
    assert "line 6" in output
    result = read_result(directory, "b/clip.mp4")
    assert service.get_job({"id": result["job_id"]})["metadata"] == {"study": 7}
    states = [
        "".join(row["state"][0] for row in result["frames"] if row["target"] == index) for index in (0, 1)
    ]
    assert states == ["tttkttaaaktt", "ktt"]
    assert result["targets"][0]["class"] == read_combined_csv(directory)[0]["class"] == "car"
    assert result["summary"][0]["hidden_spans"] == [{"start_frame": 6, "end_frame": 8}]


def test_a_batch_writes_exports_renderings_and_one_csv(service, run_batch, directory):
    rows = f"a/clip.mp4,{MOVING_BOX},,car\nb/clip.mp4,{STATIC_BOX}\nb/clip.mp4,{STATIC_BOX}\n"
    arguments = "--format otb --overlay blur --overlay crop --dataset yolo --every 4"
    arguments += " --fill solid --aspect 1:2 --height 96 --no-audio"
    status, output = run_batch(service.url, rows, *arguments.split())
    assert status == 0
    assert "b/clip.mp4: The yolo data set has 3 images" in output
    results = directory / "results"
    assert sorted(path.name.removeprefix("clip.mp4") for path in (results / "b").iterdir()) == [
        *("-blur.mp4", "-crop-target-1.mp4", "-crop-target-2.mp4"),
        *("-target-1.otb.txt", "-target-2.otb.txt", "-yolo.zip", ".json"),
    ]
    assert probe_video(results / "a/clip.mp4-blur.mp4").frame_count == 20
    crop = probe_video(results / "b/clip.mp4-crop-target-2.mp4")
    assert (crop.width, crop.height) == (48, 96)
    job_ids = {name: read_result(directory, name)["job_id"] for name in ("a/clip.mp4", "b/clip.mp4")}
    first_entry, second_entry = job_ids.items()
    expected_entries = [first_entry] * 20 + [second_entry] * 24
    assert [(row["video"], row["job_id"]) for row in read_combined_csv(directory)] == expected_entries

    assert "0 tracked, 2 unchanged" in run_batch(get_unreachable_url(), rows, *arguments.split())[1]
    assert run_batch(get_unreachable_url(), rows, "--format", "mot")[0] == 0
    response = service.client.get(f"/v1/jobs/{job_ids['b/clip.mp4']}/export?format=mot")
    assert (results / "b/clip.mp4.mot.txt").read_bytes() == response.content

    assert run_batch(service.url, rows, "--dataset", "yolo", "--every", "2", "--clean")[0] == 0
    assert sum(name.endswith(".jpg") for name in read_zip(results / "b/clip.mp4-yolo.zip")) == 6
    assert {name: read_result(directory, name)["job_id"] for name in job_ids} == job_ids
    status, output = run_batch(service.url, rows.partition("\n")[0], "--overlay", "boxes")
    assert status == 0
    assert probe_video(results / "a/clip.mp4-overlay.mp4").frame_count == 20
    assert "clip.mp4.mot.txt is from an earlier job" in output
    assert len(read_combined_csv(directory)) == 20


def test_data_sets_share_one_class_list_and_are_combined_by_video(service, run_batch, directory):
    def read_classes(name):
        """Return the class index of each label file in a YOLO zip, and its data.yaml."""
        members = read_zip(directory / "results" / name)
        indices = {
            path: int(content.split()[0]) for path, content in members.items() if path.endswith(".txt")
        }
        return indices, members["data.yaml"].decode()

    car_row = f"a/clip.mp4,{MOVING_BOX},,car\n"
    bus_row = f"b/clip.mp4,{STATIC_BOX},,bus\n"
    arguments = ("--dataset", "yolo", "--dataset", "coco", "--every", "10")
    status, output = run_batch(service.url, car_row + bus_row, *arguments)
    assert status == 0
    assert "all-videos-coco.zip: videos in train: 1; in val: 1." in output
    car_labels, car_config = read_classes("a/clip.mp4-yolo.zip")
    bus_labels, bus_config = read_classes("b/clip.mp4-yolo.zip")
    assert (list(car_labels.values()), list(bus_labels.values())) == ([0, 0], [1, 1])
    assert car_labels.keys().isdisjoint(bus_labels)
    combined_labels, combined_config = read_classes("all-videos-yolo.zip")
    assert all('  0: "car"\n  1: "bus"\n' in config for config in (car_config, bus_config, combined_config))
    assert len(combined_labels) == 4
    assert len({(Path(path).parent.name, index) for path, index in combined_labels.items()}) == 2

    status, output = run_batch(get_unreachable_url(), bus_row + car_row, *arguments, "--val-fraction", "0")
    assert status == 0
    assert "all-videos-yolo.zip: videos in train: 2; in val: 0." in output
    assert read_classes("a/clip.mp4-yolo.zip")[0] == dict.fromkeys(car_labels, 1)
    coco = json.loads(read_zip(directory / "results/all-videos-coco.zip")["annotations/instances_train.json"])
    videos = {image["id"]: image["video"] for image in coco["images"]}
    assert [category["name"] for category in coco["categories"]] == ["bus", "car"]
    assert {(videos[box["image_id"]], box["category_id"]) for box in coco["annotations"]} == {
        ("a/clip.mp4", 2),
        ("b/clip.mp4", 1),
    }

    status, output = run_batch(get_unreachable_url(), f"{car_row}{bus_row}b/clip.mp4,1,2\n", *arguments)
    assert status == 1
    assert "left out because they failed: 1" in output
    assert len(read_classes("all-videos-yolo.zip")[0]) == 2


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        (",5", "--overlay blur", "target 0 on frames 0 to 4"),
        ("\nb/clip.mp4,1,2,3", "--overlay blur", "needs all of a video's rows, and line 3"),
        ("\nb/clip.mp4,900,2,3,4", "--dataset coco", "needs all of a video's rows, and line 3"),
        ("\n,1,2,30,40", "--overlay blur", "merged cells"),
        (
            '\na/clip.mp4,1,2,30,40,,"car\nb/clip.mp4,1,2,30,40',
            "--dataset yolo",
            "line 3: The row has an unclosed",
        ),
        ("\nb/clpi.mp4,1,2,30,40", "--overlay blur", "needs all of a video's rows, and line 3"),
        ("", "--overlay boxes --padding 1", "--padding is for a video in the style blur or crop"),
        ("", "--dataset yolo --every 0", "--every: Input should be greater"),
        ("", "--val-fraction 0.5", "--val-fraction is for a data set"),
        ("", "--dataset yolo --val-fraction 20", "--val-fraction is 20; expected"),
    ],
)
def test_an_invalid_rendering_is_rejected_before_tracking(
    service, run_batch, directory, rows, arguments, cause
):
    status, output = run_batch(service.url, f"b/clip.mp4,{STATIC_BOX}{rows}", *arguments.split())
    assert status == 1
    assert cause in output
    assert not (directory / "results/b").exists()


@needs_model
@pytest.mark.slow
def test_a_click_is_resolved_once_and_masks_reach_the_combined_data_set(service, run_batch, directory):
    rows = "b/clip.mp4,154,120,click,,,car\na/clip.mp4,900,5,click\n"
    for url in (service.url, get_unreachable_url()):
        status, output = run_batch(url, rows, "--dataset", "yolo", "--masks", "--every", "20")
        assert status == 1
        assert "b/clip.mp4: The click at 154,120 on frame 0 selected the box" in output
        assert re.search(r"line 3: a/clip\.mp4: .*outside the 320 x 240 frame", output)
    box = read_result(directory, "b/clip.mp4")["frames"][0]["box"]
    assert list(box.values()) == pytest.approx([130, 100, 48, 40], abs=5)
    members = read_zip(directory / "results/all-videos-yolo.zip")
    (labels,) = (content for name, content in members.items() if name.startswith("labels/train/"))
    assert len(labels.split()) >= 1 + 2 * 4


def test_targets_that_were_renamed_on_the_service_reach_every_file(service, run_batch, directory):
    rows = f"b/clip.mp4,{STATIC_BOX},,car\nb/clip.mp4,10,10,40,40,,car\n"
    arguments = ("--dataset", "yolo", "--every", "20")
    assert run_batch(service.url, rows, *arguments)[0] == 0
    job_id = read_result(directory, "b/clip.mp4")["job_id"]
    service.client.patch(f"/v1/jobs/{job_id}", json={"targets": [{}, {"label": "bus"}]}).raise_for_status()
    assert "1 tracked" in run_batch(service.url, rows, *arguments)[1]
    assert [row["label"] for row in read_combined_csv(directory)[:2]] == ["car", "bus"]
    members = read_zip(directory / "results/all-videos-yolo.zip")
    (labels,) = (content for name, content in members.items() if name.endswith(".txt"))
    assert [line.split()[0] for line in labels.splitlines()] == [b"0", b"1"]
    assert b'1: "bus"' in members["data.yaml"]
    assert "1 unchanged" in run_batch(service.url, rows, *arguments)[1]


def test_every_run_reports_what_a_blur_leaves_uncovered(service, run_batch):
    header = "video,x,y,width,height,frame,end_frame,target,label\n"
    rows = f"b/clip.mp4,{STATIC_BOX},0,,1,face\nb/clip.mp4,not here,,,,4,7,1\nb/clip.mp4,{STATIC_BOX},8,,1"
    for url in (service.url, get_unreachable_url()):
        status, output = run_batch(url, rows, "--overlay", "blur", header=header)
        assert status == 0
        assert "b/clip.mp4: The blur does not cover target 0 ('face') on frames 4-7" in output


def test_a_correction_on_the_page_reaches_every_file_and_is_never_lost(service, run_batch, directory):
    def rerun_batch(*arguments, url=service.url):
        return run_batch(url, f"a/clip.mp4,{MOVING_BOX}\n", "--format", "mot", *arguments)[1]

    def count_boxes():
        box_count = len((directory / "results/a/clip.mp4.mot.txt").read_text().splitlines())
        assert box_count == sum(bool(row["box"]) for row in read_result(directory, "a/clip.mp4")["frames"])
        assert box_count == sum(bool(row["x"]) for row in read_combined_csv(directory))
        return box_count

    rerun_batch()
    original_id = read_result(directory, "a/clip.mp4")["job_id"]
    submit_correction(service.url, original_id, 3, original_id=None)
    assert "1 unchanged" in rerun_batch()

    first_id = submit_correction(service.url, original_id, 15, original_id)
    assert "Could not check for corrections" in rerun_batch(url=get_unreachable_url())
    assert f"correction made in job {first_id}" in rerun_batch()
    assert read_result(directory, "a/clip.mp4")["job_id"] == first_id
    assert count_boxes() == 15
    assert "1 unchanged" in rerun_batch()

    second_id = submit_correction(service.url, first_id, 10, original_id)
    assert "1 tracked" in rerun_batch()
    assert count_boxes() == 10
    service.client.delete(f"/v1/jobs/{second_id}")
    assert "1 unchanged" in rerun_batch()

    submit_correction(service.url, first_id, 9, original_id)
    assert "1 tracked" in rerun_batch("--clean")
    assert {service.get_job({"id": job_id})["code"] for job_id in (original_id, first_id)} == {
        "job_not_found"
    }
    (directory / "results/a/clip.mp4.json").unlink()
    assert "1 tracked" in rerun_batch()
    assert count_boxes() == 9

    assert "correction is kept in" in rerun_batch("--profile", "paper")
    assert len(read_result(directory, "a/clip.mp4-corrected-plan")["targets"][0]["keyframes"]) == 3
    assert count_boxes() == 20


@pytest.mark.slow
def test_a_video_split_over_several_jobs_gives_the_same_files(service, limited_service, run_batch, directory):
    def read_files():
        """Return each target's job id, and the contents of the files without those ids."""
        results = directory / "results/a"
        result = read_result(directory, "a/clip.mp4")
        job_ids = [summary.pop("job_id") for summary in result["summary"]]
        table = {(row["frame"], row["target"]): row for row in read_combined_csv(directory)}
        assert all(row.pop("job_id") == job_ids[int(row["target"])] for row in table.values())
        members = read_zip(results / "clip.mp4-yolo.zip")
        labels = {name: content for name, content in members.items() if name.endswith(".txt")}
        assert probe_video(results / "clip.mp4-blur.mp4").frame_count == 20
        mot = (results / "clip.mp4.mot.txt").read_text()
        return job_ids, (result["targets"], result["summary"], result["frames"], table, labels, mot)

    rows = "".join(f"a/clip.mp4,{40 + index},60,48,40,,car {index}\n" for index in range(3))
    arguments = ("--format", "mot", "--overlay", "blur", "--dataset", "yolo")
    assert run_batch(service.url, rows, *arguments)[0] == 0
    _, expected_files = read_files()
    shutil.rmtree(directory / "results")
    assert run_batch(limited_service.url, rows, *arguments)[0] == 0
    (first_id, second_id, third_id), split_files = read_files()
    assert split_files == expected_files
    assert first_id != second_id == third_id
    assert "1 unchanged" in run_batch(get_unreachable_url(), rows, *arguments)[1]

    corrected_id = submit_correction(limited_service.url, second_id, 15, second_id)  # Drops the third target.
    assert run_batch(limited_service.url, rows, *arguments, "--clean")[0] == 0
    job_ids, (_, summaries, *_) = read_files()
    assert job_ids == [first_id, corrected_id]
    assert [summary["hidden_frames"] for summary in summaries] == [0, 5]
    with Client(limited_service.url, API_KEY) as client:
        assert list(client.jobs()) == []
    assert run_batch(get_unreachable_url(), rows, "--overlay", "boxes")[0] == 0


@pytest.mark.slow
def test_targets_of_different_jobs_that_converge_are_reported(limited_service, run_batch, directory):
    # Target 0, in a job of its own, starts on the background and has a keyframe on target 1's object.
    rows = f"b/clip.mp4,10,10,48,40,0,0\nb/clip.mp4,{STATIC_BOX},6,0\n"
    rows += f"b/clip.mp4,{STATIC_BOX},0,1\nb/clip.mp4,250,180,48,40,0,2\n"
    for url in (limited_service.url, get_unreachable_url()):
        status, output = run_batch(url, rows, "--dataset", "coco", header="video,x,y,w,h,frame,target\n")
        assert status == 0
        assert re.search(r"Review target 0: .*target_overlap on frames .*7-11", output)
        assert re.search(r"Review target 1: .*target_overlap on frames .*-11", output)
    summaries = read_result(directory, "b/clip.mp4")["summary"]
    assert summaries[0]["job_id"] != summaries[1]["job_id"]
    reasons = [{span["reason"] for span in summary["review_spans"]} for summary in summaries]
    assert ["target_overlap" in target_reasons for target_reasons in reasons] == [True, True, False]
    members = read_zip(directory / "results/b/clip.mp4-coco.zip")
    assert (
        max(image["frame"] for image in json.loads(members["annotations/instances_default.json"])["images"])
        < 7
    )


def test_version_1_results_are_up_to_date_and_give_the_new_files(tmp_path, capsys):
    shutil.copytree(Path(__file__).parent / "stored/version-1", tmp_path, dirs_exist_ok=True)
    stored_result = (tmp_path / "results/clip.mp4.json").read_bytes()
    assert main(["batch", str(tmp_path / "manifest.csv"), "--url", get_unreachable_url()]) == 0
    assert "1 unchanged" in capsys.readouterr().out
    assert (tmp_path / "results/clip.mp4.json").read_bytes() == stored_result
    assert [(row["label"], float(row["x"])) for row in read_combined_csv(tmp_path)] == [
        ("car", row["box"]["x"]) for row in json.loads(stored_result)["frames"]
    ]


@pytest.mark.slow
def test_deep_with_no_model_stops_the_batch_and_names_the_command(limited_service, run_batch):
    status, output = run_batch(limited_service.url, TWO_VIDEO_ROWS, "--profile", "deep")
    assert status == 1
    assert output.count("run.py model") == 1
