"""Metrics of rows that may each have several labels, held as tables (..., rows, labels)."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype, is_traced
from jaxsvm._backend.choice import xp
from jaxsvm._inputs.checks import (
    Validity,
    as_numbers,
    blank_unless,
    choose,
    column_names,
    match_columns,
    require,
)
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics._calls import evaluate, finish, follows_input, specialise
from jaxsvm.metrics._classification import check_beta, tabulate
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import Weights, as_values, check_not_nan, check_rows
from jaxsvm.metrics._sums import mean, ratio

AVERAGES = ("macro", "micro", "weighted", "samples", None)
MEANINGS = {
    "y": "(..., n, k), with 1 where a row has a label and 0 where it has not.",
    "predicted": "(..., n, k), the predicted 0 or 1.",
    "scores": "(..., n, k), higher where a row is more likely to have a label.",
    "average": '"macro" for the mean over the labels, "weighted" to weigh each by how often it is '
    'true, "micro" to pool them all, "samples" for the mean over the rows, or None for each label.',
}
_described = arguments(**MEANINGS)


def _by_label(name: str, table: Any, weights: Weights) -> tuple[Any, Validity]:
    """A table of 0 and 1 as a mask (..., k, n)."""
    mask, valid = table, True
    if table.dtype != bool:
        mask = table == 1
        known = mask | (table == 0)
        if is_traced(known) or not known.all():
            advice = "" if name == "y" else ": apply a threshold to scores first"
            valid = require(weights.holds(known.all(axis=-1)), f"{name} must hold 0 or 1{advice}")
    return mask.swapaxes(-1, -2).copy(), valid


def in_order_of(y: ArrayLike, prediction: ArrayLike) -> ArrayLike:
    """A prediction with its columns in y's order, if both are DataFrames of the same labels."""
    names = column_names(y)
    same = names is not None and sorted(names) == sorted(column_names(prediction) or ())
    return match_columns(prediction, names) if same else prediction


def check_tables(
    y: ArrayLike, name: str, prediction: ArrayLike, sample_weight: ArrayLike
) -> tuple[Any, Any, Weights]:
    """Check y against a table of its shape. Returns y as a mask (..., k, n), and that table."""
    table, y = as_values(name, in_order_of(y, prediction)), as_numbers("y", y)
    if y.ndim < 2 or y.shape[-2:] != table.shape[-2:] or not y.shape[-1]:
        raise ValueError(
            f"y and {name} must both have shape (rows, labels), not {y.shape} and {table.shape}"
        )
    shapes = {"y, less its label axis,": y.shape[:-1], f"{name}, likewise,": table.shape[:-1]}
    weights = check_rows(sample_weight, **shapes)
    truth, valid = _by_label("y", y, weights)
    return truth, table, weights._replace(valid=weights.valid & valid)


def check_table_scores(
    y: ArrayLike, name: str, scores: ArrayLike, sample_weight: ArrayLike
) -> tuple[Any, Any, Weights]:
    """Check y against a table of scores. Returns both as (..., k, n)."""
    truth, scores, weights = check_tables(y, name, scores, sample_weight)
    scores = scores.swapaxes(-1, -2).copy()
    valid = check_not_nan(name, scores.max(axis=-2), weights)
    return truth, scores, weights._replace(valid=weights.valid & valid)


class Decisions(NamedTuple):
    """True labels (..., k, n) and predicted ones, with the rows' weights (..., n).

    Attributes:
        shares: For a smooth metric, how much of each label is chosen, and how much is rejected.
    """

    truth: Any
    chosen: Any
    weight: Any
    shares: tuple[Any, Any] | None = None

    def cells(self) -> Iterable[Any]:
        """How much each entry adds to TP, FP, FN and TN, in turn."""
        dtype = float_dtype() if self.weight is None else self.weight.dtype
        for share in self.shares or (self.chosen, ~self.chosen):
            for side in (self.truth, ~self.truth):
                yield side * share if self.shares else (side & share).astype(dtype)

    def counts(self, by_row: bool) -> counts.Counts:
        """The counts of each row (..., n), or else of each label (..., k), in any unit."""
        if by_row:
            return counts.Counts(*(cell.sum(axis=-2) for cell in self.cells()))
        weight = None if self.weight is None else self.weight[..., None, :]
        return counts.Counts(*(mean(cell, weight) for cell in self.cells()))


def _decisions(
    y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike
) -> tuple[Decisions, Validity]:
    truth, predicted, weights = check_tables(y, "predicted", predicted, sample_weight)
    chosen, valid = _by_label("predicted", predicted, weights)
    return Decisions(truth, chosen, weights.values), weights.valid & valid


def averaged(
    decisions: Decisions, *args: Array, formula: Callable[..., Array], average: str | None
) -> Array:
    """A rate for each label, or one of its averages."""
    choose("average", average, AVERAGES)
    tally = decisions.counts(by_row=average == "samples")
    if average == "micro":
        return formula(counts.Counts(*(count.sum(axis=-1) for count in tally)), *args)
    values = formula(tally, *args)
    if average is None:
        return values
    # A smooth metric leaves out the rows and the labels that the exact one does.
    exact = (
        decisions._replace(shares=None).counts(average == "samples") if decisions.shares else tally
    )
    if average == "samples":
        return ranking.mean_where(~xp.isnan(formula(exact, *args)), values, decisions.weight)
    support = exact.tp + exact.fn
    return counts.average_classes(values, support + exact.fp > 0 if average == "macro" else support)


def all_right(decisions: Decisions) -> Array:
    """The share of the rows with no mistake."""
    tp, _, _, tn = decisions.cells()
    return mean((tp + tn).prod(axis=-2), decisions.weight)


def share_wrong(decisions: Decisions) -> Array:
    """The share of the entries that are mistakes."""
    tp, fp, fn, tn = (count.sum(axis=-1) for count in decisions.counts(by_row=False))
    return ratio(fp + fn, fp + fn + tp + tn)


def _measure(summary: Callable[..., Array], given: Any, *args: Any, **static: Any) -> Array:
    decisions, valid = _decisions(*given)
    return finish(valid, evaluate(summary, decisions, *args, **static))


@_described
@follows_input
def multilabel_confusion_matrix(
    y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """A matrix [[TN, FP], [FN, TP]] for each label, as (..., k, 2, 2).

    Example:
        >>> multilabel_confusion_matrix([[1, 0], [1, 1]], [[1, 1], [0, 1]]).tolist()
        [[[0, 0], [1, 1]], [[0, 1], [0, 1]]]
    """
    (truth, chosen, weight, _), valid = _decisions(y, predicted, sample_weight)
    weight = None if weight is None else weight[..., None, :]
    return finish(valid, evaluate(tabulate, truth, chosen, weight, size=2))


@_described
@follows_input
def multilabel_accuracy(
    y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The share of the rows whose labels are all right, also called subset accuracy.

    Example:
        >>> float(multilabel_accuracy([[1, 0], [1, 1]], [[1, 0], [0, 1]]))
        0.5
    """
    return _measure(all_right, (y, predicted, sample_weight))


@_described
@follows_input
def hamming_loss(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The share of the table's entries that are wrong.

    Example:
        >>> float(hamming_loss([[1, 0], [1, 1]], [[1, 0], [0, 1]]))
        0.25
    """
    return _measure(share_wrong, (y, predicted, sample_weight))


def _rate(
    formula: Callable[[counts.Counts], Array],
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
) -> Array:
    """Each row may have several labels.

    An average leaves out the labels that are never true or predicted, and the rows on which the
    rate is undefined.
    """
    return _measure(averaged, (y, predicted, sample_weight), formula=formula, average=average)


def named_rate(
    template: Any, formula: Callable[[counts.Counts], Array], example: str, result: str
) -> Callable[..., Array]:
    """`specialise`, under the rate's name for many labels."""
    return specialise(template, formula, example, result, f"multilabel_{formula.__name__}")


_EXAMPLE = "[[1, 0], [1, 1], [0, 1]], [[1, 1], [1, 1], [1, 0]]"
multilabel_precision = _described(named_rate(_rate, counts.precision, _EXAMPLE, "0.58"))
multilabel_recall = _described(named_rate(_rate, counts.recall, _EXAMPLE, "0.75"))
multilabel_jaccard = _described(named_rate(_rate, counts.jaccard, _EXAMPLE, "0.50"))


@_described
@follows_input
def multilabel_f_score(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    beta: ArrayLike = 1.0,
    average: str | None = "macro",
) -> Array:
    """The F score of rows that may have several labels. By default it is F1.

    An average leaves out the labels, or the rows, that have no true or predicted entry.

    Example:
        >>> y, predicted = [[1, 0], [1, 1]], [[1, 1], [0, 0]]
        >>> print(f"{multilabel_f_score(y, predicted, average='micro'):.2f}")
        0.40
    """
    beta, valid = check_beta(beta)
    given = y, predicted, sample_weight
    return blank_unless(
        valid, _measure(averaged, given, beta, formula=counts.f_score, average=average)
    )


def over_labels(
    area: ranking.Area, y: ArrayLike, scores: ArrayLike, sample_weight: ArrayLike, average: Any
) -> Array:
    """Average a two-class area over a table's labels or rows."""
    choose("average", average, AVERAGES)
    return ranking.average_areas(
        area, *check_table_scores(y, "scores", scores, sample_weight), average
    )


@_described
@follows_input
def multilabel_roc_auc(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
) -> Array:
    """The ROC AUC of rows that may have several labels.

    An average leaves out the labels, or the rows, for which y is all 0 or all 1.

    Example:
        >>> float(multilabel_roc_auc([[1, 0], [0, 1], [0, 1]], [[3, 2], [1, 1], [2, 3]]))
        0.75
    """
    area = partial(ranking.checked_area, ranking.roc_area)
    return over_labels(area, y, scores, sample_weight, average)


@_described
@follows_input
def multilabel_pr_auc(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
) -> Array:
    """The average precision of rows that may have several labels. Its macro average is mAP.

    An average leaves out the labels, or the rows, for which y is all 0.

    Example:
        >>> float(multilabel_pr_auc([[1, 0], [0, 1]], [[3, 2], [1, 1]]))
        0.75
    """
    area = partial(ranking.checked_area, ranking.pr_area)
    return over_labels(area, y, scores, sample_weight, average)
