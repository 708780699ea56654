"""Reading exports with third-party libraries, each installed in a separate environment."""

import json
import subprocess
import sys

DATUMARO = "datumaro==1.13.12"


def run_consumer(requirement, path, code):
    """Run `code` with `requirement` installed and `path` defined, and return its variable `result`."""
    program = f"import json\npath = {str(path)!r}\n{code}\nprint(json.dumps(result))"
    uv_command = ["uv", "run", "--quiet", "--no-project", "--isolated", "--with", requirement]
    output = subprocess.check_output([sys.executable, "-m", *uv_command, "python", "-c", program])
    return json.loads(output.splitlines()[-1])
