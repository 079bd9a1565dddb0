"""The arguments that many metrics share, described once and added to each one's docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

SHARED = {
    "y": "(..., n), the true labels, as numbers or text.",
    "score": "(..., n), higher where the positive class is more likely.",
    "scores": "(..., n, classes), a column for each class.",
    "sample_weight": "(..., n). A weight of 0 removes a row, and 2 repeats it.",
    "classes": "The labels in order, or k for 0 to k - 1. By default those seen, ascending.",
    "pos_label": "The positive one of two classes. By default the larger label.",
    "level": "The chance that the interval covers the true value.",
    "beta": "How many times as much recall matters as precision.",
    "temperature": "The width of the smooth step, in the units of the scores.",
    "step": '"polynomial", which takes O(n log n) time, or "logistic", which takes O(n²).',
    "straight_through": "Whether to return the exact value, with the smooth derivatives.",
}


def arguments(**meanings: str) -> Callable[[F], F]:
    """A decorator that lists a function's arguments before its example, from these or `SHARED`."""

    def describe(function: F) -> F:
        known = SHARED | meanings
        names = (name for name in inspect.signature(function).parameters if name != "self")
        lines = (f"{name}: {known[name]}" for name in names)
        indents: Any = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
        listed = "\n".join(textwrap.fill(line, 92, **indents) for line in lines)
        summary, heading, example = (inspect.getdoc(function) or "").partition("\n\nExample:")
        function.__doc__ = f"{summary}\n\nArgs:\n{listed}{heading}{example}"
        return function

    return describe
