"""Metrics of labels, over batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, to_host
from jaxsvm._backend.compensated import Pair
from jaxsvm._inputs.checks import blank_unless, choose
from jaxsvm._inputs.labels import Labels, as_classes
from jaxsvm.metrics._calls import finish, follows_input, sweep
from jaxsvm.metrics._classification import MEANINGS, confusion_matrix
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._registry import BY_NAME, MULTILABEL, resolve
from jaxsvm.metrics._streaming.totals import accumulate, add_counts, require_same, zero_total


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ConfusionState:
    """A running confusion matrix. Counts are exact up to 2^48.

    Example:
        >>> state = ConfusionState.empty().update([0, 1], [0, 1]).update([1, 1], [0, 1])
        >>> float(state.compute("accuracy")), state.matrix.tolist()
        (0.75, [[1.0, 0.0], [1.0, 2.0]])
    """

    labels: Labels
    total: Pair

    @classmethod
    def empty(cls, classes: ArrayLike = 2) -> Self:
        """A state for a list of labels, or for 0 to k - 1. Of two, the second is the positive."""
        found = as_classes(classes)
        return cls(Labels.of(found), zero_total(found.size, found.size))

    @arguments(**MEANINGS)
    @follows_input
    def update(self, y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """The state with a batch added."""
        batch = confusion_matrix(y, predicted, sample_weight, classes=to_host(self.labels.classes))
        return replace(self, total=finish(True, sweep(add_counts, self.total, batch)))

    def merge(self, other: Self) -> Self:
        """The state of both states' rows."""
        valid = require_same("classes", self.labels, other.labels)
        return replace(self, total=finish(valid, sweep(accumulate, self.total, other.total)))

    @property
    def matrix(self) -> Any:
        """The confusion matrix. Outside a trace it is a float64 NumPy array, with every digit."""
        if is_traced(self.total):
            return self.total[0]
        return np.asarray(self.total[0], np.float64) + np.asarray(self.total[1])

    def compute(self, metric: str, **keywords: Any) -> Array:
        """Any metric of labels, by name, with its keywords such as `average`."""
        function = resolve(metric)[1].function
        of_labels = (name for name, entry in BY_NAME.items() if entry.takes == "labels")
        choose("metric", metric, [name for name in of_labels if name not in MULTILABEL])
        size = self.total[0].shape[-1]
        # Each cell is one row, weighted by its count.
        truth, predicted = np.divmod(np.arange(size * size), size)
        weight = to_host(self.total[0]).reshape(*self.total[0].shape[:-2], -1)
        keywords |= {} if metric == "accuracy" else {"classes": size}
        # A state that took a bad batch under a trace holds NaN, which the metric would refuse.
        usable = (weight == weight).all(axis=-1)
        weight = namespace(weight).nan_to_num(weight)
        value = function(truth, predicted, weight, **keywords)
        return blank_unless(usable if is_traced(usable) or not usable.all() else True, value)
