"""Checks and prepares the process environment when a service starts."""

import logging
import os
import re
import tempfile
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from tracker.errors import KeepsightError
from worker.errors import SettingsError
from worker.logs import configure_logging
from worker.outbound import check_proxy_settings
from worker.permissions import GROUP_AND_OTHER_BITS, create_private_directory
from worker.settings import PREFIX, Settings

log = logging.getLogger(__name__)

_SETTING_NAMES = [name.upper() for name in Settings.model_fields]
_OTHER_KNOWN_NAMES = ["MODEL_DIR", "URL", "API_KEY", "BATCH_DIR", "REQUIREMENTS"]
# Kubernetes sets these variables for each Service whose name starts with "keepsight".
_SERVICE_LINK = re.compile(
    r".*_(SERVICE_(HOST|PORT).*|PORT_\d+_(TCP|UDP|SCTP).*)|.*_PORT=(tcp|udp|sctp)://.*"
)
_CREDENTIAL_NAME = re.compile("KEY|TOKEN|AUTH|PASSWORD|SECRET")
_SIMILARITY_THRESHOLD = 0.75


def load_service_settings(**options: Any) -> Settings:
    """Load the settings of `serve`, `api` or `worker`, overridden by `options`, and prepare the process."""
    settings = Settings.load(**options)
    configure_logging(settings)
    check_variable_names()
    check_proxy_settings(settings)
    os.umask(GROUP_AND_OTHER_BITS)
    _ensure_temporary_directory(settings)
    return settings


def check_variable_names() -> None:
    """Raise for a variable that resembles a setting or a credential, and log other unknown variables."""
    known_variables = {PREFIX + name for name in _SETTING_NAMES + _OTHER_KNOWN_NAMES}
    for variable, value in sorted(os.environ.items()):
        if variable.upper() in known_variables or _SERVICE_LINK.match(f"{variable}={value}"):
            continue
        prefix, _, name = variable.upper().replace("KEEP_SIGHT", "KEEP-SIGHT").partition("_")
        if SequenceMatcher(None, f"{prefix}_", PREFIX).ratio() < _SIMILARITY_THRESHOLD:
            continue
        closest_name = max([*_SETTING_NAMES, "MODEL_DIR"], key=partial(_compute_similarity, name))
        is_similar = _compute_similarity(name, closest_name) >= _SIMILARITY_THRESHOLD
        has_exact_prefix = f"{prefix}_" == PREFIX
        # With another prefix it may belong to another program, so only starting without keys is prevented.
        is_fatal = is_similar or _CREDENTIAL_NAME.search(name) if has_exact_prefix else name == "API_KEYS"
        message = f"{variable} is not a setting. The nearest is {PREFIX}{closest_name}."
        if is_fatal:
            raise SettingsError(f"{message} Correct it or unset it.")
        if has_exact_prefix or is_similar:
            log.warning("%s", message)


def _ensure_temporary_directory(settings: Settings) -> None:
    """Use `tmp/` in the data directory if no temporary directory is writable, as on a read-only root."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        directory = settings.data_dir.resolve() / "tmp"
        with suppress(KeepsightError):  # Most jobs need no temporary files.
            create_private_directory(directory)
            os.environ["TMPDIR"] = str(directory)


def _compute_similarity(name: str, setting: str) -> float:
    """Return a score from 0 to 1. A `name` that is `setting` without its unit suffix counts as similar."""
    ratio = SequenceMatcher(None, name, setting).ratio()
    return max(ratio, _SIMILARITY_THRESHOLD) if setting.startswith(f"{name}_") else ratio
