"""The outputs that depend on all videos of a batch: the combined CSV and the data sets."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from service.cli.batch.datasets import VideoDataset, merge_datasets, relabel_dataset, split_datasets
from service.cli.batch.executor import BatchOptions, VideoExecutor, VideoOutcome
from service.cli.batch.outputs import COMBINED_NAME, STATE_DIRECTORY, ExportOptions
from service.cli.batch.video_files import concatenate_csv
from service.files import write_atomically
from tracker.exports.renderings import DatasetOptions
from tracker.exports.renderings.dataset_labels import list_class_names

COMBINED_CSV = f"{COMBINED_NAME}.csv"


def write_combined_csv(executors: list[VideoExecutor], output_directory: Path) -> None:
    """Write the rows of every video that has a result into one CSV."""
    videos = [executor for executor in executors if executor.has_result]
    if videos:
        tables = (video.files.export_result(video.receipt, ExportOptions("csv")) for video in videos)
        inputs: list[object] = list(map(_identify_result, videos))
        path = output_directory / COMBINED_CSV
        _write_if_outdated(path, inputs, lambda: write_atomically(path, concatenate_csv(tables)))


def write_combined_datasets(
    executors: list[VideoExecutor], options: BatchOptions, val_fraction: float
) -> list[str]:
    """Give the data sets of all videos that did not fail one class list, and merge those of each format.

    `val_fraction` is the fraction of videos in the val split. Returns notes for the user.
    """
    videos = [executor for executor in executors if executor.outcome is not VideoOutcome.FAILED]
    notes = []
    for output in options.outputs:
        if not isinstance(output, DatasetOptions):
            continue
        path = options.output_directory / f"{COMBINED_NAME}{output.suffix}"
        if not videos:
            if path.exists():
                notes.append(f"{path} is from an earlier run.")
            continue
        names = (name for video in videos for name in list_class_names(video.receipt.current_plan))
        class_names = list(dict.fromkeys(names))
        splits = split_datasets(
            [_relabel_video(video, output, class_names) for video in videos], val_fraction
        )
        inputs: list[object] = [output.key, val_fraction, *map(_identify_result, videos)]
        _write_if_outdated(path, inputs, partial(merge_datasets, splits, output.format, class_names, path))
        note = f"{path.name}: videos in train: {len(splits['train'])}; in val: {len(splits['val'])}"
        if len(videos) < len(executors):
            note += f"; left out because they failed: {len(executors) - len(videos)}"
        notes.append(f"{note}.")
    return notes


def _relabel_video(video: VideoExecutor, output: DatasetOptions, class_names: list[str]) -> VideoDataset:
    """Rewrite the data set of `video` with `class_names` and unique image names, unless it has those."""
    saved = video.receipt.files[output.suffix]
    dataset = VideoDataset(
        path=video.files.get_path(output.suffix),
        video_name=video.files.name.as_posix(),
        class_names=saved.class_names or list_class_names(video.receipt.current_plan),
    )
    if saved.class_names != class_names:
        # If the process dies before the receipt is updated, the zip's classes are unknown: render it again.
        del video.receipt.files[output.suffix]
        video.files.save_receipt(video.receipt)
        relabel_dataset(dataset, output.format, class_names)
        fields = {"class_names": class_names, "size": dataset.path.stat().st_size}
        video.receipt.files[output.suffix] = saved.model_copy(update=fields)
        video.files.save_receipt(video.receipt)
    return dataset._replace(class_names=class_names)


def _identify_result(video: VideoExecutor) -> object:
    """Return what distinguishes the result of `video`: its jobs, and the names, which can change later."""
    names = [(target.label, target.class_) for target in video.receipt.current_plan.targets]
    return video.receipt.jobs_key, names


def _write_if_outdated(path: Path, inputs: list[object], write_file: Callable[[], None]) -> None:
    """Call `write_file`, unless `path` was written from the same `inputs` and still has the same size."""
    stamp_path = path.parent / STATE_DIRECTORY / f"{path.name}.jobs"

    def encode_stamp() -> bytes:
        return orjson.dumps([path.stat().st_size, *inputs])

    with suppress(FileNotFoundError):
        if stamp_path.read_bytes() == encode_stamp():
            return
    write_file()
    stamp_path.write_bytes(encode_stamp())
