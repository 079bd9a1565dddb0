"""Operators of one shape side by side, so that NumPy takes one step for the lanes of them all."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np


class Stacked:
    """Has the attributes and methods of its operators, which each serve a run of the lanes.

    An attribute that is an array has a first axis of 1 in an operator, and of the lanes here.
    """

    def __init__(self, operators: Sequence[Any], owner: np.ndarray) -> None:
        self._operators, self._owner = operators, owner
        starts = np.flatnonzero(np.diff(owner, prepend=-1)).tolist()
        ends = [*starts[1:], owner.size]
        self._runs = [(operators[owner[a]], slice(a, b)) for a, b in zip(starts, ends, strict=True)]

    def lanes(self, index: np.ndarray) -> "Stacked":
        """The operators of the listed lanes."""
        return Stacked(self._operators, self._owner[index])

    def _call(self, name: str, *arguments: np.ndarray, **static: Any) -> Any:
        found = [
            getattr(one, name)(*[a[lanes] for a in arguments], **static)
            for one, lanes in self._runs
        ]
        if type(found[0]) is np.ndarray:
            return np.concatenate(found)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *found)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._operators[0], name)
        if callable(value):
            value = partial(self._call, name)
        elif isinstance(value, np.ndarray):
            value = np.concatenate([getattr(one, name) for one in self._operators])[self._owner]
        setattr(self, name, value)
        return value
