"""`python -m bhsplines`: the command line."""

from bhsplines.cli import console

if __name__ == "__main__":
    console()
