"""A pool of child processes that decode videos, which isolates the API from a decoder's crash or hang.

A request is one line of JSON. Its response is a header of one line of JSON, followed by `size` bytes.
"""

import asyncio
import logging
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import orjson

from service.api.problems import create_error_from_code
from service.errors import DecoderCrashedError, DecoderUnavailableError
from tracker.errors import KeepsightError
from tracker.prompts import PromptPoint
from tracker.shapes import Box
from tracker.video import VideoInfo
from worker.errors import DecoderTimeoutError, InternalError
from worker.settings import Settings
from worker.store.file_names import get_video_file_name

log = logging.getLogger(__name__)

_SHARED_SLOT_COUNT = 4
_MAX_IDLE_CHILDREN = 6


@dataclass(eq=False)
class _Child:
    process: asyncio.subprocess.Process
    open_file_name: str | None = None
    has_model: bool = False

    @property
    def is_alive(self) -> bool:
        return self.process.stdin is not None and not self.process.stdin.is_closing()

    async def send_request(self, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(orjson.dumps(request) + b"\n")
        header = orjson.loads(await self.process.stdout.readuntil())
        return header, await self.process.stdout.readexactly(header["size"])

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.communicate()


class DecoderPool:
    """Reads stored videos in child processes. One child starts with the pool, and the others on demand.

    Each `owner` has one reserved slot in addition to the shared slots, so other owners cannot starve it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle_children: list[_Child] = []
        self._reserved_slots: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._shared_slots = asyncio.Semaphore(_SHARED_SLOT_COUNT)
        self._sample: tuple[Box, bytes] | None = None
        self._sample_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._idle_children.append(await self._start_child())
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(child.kill() for child in self._idle_children))

    async def probe_video(self, owner: str, video_id: str) -> VideoInfo:
        """Return the properties of the file with `video_id`, or raise if it is not a readable video."""
        return VideoInfo.model_validate_json(await self._call(owner, "probe_video", video_id))

    async def read_jpeg(self, owner: str, video_id: str, frame: int, max_size: int | None) -> bytes:
        """Return the video's frame number `frame` as a JPEG whose longer side is at most `max_size`."""
        return await self._call(owner, "read_jpeg", video_id, frame=frame, max_size=max_size)

    async def find_frames(self, owner: str, video_id: str, times: list[float]) -> list[int]:
        """Return the index of the frame displayed at each of `times`, in seconds after frame 0."""
        return list(orjson.loads(await self._call(owner, "find_frames", video_id, times=times)))

    async def segment_points(self, owner: str, video_id: str, frame: int, points: list[PromptPoint]) -> bytes:
        """Return the object at `points` on frame number `frame`, as the JSON of a `replies.Segmentation`."""
        point_fields = [point.model_dump() for point in points]
        return await self._call(owner, "segment_points", video_id, frame=frame, points=point_fields)

    async def get_sample(self) -> tuple[Box, bytes]:
        """Return the sample clip's box on frame 0, and the clip as an MP4."""
        async with self._sample_lock:
            if self._sample is None:
                box_json, _, clip = (await self._call(None, "create_sample")).partition(b"\n")
                self._sample = Box(*orjson.loads(box_json)), clip
            return self._sample

    async def _call(
        self, owner: str | None, method: str, video_id: str | None = None, **arguments: Any
    ) -> bytes:
        """Call `method` of `decoder_child._Decoder` in a child, and return its content."""
        file_name = None
        if video_id is not None:
            file_name = arguments["file_name"] = get_video_file_name(video_id)
        needs_model = method == "segment_points"
        reserved_slot = self._reserved_slots[owner]
        use_shared_slot = reserved_slot.locked() and not self._shared_slots.locked()
        async with self._shared_slots if use_shared_slot else reserved_slot:
            child = self._take_idle_child(file_name, needs_model) or await self._start_child()
            try:
                header, content = await child.send_request({"method": method, **arguments})
            except asyncio.IncompleteReadError:
                error = self._create_exit_error(await child.process.wait())
                log.warning("decoder exited", extra={"code": error.code, "file": file_name})
                raise error from None
            except BaseException:
                await child.kill()
                raise
            if method not in ("probe_video", "create_sample"):
                child.open_file_name = file_name
            child.has_model |= needs_model and "code" not in header
            self._idle_children.append(child)
        if len(self._idle_children) > _MAX_IDLE_CHILDREN:
            await self._idle_children.pop(0).kill()
        if "code" in header:
            raise create_error_from_code(header["code"], header["detail"])
        return content

    def _take_idle_child(self, file_name: str | None, needs_model: bool) -> _Child | None:
        """Prefer the child that has `file_name` open, then one with no open video, then the oldest.

        Children that have loaded the model are reserved for, and preferred by, calls that need it.
        """
        self._idle_children = [child for child in self._idle_children if child.is_alive]
        child = min(
            (child for child in self._idle_children if needs_model or not child.has_model),
            key=lambda child: (
                not child.has_model,
                child.open_file_name != file_name,
                child.open_file_name is not None,
            ),
            default=None,
        )
        if child:
            self._idle_children.remove(child)
        return child

    async def _start_child(self) -> _Child:
        settings_json = self._settings.model_dump_json(
            include={"data_dir", "storage_url", "max_pixels", "stall_seconds"}
        )
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "service.api.decoder_child", settings_json),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=2**20,
            start_new_session=True,  # Ctrl-C must reach only the API, which then drains its requests.
        )
        return _Child(process)

    def _create_exit_error(self, return_code: int) -> KeepsightError:
        if return_code == -signal.SIGALRM:
            return DecoderTimeoutError(
                f"Decoding this video made no progress for {self._settings.stall_seconds:g} s "
                "(KEEPSIGHT_STALL_SECONDS). Re-encode it, with ffmpeg for example.",
            )
        if return_code in (-signal.SIGKILL, -signal.SIGTERM):
            return DecoderUnavailableError("The decoder was killed by an external signal. Retry the request.")
        if return_code < 0:
            return DecoderCrashedError(
                f"This video crashed the decoder ({signal.Signals(-return_code).name}). "
                "Re-encode it, with ffmpeg for example.",
            )
        return InternalError("The decoder failed. The service's log has the cause.")
