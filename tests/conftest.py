import gc
import os
import signal

import pytest

from tests.footage import SHARED

pytest_plugins = ["tests.services"]

# A shell's background jobs ignore SIGINT, and child processes inherit that, so tests that interrupt one hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Exclude slow tests from coverage measurement, which makes tracking about a third slower."""
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.no_cover)


def pytest_collection_finish():
    """Exclude the imported modules from garbage collection, where each full scan of them takes 0.3 s."""
    gc.freeze()


def is_skip_allowed(reason):
    """Return whether CI accepts a skip. CI installs every prerequisite except the data in ../shared."""
    return "../shared" in reason and not SHARED.is_dir()


def pytest_sessionfinish(session):
    """In CI, fail the run if a test or module was skipped, since that hides a missing prerequisite."""
    is_xdist_worker = hasattr(session.config, "workerinput")
    if not os.environ.get("CI") or is_xdist_worker:
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        _, _, reason = report.longrepr
        if not is_skip_allowed(reason):
            reporter.write_line(f"\nCI does not allow skips: {report.nodeid} ({reason})", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
