"""Results as readable text, and as DataFrames.

The results' classes call this module, so it knows them only by their fields.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import is_traced, to_host
from jaxsvm._inputs.extras import import_extra
from jaxsvm._problem.status import REMEDIES, FitInfo, Status, worst_status

HEADINGS = {"roc_auc": "ROC AUC", "pr_auc": "PR AUC", "f_score": "F", "r2": "R2"}
HEADINGS |= {name: name.upper() for name in ("mcc", "mae", "mse", "rmse", "rae")}
HEADINGS |= {"cohen_kappa": "kappa", "equal_error_rate": "EER", "calibration_error": "ECE"}
HEADINGS |= {"one_vs_rest_auc": "ROC AUC (OvR)", "one_vs_rest_pr_auc": "PR AUC (OvR)"}
HEADINGS |= {"top_k_accuracy": "top-k accuracy", "hamming_loss": "Hamming loss"}
HEADINGS |= {
    f"multilabel_{name}": f"multilabel {HEADINGS.get(name, name)}"
    for name in ("accuracy", "precision", "recall", "f_score", "jaccard", "roc_auc", "pr_auc")
}
# A `repr` shows a screenful of a table, and the start of a long list.
SHOWN_ROWS, SHOWN_VALUES = 40, 6

Columns = list[tuple[str, np.ndarray]]


def printable(text: Any) -> str:
    """Text on one line, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def counted(number: int, noun: str) -> str:
    """Such as "1 row" and "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def align(columns: Iterable[Sequence[str]], notes: Sequence[str]) -> list[str]:
    """Lines of right-aligned columns, each of which ends in its note."""
    cells = [[printable(cell) for cell in column] for column in columns]
    widths = [max(map(len, column)) for column in cells]
    rows = zip(zip(*cells, strict=True), notes, strict=True)
    return ["   ".join([*map(str.rjust, row, widths), note]).rstrip() for row, note in rows]


def _listed(values: Sequence[Any], show: Callable[[Any], str]) -> str:
    more = ["..."] * (len(values) > SHOWN_VALUES)
    return f"[{', '.join([*map(show, values[:SHOWN_VALUES]), *more])}]"


def format_number(value: Any) -> str:
    """A parameter's value to three digits, or the start of a list of them."""
    if np.ndim(value):
        return _listed(np.ravel(value).tolist(), format_number)
    if np.asarray(value).dtype.kind == "U":
        return str(value)
    # In a search over several kernels, NaN stands for a parameter that one of them lacks.
    return "-" if np.isnan(value) else f"{float(f'{value:.3g}'):g}"


def format_params(params: Mapping[str, Any]) -> str:
    """One point of a grid, as "C = 0.1, gamma = 2", without what its kernel lacks."""
    shown = {name: format_number(np.asarray(value)) for name, value in params.items()}
    return printable(", ".join(f"{name} = {text}" for name, text in shown.items() if text != "-"))


def _score(values: np.ndarray) -> str:
    with np.errstate(invalid="ignore"):
        mean, std = values.mean(), values.std()
    if np.isnan(mean):
        return "undefined"
    # An error in the units of y may be of any size.
    style = ".4f" if mean == 0 or 1e-3 <= abs(mean) < 1e6 else ".3e"
    return f"{mean:{style}}" + (f" ± {std:{style}}" if values.size > 1 else "")


def _failures(status: np.ndarray) -> str:
    counts = [(failure, (status == failure).sum()) for failure in REMEDIES]
    return "; ".join(
        f"{count} of {status.size} " * (status.size > 1) + f"did not converge ({failure.label})"
        for failure, count in counts
        if count
    )


class _Rows(NamedTuple):
    """Results with their leading axes flat. Scores and proofs are (rows, folds)."""

    keys: Columns
    scores: dict[str, np.ndarray]
    info: FitInfo | None
    best: np.ndarray | None

    def by_fold(self) -> "_Rows":
        """The same results, with a row for each fold."""
        count, folds = jax.tree.leaves((self.scores, self.info))[0].shape
        keys = [(name, np.repeat(values, folds, axis=0)) for name, values in self.keys]
        return _Rows(
            [*keys, ("fold", np.tile(np.arange(folds), count))],
            {name: values.reshape(-1, 1) for name, values in self.scores.items()},
            jax.tree.map(lambda leaf: leaf.reshape(-1, 1), self.info),
            None if self.best is None else np.repeat(self.best, folds),
        )


def _flatten(params: Mapping[str, Any], shape: tuple[int, ...]) -> Columns:
    arrays = {name: to_host(values) for name, values in params.items()}
    if any(values.shape[: len(shape)] != shape for values in arrays.values()):
        raise ValueError("The parameters do not have the leading axes of the scores")
    return [(name, v.reshape(-1, *v.shape[len(shape) :])) for name, v in arrays.items()]


def _rows(cv: Any, best_index: Any = None) -> _Rows:
    if is_traced(cv):
        raise ValueError("Traced results have no values to list: return them from jit first")
    *leading, folds = jax.tree.leaves((cv.scores, cv.info))[0].shape
    shape = tuple(leading)
    keys = _flatten(cv.params, shape)
    # An axis that no parameter accounts for, such as a vmap's, is told apart by position.
    for axis, position in reversed(list(enumerate(np.indices(shape)))):
        grids = (to_host(values) for values in cv.params.values())
        if shape[axis] > 1 and not any((v != v.take([0], axis)).any() for v in grids):
            keys.insert(0, (f"axis_{axis}", position.ravel()))
    scores = {name: to_host(values).reshape(-1, folds) for name, values in cv.scores.items()}
    info = jax.tree.map(lambda leaf: to_host(leaf).reshape(-1, folds), cv.info)
    best = None
    if best_index is not None:
        chosen = to_host(best_index).reshape(-1, 1)
        best = (np.arange(np.prod(shape, dtype=int) // len(chosen)) == chosen).ravel()
    rows = _Rows(keys, scores, info, best)
    if not hasattr(cv, "best_params"):
        return rows
    rows = rows.by_fold()
    return rows._replace(keys=rows.keys + _flatten(cv.best_params, (*shape, folds)))


def _lines(rows: _Rows, most: int | None) -> list[str]:
    count = len(jax.tree.leaves((rows.scores, rows.info))[0])
    shown = np.arange(count)
    if most is not None and count > most:
        ends = np.minimum(shown, shown[::-1]) < most // 4
        shown = shown[ends if rows.best is None else ends | rows.best][:most]

    def cell(value: Any) -> str:
        return str(value) if isinstance(value, np.integer) else format_number(value)

    columns = [[name, *map(cell, values[shown])] for name, values in rows.keys]
    for name, values in rows.scores.items():
        columns.append([HEADINGS.get(name, name), *map(_score, values[shown])])
    notes = [""] * shown.size
    if rows.info is not None:
        columns.append(["gap", *(f"{gap:.0e}" for gap in rows.info.gap[shown].max(axis=-1))])
        notes = [_failures(np.asarray(status)) for status in rows.info.status[shown]]
    if rows.best is not None:
        notes = ["* best  " * bool(b) + n for b, n in zip(rows.best[shown], notes, strict=True)]
    lines = align(columns, ["", *notes])
    skipped = np.diff(shown, append=count) - 1
    for place in np.flatnonzero(skipped)[::-1]:
        lines.insert(place + 2, f"... {skipped[place]:,} more")
    return lines


def format_table(cv: Any, best_index: Any = None, most: int | None = None) -> list[str]:
    """A line for each point: mean ± standard deviation over the folds, and the largest gap.

    Nested results have a line for each fold. Above `most` rows, only the ends and the best show.
    """
    return _lines(_rows(cv, best_index), most)


def _describe_results(result: Any, most: int | None) -> str:
    searched, cv = hasattr(result, "cv"), getattr(result, "cv", result)
    lines = format_table(cv, result.best_index if searched else None, most)
    *leading, folds = jax.tree.leaves((cv.scores, cv.info))[0].shape
    title = f"{type(result).__name__} over {counted(folds, 'fold')}"
    if searched and np.ndim(result.best_index) == 0:
        chosen = _score(to_host(result.best_score))
        title += f": {result.metric} is best at {format_params(result.best_params)}, with {chosen}"
    elif searched:
        title += f", by {result.metric}"
    elif hasattr(result, "best_params") and not leading:
        title += ": " + ", ".join(f"{n} {_score(to_host(v))}" for n, v in cv.scores.items())
    return "\n".join([printable(title), *lines])


def _describe_model(model: Any) -> str:
    kernel = "linear"
    if model.kernel is not None:
        kernel = f"{type(model.kernel).__name__}({format_params(model.kernel.parameters())})"
    facts = [f"shape {model.shape}"] * bool(model.shape)
    facts += [kernel, counted(model.origin.shape[-1], "feature")]
    if model.labels is None:
        epsilon, targets = (
            to_host(model.epsilon),
            f" of {model.outputs} targets" * bool(model.outputs),
        )
        epsilon = epsilon.item() if model.outputs and epsilon.size == 1 else epsilon
        facts.append(f"regression{targets} with epsilon = {format_number(epsilon)}")
    elif model.outputs or model.one_class:
        facts.append("one class" if model.one_class else f"{model.outputs:,} labels")
    else:
        classes = to_host(model.classes)
        count, first = classes.shape[-1], classes.reshape(-1, classes.shape[-1])[0]
        alike = (classes == first).all()
        facts.append(f"{count} classes" + f" {_listed(first.tolist(), repr)}" * bool(alike))
    facts += [model.multiclass] * bool(model.multiclass)
    facts += ["no intercept"] * (not model.fit_intercept)
    if model.coef is not None and not model.shape and (zeros := (to_host(model.coef) == 0).sum()):
        facts.append(f"{zeros:,} of {model.coef.size:,} weights are zero")
    facts += ["calibrated"] * (model.sigmoids is not None)
    if model.kernel is not None and not model.shape:
        dual = to_host(model.dual_coef)
        facts.append(counted(dual.reshape(-1, dual.shape[-1]).any(axis=0).sum(), "support vector"))
    if model.bias.size and (to_host(model.info.status) == Status.NO_PROOF).all():
        facts.append(Status.NO_PROOF.label)
    elif model.bias.size:
        facts.append(_failures(to_host(model.info.status)) or Status.CONVERGED.label)
        facts.append(f"gap {to_host(model.info.gap).max():.0e}")
    return printable(f"{type(model).__name__}({', '.join(facts)})")


def describe(result: Any, *, whole: bool = False) -> str:
    """A model on one line, or cross-validated results as a table, which is cut unless `whole`."""
    leaves = jax.tree.leaves(result)
    if not is_traced(leaves) and all(hasattr(x, "__array__") or np.isscalar(x) for x in leaves):
        try:
            if hasattr(result, "origin"):
                return _describe_model(result)
            return _describe_results(result, None if whole else SHOWN_ROWS)
        except (AttributeError, IndexError, TypeError, ValueError):
            # A `tree.map` can leave anything in any field, and printing it must still work.
            pass
    listed = ", ".join(f"{f.name}={getattr(result, f.name)!r}" for f in fields(result))
    return f"{type(result).__name__}({listed})"


def to_frame(cv: Any, best_index: Any = None, *, per_fold: bool = False) -> Any:
    """A pandas DataFrame with a row for each point of the grid, or for each point and fold."""
    pandas = import_extra("pandas", "frames")
    rows, nested = _rows(cv, best_index), hasattr(cv, "best_params")
    rows = rows.by_fold() if per_fold and not nested else rows
    columns: list[tuple[str, Any]] = [(n, v if v.ndim == 1 else list(v)) for n, v in rows.keys]
    for name, values in rows.scores.items():
        if per_fold or nested:
            columns.append((name, values[:, 0]))
        else:
            with np.errstate(invalid="ignore"):
                columns += [(f"{name}_mean", values.mean(-1)), (f"{name}_std", values.std(-1))]
    if rows.info is not None:
        worst = [Status(status).label for status in worst_status(rows.info.status).tolist()]
        columns += [("gap", rows.info.gap.max(axis=-1)), ("status", worst)]
    if rows.best is not None:
        columns.append(("best", rows.best))
    # By position, since a user's metric may have the name of another column.
    names, contents = zip(*columns, strict=True)
    return pandas.DataFrame(dict(enumerate(contents))).set_axis(list(names), axis="columns")
