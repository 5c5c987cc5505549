"""The `card` command: parse, run one handler, print its report. Handlers are imported only when they run."""

import errno
import gc
import io
import json
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from card.errors import UserError
from flows.cli.arguments import parse


def run() -> int:
    """As a process, which need not search its objects for cycles as it exits."""
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(stdout := sys.stdout, io.TextIOWrapper):
        # The locale's encoding may lack λ, or a character of the user's text.
        stdout.reconfigure(errors="backslashreplace")
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        args.stdout = stdout
        module, function = args.handler.split(":")
        # Whatever a library prints must not mix with the result.
        with redirect_stdout(sys.stderr):
            report = getattr(import_module(f"flows.cli.{module}"), function)(args)
        print(json.dumps(report.fields) if args.json else report.text, file=stdout, flush=True)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except UserError as error:
        print(f"card: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            print("card: The disk is full. Free some, and repeat the command.", file=sys.stderr)
            return 2
        if error.filename is None:
            raise
        print(f"card: {error.filename}: {error.strerror}. Check that path.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print("\ncard: interrupted. The same command continues it.", file=sys.stderr)
        return 128 + next(iter(interrupt.args), signal.SIGINT)
    return 0
