"""Probabilities: a sigmoid for each machine's out-of-fold scores, and their coupling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._data.splits import deal
from jaxsvm._models.multiclass import as_duels

CALIBRATION_FOLDS = 5
# Keeps these folds apart from the repeats of a cross-validation that has the same key.
FOLD_STREAM = 2**31
# From zero, Newton's steps on a logistic loss fall short rather than overshoot, and this many
# reach the optimum even on separable scores.
NEWTON_STEPS = 25
# The least slope per standard deviation of the scores, so that a higher score is never less likely.
LEAST_SLOPE = 1e-3
# Coupling resolves no probability below this one.
LEAST_PROBABILITY = 1e-7
# Those of a machine whose one side has no weight.
CERTAIN_LOG_ODDS = 100.0


class Sigmoids(NamedTuple):
    """P(positive | f) = 1 / (1 + exp(-slope·f - offset)), for each machine."""

    slope: Array
    offset: Array

    def log_odds(self, scores: Array) -> Array:
        """For scores with one more axis, the rows."""
        return self.slope[..., None] * scores + self.offset[..., None]


def calibration_folds(key: Array, index: Array, weight: Array) -> Array:
    """Stratified folds of the rows that have weight, whatever the classes of the others."""
    strata = jnp.where(weight > 0, index, jnp.inf)
    return deal(key, strata, stratify=True, stream=FOLD_STREAM) % CALIBRATION_FOLDS


def fit_sigmoids(scores: Array, positive: Array, weight: Array) -> Sigmoids:
    """Platt's maximum likelihood on the last axis, for targets that stop short of 0 and 1."""

    def total(values: Array | float) -> Array:
        return jnp.where(weight > 0, weight * values, 0).sum(axis=-1, keepdims=True)

    # Weights count as rows, unless they are so small that they can only be shares.
    rows = jnp.maximum(jnp.sign(weight).sum(axis=-1, keepdims=True) / total(1.0), 1)
    doubts = (1 / (rows * total(side) + 2) for side in (positive, ~positive))
    target = jnp.where(positive, 1 - next(doubts), next(doubts))
    mean = total(scores) / total(1.0)
    variance = total((scores - mean) ** 2) / total(1.0)
    deviation = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    standard = (scores - mean) / deviation

    def step(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, offset = now
        log_odds = slope * standard + offset
        error = target - jax.nn.sigmoid(log_odds)
        curvature = jax.nn.sigmoid(log_odds) * jax.nn.sigmoid(-log_odds) + 1e-12
        # About the curvature's own mean score, the two parameters part.
        pivot = total(curvature * standard) / total(curvature)
        bend = total(curvature * (standard - pivot) ** 2)
        turn = total(error * (standard - pivot)) / jnp.where(bend > 0, bend, jnp.inf)
        turn = jnp.maximum(turn, LEAST_SLOPE - slope)
        return slope + turn, offset + total(error) / total(curvature) - turn * pivot

    slope, offset = lax.fori_loop(0, NEWTON_STEPS, step, (jnp.zeros_like(mean),) * 2)
    return Sigmoids((slope / deviation)[..., 0], (offset - slope * mean / deviation)[..., 0])


def couple(log_odds: Array, classes: int) -> Array:
    """log P(class), (..., classes, n), from the pairs' log-odds (..., pairs, n).

    By the second method of Wu, Lin and Weng (2004): with r the pairwise probabilities, minimise
    Σ (r_ji p_i - r_ij p_j)² over Σp = 1.
    """
    same = jnp.eye(classes, dtype=bool)
    duels = jnp.moveaxis(as_duels(log_odds, classes), -1, -3)
    wins = jnp.where(same, 0, jax.nn.sigmoid(duels))
    quadratic = jnp.where(same, (wins**2).sum(axis=-2, keepdims=True), -wins * wins.mT)
    # Adding (Σp)² changes no solution, and makes the matrix definite.
    solved = jnp.linalg.solve(quadratic + 1, jnp.ones_like(wins[..., :1]))[..., 0]
    # Least squares would leave a little even to a class that had no rows to learn from.
    solved *= (duels.max(axis=-1) > 0) | (duels.min(axis=-1) > 1 - CERTAIN_LOG_ODDS)
    shares = jnp.maximum(solved / solved.sum(axis=-1, keepdims=True), LEAST_PROBABILITY)
    return jnp.log(shares / shares.sum(axis=-1, keepdims=True)).mT


def normalise(log_odds: Array) -> Array:
    """log P(class), (..., classes, n), from each class's log-odds against the rest."""
    return jax.nn.log_softmax(jax.nn.log_sigmoid(log_odds), axis=-2)
