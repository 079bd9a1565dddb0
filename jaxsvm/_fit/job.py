"""A job: checked data, a grid and settings, which can be solved for any splits of the rows."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import is_traced, namespace, pick, to_device
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.dataset import Dataset, is_far, pad_rows, require_finite
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.family import require_feasible_nu
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.schedule import solve_machines
from jaxsvm._fit.targets import INLIER_LABELS
from jaxsvm._fit.terms import Fits, Settings
from jaxsvm._fit.training_sets import make_training_sets
from jaxsvm._inputs.checks import OutOfRangeError, Validity
from jaxsvm._inputs.labels import Labels
from jaxsvm._models.model import Model, with_intercept_offset
from jaxsvm._models.multiclass import machine_classes, plan_machines
from jaxsvm._models.prediction import Expansion
from jaxsvm._problem.status import REMEDIES, FitInfo, Status
from jaxsvm._solvers.driver import Stopping

NO_ROWS = np.zeros((1, 0), np.int32)
MODEL_FIELDS = ("coef", "bias", "dual", "norm")


class Job(NamedTuple):
    """Everything about a fit but the splits.

    Attributes:
        data: The rows, as the solvers take them.
        stopping: When to stop.
        settings: What a program is compiled for.
        grid: The parameters.
        valid: False if a check on traced values failed.
        origin: (2, d), what was subtracted from X.
        labels: The classes, or None to regress.
        class_factors: (classes,), their weights apart from balancing, or None to regress.
        weighs_classes: Whether the user gave `class_weight`.
        multiclass: The strategy, or None if there are at most two classes.
        calibration_key: The words of the key that draws the calibration's folds, or None.
        groups: (n,), numbers that rows share if no inner split may part them, or None.
        y: (n,), each row's class as an index, or its target as given. Beside a `table` it only
            says which rows are alike, for drawing folds.
        y_origin: What was subtracted from the targets.
        sample_weight: (n,) as given, or None.
        X: As given, to name a bad entry.
        feature_names: Those of a DataFrame's columns, or None.
        split_y: (splits, n), a `data.y` for each split, as in a permutation test, or None.
        table: (n, k), a two-dimensional y, or None.
    """

    data: Dataset
    stopping: Stopping
    settings: Settings
    grid: Grid
    valid: Any
    origin: Any
    labels: Labels | None
    class_factors: Any
    weighs_classes: bool
    multiclass: str | None
    calibration_key: Any
    groups: Any
    y: Any
    y_origin: Any
    sample_weight: Any
    X: Any
    feature_names: tuple[str, ...] | None
    split_y: Any = None
    table: Any = None

    @property
    def truth(self) -> Any:
        """What predictions are scored against, (n,) or (n, k)."""
        return self.y if self.table is None else self.table

    @property
    def outputs(self) -> int:
        """The columns of a two-dimensional y, or 0."""
        return 0 if self.table is None else self.table.shape[1]

    @property
    def class_count(self) -> int:
        """The number of classes, which is 0 for regression."""
        return 0 if self.labels is None else self.labels.values.size

    @property
    def gathers_pairs(self) -> bool:
        """Whether each pair of classes is solved on a copy of its own rows."""
        in_one_array = self.settings.shards is WHOLE and not isinstance(self.data.X, SparseRows)
        known = self.split_y is None and not is_traced(self.y)
        return self.multiclass == "one_vs_one" and in_one_array and known

    @property
    def machines(self) -> int:
        """The two-sided problems that make up one model."""
        strategy, count = self._strategy
        return len(machine_classes(strategy, count)[0]) if strategy else 1

    @property
    def _strategy(self) -> tuple[str | None, int]:
        """How a model is split into machines, if it is, and among how many classes or columns."""
        if self.outputs:
            return "one_vs_rest", self.outputs
        return None if self.settings.form.joint else self.multiclass, self.class_count

    def without(self, rows: Any) -> "Job":
        """The same job, with the rows of a mask (n,) removed."""
        weight = ~rows if self.sample_weight is None else ~rows * self.sample_weight
        data = self.data._replace(weight=pad_rows(weight, self.grid.dtype))
        return self._replace(data=data, sample_weight=weight)

    def _require_room(self, scored: Any, keep: tuple[str, ...]) -> None:
        rows = 2 * self.y.size / self.class_count if self.gathers_pairs else self.y.size
        sizes = {"dual": rows, "coef": self.origin.shape[1], "scores": scored.shape[1]}
        fits = self.grid.size * len(scored) * max(self.machines, self.settings.form.classes)
        numbers = len(FitInfo._fields) + sum(sizes.get(name, 1) for name in keep)
        # They are held twice while they are put in order.
        needed = 2 * fits * numbers * self.grid.dtype.itemsize
        require_room(f"Keeping {fits:,} fits", needed, "split the grid into several calls")

    def _raise_for_faults(self, status: np.ndarray) -> None:
        # Looking for the bad entry only now saves a pass over X.
        if (status == Status.INVALID_INPUT).any():
            require_finite(self.X, self.grid.dtype)
        if (status == Status.KERNEL_OVERFLOW).any(axis=-1 if self._strategy[0] else ()).all():
            raise OutOfRangeError(
                f"Overflow in {self.grid.dtype}: {REMEDIES[Status.KERNEL_OVERFLOW]}"
            )

    def solve(
        self,
        keep: tuple[str, ...],
        left_out: Any = NO_ROWS,
        scored: Any = NO_ROWS,
        valid: Validity = True,
        start: Any = None,
    ) -> tuple[Fits, Scaling | None]:
        """Fits as (*grid.shape, splits, ...), with a next axis for machines if there are several.

        Args:
            keep: The fields of `Fits` that are wanted.
            left_out: (splits, l), the rows that each split does not train on, and then `NO_ROW`.
            scored: (splits, h), those whose scores to keep.
            valid: False if a check on traced splits failed.
            start: None; an earlier `Fits.start` at nearby parameters; or (), to get a first one.

        Returns:
            The fits, and each split's scaling.
        """
        self._require_room(scored, keep)
        terms = self.class_factors, self.calibration_key, self.groups, self.settings
        sets = make_training_sets(self.data, left_out, scored, *terms, self.split_y)
        sets = sets._replace(trainable=sets.trainable & self.valid & valid)
        if self.settings.form.nu and self.labels is not None and sets.class_totals is not None:
            totals = sets.class_totals[sets.fold < 0]
            require_feasible_nu(self.grid.C, totals, self.multiclass, self.labels.classes)
        strategy, count = self._strategy
        plan = plan_machines(strategy, self.y, count, gather=self.gathers_pairs)
        solved = [
            solve_machines(
                self.data, self.stopping, self.settings, self.grid, sets, group, keep, own
            )
            for group, own in zip(plan.groups, start or [start] * len(plan.groups), strict=True)
        ]
        rest = (fits._replace(dual=None, start=None) for fits in solved)
        fits = jax.tree.map(lambda *leaves: plan.join(leaves, axis=4), *rest)
        if self.settings.form.joint:
            # One proof covers all the classes.
            fits = fits._replace(info=jax.tree.map(lambda leaf: leaf[..., None], fits.info))
            if "dual" in keep:
                fits = fits._replace(dual=solved[0].dual[:, :, :, :, 0, :, : self.y.size])
        elif "dual" in keep:
            fits = fits._replace(dual=plan.join_duals([fits.dual for fits in solved]))
        if "scores" in keep:
            fits = fits._replace(scores=fits.scores[..., : scored.shape[1]])
        fits = jax.tree.map(lambda leaf: leaf.reshape(self.grid.shape + leaf.shape[3:]), fits)
        if not is_traced(fits.info):
            self._raise_for_faults(fits.info.status)
        scaling = pick(sets.scaling, slice(0, None, len(sets.fold) // len(scored)))
        return fits._replace(start=tuple(one.start for one in solved)), scaling

    def model_of_split(self, fits: Fits, scaling: Scaling | None, split: Any) -> Model:
        """The models that one split's fits make up, for centred targets."""
        axis, grid, form = len(self.grid.shape), self.grid.aligned(), self.settings.form
        fits = jax.tree.map(
            lambda leaf: pick(namespace(leaf).moveaxis(leaf, axis, 0), split),
            fits._replace(start=None),
        )
        expansion = None
        if grid.kernel is not None:
            shift = factor = None
            if scaling is not None:
                centre, square, unit = (values[:-1] for values in pick(scaling, split))
                shift, factor = centre * unit, square**-0.5 / unit
            index = self.y if self.multiclass == "one_vs_one" else None
            rows = grid.kernel.basis(self.data.centred_rows(self.y.size))
            expansion = Expansion(grid.kernel, rows, index, shift, factor)
        epsilon = jax.tree.map(lambda leaf: leaf[..., None] if self.outputs else leaf, grid.epsilon)
        return Model(
            fits.coef,
            fits.bias,
            fits.dual,
            fits.info,
            self.origin,
            Labels.of(INLIER_LABELS) if form.one_class else self.labels,
            expansion,
            fits.norm,
            fits.sigmoids,
            fits.epsilon if form.nu else epsilon,
            multiclass=self.multiclass,
            feature_names=self.feature_names,
            weighs_classes=self.weighs_classes and fits.sigmoids is not None,
            one_class=form.one_class,
            fit_intercept=form.intercept,
            outputs=self.outputs,
        )

    def fit(self) -> Model:
        """Fit all the rows."""
        finds_epsilon = self.settings.form.nu and self.labels is None
        model = self.model_of_split(*self.solve(MODEL_FIELDS + ("epsilon",) * finds_epsilon), 0)
        if self.labels is None:
            model = with_intercept_offset(model, self.y_origin, self.has_far_targets)
        return jax.tree.map(to_device, model)

    @property
    def has_far_targets(self) -> bool:
        """Whether predictions would lose digits of the targets in the working precision."""
        unit = self.data.table_unit if self.outputs else self.data.y_unit
        return self.labels is None and is_far(self.truth, self.y_origin, unit)
