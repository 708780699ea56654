"""Each profile's AUC on the OTB clips, uploaded and read back over HTTP."""

from collections.abc import Sequence
from statistics import mean

import numpy as np

from benchmarks.measure import temporary_cluster
from keepsight_client import Client
from tests.footage import SHARED
from tracker.evaluation.dataset import Clip, read_dataset
from tracker.evaluation.scores import Trajectory, score_clip
from tracker.profiles import PROFILES
from tracker.shapes import ProfileName

OTB = SHARED / "sequences" / "otb"


def compute_auc_over_http(client: Client, clips: Sequence[Clip], profile: ProfileName) -> dict[str, float]:
    jobs = [client.submit(clip.require_footage(), clip.boxes[0], profile=profile) for clip in clips]
    scores = {}
    for clip, job in zip(clips, jobs, strict=True):
        rows = list(client.rows(job.id))
        track = Trajectory(
            0, np.array([row.box for row in rows]), np.array([row.state.hidden for row in rows])
        )
        scores[clip.name] = score_clip(clip, [track])["auc"]
        client.delete(job.id)
    return scores


def main() -> None:
    if not OTB.is_dir():
        print(f"Skipped: {OTB} is absent.")
        return
    clips = read_dataset(OTB)
    with temporary_cluster() as cluster, Client(cluster.url) as client:
        cluster.start(workers=2)
        print(f"Default jobs over HTTP on {len(clips)} OTB clips. MUSTer's published results score 0.553.")
        for profile in PROFILES:
            print(f"  {profile:9} AUC {mean(compute_auc_over_http(client, clips, profile).values()):.3f}")
