"""Uses the client that openapi-python-client generated. Arguments: the service's URL, a clip, a directory."""

import json
import sys
from pathlib import Path

from generated import Client, models
from generated.api.jobs import get_job, list_jobs, submit_job
from generated.api.renderings import get_overlay, render_overlay
from generated.api.results import export_job, list_frames
from generated.api.videos import add_video, get_picture
from generated.types import UNSET, File

url = sys.argv[1]
clip = Path(sys.argv[2])
output_directory = Path(sys.argv[3])
client = Client(url, raise_on_unexpected_status=True)

with clip.open("rb") as file:
    video = add_video.sync(client=client, body=models.AddVideoVideoRequest(video=File(file, clip.name)))
box = models.BoxFields(x=40, y=60, width=48, height=40)
keyframes = [models.Keyframe(box=box), models.Keyframe(time=0.5, box=None)]
request = models.JobRequest(
    video_id=video.id,
    targets=[models.Target(class_="car", keyframes=keyframes)],
    metadata=models.JobRequestMetadataType0.from_dict({"order": 17}),
)
job = submit_job.sync(client=client, body=request)
job = get_job.sync(job.id, client=client, prefer="wait=100")

pages = []
cursor = UNSET
while cursor is not None:
    page = list_frames.sync(job.id, client=client, limit=8, cursor=cursor)
    pages.append([row.to_dict() for row in page.frames])
    cursor = page.next_cursor

for name in ("csv", "json"):
    exported = export_job.sync(job.id, client=client, format_=models.ExportJobFormat(name))
    (output_directory / f"export.{name}").write_bytes(exported.payload.read())
(output_directory / "frame.jpg").write_bytes(get_picture.sync(video.id, 3, client=client).payload.read())
assert render_overlay.sync(job.id, client=client, prefer="wait=100").status == "succeeded"
assert get_overlay.sync(job.id, client=client).payload.read()[4:8] == b"ftyp"

with clip.open("rb") as file:
    form = models.SubmitJobFilesJobForm(video=File(file, clip.name), box="40,60,48,40", hindsight=False)
    assert submit_job.sync(client=client, body=form).plan.hindsight is False

listed = list_jobs.sync(client=client, video_id=video.id).jobs
problem = get_job.sync("none", client=client)
print(
    json.dumps(
        {
            "job": job.to_dict(),
            "pages": pages,
            "listed": [listed_job.id for listed_job in listed],
            "error_code": problem.code,
        }
    )
)
