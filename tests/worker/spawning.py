"""A real worker whose children are spawned, as they are on macOS. Run it with `python -m`."""

import billiard

from worker.__main__ import main

if __name__ == "__main__":
    billiard.set_start_method("spawn")
    main()
