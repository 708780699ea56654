"""The name of every file in the file store. No other Python or Lua code builds one."""

from typing import NamedTuple

READINESS_PROBE = "ready"


class CommitFileNames(NamedTuple):
    """The files that one commit may write. Each field name is also the file's suffix."""

    rows: str
    checkpoint: str
    rendering: str


def get_marker_file_name(store_id: str) -> str:
    """Return the name of the empty file that identifies the file store `store_id`."""
    return f"store-{store_id}"


def get_video_file_name(video_id: str) -> str:
    """Return the name of the file with the content of the video `video_id`."""
    return f"videos/{video_id}"


def get_upload_file_name(upload_id: str, part_name: str = "") -> str:
    """Return the name of the file `part_name` of the upload `upload_id`, or the prefix of all its files."""
    return f"uploads/{upload_id}/{part_name}"


def get_details_file_name(kind: str, id: str, revision: str | None = None) -> str:
    """Return the name of the details file of the "video" or "job" `id`. Only jobs have a `revision`."""
    if kind == "video":
        return f"videos/{id}.details"
    return f"jobs/{id}/details-{revision}" if revision else f"jobs/{id}/details"


def get_commit_file_names(job_id: str, token: str, step: int) -> CommitFileNames:
    """Return the file names of commit number `step`. The lease `token` makes them unique to an attempt."""
    return CommitFileNames(*(f"jobs/{job_id}/{token}-{step}.{suffix}" for suffix in CommitFileNames._fields))


def expand_delete_entry(entry: str) -> list[str]:
    """Return the file names of an `entry` of `pending_deletes`. A name that ends in "/" is a prefix."""
    match entry.split(":"):
        case ["video", id]:
            return [get_video_file_name(id), get_details_file_name("video", id)]
        case ["job", id]:
            return [f"jobs/{id}/"]
        case ["upload", id]:
            return [get_upload_file_name(id)]
        case ["details", id, revision]:
            return [get_details_file_name("job", id, revision)]
        case ["step", id, token, step]:
            return list(get_commit_file_names(id, token, int(step)))
        case ["file", name]:
            return [name]
    raise ValueError(f"Unknown entry of pending_deletes: {entry}")
