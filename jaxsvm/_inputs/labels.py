"""Class labels of any type, and their positions in sorted order."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, pick, to_device, to_host
from jaxsvm._inputs.checks import Validity, as_labels, is_numeric, list_values, require

# A confusion matrix of more classes would not fit in memory comfortably.
MOST_CLASSES = 10_000
# One against one takes half the square of this many machines. Above FEW_CLASSES, a class for every
# other row is taken for a mistake.
MOST_FITTED_CLASSES, FEW_CLASSES = 1000, 20


def distinct_labels(*arrays: Any) -> np.ndarray:
    """The sorted distinct values of concrete arrays."""
    flat = [np.asarray(array).ravel() for array in arrays]
    if all(array.dtype.kind in "biu" and array.size for array in flat):
        low, high = min(int(a.min()) for a in flat), max(int(a.max()) for a in flat)
        # Counting is several times faster than sorting, where the table is small.
        if high - low < 65_536 and high < 2**63:
            size = high - low + 1
            seen = sum(
                np.bincount(a.astype(np.intp, copy=False) - low, minlength=size) for a in flat
            )
            return (np.flatnonzero(seen) + low).astype(np.result_type(*flat))
    return np.unique(np.concatenate([np.unique(array) for array in flat]))


def as_classes(classes: ArrayLike) -> Any:
    """A list of distinct labels as an array, or a number k as 0 to k - 1."""
    count = classes if isinstance(classes, int | np.integer) else len(classes)
    if count > MOST_CLASSES:
        raise ValueError(f"There are {count} classes, and the limit is {MOST_CLASSES}")
    classes = np.arange(count) if count is classes else as_labels("classes", classes)
    if classes.ndim != 1 or (not is_traced(classes) and np.unique(classes).size < count):
        raise ValueError("classes must be a number, or a list of distinct labels")
    return classes


def label_range(y: Any, present: Any = None) -> tuple[Any, Any]:
    """The smallest and largest of numeric labels, over the rows that are present."""
    if present is None:
        return y.min(), y.max()
    xp = namespace(y, present)
    y, present = xp.broadcast_arrays(y, present)
    y = xp.where(present, y, y.ravel()[xp.argmax(present)])
    return y.min(), y.max()


def positions(classes: Any, y: Any) -> tuple[Any, Any]:
    """Each label's index in `classes`, and whether it is there at all."""
    if is_numeric(classes) != is_numeric(y):
        raise ValueError("The labels and the classes must both be numbers, or both be text")
    xp = namespace(classes, y)
    if classes.size == 2:
        second = y == classes[1]
        return second.astype(np.int32), second | (y == classes[0])
    if xp is np and y.dtype.kind in "iu" and np.array_equal(classes, np.arange(classes.size)):
        known = (y >= 0) & (y < classes.size)
        return y.astype(np.int32) * known, known
    classes = xp.asarray(classes)
    order = xp.argsort(classes)
    index = order[xp.minimum(xp.searchsorted(classes[order], y), classes.size - 1)]
    return index.astype(np.int32), classes[index] == y


def to_codes(labels: Any) -> tuple[Any, int]:
    """Labels as 0, 1, ... in sorted order, and a bound on their number."""
    if is_traced(labels):
        return jnp.unique(labels, return_inverse=True, size=labels.size)[1], labels.size
    labels = np.asarray(labels)
    distinct = distinct_labels(labels)
    codes = positions(distinct, labels)[0]
    return codes.astype(np.min_scalar_type(distinct.size)), distinct.size


def to_strata(y: Any, stratify: bool | None, present: Any = None) -> Any:
    """The groups of rows that a resampling balances: the classes, or all rows as one.

    None takes y for classes unless it has fractions. Rows that are not present go apart, as -1.
    """
    strata = (jnp if is_traced(y) else np).zeros(y.size, np.int8)
    if stratify is not False:
        whole: Any = True
        if stratify is None and jnp.issubdtype(y.dtype, jnp.floating):
            whole = (y == namespace(y).rint(y)).all()
        if is_traced(whole) or whole:
            strata = to_codes(y)[0].astype(np.int32) * whole
    return strata if present is None else namespace(strata, present).where(present, strata, -1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Labels:
    """The classes of a model, in ascending order.

    Attributes:
        values: (classes,), the labels if a JAX array holds them exactly, or else 0, 1, ...
        names: The labels that it cannot hold: text, or numbers that need 64 bits.
    """

    values: Array
    names: tuple[Any, ...] | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, classes: Any) -> "Labels":
        """Hold sorted classes."""
        if is_traced(classes):
            return cls(classes)
        if is_numeric(classes):
            with np.errstate(over="ignore"):
                narrowed = classes.astype(jax.dtypes.canonicalize_dtype(classes.dtype))
            if np.array_equal(narrowed, classes):
                return cls(to_device(narrowed))
        return cls(to_device(np.arange(classes.size, dtype=np.int32)), tuple(classes.tolist()))

    @property
    def classes(self) -> Any:
        """The labels as they were given."""
        return self.values if self.names is None else np.array(self.names)

    def decode(self, index: Any) -> Any:
        """The label at each index."""
        if self.names is not None and is_traced(index):
            raise TypeError(
                f"JAX cannot hold labels such as {self.names[0]!r}: predict outside the "
                "transformation, use decision_function, or fit on small integers"
            )
        if self.names is not None:
            return self.classes[np.asarray(index)]
        return to_device(pick(to_host(self.values), to_host(index)))

    def encode(self, y: ArrayLike, name: str = "y") -> tuple[Any, Validity]:
        """The index of each label, which has to be one of the classes."""
        y, classes = to_host(as_labels(name, y)), to_host(self.classes)
        index, known = positions(classes, y)
        message = f"{name} has labels that the model was not fitted on: "
        return index, require(known.all(), lambda: message + list_values(y[~known]))


def looks_like_targets(distinct: np.ndarray, rows: int) -> bool:
    """Whether the distinct labels of this many rows are too many or too fine to be classes."""
    fractions = distinct.dtype.kind == "f" and bool((distinct != np.rint(distinct)).any())
    crowded = distinct.size > min(MOST_FITTED_CLASSES, max(rows / 2, FEW_CLASSES))
    return distinct.size > 2 and (fractions or crowded)


def _seen_classes(y: np.ndarray) -> np.ndarray:
    require(y.dtype.kind != "f" or np.isfinite(y).all(), "y has NaN or infinite labels")
    classes = distinct_labels(y)
    require(classes.size > 1, lambda: f"y has one class ({list_values(classes)}): a fit needs two")
    require(
        not looks_like_targets(classes, y.size),
        lambda: (
            f"y has {classes.size} classes ({list_values(classes)}) in {y.size} rows. To "
            "regress, pass loss='epsilon_insensitive'. Classes are text or whole numbers, "
            f"and at most {MOST_FITTED_CLASSES}"
        ),
    )
    return classes


def find_classes(y: Any, present: Any, given: ArrayLike) -> tuple[Labels, Any, Validity]:
    """The classes of training labels, and each row's index in them."""
    if given is not None:
        classes = to_host(as_classes(given))
        classes = namespace(classes).sort(classes)
        if not 2 <= classes.size <= MOST_FITTED_CLASSES:
            raise ValueError(f"classes must name from 2 to {MOST_FITTED_CLASSES} classes")
    else:
        classes = (
            jnp.stack(label_range(y, present)) if is_traced(y) else _seen_classes(np.asarray(y))
        )
    index, known = positions(classes, y)
    known = known if present is None else known | ~present
    valid = require(known.all(), lambda: f"y has labels outside classes: {list_values(y[~known])}")
    if given is not None or present is not None or is_traced(y):
        least, most = label_range(index, present)
        valid &= require(least < most, "sample_weight or y leaves only one class with any weight")
    return Labels.of(classes), index, valid
