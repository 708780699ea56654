"""Runs the manual's `curl` lines and Python examples, as written, against a real service.

A response must have the documented shape: the same keys and types, with null as a type of its own, or for
text the same lines apart from numbers. `…` marks omitted keys or lines. A documented id maps to the real one.
"""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.deep_model import needs_model
from tests.service.api.remote_server import get_outbound_settings, run_remote_server
from tests.services import ROOT, Cluster, build_environment
from tracker.plan import parse_box
from tracker.video.sample import get_sample_box, write_sample

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
ELLIPSIS = "…"
ID_PATTERN = re.compile(r"[0-9a-f]{24}")
LITERAL_KEYS = {"code", "status", "type"}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def find_curl_examples(page):
    """Return the (command, documented response) pairs of `page`. Indented lines continue a command."""
    pattern = re.compile(r"^\$ (curl .*\n(?: .*\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)
    return [example for block in find_code_blocks(page, "console") for example in pattern.findall(block)]


def assert_json_matches(expected, actual, ids, key=None):
    if expected == ELLIPSIS:
        return
    assert type(expected) is type(actual), (key, expected, actual)
    if isinstance(expected, dict):
        names = expected.keys() - {ELLIPSIS}
        assert names <= actual.keys() if ELLIPSIS in expected else names == actual.keys()
        for name in names:
            assert_json_matches(expected[name], actual[name], ids, name)
    elif isinstance(expected, list):
        assert actual or not expected, key
        for pair in zip(expected, actual, strict=False):
            assert_json_matches(*pair, ids)
    elif key in LITERAL_KEYS:
        assert expected == actual
    elif key == "id" and expected and ID_PATTERN.fullmatch(expected):
        assert ids.setdefault(expected, actual) == actual


def is_matching_line(expected, actual):
    if expected.startswith("data: ") and actual.startswith("data: "):
        try:
            assert_json_matches(json.loads(expected[6:]), json.loads(actual[6:]), {})
        except AssertionError:
            return False
        return True
    return re.sub(r"-?[\d.]+", "0", expected) == re.sub(r"-?[\d.]+", "0", actual)


def assert_response_matches(expected, actual, ids):
    if expected.startswith("{"):
        return assert_json_matches(json.loads(expected), json.loads(actual), ids)
    assert expected or not actual
    remaining = iter(actual.splitlines())
    for line in expected.splitlines():
        assert line == ELLIPSIS or any(is_matching_line(line, candidate) for candidate in remaining), line
    return None


@pytest.fixture(scope="module")
def run_example(tmp_path_factory):
    """Runs an example in a directory with the sample clip, replacing its addresses with the real ones."""
    directory = tmp_path_factory.mktemp("reader")
    write_sample(directory / "clip.mp4")
    (directory / "keepsight-data").mkdir()
    shutil.copy(directory / "clip.mp4", directory / "keepsight-data" / "sample.mp4")
    with (
        run_remote_server(directory / "clip.mp4") as remote,
        Cluster(tmp_path_factory.mktemp("docs"), **get_outbound_settings(remote)) as cluster,
    ):
        cluster.start()

        def run_example(interpreter, text):
            text = re.sub(r"(localhost|127\.0\.0\.1):8000", cluster.url.removeprefix("http://"), text)
            command = [interpreter, "-c", text.replace("localhost:9000", remote.host)]
            env = build_environment() | {"no_proxy": "*"}
            result = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
            assert result.returncode == 0, text + result.stderr
            return result.stdout

        yield run_example


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_curl_examples(page)])
def test_curl_examples(run_example, page):
    ids = {}
    for command, expected in find_curl_examples(page):
        resolved_command = ID_PATTERN.sub(lambda match: ids[match[0]], command)
        # With no documented response, only curl's exit status shows that the request succeeded.
        actual = run_example(
            "bash", resolved_command if expected else resolved_command.replace("curl", "curl --fail", 1)
        )
        print("$", command, actual[:2000])
        assert_response_matches(expected, actual, ids)


@pytest.mark.slow
@pytest.mark.parametrize("example", find_code_blocks("python.md", "python"), ids=lambda text: str(len(text)))
def test_python_examples(run_example, example):
    assert run_example(sys.executable, example)


@needs_model
@pytest.mark.slow
def test_segmentation_example_selects_the_balloon(run_example):
    (example,) = find_code_blocks("segmentation.md", "python")
    box = parse_box(run_example(sys.executable, example).split()[0])
    assert box.compute_iou(get_sample_box(0)) > 0.7


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ('{"a": 1}', '{"a": 1, "b": 2}'),
        ('{"a": 1, "…": "…"}', '{"b": 2}'),
        ('{"a": [{"b": 1}]}', '{"a": [{"b": "1"}]}'),
        ('{"a": 1}', '{"a": null}'),
        ('{"a": {"b": 1}}', '{"a": null}'),
        ('{"a": null}', '{"a": 1}'),
        ('{"status": "succeeded"}', '{"status": "failed"}'),
        ("x,y\n1,2\n", "x,z\n1,2\n"),
        ('data: {"a": 1}\n', 'data: {"b": 1}\n'),
    ],
)
def test_an_outdated_example_is_detected(expected, actual):
    with pytest.raises(AssertionError):
        assert_response_matches(expected, actual, {})
