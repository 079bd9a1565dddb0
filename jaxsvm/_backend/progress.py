"""Tell whoever asked how many of a call's fits are done, without passing them down every layer."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import jax

T = TypeVar("T")
Report = Callable[[int, int], object]
Progress = bool | Report

BAR_WIDTH = 24
# One piece of work can take minutes, so the bar's clock runs by itself.
REDRAW_SECONDS = 0.5


@dataclass
class _Tally:
    report: Report
    total: int
    done: int = 0


_tally: ContextVar[_Tally | None] = ContextVar("tally", default=None)


@contextlib.contextmanager
def bar(unit: str) -> Iterator[Report]:
    """A bar on stderr, which is drawn from the first report on, and wiped at the end."""
    start, finished, drawing = time.monotonic(), threading.Event(), threading.Lock()
    counts, line = (0, 0), ""

    def draw() -> None:
        nonlocal line
        with drawing:
            done, total = counts
            if total:
                filled = "#" * (BAR_WIDTH * done // total)
                seconds = time.monotonic() - start
                line = f"[{filled:{BAR_WIDTH}}] {done:,} of {total:,} {unit}, {seconds:.0f} s"
                print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def report(done: int, total: int) -> None:
        nonlocal counts
        counts = done, total
        draw()

    def keep_time() -> None:
        while not finished.wait(REDRAW_SECONDS):
            draw()

    clock = threading.Thread(target=keep_time, daemon=True)
    clock.start()
    try:
        yield report
    finally:
        finished.set()
        clock.join()
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def tracking(progress: Progress, total: int) -> Iterator[None]:
    """Report the fits of a block, which are `total` in all, to a function or on a bar."""
    if not (isinstance(progress, bool) or callable(progress)):
        raise ValueError(f"progress must be True, False or a function, not {progress!r}")
    with contextlib.ExitStack() as stack:
        report = stack.enter_context(bar("fits")) if progress is True else progress
        stack.callback(_tally.reset, _tally.set(_Tally(report, total) if report else None))
        yield


def watch_pieces(fits: int, pieces: int, traced: bool) -> Callable[[T], T]:
    """A function that passes on the result of each piece of some fits, and reports it as done."""
    tally, finished = _tally.get(), 0
    if tally is None or traced:
        return lambda result: result
    before = tally.done
    if not before:
        tally.report(0, tally.total)

    def watch(result: T) -> T:
        nonlocal finished
        jax.block_until_ready(result)
        finished += 1
        tally.done = before + fits * finished // pieces
        tally.report(tally.done, tally.total)
        return result

    return watch
