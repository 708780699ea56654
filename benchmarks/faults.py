"""Jobs, renderings and deletes over HTTP under injected faults: counts lost, duplicated and changed results.

A shorter run: python -c "from benchmarks.faults import run_random_faults; run_random_faults(30, 500)"
"""

import io
import json
import random
import time
import zipfile
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import av
import httpx
import psutil
import pytest
from redis import Redis, RedisError

from benchmarks.clips import loop_video
from benchmarks.measure import temporary_cluster
from tests import footage
from tests.services import fill_disk, find_texts, mount_tmpfs, wait_until
from tests.worker.helpers import (
    OWNER,
    add_video,
    compute_reference_rows,
    create_row,
    get_metric,
    list_records,
    populate_store,
    read_stored_rows,
    wait_for_job,
)
from tests.worker.replication import ReplicatedRedis
from tracker.deep.model import is_model_ready
from tracker.plan import Plan
from worker.store.records import Status

KILL_WEIGHTS = {"pool process": 74, "tracking child": 2, "worker": 6, "API": 6, "Redis": 10, "everything": 2}
KILLS_PER_OTHER_FAULT = 7
CLIENT_COUNT = 10
FAULTS_PER_SCENARIO = 2
OWNERS = [OWNER, "second", "third"]  # API keys. They outnumber the workers, so tasks are preempted.
RENDERINGS = ["overlay", "overlay?style=blur", "overlay?style=crop", "dataset?format=coco&every=5"]
RENDER_PROBABILITY = 0.3
DELETE_PROBABILITY = 0.2
TIMEOUT_SECONDS = 1800
# The frame count and the occluded frames of each clip.
CLIPS = [(90, range(0)), (400, range(150, 180)), (1200, range(500, 540))]


class Case(NamedTuple):
    """A job's request, and the `rows` of an uninterrupted run."""

    video: bytes
    form: dict
    targets: list
    rows: list

    @property
    def weight(self):
        """The sampling weight, which gives long and short jobs a similar fraction of the time."""
        return (0.4 if self.form["profile"] == "deep" else 1) / len(self.rows)


class Scenario(NamedTuple):
    """One client's use of one job. `result` is the future of `run_scenario`."""

    case: Case
    owner: str
    result: Future


def create_cases(directory, clips):
    cases = []
    for frame_count, occluded_frames in clips:
        scene = footage.Scene((footage.make_curved_trajectory(frame_count),), occluded_frames=occluded_frames)
        path = scene.write(directory / f"{frame_count}.mp4", options={"g": "60"})
        runs = [
            ("forward", 0, "standard", 1),
            ("forward", 0, "standard", 8),
            ("backward", frame_count - 1, "paper", 1),
            ("both", frame_count // 4, "standard", 1),
            ("forward", 0, "accurate", 1),
        ]
        if frame_count < 1000 and is_model_ready():
            runs.append(("both", frame_count // 4, "deep", 1))
        for direction, frame, profile, target_count in runs:
            box = scene.boxes[frame]
            boxes = [box._replace(x=box.x + offset) for offset in range(target_count)]
            targets = [{"keyframes": [{"frame": frame, "box": box._asdict()}]} for box in boxes]
            options = {"direction": direction, "profile": profile}
            rows = [row.to_json() for row in compute_reference_rows(path, Plan(targets=targets, **options))]
            cases.append(Case(path.read_bytes(), options, targets, rows))
    return cases


def send_with_retries(cluster, owner, method, url, headers=(), **request):
    """Repeat a request for as long as the service is unreachable, unavailable or full."""
    headers = {"Authorization": f"Bearer {owner}", **dict(headers)}
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            response = cluster.client.request(method, url, headers=headers, **request)
            if response.status_code not in (503, 507):
                return response
        time.sleep(0.5)
    raise TimeoutError(f"{method} {url}")


def poll_until_ended(send, url):
    while True:
        state = send("GET", url, headers={"Prefer": "wait=30"}).raise_for_status().json()
        if Status(state["status"]).ended:
            return state


def run_scenario(cluster, seed, owner, case):
    """Submit `case`, and then delete it, or wait and perhaps render it. Return its URL and the outcome."""
    rng = random.Random(seed)
    send = partial(send_with_retries, cluster, owner)
    should_delete = rng.random() < DELETE_PROBABILITY
    targets = [target | {"label": "to-be-deleted" if should_delete else "kept"} for target in case.targets]
    form = case.form | {"targets": json.dumps(targets)}
    headers = {"Idempotency-Key": str(seed)}
    response = send("POST", "/v1/jobs", data=form, files={"video": case.video}, headers=headers)
    url = response.raise_for_status().headers["location"]
    if should_delete:
        time.sleep(rng.uniform(0, 3))
        send("DELETE", url)
        return url, "deleted"
    if error := poll_until_ended(send, url)["error"]:
        return url, f"job lost: {error['code']}"
    if rng.random() >= RENDER_PROBABILITY or len(targets) > 1:
        return url, "succeeded"
    while True:
        response = send("POST", f"{url}/{rng.choice(RENDERINGS)}").raise_for_status()
        state = poll_until_ended(send, response.headers["location"])
        if not state["error"]:
            is_complete = is_rendering_complete(send("GET", state["url"]).content, state, len(case.rows))
            return url, "succeeded, with a rendering" if is_complete else "rendering corrupt"
        if state["error"]["code"] != "storage_full":  # By design, a rendering fails on a full disk.
            return url, f"rendering lost: {state['error']['code']}"


def is_rendering_complete(content, state, frame_count):
    if state["images"] is None:
        with av.open(io.BytesIO(content)) as container:
            return sum(1 for _ in container.decode(video=0)) == frame_count
    archive = zipfile.ZipFile(io.BytesIO(content))
    image_count = sum(name.endswith(".jpg") for name in archive.namelist())
    expected_count = frame_count // 5 - state["frames_left_out"]
    return archive.testzip() is None and image_count == state["images"] == expected_count


class FaultInjector:
    """Injects faults into `cluster`, which has the worker processes `workers` and, optionally, `servers`."""

    def __init__(self, cluster, workers, servers=None):
        self._cluster = cluster
        self._workers = workers
        self._servers = servers
        self._rng = random.Random(0)

    def inject_fault(self, fault):
        cluster = self._cluster
        self.restart_exited_processes()
        if fault == "full disk":
            filler_path = fill_disk(cluster.data_dir, free_bytes=self._rng.choice([0, 2**20]))
            time.sleep(self._rng.uniform(1, 4))
            filler_path.unlink()
        elif fault == "full Redis":
            wait_until(lambda: self._set_maxmemory(1))
            time.sleep(self._rng.uniform(1, 4))
            wait_until(lambda: self._set_maxmemory(0))
        elif fault == "failover":
            self._servers.fail_over()
        elif fault in ("pool process", "tracking child"):
            list_victims = (
                self._list_pool_processes if fault == "pool process" else self._list_tracking_children
            )
            with suppress(psutil.NoSuchProcess, TimeoutError):  # A job may end before it starts a child.
                self._rng.choice(wait_until(list_victims, 30)).kill()
        else:
            victims = {
                "worker": [self._rng.choice(self._workers)],
                "API": [cluster.api],
                "Redis": [cluster.redis],
                "everything": cluster.processes,
            }[fault]
            for process in victims:
                process.kill()
            for process in victims:
                process.start()

    def restart_exited_processes(self):
        """Act as `serve` does: Redis exits on a full disk, and Celery if a child dies during its start."""
        for process in self._cluster.processes:
            if process.popen.poll() is not None:
                process.restart()

    def _list_pool_processes(self):
        self.restart_exited_processes()
        return [child for worker in self._workers for child in list_live_children(worker.popen.pid)]

    def _list_tracking_children(self):
        return [child for parent in self._list_pool_processes() for child in list_live_children(parent.pid)]

    def _set_maxmemory(self, limit):
        self.restart_exited_processes()
        with suppress(RedisError), Redis(unix_socket_path=str(self._cluster.redis_socket)) as client:
            return client.config_set("maxmemory", limit)
        return False


def list_live_children(pid):
    """Exclude zombies, so that every counted kill hits a running process."""
    with suppress(psutil.NoSuchProcess):
        return [child for child in psutil.Process(pid).children() if child.status() != psutil.STATUS_ZOMBIE]
    return []


def measure_recovery_times():
    """Measure with default settings, on a job that is too long to end during the measurement."""
    with temporary_cluster() as cluster:
        scene = footage.make_static_scene(300)
        path = loop_video(scene.write(cluster.directory / "short.mp4"), cluster.directory / "long.mp4", 500)
        cluster.start()
        injector = FaultInjector(cluster, [cluster.worker])
        job_id = cluster.submit_job(path, scene.boxes[0])["id"]
        job = cluster.run_coroutine(cluster.backend.jobs.get(OWNER, job_id))
        for fault in ("pool process", "worker", "everything"):
            time.sleep(8)
            job = wait_for_job(cluster, job, lambda current: current.status is Status.RUNNING)
            start_time = time.monotonic()
            injector.inject_fault(fault)
            wait_for_job(cluster, job, lambda current, job=job: current.attempts > job.attempts)
            resume_seconds = time.monotonic() - start_time
            wait_for_job(cluster, job, lambda current, job=job: current.chunks > job.chunks + 1)
            repeat_seconds = time.monotonic() - start_time - resume_seconds
            print(
                f"  {fault} killed: running again in {resume_seconds:.1f} s, "
                f"with new rows {repeat_seconds:.1f} s later"
            )
        start_time = time.monotonic()
        cluster.client.post(f"/v1/jobs/{job_id}/cancel")
        wait_until(lambda: "stopped: cancelled" in cluster.worker.read_output())
        print(f"  cancelled: the worker is free after {time.monotonic() - start_time:.2f} s")


def draw_faults(kill_count):
    rng = random.Random(0)
    other_faults = ["failover", "full disk", "full Redis"]
    faults = rng.choices(list(KILL_WEIGHTS), list(KILL_WEIGHTS.values()), k=kill_count)
    faults += [
        other_faults[index % len(other_faults)] for index in range(kill_count // KILLS_PER_OTHER_FAULT)
    ]
    rng.shuffle(faults)
    return faults


def run_random_faults(kill_count=1000, old_job_count=5000):
    run_faults(draw_faults(kill_count), old_job_count, CLIPS)


def run_faults(faults, old_job_count, clips):
    """Inject `faults` in order under a load of jobs on `clips`, in a store with `old_job_count` jobs."""
    with ExitStack() as stack:
        keys = ",".join(f"{owner}:{owner}" for owner in OWNERS)
        cluster = stack.enter_context(
            temporary_cluster(min_free_bytes=64 * 2**20, api_keys=keys, time_slice_seconds=0.2)
        )
        try:
            stack.enter_context(mount_tmpfs(cluster.data_dir, 1024))
        except pytest.skip.Exception:
            faults = [fault for fault in faults if fault != "full disk"]
        cases = create_cases(cluster.directory, clips)
        servers = ReplicatedRedis(cluster, cluster.data_dir)
        old_video = cluster.run_coroutine(add_video(cluster.backend, owner="old"))
        old_job_ids = cluster.run_coroutine(populate_store(cluster.backend, old_video, old_job_count, "old"))
        old_file_count = len(cluster.list_files())
        injector = FaultInjector(cluster, [cluster.start_worker(), cluster.start_worker()], servers)
        cluster.start_api()
        cluster.wait_until_ready()

        start_time = time.monotonic()
        scenarios = run_load(cluster, injector, faults, cases)
        cluster.wait_until_ready()
        elapsed_seconds = time.monotonic() - start_time
        print(f"  {len(scenarios)} jobs in {elapsed_seconds:.0f} s, beside {len(old_job_ids):,} old ones")
        print(f"  faults: {dict(Counter(faults))}")
        print(f"  profiles: {dict(Counter(scenario.case.form['profile'] for scenario in scenarios))}")
        report_results(cluster, scenarios, old_job_count, old_job_ids.values(), old_file_count)


def run_load(cluster, injector, faults, cases):
    """Start scenarios in step with `faults`, so that faults hit running work on a machine of any speed."""
    rng = random.Random(0)
    scenarios = []
    largest_case = max(cases, key=lambda case: len(case.rows))

    def count_active_scenarios():
        injector.restart_exited_processes()
        time.sleep(0.1)
        # Reading the results raises a client's error now, and not after the last fault.
        results = [scenario.result.result() for scenario in scenarios if scenario.result.done()]
        return len(scenarios) - len(results)

    def start_scenario(case, max_active_count):
        wait_until(lambda: count_active_scenarios() <= max_active_count, TIMEOUT_SECONDS)
        owner = rng.choice(OWNERS)
        result = clients.submit(run_scenario, cluster, len(scenarios), owner, case)
        scenarios.append(Scenario(case, owner, result))

    with ThreadPoolExecutor(CLIENT_COUNT) as clients:
        for index, fault in enumerate(faults):
            if fault == "tracking child":  # Only a job with many targets and an idle core starts one.
                start_scenario(largest_case, max_active_count=0)
            elif index % FAULTS_PER_SCENARIO == 0:
                (case,) = rng.choices(cases, [case.weight for case in cases])
                start_scenario(case, max_active_count=CLIENT_COUNT - 1)
            time.sleep(rng.uniform(0, 0.3))
            injector.inject_fault(fault)
            time.sleep(rng.uniform(0, 1))
            if index % 50 == 49:
                print(f"  {index + 1} faults injected", flush=True)
        wait_until(lambda: count_active_scenarios() == 0, TIMEOUT_SECONDS)
    return scenarios


def count_changed_jobs(cluster, scenarios, old_job_ids):
    changed_count = 0
    for case, owner, result in scenarios:
        url, outcome = result.result()
        if outcome == "deleted":
            continue
        cluster.client.headers["Authorization"] = f"Bearer {owner}"
        rows = cluster.get_rows({"id": url.rpartition("/")[2]})
        if "job lost" in outcome:  # It is counted as lost, but the rows that it stored must be correct.
            changed_count += any(row not in case.rows for row in rows)
        else:
            changed_count += rows != case.rows
    for job_id in old_job_ids:
        job = cluster.run_coroutine(cluster.backend.jobs.get("old", job_id))
        rows = cluster.run_coroutine(read_stored_rows(cluster.backend, job))
        changed_count += rows != [create_row(0), create_row(1)]
    return changed_count


def report_results(cluster, scenarios, old_job_count, old_job_ids, old_file_count):
    outcomes = Counter(scenario.result.result()[1] for scenario in scenarios)
    lost_count = sum(
        count for outcome, count in outcomes.items() if "lost" in outcome or "corrupt" in outcome
    )
    changed_count = count_changed_jobs(cluster, scenarios, old_job_ids)
    metrics = cluster.client.get("/metrics", headers={"Authorization": f"Bearer {OWNER}"}).text
    expected_job_count = len(old_job_ids) + len(scenarios) - outcomes["deleted"]
    duplicate_count = get_metric(metrics, "jobs_submitted_total") - old_job_count - len(scenarios)
    duplicate_count += max(get_metric(metrics, "jobs", status="succeeded") - expected_job_count, 0)
    jobs = []
    for owner in OWNERS:
        jobs += cluster.run_coroutine(list_records(cluster.backend.jobs, owner, limit=4000))
    rendering_count = outcomes["succeeded, with a rendering"] + outcomes["rendering corrupt"]
    expected_file_count = old_file_count + sum(3 + job.chunks for job in jobs) + rendering_count
    with suppress(TimeoutError):
        wait_until(lambda: time.sleep(1) or len(cluster.list_files()) == expected_file_count, 90)
    logs = "".join(process.read_output() for process in cluster.processes)

    def count_log_lines(message_prefix):
        return logs.count(f'"message":"{message_prefix}')

    print(f"  {dict(outcomes)}")
    print(f"  interrupted attempts: {get_metric(metrics, 'retries_total'):.0f}")
    print(f"  of those, by a killed tracking child: {count_log_lines('interrupted: ')}")
    print(f"  most attempts for one job: {max((job.attempts for job in jobs), default=0)}")
    print(f"  tasks paused for another key: {count_log_lines('paused')}")
    error_lines = [line for line in logs.splitlines() if "unexpected error" in line]
    print(f"  unexpected errors: {len(error_lines)}", *error_lines[:3], sep="\n    ")
    print(f"  lost {lost_count}, duplicated {duplicate_count:.0f}, changed {changed_count}")
    print(f"  orphaned files: {len(cluster.list_files()) - expected_file_count}")
    print(f"  deleted jobs' text on disk: {find_texts(cluster.data_dir, ['to-be-deleted']) or 'none'}")


def main() -> None:
    measure_recovery_times()
    run_random_faults()
