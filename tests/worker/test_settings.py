import re

import pytest

from tests.services import ROOT
from worker.errors import SettingsError
from worker.settings import Settings
from worker.store.database import parse_connection_options


def test_the_environment_is_read_in_common_notations(monkeypatch):
    monkeypatch.setenv("KEEPSIGHT_MAX_VIDEO_BYTES", "2 GiB")
    monkeypatch.setenv("KEEPSIGHT_VIDEO_URL_HOSTS", "Media.example, other.example:8080")
    monkeypatch.setenv("KEEPSIGHT_RETENTION_DAYS", "")
    monkeypatch.setenv("KEEPSIGHT_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("KEEPSIGHT_PORT", "1234")
    settings = Settings.load(port=99, host=None)
    assert settings.max_video_bytes == 2**31
    assert settings.video_url_hosts == ("media.example", "other.example:8080")
    assert (settings.retention_days, settings.log_level) == (None, "debug")
    assert (settings.host, settings.port) == ("127.0.0.1", 99)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("WORKERS", "0", "KEEPSIGHT_WORKERS"),
        ("MAX_VIDEO_BYTES", "plenty", "KEEPSIGHT_MAX_VIDEO_BYTES"),
        ("VIDEO_URL_HOSTS", "https://media.example/", "no scheme"),
        ("WEBHOOK_HOSTS", "hooks.example", "KEEPSIGHT_WEBHOOK_SECRET"),
        ("VIDEO_S3_PREFIXES", "media/incoming", "s3://BUCKET"),
        ("VIDEO_S3_PREFIXES", "s3://media/*", "no wildcard"),
        ("STORAGE_URL", "/mnt/files", "KEEPSIGHT_STORAGE_URL"),
        ("REDIS_URL", "localhost:6379", "redis://"),
        ("REDIS_URL", "redis://localhost?colour=red", "KEEPSIGHT_REDIS_URL.*colour"),
        ("REDIS_URL", "redis://localhost?db=three", "KEEPSIGHT_REDIS_URL.*db"),
        ("REDIS_URL", "redis://:hunter/2@localhost", "KEEPSIGHT_REDIS_URL[^h]*Percent-encode"),
    ],
)
def test_an_invalid_setting_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(f"KEEPSIGHT_{name}", value)
    with pytest.raises(SettingsError, match=message):
        parse_connection_options(Settings.load())


def test_secrets_stay_out_of_errors_and_reprs():
    assert "hunter2" not in repr(Settings(redis_url="redis://:hunter2@localhost", api_keys="hunter2"))
    with pytest.raises(SettingsError) as rejection:
        Settings.load(webhook_hosts="hooks.example", webhook_secret="hunter2")
    assert "hunter2" not in str(rejection.value)


def test_the_operations_page_lists_exactly_the_settings():
    listed = re.findall(r"^\| `KEEPSIGHT_(\w+)`", (ROOT / "docs" / "operations.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(name.upper() for name in [*Settings.model_fields, "model_dir"])
