"""Class labels of any type, and their positions in sorted order."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.arrays import ArrayLike, is_traced, namespace, to_device
from jaxsvm.checks import Validity, as_labels, is_numeric, list_values, require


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
    strata = np.zeros(y.size, np.int8)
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
        if namespace(self.values, index) is np:
            return to_device(np.asarray(self.values)[np.asarray(index)])
        return jnp.asarray(self.values)[index]

    def encode(self, y: ArrayLike, name: str = "y") -> tuple[Any, Validity]:
        """The index of each label, which has to be one of the classes."""
        y, classes = as_labels(name, y), as_labels("classes", self.classes)
        index, known = positions(classes, y)
        message = f"{name} has labels that the model was not fitted on: "
        return index, require(known.all(), lambda: message + list_values(y[~known]))


def find_classes(y: Any, present: Any) -> tuple[Labels, Any, Validity]:
    """The two classes of training labels, and each row's index in them."""
    if is_traced(y):
        classes: Any = jnp.stack(label_range(y, present))
        index, known = positions(classes, y)
        known = known if present is None else known | ~present
        return Labels.of(classes), index, known.all() & (classes[0] < classes[1])

    y = np.asarray(y)
    require(y.dtype.kind != "f" or np.isfinite(y).all(), "y has NaN or infinite labels")
    classes = distinct_labels(y)
    if classes.size > 2 and present is not None and not is_traced(present):
        classes = distinct_labels(y[np.asarray(present)])
    require(classes.size > 1, lambda: f"y has one class ({list_values(classes)}): a fit needs two")
    require(
        classes.size == 2,
        lambda: f"y has {classes.size} classes ({list_values(classes)}): a fit takes two",
    )
    return Labels.of(classes), positions(classes, y)[0], True
