"""Runs one unsupervised Celery worker. `keepsight worker` and `keepsight serve` start and restart it."""

import os

from tracker.startup import defer_garbage_collection


def main() -> None:
    """Set the environment variables that libraries read on import, and then run the worker."""
    # Concurrent jobs already use all cores, and a thread pool does not survive a fork.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    # These are intended for another Celery app, and would override this one's configuration.
    for name in [name for name in os.environ if name.startswith(("CELERY_", "FORKED_BY_MULTIPROCESSING"))]:
        del os.environ[name]

    with defer_garbage_collection():
        from worker.celery_app import run_worker
        from worker.settings import Settings

    run_worker(Settings.load())


if __name__ == "__main__":
    main()
