"""Headless Chromium, and a driver that operates the web page as a user does."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests import footage
from tests.services import TIMEOUT_SECONDS

# The headless shell is preferred: the full browser also renders its own user interface for each context.
CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))), None
)
PURPOSE_BY_PRODUCT = {
    "Blur": "Hide someone",
    "Crop": "Follow someone",
    "Overlay": "Follow someone",
    "YOLO": "Train a model",
    "COCO": "Train a model",
}


@contextmanager
def launch_chromium():
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


def get_keyframes(job):
    """Return `{frame: (x, y, width, height)}` for each target of `job`. A "not here" has None."""
    return [
        {
            keyframe["frame"]: keyframe["box"] and tuple(keyframe["box"].values())
            for keyframe in target["keyframes"]
        }
        for target in job["plan"]["targets"]
    ]


class PageDriver:
    """Uses only what is on screen: it locates the frame, and reads its number, in screenshots.

    Target numbers are 1-based, as on the page.
    """

    def __init__(self, page, url):
        self.page = page
        self.url = url
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)

    def visit(self, fragment=""):
        self.page.goto(f"{self.url}/#{fragment}")

    def enter_key(self, key):
        self.page.get_by_label("API key").fill(key)
        self.press_keys("Enter")
        self.get_button("Forget key").wait_for()

    def upload_video(self, path):
        self.visit()
        self.page.locator("#home").wait_for()
        self.page.locator("#file").set_input_files(path)
        self.wait_for_frame(0)

    def wait_for_frame(self, frame):
        loaded_editor = "#editor:has(#frame-canvas[aria-busy=false])"
        self.page.locator(f"{loaded_editor} #timeline[aria-valuenow='{frame}']").wait_for()

    def go_to_frame(self, frame):
        self.page.locator("#frame").click()
        self.page.locator("#frame").fill(str(frame))
        self.press_keys("Enter")
        self.wait_for_frame(frame)

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def capture_frame(self):
        """Return the frame's RGB pixels, and its `(left, top, width, height)` in the window."""
        canvas = self.page.locator("#frame-canvas").bounding_box()
        screenshot = Image.open(io.BytesIO(self.page.screenshot(clip=canvas, scale="css")))
        pixels = np.asarray(screenshot.convert("RGB"), int)
        is_foreground = np.abs(pixels - pixels[4, 4]).max(axis=2) > 6
        rows = np.flatnonzero(is_foreground.mean(axis=1) > 0.15)
        columns = np.flatnonzero(is_foreground.mean(axis=0) > 0.15)
        image = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return image, (canvas["x"] + columns[0], canvas["y"] + rows[0], image.shape[1], image.shape[0])

    def read_frame_number(self):
        return footage.read_frame_number(self.capture_frame()[0])

    def to_window_points(self, *points):
        """Convert `points` from the pixels of a video of `footage.SIZE` to window coordinates."""
        left, top, width, height = self.capture_frame()[1]
        return [(left + x * width / footage.SIZE[0], top + y * height / footage.SIZE[1]) for x, y in points]

    def click_point(self, point, **options):
        """Click `point`, in video pixels."""
        self.page.mouse.click(*self.to_window_points(point)[0], **options)

    def drag_mouse(self, start, end):
        """Drag from `start` to `end`, in video pixels."""
        window_start, window_end = self.to_window_points(start, end)
        self.page.mouse.move(*window_start)
        self.page.mouse.down()
        self.page.mouse.move(*window_end, steps=3)
        self.page.mouse.up()

    def draw_box(self, box):
        x, y, width, height = box
        self.drag_mouse((x + width, y + height), (x, y))

    def add_target(self, box):
        self.get_button("Add target").click()
        expect(self.page.locator("#row-state")).to_have_text("No box yet")
        self.draw_box(box)

    def set_mode(self, name):
        self.page.get_by_role("radio", name=name, exact=True).check()

    def open_section(self, heading):
        self.page.locator("summary").get_by_text(heading, exact=True).click()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_name_field(self, target_number):
        return self.page.get_by_label(f"Name of target {target_number}")

    def expect_selected(self, target_number):
        expect(self.page.locator(".target").nth(target_number - 1)).to_have_attribute("aria-current", "true")

    def expect_row(self, text):
        """Expect `text` in the selected target's state on the current frame."""
        expect(self.page.locator("#row-state")).to_contain_text(text)

    def expect_keyframes(self, *chip_texts):
        expect(self.page.locator(".keyframe-chip")).to_have_text(list(chip_texts))

    def expect_alert(self, text):
        expect(self.page.get_by_role("alert")).to_contain_text(text)

    def choose_download(self, product):
        if not self.page.locator("#download-dialog").is_visible():
            self.get_button("Download…").click()
        self.page.get_by_role("radio", name=PURPOSE_BY_PRODUCT.get(product, "Get the data")).check()
        if product != "Blur":
            self.page.get_by_label(product, exact=True).check()

    def download_file(self, product):
        self.choose_download(product)
        with self.page.expect_download() as download:
            self.get_button("Download").click()
        return download.value

    def render_file(self, product):
        self.choose_download(product)
        self.get_button("Render").click()
        return self.download_file(product)

    def submit_job(self):
        with self.page.expect_response("**/v1/jobs") as response:
            self.page.locator("#track").click()
        job = response.value.json()
        self.page.wait_for_url(f"**#job={job['id']}*")
        return job

    def run_job(self):
        job = self.submit_job()
        self.page.locator("#status.succeeded").wait_for()
        return job
