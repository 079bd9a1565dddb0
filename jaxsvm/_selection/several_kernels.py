"""A list of kernels as one list of candidates: each kernel's grid, one after the other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import namespace
from jaxsvm._selection.cross_validation import CrossValidation
from jaxsvm._selection.held_out import join_trees
from jaxsvm.kernels import BY_NAME, Custom


def _name(kernel: Any) -> str:
    if isinstance(kernel, str):
        return kernel
    function = kernel.function if isinstance(kernel, Custom) else kernel
    names = {type(known): name for name, known in BY_NAME.items()}
    return names.get(type(kernel)) or getattr(function, "__name__", type(kernel).__name__)


def name_kernels(kernel: Any) -> tuple[list[str], list[Any]]:
    """The names and the kernels of a list or a dict. A single kernel needs no name."""
    if not isinstance(kernel, list | tuple | Mapping):
        return [], [kernel]
    if not kernel:
        raise ValueError("kernel is empty: list at least one")
    if isinstance(kernel, Mapping):
        return [*map(str, kernel)], [*kernel.values()]
    return [*map(_name, kernel)], [*kernel]


def _flattened(result: CrossValidation) -> tuple[Any, dict[str, Any]]:
    """The results on one axis of candidates, and the parameters that are one number for each."""
    axes = result.info.gap.ndim - 1
    arrays = jax.tree.map(
        lambda leaf: leaf.reshape(-1, *leaf.shape[axes:]),
        ([*result.scores.values()], result.decision, result.info),
    )
    return arrays, {name: v.reshape(-1) for name, v in result.params.items() if v.ndim == axes}


def join_kernels(results: Sequence[CrossValidation], names: Iterable[Any]) -> CrossValidation:
    """Join each kernel's results. A parameter is NaN for the kernels that lack it."""
    arrays, points = zip(*map(_flattened, results), strict=True)
    sizes = [len(decision) for _, decision, _ in arrays]
    params = {"kernel": np.repeat([*names], sizes)}
    for name in dict.fromkeys(name for own in points for name in own):
        columns = [own.get(name, np.full(n, np.nan)) for own, n in zip(points, sizes, strict=True)]
        params[name] = namespace(*columns).concatenate(columns)
    scores, decision, info = join_trees(arrays, 0)
    scores = dict(zip(results[0].scores, scores, strict=True))
    return CrossValidation(scores, decision, results[0].folds, info, params=params)
