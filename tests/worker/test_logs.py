import logging

from worker import logs
from worker.errors import RedisUnavailableError


def test_a_continuing_outage_is_logged_at_a_limited_rate_and_a_bug_with_its_traceback(caplog, monkeypatch):
    outage_log = logs.OutageLog(logging.getLogger(__name__), "waiting", job_id="a")
    outage = RedisUnavailableError("Redis is down.")
    for seconds, error in [(0, outage), (9, outage), (11, outage), (12, ZeroDivisionError())]:
        monkeypatch.setattr(logs.time, "monotonic", lambda seconds=seconds: seconds)
        with outage_log.catch_errors():
            raise error
    assert [(record.message, record.job_id, bool(record.exc_info)) for record in caplog.records] == [
        ("waiting: Redis is down.", "a", False),
        ("waiting: Redis is down.", "a", False),
        ("waiting: unexpected error", "a", True),
    ]
