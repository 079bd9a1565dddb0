"""The edge of every metric: shapes, weights, labels and scores, checked once."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, float_dtype, is_traced, namespace, on_host, to_host
from jaxsvm._inputs.checks import (
    Validity,
    as_labels,
    as_numbers,
    as_scalar,
    check_weights,
    is_numeric,
    list_values,
    require,
)
from jaxsvm._inputs.labels import as_classes, distinct_labels, label_range, positions


class Weights(NamedTuple):
    """Checked sample weights.

    Attributes:
        values: (..., n) in the working precision, or None for equal weights.
        present: Which rows have weight, or None if all are known to.
        valid: The outcome of the check.
        shapes: Those of all the arguments.
    """

    values: Any
    present: Any
    valid: Validity
    shapes: tuple[tuple[int, ...], ...]

    def holds(self, condition: Any) -> Any:
        """Whether a condition holds on every row that has weight, along the last axis."""
        held = (condition if self.present is None else condition | ~self.present).all(axis=-1)
        return _for_each_result(held, self.shapes)


def _for_each_result(valid: Validity, shapes: tuple[tuple[int, ...], ...]) -> Validity:
    """A traced check of one argument, as a mask over the leading axes of all of them."""
    if not is_traced(valid):
        return valid
    return jnp.broadcast_to(valid, np.broadcast_shapes(valid.shape, *(s[:-1] for s in shapes)))


def not_a_table(name: str, value: ArrayLike) -> ArrayLike:
    """Refuse a DataFrame, whose rows would each be scored as a data set of its own."""
    if hasattr(value, "columns"):
        raise ValueError(
            f"{name} is a table, and this metric takes one value for each row: pass one column. "
            "For rows with several labels, use the multilabel_ metrics, such as "
            f"multilabel_f_score. For a result for each column, pass {name}.to_numpy().T"
        )
    return value


def as_values(name: str, value: ArrayLike) -> Any:
    """Scores or targets. Integers go to the host, since a device's floats may not hold them."""
    values = as_numbers(name, value)
    return to_host(values) if values.dtype.kind in "iu" else values


def check_shapes(**shapes: tuple[int, ...]) -> None:
    """Require the same rows along every last axis, and leading axes that broadcast."""
    distinct = set(shapes.values())
    problem = None
    if () in distinct or len({shape[-1] for shape in distinct}) > 1:
        problem = "The last axis must hold the same rows in every argument"
    elif any(shape[-1] == 0 for shape in distinct):
        problem = "A metric needs at least one row"
    elif any(len(shape) > 1 and shape[-1] == 1 and shape[-2] > 1 for shape in distinct):
        problem = "Rows go along the last axis, so flatten a column with .ravel()"
    elif len(distinct) > 1:
        try:
            np.broadcast_shapes(*distinct)
        except ValueError:
            problem = "The leading axes must broadcast"
    if problem:
        listed = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"{problem}: {listed}")


def check_rows(sample_weight: ArrayLike, **shapes: tuple[int, ...]) -> Weights:
    """Check the shapes of a metric's arguments, and its weights."""
    if sample_weight is None:
        check_shapes(**shapes)
        return Weights(None, None, True, tuple(shapes.values()))
    weight = as_numbers("sample_weight", not_a_table("sample_weight", sample_weight))
    check_shapes(**shapes, sample_weight=weight.shape)
    dtype = float_dtype(weight)
    every = weight.shape, *shapes.values()
    valid = _for_each_result(check_weights("sample_weight", weight, dtype), every)
    present = weight > 0
    everywhere = not is_traced(present) and present.all()
    return Weights(weight.astype(dtype), None if everywhere else present, valid, every)


def check_not_negative(name: str, value: ArrayLike) -> tuple[Any, Validity]:
    """One finite number, such as a cost or a margin, in the working precision."""
    value = as_scalar(name, value)
    valid = require((value >= 0) & (value < np.inf), f"{name} must be finite and not negative")
    return value.astype(float_dtype(value)), valid


def check_not_nan(name: str, values: Any, weights: Weights) -> Validity:
    """Require numbers on the rows that have weight. Infinities pass."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return True
    return require(weights.holds(values == values), f"{name} has NaN values")


def _present_values(labels: Any, weights: Weights) -> np.ndarray:
    """The concrete labels of the rows that have weight in any batch."""
    labels = np.asarray(labels)
    if weights.present is None or is_traced(weights.present):
        return labels
    present = np.asarray(weights.present)
    if labels.ndim == 1:
        return labels[present.reshape(-1, labels.size).any(axis=0)]
    labels, present = np.broadcast_arrays(labels, present)
    return labels[present]


def _joint_range(arrays: list[Any], weights: Weights) -> tuple[Any, Any]:
    if is_numeric(arrays[0]):
        ends = [end for array in arrays for end in label_range(array, weights.present)]
        if on_host(*ends):
            return min(ends), max(ends)
        return jnp.stack(ends).min(), jnp.stack(ends).max()
    distinct = distinct_labels(*(_present_values(array, weights) for array in arrays))
    return distinct[0], distinct[-1]


def _adjacent(arrays: list[Any], low: Any, high: Any) -> bool:
    """Whether labels are known to leave no room for a third between their ends."""
    whole = all(array.dtype.kind in "biu" for array in arrays)
    return whole and not is_traced(low) and int(high) - int(low) <= 1


def check_labels(sample_weight: ArrayLike, **arguments: ArrayLike) -> tuple[list[Any], Weights]:
    """Check true and predicted labels, and refuse scores in their place."""
    arrays = [as_labels(name, not_a_table(name, value)) for name, value in arguments.items()]
    weights = check_rows(
        sample_weight, **{k: a.shape for k, a in zip(arguments, arrays, strict=True)}
    )
    if len({is_numeric(array) for array in arrays}) > 1:
        raise ValueError(f"{' and '.join(arguments)} must both be numbers, or both be text")

    valid = weights.valid
    truth_is_whole: Any = False
    for position, (name, array) in enumerate(zip(arguments, arrays, strict=True)):
        whole: Any = True
        if jnp.issubdtype(array.dtype, jnp.floating):
            xp = namespace(array, weights.present)
            valid &= require(
                weights.holds(xp.isfinite(array)), f"{name} has NaN or infinite labels"
            )
            whole = weights.holds(array == xp.rint(array))
            if is_traced(whole) or not whole.all():
                # Fractions can be labels only as the two classes of the truth.
                low, high = _joint_range(arrays, weights)
                two_classes = weights.holds((array == low) | (array == high))
                valid &= require(
                    whole | (two_classes & xp.logical_not(truth_is_whole)),
                    f"{name} holds scores where class labels belong: apply a threshold first",
                )
        truth_is_whole = whole if position == 0 else truth_is_whole
    return arrays, weights._replace(valid=valid)


def positive_masks(
    arrays: list[Any], weights: Weights, pos_label: Any
) -> tuple[list[Any], Validity]:
    """Which rows of two-class labels are positive.

    By default the larger label is. A lone number is positive if it is above zero.
    """
    if pos_label is None and all(array.dtype == bool for array in arrays):
        return arrays, True
    low, high = _joint_range(arrays, weights)
    valid: Validity = True
    for array in [] if _adjacent(arrays, low, high) else arrays:
        valid &= require(
            weights.holds((array == low) | (array == high)),
            lambda: (
                "This metric takes two classes, but the labels are "
                f"{list_values(distinct_labels(*arrays))}. Check the order of the arguments, or "
                "for many classes choose an average or one_vs_rest_auc"
            ),
        )
    if pos_label is None:
        if not is_numeric(arrays[0]):
            require(low != high, f"The only label is {str(high)!r}: pass pos_label")
            return [array == high for array in arrays], valid
        return [(array == high) & ((low < high) | (high > 0)) for array in arrays], valid
    known = (low == pos_label) | (high == pos_label) | (low == high)
    known &= isinstance(pos_label, str) != is_numeric(arrays[0])
    valid &= require(known, lambda: f"pos_label={pos_label!r} is neither {low} nor {high}")
    return [array == pos_label for array in arrays], valid


def resolve_classes(classes: ArrayLike, arrays: list[Any], weights: Weights) -> Any:
    """The classes as given, 0 to k - 1 for a number, or those seen. None if they are traced."""
    if classes is None:
        if is_traced(arrays):
            return None
        classes = distinct_labels(*(_present_values(array, weights) for array in arrays))
    return as_classes(classes)


def class_indices(arrays: list[Any], weights: Weights, classes: Any) -> tuple[list[Any], Validity]:
    """Each label's position among `classes`."""
    found = [positions(classes, array) for array in arrays]
    valid: Validity = True
    for _, known in found:
        valid &= require(
            weights.holds(known),
            lambda: f"The labels {list_values(distinct_labels(*arrays))} are not all in classes",
        )
    return [index for index, _ in found], valid


def check_two_class_scores(
    y: ArrayLike,
    name: str,
    scores: Any,
    sample_weight: ArrayLike,
    pos_label: Any,
    classes: Any = None,
) -> tuple[Any, Weights]:
    """Check labels (..., n) against one score a row. Returns which rows are positive."""
    (labels,), weights = check_labels(sample_weight, y=y)
    shapes = {} if weights.values is None else {"sample_weight": weights.values.shape}
    check_shapes(y=labels.shape, **{name: scores.shape}, **shapes)
    if classes is None:
        (positive,), valid = positive_masks([labels], weights, pos_label)
    else:
        (positive,), valid = class_indices([labels], weights, classes)
    return positive, weights._replace(valid=weights.valid & valid)


def has_class_axis(y: Any, name: str, values: Any) -> bool:
    """Whether values have a column for each class (..., n, k), to judge by shapes alone."""
    by_class = values.ndim > y.ndim >= 1 and values.shape[-2] == y.shape[-1]
    if by_class and values.shape[-1] == y.shape[-1]:
        raise ValueError(
            f"{name} of shape {values.shape} could hold a column for each class, or a "
            "batch: pass classes for the first, or give y a leading axis for the second"
        )
    return by_class


def check_class_scores(
    y: ArrayLike, name: str, scores: Any, sample_weight: ArrayLike, classes: ArrayLike
) -> tuple[Any, Weights]:
    """Check labels (..., n) against a column for each class (..., n, k). Returns their indices."""
    (labels,), weights = check_labels(sample_weight, y=y)
    if scores.ndim < 2 or scores.shape[-1] < 2:
        raise ValueError(f"{name} must have shape (rows, classes), not {scores.shape}")
    if classes is None and labels.shape[-2:] == scores.shape[-2:]:
        raise ValueError(
            f"y has the shape of {name}, {labels.shape}, but this metric takes a label for each "
            "row and a column for each class. A model of two classes has no such columns, and rows "
            "with several labels need the multilabel_ metrics. For a batch, pass classes"
        )
    check_shapes(y=labels.shape, **{f"{name}, less its class axis,": scores.shape[:-1]})
    columns = scores.shape[-1]
    found = resolve_classes(classes, [labels], weights)
    if classes is None and (found is None or found.size != columns) and is_numeric(labels):
        found = np.arange(columns)
    if found.size != columns:
        raise ValueError(f"{name} has {columns} columns for {found.size} classes: pass classes")
    (index,), valid = class_indices([labels], weights, found)
    return index, weights._replace(valid=weights.valid & valid)


def check_columns(
    y: ArrayLike, scores: ArrayLike, sample_weight: ArrayLike, classes: ArrayLike
) -> tuple[Any, Any, Weights]:
    """Check labels against scores (..., n, k). Returns their indices, and scores as (..., k, n)."""
    scores = as_values("scores", scores)
    index, weights = check_class_scores(y, "scores", scores, sample_weight, classes)
    by_class = scores.swapaxes(-1, -2).copy()
    valid = check_not_nan("scores", by_class.max(axis=-2), weights)
    return index, by_class, weights._replace(valid=weights.valid & valid)
