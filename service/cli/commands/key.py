"""`keepsight key`: the key that the service generated for itself."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from worker.errors import SettingsError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("--data-dir", type=Path, help="the service's data directory (keepsight-data)")


def run_command(arguments: Namespace) -> None:
    """Print the key."""
    from service.api.keys import read_generated_key
    from worker.settings import Settings

    settings = Settings.load(data_dir=arguments.data_dir)
    if settings.api_keys:
        raise SettingsError(
            "KEEPSIGHT_API_KEYS is set, so the service accepts those keys and no generated one."
        )
    key = read_generated_key(settings)
    if not key:
        raise SettingsError(
            f"{settings.data_dir} contains no key. One is generated when the service first listens beyond "
            "loopback; on loopback it needs none. For another directory, use --data-dir."
        )
    print(key)
