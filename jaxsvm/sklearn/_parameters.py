"""scikit-learn's parameters, as the arguments of `fit`."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxsvm import kernels
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._inputs.checks import choose


def number(name: str, value: Any) -> Any:
    """A parameter that has to be one number, where `fit` would take an array for a grid."""
    if not isinstance(value, Real):
        raise ValueError(f"{name} must be one number, not {value!r}")
    return value


def numbers(estimator: Any, *names: str) -> dict[str, Any]:
    """Those of an estimator's parameters, each of which has to be one number."""
    return {name: number(name, getattr(estimator, name)) for name in names}


def flag(name: str, value: Any) -> bool:
    """A parameter that has to be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def max_steps(max_iter: Any) -> int | None:
    """The step limit, or None for the solver's own."""
    if not isinstance(max_iter, Integral) or not (max_iter == -1 or int(max_iter) > 0):
        raise ValueError(f"max_iter must be a positive integer or -1, not {max_iter!r}")
    return None if max_iter == -1 else int(max_iter)


def _variance(X: Any) -> float:
    """The variance of all entries, which as in scikit-learn takes no account of weights."""
    with np.errstate(invalid="ignore", over="ignore"):
        if not is_sparse(X):
            return float(X.var(dtype=float))
        X = X.astype(float, copy=False)
        return float(X.multiply(X).mean() - X.mean() ** 2)


def gamma_value(gamma: Any, X: Any) -> float:
    """The number that "scale" or "auto" stands for."""
    if not isinstance(gamma, str):
        return number("gamma", gamma)
    choose("gamma, if it is no number,", gamma, ("scale", "auto"))
    spread = X.shape[1] * (_variance(X) if gamma == "scale" else 1)
    if spread == np.inf:
        raise ValueError('The variance of X overflows, so gamma="scale" has no value: scale X')
    return 1 / spread if spread else 1.0


def takes_gamma(kernel: Any) -> bool:
    """Whether a kernel is one of those that have a gamma."""
    if callable(kernel):
        return False
    choose("kernel, if it is no function,", kernel, kernels.BY_NAME)
    return kernel not in ("linear", "precomputed")


def make_kernel(kernel: Any, **parameters: Any) -> Any:
    """The kernel of this name, with those of the parameters that it has."""
    # As in LIBSVM a matrix is trusted, since checking it would take longer than the fit.
    given = callable(kernel) or kernel == "precomputed"
    found = kernels.Precomputed(semidefinite=True) if given else kernels.BY_NAME[kernel]
    if found is None:
        return kernel
    return found.with_parameters({name: parameters[name] for name in found.parameters()})
