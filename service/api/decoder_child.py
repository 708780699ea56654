"""The child process of a `DecoderPool`. It serves requests from standard input, and exits at EOF."""

import select
import signal
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import orjson
from av.error import FFmpegError

from tracker.errors import KeepsightError, UnreadableVideoError
from tracker.image import PlanarImage
from tracker.prompts import PromptPoint
from tracker.video import open_video, probe_video
from tracker.video.reader import VideoReader
from tracker.video.sample import write_sample
from worker.settings import Settings
from worker.store.files import open_file_store

if TYPE_CHECKING:
    from tracker.deep.points import PointSegmenter

_IDLE_CLOSE_SECONDS = 60


@cache
def _load_segmenter() -> "PointSegmenter":
    from tracker.deep.points import PointSegmenter  # Most children never need ONNX Runtime.

    return PointSegmenter()


class _Decoder:
    """The methods that the pool calls. The last video stays open, since frames are often read in order."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files = open_file_store(settings)
        self._open_videos: dict[str, VideoReader] = {}
        self._exit_stack = ExitStack()
        self._last_image: dict[int, PlanarImage] = {}  # By frame number, for further clicks on that frame.

    def probe_video(self, file_name: str) -> bytes:
        with self._files.open(file_name) as source:
            return probe_video(source, max_pixels=self._settings.max_pixels).model_dump_json().encode()

    def read_jpeg(self, file_name: str, frame: int, max_size: int | None) -> bytes:
        return self._open_video(file_name).read_jpeg(frame, max_size)

    def find_frames(self, file_name: str, times: list[float]) -> bytes:
        video = self._open_video(file_name)
        return orjson.dumps([video.find_frame_at_time(time) for time in times])

    def segment_points(self, file_name: str, frame: int, points: list[dict[str, Any]]) -> bytes:
        segmenter = _load_segmenter()
        video = self._open_video(file_name)
        if frame not in self._last_image:
            self._last_image = {frame: PlanarImage.from_array(video.read_array(frame))}
        mask = segmenter.segment_points(self._last_image[frame], [PromptPoint(**point) for point in points])
        return orjson.dumps({"box": mask.box._asdict(), "polygons": mask.polygons, "score": mask.score})

    def create_sample(self) -> bytes:
        with TemporaryDirectory() as directory:
            path = Path(directory, "sample.mp4")
            return orjson.dumps(list(write_sample(path))) + b"\n" + path.read_bytes()

    def reset_watchdog(self) -> None:
        """Restart the stall timer. SIGALRM has no handler, so it ends the process even in native code."""
        signal.setitimer(signal.ITIMER_REAL, self._settings.stall_seconds)

    def close_video(self) -> None:
        self._open_videos.clear()
        self._last_image.clear()
        self._exit_stack.close()

    def _open_video(self, file_name: str) -> VideoReader:
        if file_name not in self._open_videos:
            self.close_video()
            source = self._exit_stack.enter_context(self._files.open(file_name))
            video = open_video(source, max_pixels=self._settings.max_pixels, on_progress=self.reset_watchdog)
            self._open_videos[file_name] = self._exit_stack.enter_context(video)
        return self._open_videos[file_name]


def _handle_request(decoder: _Decoder, line: bytes) -> tuple[dict[str, str], bytes]:
    """Return the error fields, which are empty on success, and the content for the request in `line`."""
    arguments = orjson.loads(line)
    method = getattr(decoder, arguments.pop("method"))
    try:
        return {}, method(**arguments)
    except KeepsightError as error:
        failure = error
    except FFmpegError as error:
        failure = UnreadableVideoError(
            f"The video cannot be decoded ({error.strerror}). Re-encode it, with ffmpeg for example."
        )
    decoder.close_video()
    return {"code": failure.code, "detail": str(failure)}, b""


def main() -> None:
    """Serve one request for each line of standard input. `sys.argv[1]` has the settings as JSON."""
    decoder = _Decoder(Settings.model_validate_json(sys.argv[1]))
    while line := sys.stdin.buffer.readline():
        decoder.reset_watchdog()
        error_fields, content = _handle_request(decoder, line)
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdout.buffer.write(orjson.dumps({**error_fields, "size": len(content)}) + b"\n" + content)
        sys.stdout.buffer.flush()
        readable, _, _ = select.select([sys.stdin], [], [], _IDLE_CLOSE_SECONDS)
        if not readable:
            decoder.close_video()


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
