"""Probabilities: a sigmoid for each machine's out-of-fold scores, and their coupling."""

from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._models.multiclass import as_duels, count_votes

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


def fit_sigmoids(scores: Array, positive: Array, weight: Array) -> Sigmoids:
    """Maximum likelihood on the last axis, for targets short of 0 and 1 (Platt, 1999)."""

    # A row of no weight may hold anything.
    scores, whole = xp.where(weight > 0, scores, 0), weight.sum(axis=-1, keepdims=True)

    def total(values: Array) -> Array:
        return (weight * values).sum(axis=-1, keepdims=True)

    # Weights count as rows, unless they are so small that they can only be shares.
    rows = xp.maximum(xp.sign(weight).sum(axis=-1, keepdims=True) / whole, 1)
    doubts = (1 / (rows * total(side) + 2) for side in (positive, ~positive))
    target = xp.where(positive, 1 - next(doubts), next(doubts))
    mean = total(scores) / whole
    variance = total((scores - mean) ** 2) / whole
    deviation = xp.sqrt(xp.where(variance > 0, variance, 1))
    standard = (scores - mean) / deviation

    def step(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, offset = now
        log_odds = slope * standard + offset
        share = ops.sigmoid(log_odds)
        error, curvature = target - share, share * ops.sigmoid(-log_odds) + 1e-12
        # About the curvature's own mean score, the two parameters part.
        pivot = total(curvature * standard) / total(curvature)
        bend = total(curvature * (standard - pivot) ** 2)
        turn = total(error * (standard - pivot)) / xp.where(bend > 0, bend, xp.inf)
        turn = xp.maximum(turn, LEAST_SLOPE - slope)
        return slope + turn, offset + total(error) / total(curvature) - turn * pivot

    slope, offset = ops.fori_loop(0, NEWTON_STEPS, step, (xp.zeros_like(mean),) * 2)
    return Sigmoids((slope / deviation)[..., 0], (offset - slope * mean / deviation)[..., 0])


def couple(log_odds: Array, classes: int) -> Array:
    """log P(class), (..., classes, n), from the pairs' log-odds (..., pairs, n).

    By the second method of Wu, Lin and Weng (2004): with r the pairwise probabilities, minimise
    Σ (r_ji p_i - r_ij p_j)² over Σp = 1.
    """
    same = xp.eye(classes, dtype=bool)
    duels = xp.moveaxis(as_duels(log_odds, classes), -1, -3)
    wins = xp.where(same, 0, ops.sigmoid(duels))
    quadratic = xp.where(same, (wins**2).sum(axis=-2, keepdims=True), -wins * wins.mT)
    # Adding (Σp)² changes no solution, and makes the matrix definite.
    solved = ops.solve_symmetric(quadratic + 1, xp.ones_like(wins[..., 0]))
    # Least squares would leave a little even to a class that had no rows to learn from.
    solved = solved * ((duels.max(axis=-1) > 0) | (duels.min(axis=-1) > 1 - CERTAIN_LOG_ODDS))
    shares = xp.maximum(solved / solved.sum(axis=-1, keepdims=True), LEAST_PROBABILITY)
    return xp.log(shares / shares.sum(axis=-1, keepdims=True)).mT


def normalise(log_odds: Array) -> Array:
    """log P(class), (..., classes, n), from each class's log-odds against the rest."""
    logarithms = -xp.logaddexp(0, -log_odds)
    logarithms = logarithms - ops.constant(logarithms.max(axis=-2, keepdims=True))
    return logarithms - xp.log(xp.exp(logarithms).sum(axis=-2, keepdims=True))


def combine(scores: Array, sigmoids: Sigmoids | None, strategy: str | None, classes: int) -> Array:
    """The machines' scores (..., machines, n) as votes, log-odds or log-probabilities."""
    if sigmoids is not None:
        scores = sigmoids.log_odds(scores)
    if strategy == "one_vs_one":
        return count_votes(scores, classes) if sigmoids is None else couple(scores, classes)
    return normalise(scores) if strategy == "one_vs_rest" and sigmoids is not None else scores
