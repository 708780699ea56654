#!/usr/bin/env python3
"""Install keepsight into .venv next to this file, if it is missing or out of date, and run it.

python3 run.py                 start the service; options go to `keepsight serve`
python3 run.py test            run the tests, except those marked `slow`; options go to pytest
python3 run.py model           add the `deep` profile: its packages and its model
python3 run.py track ...       run any other keepsight command
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VIRTUAL_ENVIRONMENT = ROOT / ".venv"
PYTHON = VIRTUAL_ENVIRONMENT / "bin" / "python"
# Later options override these. Work stealing keeps adjacent tests, which share fixtures, in one process.
PYTEST_OPTIONS = ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
PYTEST_OPTIONS += ["-m", "not slow and not installs"]


def main() -> None:
    """Install the requirements of the requested command, then replace this process with it."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"keepsight requires Python 3.11 or later; found {sys.version.split()[0]}.")
    arguments = sys.argv[1:]
    if not arguments or arguments[0].startswith("-"):
        if arguments[:1] in (["-h"], ["--help"]):
            print(__doc__)
            return
        arguments.insert(0, "serve")

    if arguments[0] == "test":
        install_requirements("requirements-dev.txt")
        os.chdir(ROOT)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start many Python processes.
        os.execv(PYTHON, [str(PYTHON), "-m", "pytest", *PYTEST_OPTIONS, *arguments[1:]])

    # Once `deep` is set up, every command keeps its packages up to date.
    uses_deep = arguments[0] == "model" or get_stamp_path("requirements-deep.txt").exists()
    install_requirements("requirements-deep.txt" if uses_deep else "requirements-extras.txt")
    program = PYTHON.with_name("keepsight")
    os.execv(program, [str(program), *arguments])


def get_stamp_path(lock_name: str) -> Path:
    """Return the file that records the last complete installation of the lock file `lock_name`."""
    return VIRTUAL_ENVIRONMENT / f"{lock_name}.installed"


def install_requirements(lock_name: str) -> None:
    """Install the wheels in the lock file `lock_name`, verifying their hashes, then this checkout."""
    lock_path = ROOT / lock_name
    inputs = [bytes(ROOT), lock_path.read_bytes(), (ROOT / "pyproject.toml").read_bytes()]
    digest = hashlib.sha256(b"".join(inputs)).hexdigest()
    stamp_path = get_stamp_path(lock_name)
    if stamp_path.exists() and stamp_path.read_text() == digest:
        return

    print(f"Installing into {VIRTUAL_ENVIRONMENT}. This takes a minute, once.", file=sys.stderr)
    if PYTHON.exists():
        run_install_step([str(PYTHON), "-m", "ensurepip"])
    else:
        run_install_step([sys.executable, "-m", "venv", str(VIRTUAL_ENVIRONMENT)])
    pip_install = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run_install_step([*pip_install, "--only-binary=:all:", "--require-hashes", "-r", str(lock_path)])
    run_install_step([*pip_install, "--no-deps", "--editable", str(ROOT)])
    stamp_path.write_text(digest)


def run_install_step(command: list[str]) -> None:
    """Run `command`, and exit with its output if it fails."""
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(
            f"{result.stdout}Installation failed at: {' '.join(command)}\n"
            "docs/install.md lists the supported platforms and Python versions."
        )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
