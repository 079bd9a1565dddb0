"""Refuse a keyword that a public function lacks, and offer the one that was probably meant."""

import difflib
import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# scikit-learn's names for our keywords, where the spelling gives no hint.
SYNONYMS = {
    "cv": "folds",
    "n_splits": "folds",
    "scoring": "metric",
    "random_state": "key",
    "seed": "key",
    "max_iter": "max_steps",
    "verbose": "progress",
}
KERNEL_OF_PARAMETER = {"gamma": "RBF", "degree": "Polynomial", "coef0": "Polynomial"}


def _hint(name: str, known: Collection[str]) -> str:
    if name in KERNEL_OF_PARAMETER and "kernel" in known:
        example = f"jaxsvm.kernels.{KERNEL_OF_PARAMETER[name]}({name}=...)"
        return f": it is the kernel's, as in kernel={example}"
    near = difflib.get_close_matches(SYNONYMS.get(name, name), known, 1)
    return f": did you mean {near[0]!r}?" if near else ""


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """The function, with a helpful TypeError for any keyword that is not in its signature."""
    known = inspect.signature(function).parameters

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name not in known:
                hint = _hint(name, known)
                raise TypeError(f"{function.__name__}() has no keyword {name!r}{hint}")
        return function(*arguments, **keywords)

    return call
