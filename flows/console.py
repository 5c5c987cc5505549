"""Progress, for a person, on standard error."""

import sys


def say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)
