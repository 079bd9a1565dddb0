"""What a run says, to a person or to a script, and how it ends."""

import contextlib
import enum
import json
import math
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from jaxsvm._backend import progress
from jaxsvm._models.storage.atomic import writing_to
from jaxsvm._models.tables import printable

EXIT_HELP = """exit status:
  0 done   1 bad input   2 a mistake in the options   3 the best model did not converge
  4 a package is missing   130 interrupted"""


class Exit(enum.IntEnum):
    """The exit statuses. argparse gives 2, and the last two are what a shell gives for signals."""

    DONE = 0
    BAD_INPUT = 1
    NOT_CONVERGED = 3
    MISSING_EXTRA = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def complain(message: object) -> None:
    """One line on stderr."""
    print(f"jaxsvm: {printable(message)}", file=sys.stderr)


def write_out(blocks: Iterable[str], stream: TextIO | None = None) -> None:
    """Write to a stream, which is standard output unless another is given."""
    with writing_to("standard error" if stream is sys.stderr else "standard output"):
        (stream or sys.stdout).writelines(blocks)
        (stream or sys.stdout).flush()


def _plain(value: Any) -> Any:
    """A value as strict JSON holds it: NaN is null, and infinity is text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


class Report:
    """Lines for a person as they come, or one JSON object for a script at the end."""

    def __init__(self, as_json: bool, stream: TextIO | None = None) -> None:
        self.as_json, self.stream, self.facts = as_json, stream, dict[str, Any]()

    def add(self, *lines: str, **facts: Any) -> None:
        """Say the same thing in both forms."""
        self.facts |= facts
        if lines and not self.as_json:
            write_out((f"{printable(line)}\n" for line in lines), self.stream)

    def to_json(self) -> str:
        """Everything so far, on one line."""
        return json.dumps(_plain(self.facts), allow_nan=False)

    def finish(self) -> None:
        """Print the JSON, if that is wanted."""
        if self.as_json:
            write_out([self.to_json(), "\n"])


def working(unit: str) -> contextlib.AbstractContextManager[progress.Report]:
    """A bar for long work, if there is a terminal to show it."""
    return progress.bar(unit) if sys.stderr.isatty() else contextlib.nullcontext(lambda *_: None)
