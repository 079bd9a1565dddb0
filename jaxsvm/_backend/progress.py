"""Tell whoever asked how many of a call's fits are done, without passing them down every layer."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

T = TypeVar("T")
Report = Callable[[int, int], object]
Progress = bool | Report

# One task can take minutes, so the bar's clock runs by itself.
REDRAW_SECONDS = 0.5


@dataclass
class _Tally:
    report: Report
    total: int
    done: int = 0


_tally: ContextVar[_Tally | None] = ContextVar("tally", default=None)


@contextlib.contextmanager
def bar(unit: str) -> Iterator[Report]:
    """A bar on stderr, which is wiped at the end."""
    from tqdm import tqdm

    finished, line = threading.Event(), "[{bar:24}] {n:,} of {total:,} {unit}, {elapsed_s:.0f} s"
    # With a delay, nothing is drawn before the first report.
    style: dict[str, Any] = {"mininterval": 0, "miniters": 0, "delay": 1e-6, "leave": False}
    # tqdm would draw nothing on a terminal that gives its size as zero, as a container's can.
    style |= {"ncols": 79, "nrows": 24}
    with tqdm(total=1, unit=unit, bar_format=line, ascii=" #", **style) as shown:

        def report(done: int, total: int) -> None:
            shown.total = total
            shown.update(done - shown.n)

        def keep_time() -> None:
            while not finished.wait(REDRAW_SECONDS):
                if shown.total > 1:
                    shown.update(0)

        threading.Thread(target=keep_time, daemon=True).start()
        try:
            yield report
        finally:
            finished.set()


@contextlib.contextmanager
def tracking(progress: Progress, total: int) -> Iterator[None]:
    """Report the fits of a block, which are `total` in all, to a function or on a bar."""
    if not (isinstance(progress, bool) or callable(progress)):
        raise ValueError(f"progress must be True, False or a function, not {progress!r}")
    with contextlib.ExitStack() as stack:
        report = stack.enter_context(bar("fits")) if progress is True else progress
        stack.callback(_tally.reset, _tally.set(_Tally(report, total) if report else None))
        yield


def watch_tasks(fits: int, tasks: int, traced: bool) -> Callable[[T], T]:
    """A function that passes on the result of each task of some fits, and reports it as done."""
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
        tally.done = before + fits * finished // tasks
        tally.report(tally.done, tally.total)
        return result

    return watch
