"""Capture the screenshot that the README shows: python -m tests.page_screenshot"""

import io
from tempfile import TemporaryDirectory

from PIL import Image

from tests import browser
from tests.services import ROOT, Cluster

SCREENSHOT_PATH = ROOT / "docs/images/page.png"
THUMBNAIL_WAIT_MS = 2500
FRAME = 160
# In the 320 x 240 coordinates of `PageDriver`.
LIGHTHOUSE_BOX = (159, 19, 32, 42)


def main():
    with (
        TemporaryDirectory() as directory,
        Cluster(directory) as cluster,
        browser.launch_chromium() as chromium,
    ):
        page = chromium.new_page(viewport={"width": 1200, "height": 740}, color_scheme="dark")
        user = browser.PageDriver(page, cluster.start().url)
        user.visit()
        user.get_button("Try the sample").click()
        user.get_name_field(1).fill("balloon")
        user.add_target(LIGHTHOUSE_BOX)
        user.get_name_field(2).fill("lantern")
        user.run_job()
        user.press_keys("r")
        user.set_mode("Select")
        user.go_to_frame(FRAME)
        page.mouse.move(0, 0)
        page.wait_for_timeout(THUMBNAIL_WAIT_MS)
        screenshot = Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
    SCREENSHOT_PATH.parent.mkdir(exist_ok=True)
    palette = screenshot.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3)
    screenshot.quantize(palette=palette).save(SCREENSHOT_PATH, optimize=True)


if __name__ == "__main__":
    main()
