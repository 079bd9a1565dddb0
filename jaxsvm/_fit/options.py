"""The keywords of `fit`, which every function that fits shares."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._backend.choice import follows_arrays
from jaxsvm._backend.progress import Progress
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.keywords import checks_keywords
from jaxsvm.kernels import Kernel

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_TOL, DEFAULT_EPSILON = 1e-3, 0.1
# What a search tries: ten values of C, evenly spaced in the logarithm, or of a one-class SVM's ν.
DEFAULT_C = tuple(np.logspace(-3, 2, 10).tolist())
DEFAULT_NU = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)

KernelLike = str | Kernel | Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The keywords and their defaults. `fit` says what each means."""

    kernel: KernelLike = "linear"
    loss: str = "hinge"
    epsilon: ArrayLike = None
    nu: ArrayLike = None
    one_class: bool = False
    penalty: str = "l2"
    fit_intercept: bool = True
    sample_weight: ArrayLike = None
    class_weight: str | Mapping[Any, ArrayLike] | None = None
    scale: str | None = None
    multiclass: str = "one_vs_one"
    weigh_rest: bool = True
    classes: ArrayLike = None
    probability: bool = False
    groups: ArrayLike = None
    key: Key = None
    solver: str = "auto"
    optimizer: Any = None
    tol: ArrayLike = DEFAULT_TOL
    max_steps: ArrayLike = None
    mesh: Any = None
    shard: str = "lanes"
    progress: Progress = False
    warn: bool = True


def takes_fit_options(function: Callable[P, T]) -> Callable[P, T]:
    """Show the `FitOptions` in place of a function's `**options`, and refuse any other keyword."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    listed = inspect.signature(FitOptions).parameters.values()
    shared = [option for option in listed if option.name not in signature.parameters]
    signature = signature.replace(parameters=[*own, *shared])
    function.__signature__ = signature  # type: ignore[attr-defined]
    return checks_keywords(follows_arrays(function))
