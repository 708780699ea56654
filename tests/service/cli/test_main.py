import subprocess
import sys

import pytest

from service.cli.main import COMMANDS, main


def test_help_lists_every_command(capsys):
    with pytest.raises(SystemExit) as raised:
        main([])
    assert raised.value.code == 0
    assert COMMANDS.keys() <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as raised:
        main([command, "--help"])
    assert raised.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: keepsight {command} ")


def test_an_error_prints_one_line_and_exits_with_status_1(tmp_path):
    command = [sys.executable, "-m", "service", "key", "--data-dir", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (1, "")
    [line] = process.stderr.splitlines()
    assert line.startswith(f"keepsight key: {tmp_path} contains no key.")
