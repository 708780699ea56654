import pytest

from tests.services import wait_until
from worker.environment import check_variable_names
from worker.errors import SettingsError
from worker.settings import Settings


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("KEEPSIGHT_RETENTION", "RETENTION_DAYS"),
        ("KEEPSIGHT_RETENTON_DAYS", "RETENTION_DAYS"),
        ("KEEPSIGHT_WORKER", "WORKERS"),
        ("KEEPSIGHT_DATADIR", "DATA_DIR"),
        ("KEEPSIGHT_MODELS_DIR", "MODEL_DIR"),
        ("KEEPSIGHT_APIKEYS", "API_KEYS"),
        ("KEEPSIGHT_KEY", "API_KEYS"),
        ("KEEPSIGHT_API_KEYS_FILE", "API_KEYS"),
        ("KEEPSITE_API_KEYS", "API_KEYS"),
        ("KEEP_SIGHT_API_KEYS", "API_KEYS"),
    ],
)
def test_a_misspelt_setting_is_rejected_with_the_closest_name(monkeypatch, name, expected_name):
    monkeypatch.setenv(name, "hunter2")
    with pytest.raises(SettingsError, match=f"{name} .* KEEPSIGHT_{expected_name}\\.") as raised:
        check_variable_names()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", ["KEEPSIGHT_VERSION", "KEYSIGHT_HOST"])
def test_a_variable_that_may_belong_to_another_program_is_only_logged(monkeypatch, caplog, name):
    monkeypatch.setenv(name, "1")
    check_variable_names()
    assert name in caplog.text


def test_variables_of_kubernetes_and_of_the_client_are_ignored(monkeypatch, caplog):
    link = "tcp://10.0.0.1:8000"
    variables = {"PORT": link, "API_PORT": link, "PORT_8000_TCP": link, "PORT_8000_TCP_PORT": "8000"}
    variables |= {
        "SERVICE_HOST": "10.0.0.1",
        "API_SERVICE_PORT_HTTP": "80",
        "URL": "http://api",
        "API_KEY": "k",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"KEEPSIGHT_{name}", value)
    check_variable_names()
    assert (Settings.load().port, caplog.text) == (8000, "")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["serve", "api", "worker"])
def test_every_command_checks_variable_names(cluster, command):
    process = cluster.start_command(command, retention="30")
    assert wait_until(process.popen.poll) == 1
    assert "KEEPSIGHT_RETENTION_DAYS" in process.read_output()
