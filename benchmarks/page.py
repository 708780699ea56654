"""The web page's load time, playback rate and seek latency on short, long, 1080p and many-target results."""

from statistics import median, quantiles
from time import perf_counter

from playwright.sync_api import Page

from benchmarks.clips import loop_video, make_plan
from benchmarks.measure import measure_median_seconds, temporary_cluster
from keepsight_client import Client
from tests import browser, footage
from tests.services import Cluster

SMALL_SIZE = (160, 120)
# (frame count, frame size, target count)
CASES = [(300, SMALL_SIZE, 1), (100_000, SMALL_SIZE, 1), (300, (1920, 1080), 1), (300, SMALL_SIZE, 200)]
LOOP_FRAME_COUNT = 100
PLAYBACK_SECONDS = 4
MEASURE_PLAYBACK = """seconds => new Promise((resolve) => {
    const displayedFrames = new Set();
    const paintIntervals = [];
    const startTime = performance.now();
    let paintTime = startTime;
    requestAnimationFrame(function recordPaint() {
        paintIntervals.push(performance.now() - paintTime);
        paintTime = performance.now();
        displayedFrames.add(timeline.ariaValueNow);
        if (paintTime - startTime < seconds * 1000) requestAnimationFrame(recordPaint);
        else resolve([(displayedFrames.size - 1) / seconds, paintIntervals]);
    });
})"""
# These are polled on every animation frame, which is finer than a locator's retry interval.
IS_FRAME_LOADED = "document.getElementById('frame-canvas').ariaBusy == 'false'"
HAS_SCORES = "document.getElementById('scores').textContent != ''"


def main() -> None:
    with temporary_cluster() as cluster, browser.launch_chromium() as chromium:
        cluster.start()
        for frame_count, size, target_count in CASES:
            job_id = _run_job(cluster, frame_count, size, target_count)
            page = chromium.new_page(viewport={"width": 1280, "height": 800})
            print(f"{frame_count:,} frames of {size[0]} x {size[1]}, targets: {target_count}")
            print(f"  {_measure_page(cluster, page, job_id, frame_count)}", flush=True)
            page.close()
        print(_measure_review(browser.PageDriver(chromium.new_page(), cluster.url)))


def _measure_review(user: browser.PageDriver) -> str:
    user.visit()
    user.get_button("Try the sample").click()
    user.wait_for_frame(0)
    user.run_job()
    start_time = perf_counter()
    user.press_keys("r")
    user.page.wait_for_function(
        f"() => {IS_FRAME_LOADED} && !!document.querySelector('#spans [aria-current]')"
    )
    return f"From a finished job to the sample's first span: {(perf_counter() - start_time) * 1000:.0f} ms"


def _run_job(cluster: Cluster, frame_count: int, size: tuple[int, int], target_count: int) -> str:
    scene = footage.Scene((footage.make_curved_trajectory(LOOP_FRAME_COUNT // 2, size),), size)
    frames = list(scene.render_frames())
    loop = footage.write_video(cluster.directory / "loop.mp4", frames + frames[::-1])
    clip = loop_video(loop, cluster.directory / "clip.mp4", frame_count // LOOP_FRAME_COUNT)
    with Client(cluster.url) as client:
        job = client.submit(clip, **dict(make_plan(scene.boxes[:1] * target_count, profile="paper")))
        return client.wait(job.id).id


def _measure_page(cluster: Cluster, page: Page, job_id: str, frame_count: int) -> str:
    user = browser.PageDriver(page, cluster.url)
    (export_seconds,) = measure_median_seconds(
        lambda: cluster.client.get(f"/v1/jobs/{job_id}/export?format=json"), repeats=1
    )
    start_time = perf_counter()
    user.visit(f"job={job_id}&frame={frame_count - 1}")
    page.wait_for_function(f"() => {HAS_SCORES}")
    load_seconds = perf_counter() - start_time

    user.press_keys("Home")
    user.wait_for_frame(0)
    user.press_keys("Space")
    frame_rate, paint_intervals = page.evaluate(MEASURE_PLAYBACK, PLAYBACK_SECONDS)

    seek_seconds = []
    for fraction in (0.9, 0.55, 0.8, 0.6, 0.7):
        frame = int(frame_count * fraction)
        page.locator("#frame").fill(str(frame))
        start_time = perf_counter()
        user.press_keys("Enter")
        page.wait_for_function(f"() => timeline.ariaValueNow == {frame} && {IS_FRAME_LOADED}")
        seek_seconds.append(perf_counter() - start_time)
    return (
        f"opens in {load_seconds:.2f} s (JSON export: {export_seconds:.2f} s), "
        f"plays {frame_rate:.0f} of 30 frames/s, "
        f"p99 paint interval {quantiles(paint_intervals, n=100)[-1]:.0f} ms, "
        f"median seek {median(seek_seconds) * 1000:.0f} ms"
    )
