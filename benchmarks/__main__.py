"""`python -m benchmarks [SECTION ...]` runs the named sections, or all of them, one after another."""

import subprocess
import sys
from pathlib import Path

SECTIONS = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef main(" in path.read_text()
)
SECTIONS_WITH_PEERS = {"trackers", "jobs", "deep"}

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"Unknown section: {', '.join(sorted(unknown))}. Choose from: {', '.join(SECTIONS)}.")
failed = []
for section in sys.argv[1:] or SECTIONS:
    print(f"\n# {section}", flush=True)
    # One process per section, so that its memory and threads do not affect the next one's results.
    program = f"from benchmarks.{section} import main; main()"
    if section in SECTIONS_WITH_PEERS:
        program = f"from benchmarks.peers import use_contrib_build; use_contrib_build(); {program}"
    if subprocess.run([sys.executable, "-c", program]).returncode:
        failed.append(section)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
