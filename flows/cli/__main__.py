import sys

from flows.cli.main import run

sys.exit(run())
