"""`python -m tensorglass` is the `tensorglass` command, for where that is not on the PATH."""

import sys

from tensorglass.cli import main

if __name__ == "__main__":
    sys.exit(main())
