"""Sums of a piecewise cubic step over all pairs of sorted scores, in O(n log n).

The step is 0 or 1 outside a window around each score, and a polynomial inside. A sum over a window
therefore follows from running totals of the scores' powers. Two things keep that exact in float32:

- Powers are taken about the centre of a cell little wider than a window, so none is large.
- Running totals carry their rounding errors, so that a window's share survives a subtraction.
"""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Polynomial

from jaxsvm.arrays import prefix_sum
from jaxsvm.metrics.ordering import find_ties, tie_ends
from jaxsvm.metrics.sums import RunningTotal, power_of_two_below

# At z = (s_j - s_i) / temperature: H(z), H(-z), H'(z) and z H'(z).
Term = Literal["above", "below", "slope", "stretch"]

# The step rises over this many temperatures each way, which gives it the logistic's slope at 0.
REACH = 3
# Cells are the largest power of two within this many reaches: over two, so wider than a window.
CELL_REACHES = 4.01

_STEP, _X = Polynomial([0.5, 0.75, 0, -0.25]), Polynomial([0, 1])
# Each term inside the window, as a polynomial in x = z / REACH.
POLYNOMIALS: dict[Term, Polynomial] = {
    "above": _STEP,
    "below": 1 - _STEP,
    "slope": _STEP.deriv() / REACH,
    "stretch": _X * _STEP.deriv(),
}


def _first_within(score: Array, reach: Array) -> Array:
    """For each rank, the first whose score is less than `reach` higher.

    It bisects on differences, which are exact between near scores, as score + reach is not.
    """

    def halve(level: Array, rank: Array) -> Array:
        trial = jnp.maximum(rank - (1 << level).astype(jnp.int32), 0)
        return jnp.where(score.at[trial].get(mode="promise_in_bounds") - score < reach, trial, rank)

    levels = jnp.arange(score.size.bit_length(), dtype=jnp.int32)[::-1]
    ranks = jnp.zeros_like(score, jnp.int32) + jnp.arange(score.size, dtype=jnp.int32)
    return lax.scan(lambda rank, level: (halve(level, rank), None), ranks, levels)[0]


def _evaluate(polynomial: Polynomial, x: Array) -> Array:
    value = jnp.zeros_like(x)
    for coefficient in np.flip(polynomial.coef).tolist():
        value = value * x + coefficient
    return value


class Windows(NamedTuple):
    """For each rank, the ranks [start, stop) within reach. They lie in at most two cells.

    Attributes:
        start: (n,).
        split: (n,), where the window leaves its first cell.
        stop: (n,).
        centre: (n,), the centre of each rank's own cell.
    """

    start: Array
    split: Array
    stop: Array
    centre: Array

    @classmethod
    def of(cls, score: Array, temperature: Array) -> "Windows":
        """Find the windows of finite scores, sorted from the highest down."""
        score, reach = lax.stop_gradient((score, REACH * temperature))
        start = _first_within(score, reach)
        # Being within reach is mutual, so one search gives both ends.
        stop = prefix_sum(jnp.zeros_like(start).at[start].add(1, mode="promise_in_bounds"))
        width = power_of_two_below(CELL_REACHES * reach)
        centre = jnp.round(score / width) * width
        centre = jnp.where(jnp.isfinite(centre), centre, score)
        return cls(start, jnp.minimum(tie_ends(find_ties(centre))[start] + 1, stop), stop, centre)

    def sums(self, term: Term, score: Array, weight: Array, temperature: Array) -> Array:
        """Σ_j weight_j · term((s_j - s_i) / temperature) for each i."""
        polynomial, reach = POLYNOMIALS[term], REACH * temperature
        local = (score - self.centre) / reach
        moments = [RunningTotal.of(weight * local**k) for k in range(polynomial.degree() + 1)]
        total = jnp.zeros_like(weight)
        for first, last, member in (
            (self.start, self.split, self.start),
            (self.split, self.stop, self.stop - 1),
        ):
            # Taylor's formula about the cell's centre, which for a polynomial is exact.
            offset = (self.centre[member] - score) / reach
            for k, moment in enumerate(moments):
                factor = _evaluate(polynomial.deriv(k) / math.factorial(k), offset)
                total += factor * moment.between(first, last)
        if term == "above":
            return total + moments[0].between(0, self.start)
        if term == "below":
            return total + moments[0].between(self.stop, score.size)
        # A lone row's slope against itself cancels, but for rounding over a tiny temperature.
        return jnp.where(self.stop - self.start > 1, total, 0)
