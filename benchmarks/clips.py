"""Looped and resized videos, and plans for them."""

from concurrent.futures import ProcessPoolExecutor

import av

from tests.footage import SHARED
from tracker.cpus import count_available_cpus
from tracker.evaluation.dataset import read_dataset
from tracker.plan import Keyframe, Plan, Target
from tracker.shapes import Box

DOG = SHARED / "videos/720p-dog.mp4"
DOG_BOX = Box(450, 380, 250, 168)
# The dog, and a grid of patches of its background.
TWENTY_BOXES = [DOG_BOX, *(Box(1280 * (n % 5 + 1) / 7, 720 * (n // 5 + 1) / 6, 80, 80) for n in range(19))]


def loop_video(source, path, repeat_count):
    """Write the packets of `source` to `path`, repeated `repeat_count` times, and return `path`."""
    with av.open(source) as reader, av.open(path, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        duration = reader.streams.video[0].duration
        for repetition in range(repeat_count):
            reader.seek(0)
            for packet in reader.demux(video=0):
                if packet.size:
                    packet.pts += repetition * duration
                    packet.dts += repetition * duration
                    packet.stream = stream
                    writer.mux(packet)
    return path


def resize_video(source, path, width, height):
    """Encode `source` at `width` x `height`, with an I-frame every 250 frames, and return `path`."""
    with av.open(source) as reader, av.open(path, "w") as writer:
        stream = writer.add_stream("libx264", 30, {"preset": "superfast", "g": "250", "sc_threshold": "0"})
        stream.width = width
        stream.height = height
        stream.thread_type = "FRAME"
        for frame in reader.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame.reformat(width, height)))
        writer.mux(stream.encode())
    return path


def make_plan(boxes, frames=(0,), **fields):
    """Return a plan with one target for each of `boxes`, with that box as a keyframe on each of `frames`."""
    targets = [Target(keyframes=[Keyframe(frame=frame, box=box) for frame in frames]) for box in boxes]
    return Plan(targets=targets, **fields)


def map_clips(function, dataset_name):
    """Return `function` of each clip of the data set named `dataset_name`, computed on all cores."""
    with ProcessPoolExecutor(count_available_cpus()) as pool:
        return list(pool.map(function, read_dataset(SHARED / "sequences" / dataset_name)))
