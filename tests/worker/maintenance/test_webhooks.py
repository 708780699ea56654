"""Webhooks and the host allowlist, against receivers on loopback that the tests start."""

import socket
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler

import pytest
from standardwebhooks.webhooks import Webhook

from service.api.serialization import encode_webhook_event
from tests.services import get_free_port, wait_until
from tests.worker.helpers import OWNER, finish_next_task, submit_job, wait_for_job
from tests.worker.http_server import run_server
from worker.errors import HostNotAllowedError
from worker.maintenance import webhooks
from worker.outbound import check_url
from worker.settings import Settings

SECRET = "whsec_" + "dGVzdCBvbmx5" * 3


@contextmanager
def run_receiver(*statuses, port=0, **headers):
    """Respond with each of `statuses` in order, and then repeat the last."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response_only(statuses[min(len(server.requests), len(statuses)) - 1])
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    with run_server(Handler, port) as server:
        yield server


async def run_all_attempts(backend, host):
    """Cancel a job and run each scheduled attempt immediately. Return the job and the scheduled delays."""
    job = await submit_job(backend, webhook_url=f"http://{host}/hook")
    await backend.jobs.cancel(OWNER, job.id)
    due_times = []
    while time := await backend.database.run_command("ZSCORE", f"webhooks:{OWNER}", job.id):
        due_times.append(time)
        await webhooks.deliver_webhook(backend, encode_webhook_event, OWNER, job.id)
    return await backend.jobs.get(OWNER, job.id), [(time - due_times[0]) / 1000 for time in due_times[1:]]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("statuses", "outcome", "count"),
    [([500, 429, 204], "delivered", 3), ([410], "abandoned", 1), ([503], "abandoned", webhooks.MAX_ATTEMPTS)],
)
async def test_one_signed_message_is_retried_with_exponential_backoff(make_backend, statuses, outcome, count):
    with run_receiver(*statuses) as server:
        job, delays = await run_all_attempts(
            make_backend(webhook_hosts=server.host, webhook_secret=SECRET), server.host
        )
    assert (job.webhook_status, job.webhook_attempts, len(server.requests)) == (outcome, count, count)
    assert all(delay >= 5 * 3**number for number, delay in enumerate(delays))
    assert len({headers["webhook-id"] for _, headers in server.requests}) == 1
    for message in (Webhook(SECRET).verify(*request) for request in server.requests):
        assert (message["type"], message["data"]["id"]) == ("job.cancelled", job.id)


@pytest.mark.anyio
async def test_a_webhook_follows_no_redirect_and_reaches_no_host_that_was_removed_from_the_allowlist(
    make_backend,
):
    with run_receiver(204) as other, run_receiver(307, Location=f"http://{other.host}/") as listed:
        backend = make_backend(webhook_hosts=listed.host, webhook_secret=SECRET)
        assert (await run_all_attempts(backend, listed.host))[0].webhook_status == "abandoned"
        job = await submit_job(
            make_backend(webhook_hosts=other.host, webhook_secret=SECRET), webhook_url=f"http://{other.host}/"
        )
        await finish_next_task(backend)
        await webhooks.deliver_webhook(backend, encode_webhook_event, OWNER, job.id)
    assert other.requests == []


@pytest.mark.slow
def test_a_webhook_survives_killing_the_api_and_redis(cluster):
    port = get_free_port()
    cluster.settings |= {
        "webhook_hosts": f"127.0.0.1:{port}",
        "webhook_secret": SECRET,
        "webhook_retry_seconds": 0.5,
    }
    cluster.start_redis()
    cluster.start_api()
    job = cluster.run_coroutine(
        submit_job(cluster.backend, webhook_url=f"http://127.0.0.1:{port}/hook?token=private")
    )
    cluster.run_coroutine(finish_next_task(cluster.backend))
    wait_for_job(cluster, job, lambda current: current.webhook_status == "retrying")
    cluster.api.kill()
    cluster.redis.restart()
    with run_receiver(200, port=port) as server:
        cluster.api.start()
        wait_until(lambda: "webhook delivered" in cluster.api.read_output())
    assert Webhook(SECRET).verify(*server.requests[0])["data"]["id"] == job.id
    assert "private" not in cluster.api.read_output()


@pytest.mark.slow
def test_one_owners_hanging_webhooks_do_not_delay_anothers(cluster):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=512) as hanging_server,
        run_receiver(204) as fast_server,
    ):
        hosts = [f"127.0.0.1:{hanging_server.getsockname()[1]}", fast_server.host]
        cluster.settings |= {"webhook_hosts": ",".join(hosts), "webhook_secret": SECRET}
        cluster.start_redis("--appendfsync", "no")
        backend = cluster.backend
        call = cluster.run_coroutine
        for owner, host in [("noisy", hosts[0])] * 100 + [("quiet", hosts[1])]:
            job = call(submit_job(backend, owner=owner, webhook_url=f"http://{host}/"))
            call(backend.jobs.cancel(owner, job.id))
        cluster.start_api()
        wait_until(lambda: "webhook delivered" in cluster.api.read_output())
    assert "webhook retrying" not in cluster.api.read_output().partition("webhook delivered")[0]


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://media.example/a.mp4", True),
        ("http://MEDIA.example:80/a.mp4", True),
        ("http://user:password@media.example/a.mp4", True),
        ("http://other.example:8080/", True),
        ("http://[::1]:9/", True),
        ("http://media.example:8080/", False),
        ("http://other.example/", False),
        ("http://sub.media.example/", False),
        ("http://media.example.other.example/", False),
        ("http://media.example@unlisted.example/", False),
        ("http://unlisted.example/media.example", False),
        ("ftp://media.example/", False),
        ("media.example/a.mp4", False),
        ("http://media.example:port/", False),
        ("http://media.example/\n", False),
        ("", False),
    ],
)
def test_the_allowlist_matches_whole_hosts_and_ports(url, allowed):
    """Only the text is checked: no request is sent."""
    settings = Settings(video_url_hosts="media.example, other.example:8080, [::1]:9")
    with nullcontext() if allowed else pytest.raises(HostNotAllowedError):
        check_url(settings, "video_url", url)
    with pytest.raises(HostNotAllowedError):
        check_url(settings, "webhook", url)
