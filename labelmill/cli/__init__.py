"""The command line. `main` sets the exit status, `parser` has the arguments, and `commands` what each does."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Sequence

from labelmill.cli.parser import make_parser
from labelmill.errors import LabelmillError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    atexit.register(gc.freeze)  # or leaving takes half a second, to collect what is about to go anyway
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path must not fail a finished run in an ASCII locale
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        return arguments.action(arguments) or 0
    except LabelmillError as error:
        print(f"labelmill: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as after `| head`
        sys.stdout = None
        return 141
    except KeyboardInterrupt:
        print("labelmill: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
