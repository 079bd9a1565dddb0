"""What is learnt from each set of training rows before any fit: class weights and scaling."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import to_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.compiling import run_small
from jaxsvm._backend.shards import WHOLE, Whole
from jaxsvm._data.dataset import Dataset, pad_rows
from jaxsvm._data.scaling import learn_scaling
from jaxsvm._data.splits import inner_folds
from jaxsvm._fit.terms import Settings, TrainingSets
from jaxsvm._models.calibration import CALIBRATION_FOLDS, FOLD_STREAM

# A split's own set leaves out no calibration fold.
_FOLDS = np.arange(-1, CALIBRATION_FOLDS, dtype=np.int8)


def split_weight(weight: Array, left_out: Array) -> Array:
    """The sample weights (n,), with zeros on the rows that a split leaves out."""
    room = xp.concatenate([weight, weight[:1]])
    return ops.set(room, xp.minimum(left_out, weight.size), 0)[:-1]


def _learn(
    X: Any,
    data: Dataset,
    splits: tuple[Array, Any],
    factors: Any,
    key: Any,
    groups: Any,
    *,
    scale: str | None,
    balanced: bool,
    shards: Whole,
) -> Any:
    def learn_set(y: Array, weight: Array) -> Any:
        scaling = scale and learn_scaling(scale, X, data.unit, weight, shards)
        if factors is None:
            return None, ops.row_sum(weight) > 0, scaling, None
        if data.table is None:
            totals = ops.class_sums(y.astype(xp.int32), weight, factors.size)
        else:
            # Balanced totals have to agree to their last digits, or b is not seen to be free.
            sides = (ops.exact_sum(side * weight) for side in (1 - data.table, data.table))
            totals = xp.stack([*sides], axis=1)
        own = xp.broadcast_to(factors, totals.shape)
        if balanced:
            mean = (totals.sum(axis=-1) / xp.sign(totals).sum(axis=-1))[..., None]
            own = xp.where(totals > 0, mean / xp.where(totals > 0, totals, 1), 0)
        # Each column of a table has weight on some side, so these count as two classes.
        return own, (totals * own > 0).sum() >= 2, scaling, totals * own

    def learn_split(split: tuple[Array, Any]) -> Any:
        weight, y = split_weight(data.weight, split[0]), data.y if split[1] is None else split[1]
        if key is None:
            return None, *ops.map(partial(learn_set, y), weight[None])
        folds = inner_folds(weight > 0, key, y, CALIBRATION_FOLDS, groups, FOLD_STREAM)
        held_out = (folds == _FOLDS[:, None]) & (weight > 0)
        own, trainable, *rest = ops.map(partial(learn_set, y), weight * ~held_out)
        # A fold that holds no row would only repeat the split's own fit.
        return folds, own, trainable & (held_out.any(axis=-1) | (_FOLDS < 0)), *rest

    return ops.map(learn_split, splits)


def _learn_on_shards(X: Any, *arrays: Any, shards: Whole, **static: Any) -> Any:
    return shards.run(partial(_learn, shards=shards, **static), X, *ops.barrier(arrays))


def make_training_sets(
    data: Dataset,
    left_out: Any,
    scored: Any,
    class_factors: Any,
    calibration_key: Any,
    groups: Any,
    settings: Settings,
    split_y: Any = None,
) -> TrainingSets:
    """The sets for splits that leave out some rows (splits, l), and keep the scores of some."""
    X, shards = (data.sparse_rows or data.X, settings.shards) if settings.scale else (None, WHOLE)
    fold = _FOLDS[: 1 if calibration_key is None else None]
    groups = None if groups is None or calibration_key is None else pad_rows(groups, np.int32)
    arrays = (
        X,
        data._replace(X=None, sparse_rows=None),
        (left_out, split_y),
        class_factors,
        calibration_key,
        groups,
    )
    folds, *learnt = jax.tree.map(
        to_host,
        run_small(
            _learn_on_shards,
            *arrays,
            cells=len(left_out) * fold.size * (0 if X is None else 4 * X.size),
            portable=X is None or data._replace(X=X).is_portable(shards),
            scale=settings.scale,
            balanced=settings.balanced,
            shards=shards,
        ),
    )
    *by_split, y = jax.tree.map(
        lambda leaf: leaf.repeat(fold.size, 0), (left_out, scored, folds, split_y)
    )
    by_set = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), learnt)
    return TrainingSets(*by_split, np.tile(fold, len(left_out)), *by_set, y)  # type: ignore[call-arg]
