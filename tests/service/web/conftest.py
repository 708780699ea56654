import uuid

import pytest

from tests import browser, footage


@pytest.fixture(scope="package")
def chromium():
    """Not session-scoped, because Playwright's event loop would conflict with those of other tests."""
    if not browser.CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with browser.launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def open_page(chromium):
    """Return a function that opens a `PageDriver` in a new browser context, or in that of `sibling`.

    A script error, a content security policy violation or a request outside `url` fails the test.
    """
    contexts = []
    errors = []

    def open_page(url, sibling=None, **options):
        def record_violation(message):
            if "Content Security" in message.text:
                errors.append(message.text)

        def record_foreign_request(request):
            if not request.url.startswith((url, "data:")):
                errors.append(request.url)

        if not sibling:
            contexts.append(chromium.new_context(**{"viewport": {"width": 1100, "height": 760}} | options))
        page = (sibling.page.context if sibling else contexts[-1]).new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", record_violation)
        page.on("request", record_foreign_request)
        return browser.PageDriver(page, url)

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def user(open_page, service):
    return open_page(service.url)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """60 frames of one target, which starts at (40, 60, 48, 40)."""
    return footage.make_moving_scene().write(tmp_path_factory.mktemp("page") / "motion.mp4")


@pytest.fixture(scope="session")
def two_target_clip(tmp_path_factory):
    return footage.make_two_target_scene().write(tmp_path_factory.mktemp("page") / "pair.mp4")


@pytest.fixture
def truncated_clip(tmp_path):
    """The first three quarters of the bytes of `clip`, under a unique name."""
    path = tmp_path / f"{uuid.uuid4().hex}.mp4"
    footage.make_moving_scene().write(path, container_options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    return path


@pytest.fixture
def user_with_two_targets(user, two_target_clip):
    """A user who has drawn both targets of `two_target_clip` on frame 0. The second is selected."""
    first_track, second_track = footage.make_two_target_scene().tracks
    user.upload_video(two_target_clip)
    user.draw_box(first_track[0])
    user.add_target(second_track[0])
    return user
