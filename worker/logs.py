"""Logging: one line per event on standard error, as text on a terminal and as JSON elsewhere."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import orjson

from tracker.errors import KeepsightError
from worker.settings import Settings

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_OUTAGE_LOG_SECONDS = 10


class _Formatter(logging.Formatter):
    """Adds the entries of a log call's `extra`, such as `job_id`, as fields of the line."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC)
        level = record.levelname.lower()
        message = record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            line = {"time": timestamp, "level": level, "logger": record.name, "pid": record.process}
            return orjson.dumps(line | {"message": message} | fields, default=str).decode()
        suffix = "".join(f" {name}={value}" for name, value in fields.items())
        return f"{timestamp.astimezone():%H:%M:%S} {level:7} {message}{suffix}"


class OutageLog:
    """Logs the errors of a retried operation to `logger` at a limited rate, with `prefix` and `fields`."""

    def __init__(self, logger: logging.Logger, prefix: str, **fields: object) -> None:
        self._logger = logger
        self._prefix = prefix
        self._fields = fields
        self._next_log_times: dict[type[Exception], float] = {}

    def report_error(self, error: Exception) -> None:
        """Log `error` unless its type was logged recently. An unexpected error gets a traceback."""
        if time.monotonic() < self._next_log_times.get(type(error), -math.inf):
            return
        self._next_log_times[type(error)] = time.monotonic() + _OUTAGE_LOG_SECONDS
        if isinstance(error, KeepsightError):
            self._logger.warning("%s: %s", self._prefix, error, extra=self._fields)
        else:
            self._logger.error("%s: unexpected error", self._prefix, exc_info=error, extra=self._fields)

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Report and suppress any error of the block."""
        try:
            yield
        except Exception as error:
            self.report_error(error)


def configure_logging(settings: Settings) -> None:
    """Send this process's log to standard error, with `settings.log_level` and `settings.log_format`."""
    handler = logging.StreamHandler()
    as_json = settings.log_format == "json" if settings.log_format else not sys.stderr.isatty()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    # Celery's pool reports dead children to this logger, and disables its propagation.
    logging.getLogger("multiprocessing").handlers = [handler]
    # Below this level these libraries log URLs, which may contain secrets, and internal details.
    for library in ("celery", "kombu", "multiprocessing", "httpx", "httpcore", "numba"):
        logging.getLogger(library).setLevel(logging.WARNING)
