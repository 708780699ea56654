"""`keepsight api`: the HTTP API and the web page, on a Redis and workers that run elsewhere."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tracker.startup import defer_garbage_collection


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("--host", help="the address to listen on; any but loopback needs a key (127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port to listen on (8000)")
    parser.add_argument(
        "--data-dir", type=Path, help="the directory shared with the workers (keepsight-data)"
    )


def run_command(arguments: Namespace) -> None:
    """Run until Ctrl-C or SIGTERM."""
    with defer_garbage_collection():
        import uvloop

        from service.api.server import run_server
        from worker.environment import load_service_settings

    settings = load_service_settings(host=arguments.host, port=arguments.port, data_dir=arguments.data_dir)
    uvloop.run(run_server(settings))
