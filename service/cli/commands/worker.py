"""`keepsight worker`: a Celery worker that is restarted if it dies, on a Redis that runs elsewhere."""

import asyncio
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_worker_options(parser)
    parser.add_argument(
        "--check", action="store_true", help="start nothing, and exit with 0 if this host has a live worker"
    )


def add_worker_options(parser: ArgumentParser) -> None:
    """Add the options that `keepsight serve` shares to `parser`."""
    parser.add_argument("--data-dir", help="the directory of videos and results (keepsight-data)")
    parser.add_argument("--workers", type=int, help="the number of concurrent jobs (one for each core)")


def run_command(arguments: Namespace) -> None:
    """Run until Ctrl-C or SIGTERM, or run the health check."""
    if arguments.check:
        from service.launcher.health import check_local_worker
        from worker.settings import Settings

        asyncio.run(check_local_worker(Settings.load()))
        return

    from service.launcher.processes import supervise_worker

    supervise_worker({"data_dir": arguments.data_dir, "workers": arguments.workers})
