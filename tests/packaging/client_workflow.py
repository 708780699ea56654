"""Uses both clients of an installed `keepsight_client`. Arguments: the service's URL and a clip's path."""

import asyncio
import io
import sys
from pathlib import Path

from keepsight_client import AsyncClient, Box, Client, Keyframe, ServiceError, State, Target

url = sys.argv[1]
clip = Path(sys.argv[2])
box = Box(40, 60, 48, 40)
target = Target(class_="car", keyframes=[Keyframe(frame=0, box=box), Keyframe(frame=5, box=None)])

with Client(url) as client:
    progress = []
    job = client.submit(clip, targets=[target], on_progress=lambda *counts: progress.append(counts), wait=100)
    assert progress[-1] == (clip.stat().st_size,) * 2
    assert job.plan.targets == [target]
    rows = list(client.rows(job.id))
    assert (rows[0].box, rows[5].state) == (box, State.ABSENT)
    assert client.overlay(job.id, io.BytesIO(), style="blur").unblurred_spans[0].start_frame == 5
    try:
        client.job("unknown")
    except ServiceError as error:
        print(error.code)


async def submit_again():
    async with AsyncClient(url) as client:
        video = await client.upload(io.BytesIO(clip.read_bytes()))
        repeated_job = await client.submit(video, **dict(job.plan))
        assert [row async for row in client.rows(repeated_job.id)] == rows
        table = io.BytesIO()
        await client.export(repeated_job.id, "mot", table)
        print(len(table.getvalue().splitlines()))


asyncio.run(submit_again())
