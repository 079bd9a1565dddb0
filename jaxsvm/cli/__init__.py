"""The `jaxsvm` command."""

import argparse
import io
import sys
from collections.abc import Sequence

from jaxsvm import __version__
from jaxsvm.cli import cv

BAD_INPUT, INTERRUPTED = 1, 130
INSTALL_HINT = 'install the command line with: pip install ".[cli]" in the jaxsvm folder'


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status. A fault is reported on one line."""
    parser = argparse.ArgumentParser(prog="jaxsvm", description="Support vector machines in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxsvm {__version__}")
    cv.add_parser(parser.add_subparsers(required=True, metavar="COMMAND"))
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(options.run(options))
    except KeyboardInterrupt:
        return INTERRUPTED
    except ModuleNotFoundError as error:
        cause = f"{error.name} is missing: {INSTALL_HINT}"
    except MemoryError as error:
        cause = str(error) or "the data does not fit in memory"
    except (ValueError, OSError) as error:
        cause = str(error)
    print(f"jaxsvm: {cv.printable(cause)}", file=sys.stderr)
    return BAD_INPUT
