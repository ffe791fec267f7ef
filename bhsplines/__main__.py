"""`python -m bhsplines`: the command line."""

import sys

from bhsplines.cli import main

if __name__ == "__main__":
    sys.exit(main())
