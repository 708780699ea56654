"""Start-up time of the lightweight entry points, compared with an empty Python program."""

import subprocess
import sys
from functools import partial

from benchmarks.measure import measure_median_seconds

CASES = {
    "python -c pass": ["-c", "pass"],
    "keepsight --help": ["-m", "service", "--help"],
    "keepsight serve --help": ["-m", "service", "serve", "--help"],
    "keepsight track --help": ["-m", "service", "track", "--help"],
    "import httpx": ["-c", "import httpx"],
    "import the client": ["-c", "from keepsight_client import Client"],
}


def main() -> None:
    runs = [partial(subprocess.check_output, [sys.executable, *arguments]) for arguments in CASES.values()]
    for name, seconds in zip(CASES, measure_median_seconds(*runs, repeats=9), strict=True):
        print(f"  {name:24} {seconds * 1000:4.0f} ms")
