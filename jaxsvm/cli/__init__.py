"""The `jaxsvm` command."""

import argparse
import contextlib
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from jax.errors import JaxRuntimeError

from jaxsvm import __version__
from jaxsvm.cli import _cv as cv
from jaxsvm.cli import _evaluate as evaluate
from jaxsvm.cli import _predict as predict
from jaxsvm.cli import _train as train
from jaxsvm.cli._cache import keeping_programs
from jaxsvm.cli._terminal import EXIT_HELP, Exit, complain

# Importing and tracing make a million objects that stay, which the default would keep rescanning.
OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
# XLA has no class for this error. It starts with a status, and may go on for many lines.
OUT_OF_MEMORY = re.compile(r"(?:RESOURCE_EXHAUSTED: |[A-Z_]+: (?=.*(?i:out of memory)))(.*)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxsvm",
        description="Support vector machines in JAX. See also: jaxsvm COMMAND --help",
        epilog=EXIT_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"jaxsvm {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (cv, train, predict, evaluate):
        own = commands.add_parser(
            command.__name__.rpartition("._")[2],
            help=command.SUMMARY,
            description=f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}.",
            epilog=f"examples:\n{command.EXAMPLES}\n{EXIT_HELP}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        own.set_defaults(run=command.run, refuse=own.error)
        command.add_options(own)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status. A fault is reported on one line."""
    options = _parser().parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe gets UTF-8, as -o does, since the locale may lack a label's letters.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain(message)
            with keeping_programs():
                return int(options.run(options))
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except ModuleNotFoundError as error:
        complain(error)
        return Exit.MISSING_EXTRA
    except MemoryError as error:
        complain(str(error) or "the data does not fit in memory")
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, JaxRuntimeError) as error:
        if exhausted := OUT_OF_MEMORY.match(str(error)):
            complain(f"the job does not fit in memory: try fewer rows ({exhausted[1]})")
        elif isinstance(error, ValueError):
            complain(error)
        else:
            raise
    return Exit.BAD_INPUT


def run_and_exit() -> NoReturn:
    """Be the whole process, which can then skip the time that JAX takes to shut down."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
