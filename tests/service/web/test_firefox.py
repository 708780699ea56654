"""The main flow in stock Firefox, which Playwright cannot drive."""

import json
import shutil

import pytest

from tests import footage
from tests.browser import get_keyframes
from tests.services import TIMEOUT_SECONDS, Process, wait_until

marionette_driver = pytest.importorskip("marionette_driver", reason="it is installed on Linux only")
Keys = marionette_driver.keys.Keys

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.slow

KEY = "a-secret-for-the-firefox-test"


@pytest.fixture
def firefox(tmp_path):
    """Headless, with a new profile that saves downloads in `tmp_path`."""
    if not FIREFOX:
        pytest.skip("needs firefox on PATH")
    profile = tmp_path / "profile"
    preferences = {
        "marionette.port": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
    }
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    process = Process([FIREFOX, "--headless", "--marionette", "--profile", profile], tmp_path / "firefox.log")
    port_file = profile / "MarionetteActivePort"
    try:
        port = wait_until(lambda: port_file.exists() and port_file.read_text())
        driver = marionette_driver.marionette.Marionette(port=int(port), startup_timeout=TIMEOUT_SECONDS)
        driver.start_session({"strictFileInteractability": False}, timeout=TIMEOUT_SECONDS)
        driver.timeout.implicit = TIMEOUT_SECONDS
        driver.set_window_rect(width=1200, height=800)
        yield driver
        driver.delete_session()
    finally:
        process.kill()


def test_upload_draw_track_correct_and_download_across_a_restart(firefox, cluster, clip, tmp_path):
    def find_element(selector):
        return firefox.find_element(marionette_driver.By.CSS_SELECTOR, selector)

    def go_to_frame(frame):
        find_element("#frame").send_keys(f"{Keys.CONTROL}a")
        find_element("#frame").send_keys(f"{frame}{Keys.ENTER}")
        find_element(f"#editor:has(#frame-canvas[aria-busy=false]) #timeline[aria-valuenow='{frame}']")

    def draw_box(box):
        """The frame fills the height of the canvas, except for a margin of 12 pixels."""
        stage = find_element("#frame-canvas")
        scale = (stage.rect["height"] - 24) / 240
        start, end = (
            (round((x - 160) * scale), round((y - 120) * scale))
            for x, y in ((box.x, box.y), (box.x + box.width, box.y + box.height))
        )
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*start, origin=stage).pointer_down().pointer_move(*end, origin=stage).pointer_up()
        mouse.perform()

    boxes = footage.make_moving_scene().boxes
    cluster.start(api_keys=KEY)
    firefox.navigate(cluster.url)
    find_element("#key-dialog[open] #key").send_keys(KEY + Keys.ENTER)
    find_element("#home:not([hidden]) #file").send_keys(str(clip))
    find_element("#frame-canvas[aria-busy=false]")
    draw_box(boxes[0])
    find_element("#track:enabled").click()
    find_element("#status.succeeded")
    find_element("#timeline[aria-valuenow='59']")

    cluster.api.restart()
    go_to_frame(30)
    assert float(find_element("[name=x]").get_property("value")) == pytest.approx(boxes[30].x, abs=4)
    find_element(".target [name=label]").send_keys("Бегунья")
    go_to_frame(45)
    find_element("#not-here").click()
    go_to_frame(59)
    find_element("#end-range:enabled").click()
    find_element("#track.primary").click()
    find_element("#editor:has(#track:not(.primary)) #status.succeeded")
    find_element("#show-downloads:enabled").click()
    find_element("[name=purpose][value=data]").click()
    find_element("[data-purpose=data]:not([hidden]) [value=csv]").click()
    find_element("#download").click()
    lines = wait_until(
        lambda: [line for path in tmp_path.glob("*.csv") for line in path.read_text().splitlines()][60:]
    )
    assert "Бегунья" in lines[0]
    assert "absent" in lines[0]

    job = cluster.client.get("/v1/jobs", headers={"Authorization": f"Bearer {KEY}"}).json()["jobs"][0]
    assert get_keyframes(job) == [{0: pytest.approx(boxes[0], abs=1.5), 45: None}]
    find_element("#close-downloads").click()
    find_element("#forget-key").click()
    assert find_element("#key-dialog[open]").is_displayed()
