"""`keepsight model`: download and prepare the `deep` profile's model."""

from argparse import ArgumentParser, Namespace

from tracker.deep.model import (
    MODEL_DIR_VARIABLE,
    ModelUnavailableError,
    check_model,
    get_graphs_directory,
    is_model_ready,
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("--check", action="store_true", help="change nothing, and fail unless it is ready")
    parser.epilog = f"The model is kept in your cache, or in the directory that {MODEL_DIR_VARIABLE} names."


def run_command(arguments: Namespace) -> None:
    """Prepare the model unless it is ready, and print its directory."""
    if not arguments.check and not is_model_ready():
        try:
            from tracker.deep.prepare import REPOSITORY, prepare_model
        except ModuleNotFoundError as error:
            raise ModelUnavailableError(
                f"The package {error.name} is missing. Run `python3 run.py model`, or install keepsight "
                'with its extra: pip install ".[deep]" in its directory.'
            ) from None
        print(f"Preparing {REPOSITORY} (156 MB, by Meta, under the Apache 2.0 licence).", flush=True)
        prepare_model()
    check_model()
    print(f"The deep profile is ready. Its model is in {get_graphs_directory()}")
