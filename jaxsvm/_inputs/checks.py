"""Checks on values: an error where they can be seen, and a mask under a trace."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, as_array, float_dtype, is_traced

T = TypeVar("T")

# True once a check has passed on concrete values, or the traced result of the check.
Validity = Any


class OutOfRangeError(ValueError):
    """A value does not fit the working precision, although it might fit a wider one."""


def require(condition: Any, message: str | Callable[[], str]) -> Validity:
    """Raise unless a concrete condition holds everywhere. A traced one is handed back."""
    if is_traced(condition):
        return condition
    if not (condition if np.ndim(condition) == 0 else condition.all()):
        raise ValueError(message if isinstance(message, str) else message())
    return True


def warn_caller(warning: Warning) -> None:
    """Warn, pointing at the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxsvm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def blank_unless(valid: Validity, results: T) -> T:
    """Replace invalid results with NaN, or with -1 where they are integers."""
    if valid is True:
        return results

    def blank(result: Any) -> Any:
        mask = valid.reshape(valid.shape + (1,) * (result.ndim - valid.ndim))
        return jnp.where(
            mask, result, jnp.nan if jnp.issubdtype(result.dtype, jnp.floating) else -1
        )

    return jax.tree.map(blank, results)


def is_numeric(array: Any) -> bool:
    """Whether an array holds booleans, integers or real floats."""
    return array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating)


def as_numbers(name: str, value: ArrayLike) -> Any:
    """An argument as an array of real numbers, at the precision in which it was given."""
    if hasattr(value, "todense"):
        raise TypeError(f"{name} is sparse: pass a dense array, such as {name}.todense()")
    try:
        array = as_array(value)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if not is_numeric(array):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_scalar(name: str, value: ArrayLike) -> Any:
    """An argument as one number."""
    value = as_numbers(name, value)
    if value.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {value.shape}")
    return value


def as_labels(name: str, value: ArrayLike) -> Any:
    """An argument as an array of numbers or of strings."""
    array = as_array(value)
    if array.dtype != object:
        return array.astype(str) if array.dtype.kind in "ST" else array
    is_text = [isinstance(label, str) for label in array.flat]
    if all(is_text):
        return array.astype(str)
    array = np.array(array.tolist())
    if any(is_text) or not is_numeric(array):
        raise ValueError(f"{name} has missing labels, or mixes text with numbers")
    return array


def whole_number(name: str, value: Any, least: int) -> int:
    """A count that sets a shape, and so cannot be traced."""
    if is_traced(value) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a plain integer of at least {least}, not {value!r}")
    return int(value)


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a DataFrame's columns, if it is one."""
    # An Arrow table's `columns` are its data.
    columns = getattr(X, "column_names" if hasattr(type(X), "column_names") else "columns", None)
    return None if columns is None else tuple(map(str, columns))


def match_columns(X: Any, names: tuple[str, ...] | None, known_by: str = "the model") -> Any:
    """X with its columns in the order of these names, where both have names to go by."""
    given = column_names(X)
    if names is None or given is None or given == names:
        return X
    place = {name: index for index, name in enumerate(given)}
    if len(place) == len(given) == len(names) and place.keys() == set(names):
        return as_numbers("X", X)[:, [place[name] for name in names]]
    # A DataFrame that was made from an array only numbers its columns.
    if any(own == tuple(map(str, range(len(own)))) for own in (given, names)):
        return X
    differences = {"lacks": set(names) - set(given), "adds": set(given) - set(names)}
    listed = [f"{verb} {list_values([*own])}" for verb, own in differences.items() if own]
    cause = " and ".join(listed) or "repeats a name"
    raise ValueError(
        f"The columns of X are not those of {known_by}: it {cause}. "
        "Rename them, or pass X.to_numpy() to take them by position"
    )


def check_per_row(name: str, values: Any, rows: int) -> Any:
    """Require one value for each row of X."""
    if values.shape != (rows,):
        raise ValueError(f"{name} must have shape ({rows},) to match X, not {values.shape}")
    return values


def check_weights(name: str, weight: Any, dtype: np.dtype) -> Validity:
    """Require weights to be neither negative, infinite nor NaN, along the last axis."""
    usable = (weight.min(axis=-1) >= 0) & (weight.max(axis=-1) <= float(jnp.finfo(dtype).max))
    return require(usable, f"{name} must be finite and not negative")


def check_fraction(name: str, value: ArrayLike, interval: str) -> tuple[Any, Validity]:
    """One number between 0 and 1, in an interval written as "(0, 1]", "[0, 1]" or "(0, 1)"."""
    value = as_scalar(name, value)
    above = value >= 0 if interval.startswith("[") else value > 0
    below = value <= 1 if interval.endswith("]") else value < 1
    valid = require(above & below, lambda: f"{name} must be in {interval}, not {value}")
    return value.astype(float_dtype(value)), valid


def choose(name: str, value: Any, options: Any) -> None:
    """Require a setting to be one of its options."""
    if not any(
        value is option or (isinstance(value, str) and value == option) for option in options
    ):
        listed = ", ".join(repr(option) for option in options)
        raise ValueError(f"{name} must be one of {listed}, not {value!r}")


def list_values(values: Any, most: int = 6) -> str:
    """The first few distinct values, for a message."""
    distinct = np.unique(np.asarray(values))
    shown = ", ".join(repr(value) for value in distinct[:most].tolist())
    return shown + (", ..." if distinct.size > most else "")
