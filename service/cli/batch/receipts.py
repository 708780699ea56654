"""The stored state of each video in a batch, so that a rerun does only what is missing or changed."""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from keepsight_client import VideoReference
from service.cli.batch.plans import join_plans
from tracker.plan import BoxField, Plan
from tracker.video.info import VideoInfo


class FileDigest(BaseModel):
    """A file's digest. `signature` is the size, mtime and ctime that the file had when it was hashed."""

    sha256: str
    signature: tuple[int, int, int]

    @classmethod
    def from_path(cls, path: Path, previous: Self | None) -> Self:
        """Hash the file at `path`, or return `previous` if the file still has that signature."""
        status = path.stat()
        signature = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if previous and previous.signature == signature:
            return previous
        with path.open("rb") as file:
            return cls(sha256=hashlib.file_digest(file, "sha256").hexdigest(), signature=signature)


class SavedFile(BaseModel):
    """An export or a rendering.

    Attributes:
        job_id: The `Receipt.jobs_key` of the result that it was made from.
        key: The key of its options.
        size: In bytes.
        notes: Its report, which every run prints.
        class_names: The classes of a data set, once it has been relabelled for the batch.
    """

    job_id: str
    key: str
    size: int
    notes: list[str] = []
    class_names: list[str] | None = None


class Correction(BaseModel):
    """A job that was made on the web page from the batch's own job, whose id is `corrects`."""

    corrects: str
    created_at: datetime
    plan: Plan


class Part(BaseModel):
    """The targets of a video that share a job: all of them, unless they exceed the service's `max_targets`.

    `plan` is from the manifest. If there is a `correction`, the job has the correction's plan.
    """

    plan: Plan
    job_id: str | None = None
    correction: Correction | None = None

    @property
    def current_plan(self) -> Plan:
        """The plan that the part's job has, or will have."""
        return self.correction.plan if self.correction else self.plan


class Receipt(BaseModel):
    """The progress of one video: uploaded as `video`, submitted in `parts`, saved in `result_size` bytes.

    `notes` is the result's report, which every run prints. `click_boxes` is keyed by frame and point, and
    `files` by file name suffix.
    """

    version: Literal[2] = 2
    content: FileDigest
    video: VideoReference
    parts: list[Part] = []
    result_size: int | None = None
    notes: list[str] = []
    click_boxes: dict[str, BoxField] = {}
    files: dict[str, SavedFile] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, fields: Any) -> Any:
        """Version 1 has the fields of its only part at the top level."""
        if isinstance(fields, dict) and fields.get("version") == 1:
            return fields | {"version": 2, "parts": [fields] if fields.get("plan") else []}
        return fields

    @property
    def video_info(self) -> VideoInfo:
        """The properties of `video`, in the tracker's type."""
        return VideoInfo.model_validate(dict(self.video))

    @property
    def job_ids(self) -> list[str]:
        """The job ids of the parts that have been submitted."""
        return [part.job_id for part in self.parts if part.job_id]

    @property
    def jobs_key(self) -> str:
        """A string that identifies the video's result."""
        return " ".join(self.job_ids)

    @property
    def current_plan(self) -> Plan:
        """The plan of all parts together, with their corrections."""
        return join_plans([part.current_plan for part in self.parts])

    @property
    def has_corrections(self) -> bool:
        """Whether any part has a correction."""
        return any(part.correction for part in self.parts)
