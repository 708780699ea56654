"""Loads the configured API keys, or generates one if the service listens beyond loopback without any."""

import logging
import os
import re
import secrets
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from tempfile import NamedTemporaryFile

from worker.errors import SettingsError
from worker.settings import Settings

log = logging.getLogger(__name__)

DEFAULT_OWNER = "default"
"""The owner of records that are created with no key, with the generated key, or with an unnamed key."""

_KEY_ENTRY_PATTERN = re.compile(r"(?:(?P<name>[\w.@-]+):)?(?P<secret>[!-9;-~]+)")


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an IP address, refers to the loopback interface."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_api_keys(settings: Settings) -> dict[str, str]:
    """Return a mapping from secret to owner name, which is empty if `settings` require no key."""
    if settings.api_keys:
        return _parse_api_keys(settings.api_keys.get_secret_value())
    if is_loopback(settings.host):
        _check_keyless_environment()
        return {}
    if read_generated_key(settings) is None:
        _generate_key_file(_get_key_path(settings))
    key = read_generated_key(settings)
    if not key:
        raise SettingsError(f"{_get_key_path(settings)} is empty. Delete it to have a new key generated.")
    if os.environ.get("KEEPSIGHT_API_KEY", key) not in (key, ""):
        log.warning("KEEPSIGHT_API_KEY is not this service's key. To set its keys, use KEEPSIGHT_API_KEYS.")
    return {key: DEFAULT_OWNER}


def read_generated_key(settings: Settings) -> str | None:
    """Return the generated key in `settings.data_dir`, or None if none has been generated."""
    try:
        return _get_key_path(settings).read_text().strip()
    except FileNotFoundError:
        return None


def _check_keyless_environment() -> None:
    """Raise if an environment variable suggests that the operator intended to require a key."""
    if os.environ.get("KEEPSIGHT_API_KEY"):
        raise SettingsError(
            "KEEPSIGHT_API_KEY is the key that a client sends. The service's keys go in KEEPSIGHT_API_KEYS. "
            "Set KEEPSIGHT_API_KEYS, or unset KEEPSIGHT_API_KEY to run with no key."
        )
    if os.environ.get("KEEPSIGHT_API_KEYS") == "":
        raise SettingsError("KEEPSIGHT_API_KEYS is empty. Give it a key, or unset it to run with none.")


def _parse_api_keys(text: str) -> dict[str, str]:
    """Parse `text`, the value of KEEPSIGHT_API_KEYS. A name may have several secrets, for key rotation."""
    keys: dict[str, str] = {}
    for entry_number, entry in enumerate(re.split(r"\s*[,\n]\s*", text.strip(", \r\n")), 1):
        match = _KEY_ENTRY_PATTERN.fullmatch(entry)
        if not match:
            raise SettingsError(
                f"Entry {entry_number} of KEEPSIGHT_API_KEYS is not NAME:SECRET or SECRET. "
                "Put commas between entries, and only ASCII with no space or colon in a secret."
            )
        name = match["name"] or DEFAULT_OWNER
        if keys.setdefault(match["secret"], name) != name:
            raise SettingsError(f"Entry {entry_number} of KEEPSIGHT_API_KEYS repeats another name's secret.")
    return keys


def _get_key_path(settings: Settings) -> Path:
    return settings.data_dir / "api-key"


def _generate_key_file(path: Path) -> None:
    """Write a random key to `path`. If several APIs start concurrently, the first hard link wins."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=path.parent) as temporary_file:
        temporary_file.write(f"ks_{secrets.token_urlsafe(32)}\n")
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(temporary_file.name)
