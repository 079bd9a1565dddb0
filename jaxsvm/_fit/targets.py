"""From a user's y to what the lanes are fitted to: classes, numbers, or a table of either."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, stack_trees, to_host
from jaxsvm._data.dataset import centre_targets
from jaxsvm._data.sparse_input import is_sparse, to_dense
from jaxsvm._fit.options import FitOptions
from jaxsvm._inputs.checks import (
    Validity,
    as_labels,
    as_numbers,
    check_weights,
    choose,
    list_values,
    require,
)
from jaxsvm._inputs.labels import Labels, find_classes
from jaxsvm._problem.form import Form

# What a one-class SVM predicts for an outlier, and for an inlier.
INLIER_LABELS = np.array([-1, 1], np.int32)


class Targets(NamedTuple):
    """A checked y, which may be a table (n, k).

    Attributes:
        truth: What predictions are scored against: each class as an index, or the numbers given.
        fitted: The same as the solvers take it, with numbers as (y - origin) / unit.
        origin: One for each column.
        unit: Likewise.
        valid: False if a check on traced values failed.
        labels: The classes, or None to regress.
        class_factors: (classes,), their weights apart from balancing, or None if there are none.
    """

    truth: Any
    fitted: Any
    origin: Any
    unit: Any
    valid: Validity
    labels: Labels | None = None
    class_factors: Any = None

    def one_for_each_row(self) -> Any:
        """(n,), `truth`. For a table it is what folds should balance: each row's rarest label."""
        if self.truth.ndim == 1:
            return self.truth
        xp = namespace(self.truth)
        if self.labels is None:
            return xp.zeros(len(self.truth), np.int32)
        rarity = self.truth * (1 / (1 + self.truth.sum(axis=0))).astype(np.float32)
        return xp.where(self.truth.any(axis=1), rarity.argmax(axis=1) + 1, 0).astype(np.int32)


def _class_factors(class_weight: Any, labels: Labels, dtype: np.dtype) -> Any:
    """The weight of each class, apart from balancing, which is learnt in each fold."""
    if not isinstance(class_weight, Mapping):
        choose("class_weight, if it is no dict of labels,", class_weight, (None, "balanced"))
        return np.ones(labels.values.size, dtype)
    classes = to_host(labels.classes)
    given = {label: to_host(as_numbers("class_weight", w)) for label, w in class_weight.items()}
    xp = namespace(classes, *given.values())
    factors = xp.ones(classes.size, dtype)
    for label, factor in given.items():
        match = classes == label
        require(match.any(), f"class_weight names {label!r}, which is not a label in y")
        factors = xp.where(match, factor, factors)
    return factors.astype(dtype)


def _many_labels(y: Any, present: Any, options: FitOptions) -> tuple[Labels, Any, Validity]:
    if options.classes is not None or options.multiclass == "crammer_singer":
        raise ValueError("classes and multiclass are for one label a row, and y has several")
    y = as_numbers("A two-dimensional y", y)
    known = (y == 0) | (y == 1)
    known = known if present is None else known | ~present[:, None]
    valid = require(
        known.all(),
        lambda: (
            f"A two-dimensional y must hold 0 or 1 for each label, not {list_values(y[~known])}. "
            "To regress on its columns, pass loss='epsilon_insensitive'"
        ),
    )
    return Labels.of(np.arange(2, dtype=np.int32)), (y == 1).astype(np.int8), valid


def _classes(y: Any, weight: Any, options: FitOptions, dtype: np.dtype) -> Targets:
    present = None if weight is None else weight > 0
    if y.ndim == 1:
        labels, index, valid = find_classes(y, present, options.classes)
    else:
        labels, index, valid = _many_labels(y, present, options)
    factors = _class_factors(options.class_weight, labels, dtype)
    valid &= check_weights("class_weight", factors, dtype)
    require((factors > 0).sum() >= 2, "class_weight leaves fewer than two classes with any weight")
    return Targets(index, index, 0, np.ones(y.shape[1:], dtype), valid, labels, factors)


def _inliers(y: Any, rows: int, classes: ArrayLike, dtype: np.dtype) -> Targets:
    """Every row is fitted as an inlier, whatever y says."""
    ones = np.ones(rows, np.int32)
    if y is None or (classes is None and not is_traced(y) and (y == 1).all()):
        return Targets(ones, ones, 0, dtype.type(1), True, Labels.of(INLIER_LABELS))
    labels, index, valid = find_classes(y, None, classes)
    require(labels.values.size == 2, "y must have two labels, of which the larger marks an inlier")
    return Targets(index, ones, 0, dtype.type(1), valid, labels)


def _numbers(y: Any, weight: Any, form: Form, dtype: np.dtype, sizes: list[Any]) -> Targets:
    def centre(column: Any) -> Any:
        terms = {"robust": form.loss.bounded, "centred": form.intercept}
        return centre_targets(column, weight, dtype, *sizes, **terms)

    if y.ndim == 1:
        return Targets(y, *centre(y))
    if is_traced(y):
        fitted, origin, unit, valid = jax.vmap(centre)(y.T)
        return Targets(y, fitted.T, origin, unit, valid.all())
    fitted, origin, unit = stack_trees([centre(column)[:3] for column in y.T])
    return Targets(y, fitted.T, origin, unit, True)


def check_targets(
    y: ArrayLike,
    rows: int,
    weight: Any,
    values: Mapping[str, ArrayLike],
    options: FitOptions,
    form: Form,
    dtype: np.dtype,
) -> Targets:
    """Check y for this many rows. `values` are those of C and of any epsilon or ν."""
    if y is None and not form.one_class:
        raise ValueError("y is missing. To fit rows without labels, use fit_one_class")
    if y is not None:
        y = to_dense(y, "fit fewer labels at a time") if is_sparse(y) else y
        y = to_host((as_numbers if form.loss.regression else as_labels)("y", y))
        # A single column is more often a slip than a table.
        is_table = y.ndim == 2 and y.shape[1] > 1 and not form.one_class
        if y.shape != (rows, *y.shape[1 : 1 + is_table]):
            table = "" if form.one_class else f", or ({rows}, k) for two or more labels or targets"
            raise ValueError(f"y must have shape ({rows},) to match X{table}, not {y.shape}")
    if form.one_class:
        return _inliers(y, rows, options.classes, dtype)
    if form.loss.regression:
        return _numbers(y, weight, form, dtype, [as_numbers(*named) for named in values.items()])
    return _classes(y, weight, options, dtype)
