"""Delivers a signed webhook at least once for each ended job, per the Standard Webhooks specification."""

import asyncio
import logging
import random
from collections.abc import Callable
from datetime import UTC, datetime

import httpx
from standardwebhooks.webhooks import Webhook

from worker import outbound
from worker.errors import FileMissingError, HostNotAllowedError, JobNotFoundError
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.details import JobDetails
from worker.store.overlaps import complete_overlap_edges
from worker.store.records import JobRecord, WebhookStatus

log = logging.getLogger(__name__)

EventEncoder = Callable[[JobRecord, JobDetails], bytes]
"""Returns the request body of an ended job's webhook."""

MAX_ATTEMPTS = 11
TIMEOUT_SECONDS = 15
_BACKOFF_FACTOR = 3
_MAX_JITTER_FACTOR = 1.2


async def deliver_webhook(backend: Backend, encode_event: EventEncoder, owner: str, job_id: str) -> None:
    """Make one attempt to deliver the webhook of `owner`'s job `job_id`, and schedule a retry if it fails."""
    result: int | str
    try:
        job = await complete_overlap_edges(backend, await backend.jobs.get(owner, job_id))
        details = await backend.jobs.read_details(job)
        body = await asyncio.to_thread(encode_event, job, details)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            result = await _send_request(backend.settings, details.webhook_url, f"msg_{job.id}", body)
    except JobNotFoundError:
        return
    except (*outbound.REQUEST_ERRORS, TimeoutError, HostNotAllowedError, FileMissingError) as error:
        result = type(error).__name__
    attempt = job.webhook_attempts + 1
    retry_seconds = None
    status: WebhookStatus
    if isinstance(result, int) and httpx.codes.is_success(result):
        status = "delivered"
    elif result == httpx.codes.GONE or attempt >= MAX_ATTEMPTS:
        status = "abandoned"
    else:
        status = "retrying"
        retry_seconds = backend.settings.webhook_retry_seconds * _BACKOFF_FACTOR ** (attempt - 1)
        retry_seconds *= random.uniform(1, _MAX_JITTER_FACTOR)
    await backend.transitions.record_webhook_attempt(job, attempt, status, retry_seconds)
    level = logging.INFO if status == "delivered" else logging.WARNING
    log.log(level, "webhook %s", status, extra={"job_id": job_id, "attempt": attempt, "response": result})


async def _send_request(settings: Settings, url: str | None, message_id: str, body: bytes) -> int:
    """POST the signed `body` to `url`, and return the response's status code."""
    if settings.webhook_secret is None or url is None:
        raise HostNotAllowedError("Webhooks are disabled.")
    now = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(settings.webhook_secret.get_secret_value()).sign(message_id, now, body),
    }
    # Streaming leaves the response body unread, since its size is unbounded.
    async with (
        outbound.create_client(settings, "webhook") as client,
        client.stream("POST", url, content=body, headers=headers) as response,
    ):
        return response.status_code
