"""`keepsight serve`: the whole service on one machine."""

from argparse import ArgumentParser, Namespace

from service.cli.commands import worker


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("--host", help="the address to listen on; any but loopback needs a key (127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port to listen on, or 0 for any free one (8000)")
    worker.add_worker_options(parser)


def run_command(arguments: Namespace) -> None:
    """Run until Ctrl-C or SIGTERM."""
    from service.launcher.processes import supervise_service

    supervise_service({name: getattr(arguments, name) for name in ("host", "port", "data_dir", "workers")})
