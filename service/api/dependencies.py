"""The shared state of an API process, and the FastAPI dependencies that give routes access to it."""

import asyncio
from collections import defaultdict
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import Depends
from starlette.requests import Request

from service.api.credentials import Keyring
from service.api.decoders import DecoderPool
from service.api.quotas import OwnerQuota
from worker.store.backend import Backend
from worker.store.records import JobRecord, VideoRecord


class Resources:
    """What the requests of one API process share. Each owner may have `max_requests` in flight."""

    def __init__(self, backend: Backend, decoders: DecoderPool, keyring: Keyring, max_requests: int) -> None:
        self.backend = backend
        self.decoders = decoders
        self.keyring = keyring
        self.quotas: defaultdict[str, OwnerQuota] = defaultdict(lambda: OwnerQuota(max_requests))
        self.upload_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.shutdown_started = asyncio.Event()


# Dependencies are coroutines, since FastAPI would run a plain function in a thread.
async def _get_resources(request: Request) -> Resources:
    resources: Resources = request.app.state.resources
    return resources


async def _get_owner(request: Request) -> str:
    owner: str = request.scope["owner"]
    return owner


ResourcesDep = Annotated[Resources, Depends(_get_resources)]
OwnerDep = Annotated[str, Depends(_get_owner)]


async def _get_backend(resources: ResourcesDep) -> Backend:
    return resources.backend


async def _get_decoders(resources: ResourcesDep) -> DecoderPool:
    return resources.decoders


async def _get_quota(resources: ResourcesDep, owner: OwnerDep) -> OwnerQuota:
    return resources.quotas[owner]


async def _get_root_path(resources: ResourcesDep) -> str:
    return resources.backend.settings.root_path


RootPathDep = Annotated[str, Depends(_get_root_path)]
"""The prefix of every path in a response."""

BackendDep = Annotated[Backend, Depends(_get_backend)]
DecodersDep = Annotated[DecoderPool, Depends(_get_decoders)]
QuotaDep = Annotated[OwnerQuota, Depends(_get_quota)]


async def _get_job(backend: BackendDep, owner: OwnerDep, job_id: str) -> JobRecord:
    return await backend.jobs.get(owner, job_id)


async def _get_video(backend: BackendDep, owner: OwnerDep, video_id: str) -> VideoRecord:
    return await backend.videos.get(owner, video_id)


JobDep = Annotated[JobRecord, Depends(_get_job)]
"""The caller's job with the path's `job_id`."""

VideoDep = Annotated[VideoRecord, Depends(_get_video)]
"""The caller's video with the path's `video_id`."""
