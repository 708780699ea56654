"""Property tests of the body and header parsers."""

import asyncio
import re
from urllib.parse import unquote

import httpx
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.requests import Request

from service.api.bodies import MultipartForm
from service.api.downloads import format_content_disposition, parse_range_header
from service.api.request_models import JobForm
from tests.service.api.helpers import FORM_HEADERS
from worker.settings import Settings

SETTINGS = Settings()
deterministic = settings(deadline=None, derandomize=True, database=None)
boundary_like_chunks = st.lists(st.sampled_from([b"\r\n", b"-", b"\r\n--cu", b"\r", b"\0\xff", b"x" * 50]))


async def read(chunks):
    messages = iter([{"type": "http.request", "body": chunk, "more_body": bool(chunk)} for chunk in chunks])

    async def receive():
        return next(messages)

    headers = [(b"content-type", FORM_HEADERS["Content-Type"].encode())]
    request = Request({"type": "http", "headers": headers}, receive)
    form = MultipartForm(request, SETTINGS, JobForm, on_text=lambda _: asyncio.sleep(0))
    assert await form.skip_to_file()
    return b"".join([chunk async for chunk in form.file_chunks]), form.parse_fields().label


@deterministic
@given(boundary_like_chunks.map(b"".join), st.text("aé€😀", min_size=1), st.integers(1, 200), st.booleans())
def test_form_parsing_is_independent_of_chunk_boundaries(content, label, size, file_first):
    parts = [("label", (None, label)), ("video", ("a.mp4", content))]
    body = httpx.Request("POST", "/", files=parts[::-1] if file_first else parts, headers=FORM_HEADERS).read()
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    assert asyncio.run(read([*chunks, b""])) == (content, label)


@deterministic
@given(st.integers(1, 30), st.integers(0, 40), st.integers(0, 40))
def test_range_header_matches_python_slicing(size, first, length):
    complete = range(size)
    assert parse_range_header(f"bytes={first}-{first + length}", size) == complete[first : first + length + 1]
    assert parse_range_header(f"bytes={first}-", size) == complete[first:]
    assert parse_range_header(f"bytes=-{length + 1}", size) == complete[-length - 1 :]


@deterministic
@given(st.text())
def test_content_disposition_sanitizes_any_video_name(name):
    header = format_content_disposition("attachment", name, "01234567", name, suffix=".csv")
    found = re.fullmatch(
        r"""attachment; filename="[\w-]+\.csv"; filename\*=UTF-8''([\w%.-]+)""", header, re.A
    )
    assert re.fullmatch(r"\w[\w-]*\.csv", unquote(found[1]))
