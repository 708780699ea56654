import gzip
import inspect
import io
import json
import pickle
import random
import shutil
import socket
import socketserver
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from anyio.from_thread import start_blocking_portal

import keepsight_client
from keepsight_client import (
    AsyncClient,
    Box,
    Client,
    InvalidArgumentError,
    JobFailedError,
    Keyframe,
    Row,
    ServiceError,
    ServiceUnreachableError,
    State,
    Status,
    Target,
)
from keepsight_client.models import Failure
from service import replies
from tests import footage
from tests.deep_model import needs_model
from tests.service.api.flaky_proxy import run_flaky_proxy
from tests.service.api.helpers import BOX, ManualWorker, make_target
from tests.service.api.remote_server import get_outbound_settings, run_remote_server
from tests.services import get_free_port
from tracker import plan as server_plan
from tracker.video import probe_video

FIRST_BOX = tuple(BOX.values())


class BlockingAdapter:
    """Calls an `AsyncClient` on the event loop of `portal`, so that one test covers both clients."""

    def __init__(self, client, portal):
        self._client = client
        self._portal = portal

    def __getattr__(self, name):
        method = getattr(self._client, name)

        def iterate(iterator):
            with suppress(StopAsyncIteration):
                while True:
                    yield self._portal.call(anext, iterator)

        def call(*args, **kwargs):
            result = method(*args, **kwargs)
            return iterate(result) if inspect.isasyncgen(result) else self._portal.call(lambda: result)

        return call


@contextmanager
def open_async_client(url, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(AsyncClient(url, **options)) as client,
    ):
        yield BlockingAdapter(client, portal)


@pytest.fixture(params=[Client, open_async_client], ids=["sync", "async"])
def open_client(request):
    return request.param


@contextmanager
def run_proxy(cluster, filter_response):
    """Yield the URL of a TCP proxy to `cluster`.

    `filter_response` takes each chunk and returns what to forward. Shortening one drops the connection.
    """

    def forward_chunks(source, destination, filter_chunk):
        with suppress(OSError):
            while chunk := source.recv(65536):
                forwarded = filter_chunk(chunk)
                destination.sendall(forwarded)
                if forwarded != chunk:
                    break
            destination.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", cluster.settings["port"])) as upstream:
                arguments = (self.request, upstream, bytes)
                threading.Thread(target=forward_chunks, args=arguments, daemon=True).start()
                forward_chunks(upstream, self.request, filter_response)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield "http://{}:{}".format(*proxy.server_address)
        finally:
            proxy.shutdown()


def make_mp4_padding(size):
    """Return an MP4 box of `size` bytes that decoders skip. Its content is seeded noise."""
    return size.to_bytes(4) + b"free" + random.Random(0).randbytes(size - 8)


class AlternateResponseDropper:
    """A response filter that drops the first, third, fifth... response."""

    response_count = 0

    def __call__(self, chunk):
        self.response_count += chunk.startswith(b"HTTP/1.1")
        return b"" if self.response_count % 2 else chunk


def test_submit_wait_rows_and_downloads(open_client, service, clip, tmp_path):
    with open_client(service.url) as client:
        job = client.wait(client.submit(clip, FIRST_BOX, label="car", end_frame=39, hindsight=False).id)
        assert (job.status, job.video.name, job.plan.hindsight) == ("succeeded", "motion.mp4", False)
        assert job.model_dump(mode="json") == service.get_job({"id": job.id})
        rows = list(client.rows(job.id))
        assert (rows[0].box, rows[0].state) == (Box(*FIRST_BOX), State.KEYFRAME)
        assert [row._asdict() | {"box": row.box._asdict(), "occluded": row.occluded} for row in rows] == [
            {"passes_disagree": False} | fields for fields in service.get_rows({"id": job.id})
        ]
        assert list(client.rows(job.id, start_frame=5, end_frame=7)) == rows[5:8]
        client.export(job.id, "otb", tmp_path / "car.txt")
        assert len((tmp_path / "car.txt").read_text().splitlines()) == 40
        client.overlay(job.id, tmp_path / "car.mp4")
        assert (tmp_path / "car.mp4").read_bytes()[4:8] == b"ftyp"
        assert client.picture(job.video.id, 3).startswith(b"\xff\xd8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["car.mp4", "car.txt"]


def test_many_jobs_on_one_upload(service, clip):
    fields = make_target((10, footage.make_moving_scene().boxes[10]))
    targets = [fields, Target.model_validate(fields), server_plan.Target.model_validate(fields)]
    with Client(service.url.removeprefix("http://")) as client:
        video = client.upload(clip)
        job = client.submit(video, FIRST_BOX, targets=targets, wait=170)
        assert [summary.frames for summary in job.summary] == [60, 50, 50, 50]
        assert client.submit(job.video, FIRST_BOX).video.id == video.id
        assert job.id in [listed_job.id for listed_job in client.jobs(Status.SUCCEEDED)]


def test_rows_arrive_while_the_job_runs_and_a_failure_follows_them(open_client, idle, clip, tmp_path):
    with open_client(idle.url) as client:
        job = client.submit(clip, FIRST_BOX)
        with pytest.raises(TimeoutError, match="queued"):
            client.wait(job.id, timeout=0.1)
        rows = client.rows(job.id)
        worker = ManualWorker(idle)
        worker.commit_rows([0], before=1)
        assert next(rows).frame == 0
        worker.commit_rows([1], before=2)
        worker.commit(status=Status.FAILED, failure=Failure(code="video_truncated", detail="Truncated."))
        assert next(rows).frame == 1
        with pytest.raises(JobFailedError, match="Truncated") as raised:
            next(rows)
        assert raised.value.code == "video_truncated"
        with pytest.raises(JobFailedError):
            client.export(job.id, "mot", tmp_path / "mot.txt")
        with pytest.raises(ServiceError, match="format"):
            client.export(job.id, "unknown", tmp_path / "mot.txt", partial=True)
        assert list(tmp_path.iterdir()) == []
        client.export(job.id, "mot", tmp_path / "mot.txt", partial=True)
    assert len((tmp_path / "mot.txt").read_text().splitlines()) == 2


def test_a_lost_response_creates_no_second_job_or_video(open_client, idle, clip):
    dropper = AlternateResponseDropper()
    with run_proxy(idle, filter_response=dropper) as url, open_client(url) as client:
        job = client.submit(clip, FIRST_BOX)
        with subprocess.Popen(["cat", clip], stdout=subprocess.PIPE) as process:
            video = client.upload(process.stdout)
        assert video.size == clip.stat().st_size
        assert [fields["id"] for fields in idle.client.get("/v1/jobs").json()["jobs"]] == [job.id]
        assert len(idle.list_files()) == 5
        assert client.cancel(job.id).status == "cancelled"
        client.delete(job.id)
        client.delete_video(video.id)
    assert (dropper.response_count, idle.list_files()) == (10, [])


def test_file_objects_are_uploaded_from_their_start_with_progress(open_client, idle, clip, tmp_path):
    content = clip.read_bytes() + make_mp4_padding(200_000)
    (tmp_path / "padded.gz").write_bytes(gzip.compress(content))
    buffer = io.BytesIO()
    buffer.write(content)
    progress = []
    with open_client(idle.url) as client, gzip.open(tmp_path / "padded.gz") as compressed_file:
        video = client.upload(buffer, on_progress=lambda *counts: progress.append(counts))
        assert (video.name, video.size, buffer.closed) == (None, len(content), False)
        video = client.upload(compressed_file)
        assert (video.name, video.size) == ("padded.gz", len(content))
        with pytest.raises(InvalidArgumentError, match="binary file object"):
            client.upload(io.StringIO())
    assert progress == sorted(progress)
    assert len(set(progress)) >= 4
    assert progress[-1] == (len(content), len(content))


@pytest.fixture
def large_clip(clip, tmp_path, monkeypatch):
    """A clip of several tus parts, which are made small."""
    monkeypatch.setattr("keepsight_client._operations.PART_BYTES", 200_000)
    monkeypatch.setattr("keepsight_client._tus.PART_BYTES", 200_000)
    (tmp_path / "größe.mp4").write_bytes(clip.read_bytes() + make_mp4_padding(500_000))
    return tmp_path / "größe.mp4"


def test_a_large_file_resumes_over_a_connection_that_keeps_dropping(open_client, idle, large_clip):
    size = large_clip.stat().st_size
    progress = []
    with run_flaky_proxy([idle.settings["port"]], 150_000) as proxy, open_client(proxy.url) as client:
        job = client.submit(large_clip, FIRST_BOX, on_progress=lambda *counts: progress.append(counts))
        assert proxy.drop_count >= 3
        assert progress[-1] == (size, size)
        assert (job.video.name, job.video.sent_with_job) == ("größe.mp4", True)
        assert large_clip.read_bytes() in [path.read_bytes() for path in idle.list_files()]
        client.delete(job.id)
        assert list(client.videos()) == []


def test_an_idempotency_key_resumes_a_large_file_in_a_later_call(idle, large_clip):
    def interrupt_upload(sent_bytes, _):
        if sent_bytes > 200_000:
            raise InterruptedError

    progress = []
    with Client(idle.url) as client:
        with pytest.raises(InterruptedError):
            client.upload(large_clip, idempotency_key="large", on_progress=interrupt_upload)
        video = client.upload(
            large_clip, idempotency_key="large", on_progress=lambda sent, _: progress.append(sent)
        )
        assert progress[0] > 200_000
        assert client.upload(large_clip, idempotency_key="large") == video
        job = client.submit(large_clip, FIRST_BOX, idempotency_key="large")
        assert client.submit(large_clip, FIRST_BOX, idempotency_key="large").id == job.id
        assert len(list(client.videos())) == 2
        client.delete_video(video.id)
        second_video = client.upload(large_clip, idempotency_key="large")
        assert second_video.id != video.id
        large_clip.write_bytes(large_clip.read_bytes()[:-1] + b"x")
        assert client.upload(large_clip, idempotency_key="large").id != second_video.id


def test_a_rejected_large_file_leaves_no_video(idle, large_clip):
    with Client(idle.url) as client:
        with pytest.raises(ServiceError, match="320 x 240"):
            client.submit(large_clip, (900, 0, 10, 10))
        with pytest.raises(ServiceError) as raised:
            client.upload(io.BytesIO(bytes(300_000)))
        assert raised.value.code == "unreadable_video"
        assert list(client.videos()) == []


def test_cascade_deletes_a_video_with_its_jobs(idle, clip):
    with Client(idle.url) as client:
        video = client.upload(clip)
        client.submit(video, FIRST_BOX)
        with pytest.raises(ServiceError) as raised:
            client.delete_video(video.id)
        assert raised.value.code == "video_in_use"
        client.delete_video(video.id, cascade=True)
        assert (list(client.jobs()), list(client.videos())) == ([], [])


def test_an_interrupted_download_reaches_a_file_object_once(open_client, service, clip):
    def cut_first_export(chunk):
        if b",keyframe," in chunk and not cut_chunks:
            cut_chunks.append(chunk)
            return chunk[: chunk.index(b",keyframe,")]
        return chunk

    cut_chunks = []
    job = service.wait_for_job(service.submit_job(clip, FIRST_BOX, end_frame=5))
    destination = io.BytesIO()
    destination.write(b"prefix")
    with run_proxy(service, filter_response=cut_first_export) as url, open_client(url) as client:
        client.export(job["id"], "csv", destination)
    assert cut_chunks
    assert (
        destination.getvalue()
        == b"prefix" + service.client.get(f"/v1/jobs/{job['id']}/export?format=csv").content
    )


def test_a_full_queue_is_retried(idle, clip):
    with Client(idle.url) as client, ThreadPoolExecutor() as pool:
        video = client.upload(clip)
        jobs = [client.submit(video, FIRST_BOX) for _ in range(8)]
        future = pool.submit(client.submit, clip, FIRST_BOX)
        with (
            Client(idle.url, retry_seconds=0) as non_retrying_client,
            pytest.raises(ServiceError, match="KEEPSIGHT_MAX_QUEUED_JOBS"),
        ):
            non_retrying_client.submit(clip, FIRST_BOX)
        client.cancel(jobs[0].id)
        assert future.result().status == "queued"


@pytest.mark.parametrize(
    ("url", "key"), [("localhost:port", None), ("localhost", "hunter\n2"), ("localhost", "hunteré")]
)
def test_an_invalid_url_or_key_is_rejected_without_showing_the_key(url, key):
    with pytest.raises(InvalidArgumentError) as raised:
        Client(url, key)
    assert "hunter" not in str(raised.value)


def test_errors_name_their_cause(open_client, idle, clip):
    with open_client(idle.url) as client:
        with pytest.raises(ServiceError, match="320 x 240") as raised:
            client.submit(clip, (900, 0, 10, 10))
        assert (raised.value.status, raised.value.code) == (422, "invalid_box")
        with pytest.raises(ServiceError, match="no job"):
            client.delete("none")
        with pytest.raises(InvalidArgumentError, match="four numbers"):
            client.submit(clip, (1, 2, 3))
        with pytest.raises(FileNotFoundError):
            client.upload("absent.mp4")
    port = get_free_port()
    with (
        open_client(f"127.0.0.1:{port}", retry_seconds=0.3) as client,
        pytest.raises(ServiceUnreachableError, match=str(port)),
    ):
        client.job("any")


def test_times_classes_metadata_and_searches(service, clip, tmp_path, monkeypatch):
    monkeypatch.setattr("keepsight_client._operations._ROWS_PER_PAGE", 7)
    path = shutil.copy(clip, tmp_path / "Harbour 7.mp4")
    box = footage.make_moving_scene().boxes[15]
    leaving_target = Target(keyframes=[Keyframe(box=FIRST_BOX), Keyframe(time=1.0, box=None)])
    with Client(service.url) as client:
        job = client.submit(
            path, box, time=0.5, class_="ferry", targets=[leaving_target], metadata={"n": [1]}
        )
        rows = list(client.rows(job.id))
        boxes_by_target = [[row.box for row in rows if row.target == index] for index in (0, 1)]
        assert [(len(boxes), boxes.count(None)) for boxes in boxes_by_target] == [(45, 0), (60, 30)]
        assert job.metadata == {"n": [1]}
        assert job.plan.model_dump() == service.get_job({"id": job.id})["plan"]
        repeated_job = client.submit(job.video, **dict(job.plan), wait=100)
        assert (repeated_job.plan, list(client.rows(repeated_job.id))) == (job.plan, rows)
        assert [found.id for found in client.jobs(video_id=job.video.id, q="FERRY")] == [
            repeated_job.id,
            job.id,
        ]
        assert list(client.jobs(video_id=job.video.id, q="tram")) == []
        assert list(client.videos(q="harbour 7")) == [client.video(job.video.id)]
        assert "standard" in [profile.name for profile in client.profiles() if profile.available]


def test_renderings_and_data_sets(service, clip, tmp_path):
    with Client(service.url) as client:
        job = client.submit(clip, footage.make_moving_scene().boxes[10], frame=10, end_frame=29)
        client.overlay(job.id, tmp_path / "crop.mp4", style="crop", padding=0.1)
        assert probe_video(tmp_path / "crop.mp4").width < 160
        client.overlay(
            job.id, tmp_path / "crop.mp4", style="crop", target=[0], aspect="1:2", height=96, audio=False
        )
        assert probe_video(tmp_path / "crop.mp4").width == 48
        with pytest.raises(InvalidArgumentError, match="`target` is empty"):
            client.overlay(job.id, tmp_path / "blur.mp4", style="blur", target=[])
        report = client.dataset(job.id, "yolo", tmp_path / "yolo.zip", every=5)
        assert (report.images, report.frames_left_out) == (4, 2)
        with pytest.raises(ServiceError, match="frames 0 to 9"):
            client.overlay(job.id, tmp_path / "blur.mp4", style="blur")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["crop.mp4", "yolo.zip"]


@needs_model
@pytest.mark.slow
def test_a_click_gives_a_box_to_submit_and_a_data_set_has_masks(service, clip):
    with Client(service.url) as client:
        video = client.upload(clip)
        segmentation = client.segment(video.id, 0, [(64, 80)], negative_points=[(300, 5)])
        assert segmentation.box == pytest.approx(FIRST_BOX, abs=5)
        job = client.submit(video, segmentation.box, end_frame=0)
        destination = io.BytesIO()
        client.dataset(job.id, "coco", destination, masks=True)
    with zipfile.ZipFile(destination) as archive:
        (annotation,) = json.loads(archive.read("annotations/instances_default.json"))["annotations"]
    assert len(annotation["segmentation"][0]) >= 8


@pytest.mark.slow
def test_the_service_can_fetch_the_video(cluster, clip):
    with run_remote_server(clip) as server, Client(cluster.url) as client:
        cluster.start_redis()
        cluster.start_api(**get_outbound_settings(server))
        url = f"http://{server.host}/a.mp4"
        assert client.upload(video_url=url).frame_count == 60
        assert client.submit(video_url=url, box=FIRST_BOX).video.name == "a.mp4"
        with pytest.raises(ServiceError, match="video_url"):
            client.submit(clip, FIRST_BOX, video_url=url)


def test_both_clients_have_the_same_methods():
    def get_signatures(client_type):
        names = {name for name in vars(client_type) if not name.startswith("_")} - {"close", "aclose"}
        return {name: inspect.signature(getattr(client_type, name)) for name in names}

    assert "submit" in get_signatures(Client)
    assert get_signatures(AsyncClient) == get_signatures(Client)


def test_the_clients_plan_and_row_have_the_servers_fields():
    for name in ("Plan", "Target", "Keyframe"):
        assert list(getattr(keepsight_client, name).model_fields) == list(
            getattr(server_plan, name).model_fields
        )
    assert {*Row._fields, "occluded"} == set(replies.Row.model_fields)


@pytest.mark.parametrize(
    "error",
    [
        ServiceError(404, "job_not_found", "There is no such job."),
        JobFailedError("video_truncated", "The video is truncated."),
        ServiceUnreachableError("No response."),
    ],
)
def test_errors_can_be_pickled(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
