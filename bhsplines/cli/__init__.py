"""The command line.

Each command is a module of this package, named in `COMMANDS`. The first line of its docstring is its
summary and the rest ends its `--help`. It has `add_arguments(parser)` and `run(arguments)`, which may
return an exit status. It imports anything slow inside `run`, so that `--help` answers at once.
"""

import _thread
import argparse
import gc
import importlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bhsplines import __version__
from bhsplines.errors import ConvergenceWarning, DataWarning, InputError

COMMANDS = [
    "regress",
    "predict",
    "effects",
    "centiles",
    "drift",
    "forecast",
    "stationary",
    "first_passage",
    "run",
    "prior",
    "distance",
]


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = argparse.ArgumentParser(
        prog="bhsplines",
        description="Bayesian regression for data whose noise changes with the covariates.",
        epilog='Try: bhsplines regress example:engel "foodexp ~ income" --sigma "s(income)"',
    )
    parser.add_argument("--version", action="version", version=f"bhsplines {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary, _, details = (module.__doc__ or "").partition("\n")
        command = commands.add_parser(
            name.replace("_", "-"),
            help=summary,
            description=summary,
            epilog=details,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0, 2 for bad input, or 130 after Ctrl-C."""
    arguments = build_parser().parse_args(argv)
    with warnings.catch_warnings(), _no_lost_interrupts():
        for category in (ConvergenceWarning, DataWarning):
            warnings.simplefilter("once", category)
        warnings.showwarning = _show_warning
        try:
            status = arguments.run(arguments) or 0
            sys.stdout.flush()
        except InputError as error:
            _complain(str(error))
            return 2
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
        except BrokenPipeError:  # as after `| head`; Python flushes again on leaving
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
    return status


def console() -> None:
    """The `bhsplines` program. After Ctrl-C it does not wait for a thread that is still compiling."""
    # Importing the libraries makes a million objects that live to the end. Python's collector would go
    # through them again and again, and once more on leaving, which takes a fifth of a short command.
    gc.set_threshold(200_000)
    # Redirected output would take the locale's code page, which may lack the letters of a column's name.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()
    if status == 130:
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


@contextmanager
def _no_lost_interrupts() -> Iterator[None]:
    """Repeat a Ctrl-C that lands in JAX's garbage-collection callback, where Python would only print it."""
    previous = sys.unraisablehook

    def repeat(lost: Any) -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()  # later, or it would be lost here too
        else:
            previous(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = previous


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _complain(f"Warning: {' '.join(str(message).split())}")


def _complain(text: str) -> None:
    from bhsplines.results.output import to_stderr

    to_stderr(text)
