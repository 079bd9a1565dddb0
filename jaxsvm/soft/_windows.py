"""Sums of a piecewise cubic step over all pairs of sorted scores, in O(n log n).

The step is 0 or 1 outside a window around each score, and a polynomial inside. A sum over a window
therefore follows from running totals of the scores' powers. Two things keep that exact in float32:

- Powers are taken about the centre of a cell little wider than a window, so none is large.
- Running totals carry their rounding errors, so that a window's share survives a subtraction.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm.metrics._ordering import find_ties, tie_ends
from jaxsvm.metrics._sums import power_of_two_below
from jaxsvm.soft._rows import map_rows
from jaxsvm.soft._totals import RunningTotal

# The step rises over this many temperatures each way, which gives it the logistic's slope at 0.
REACH = 3
# Cells are the largest power of two within this many reaches: over two, so wider than a window.
CELL_REACHES = 4.01
# Rows whose sums are looked up at once. Staying in the cache halves the time of a million.
ROWS_PER_BLOCK = 2**15


class Sums(NamedTuple):
    """For each row i, sums over j of weight_j times a function of z = (s_j - s_i) / temperature.

    Attributes:
        above: Of the step H(z).
        below: Of H(-z).
        slope: Of H'(z).
        stretch: Of z H'(z), which gives the derivative in the temperature.
    """

    above: Array
    below: Array
    slope: Array
    stretch: Array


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
        stop = ops.prefix_sum(jnp.zeros_like(start).at[start].add(1, mode="promise_in_bounds"))
        width = power_of_two_below(CELL_REACHES * reach)
        centre = jnp.round(score / width) * width
        centre = jnp.where(jnp.isfinite(centre), centre, score)
        return cls(start, jnp.minimum(tie_ends(find_ties(centre))[start] + 1, stop), stop, centre)

    def sums(self, score: Array, weight: Array, temperature: Array) -> Sums:
        """Sum ½ + ¾x - ¼x³ and its kin over each window, at x = (s_j - s_i) / reach."""
        reach = REACH * temperature
        u = (score - self.centre) / reach
        totals = RunningTotal.of(weight * jnp.stack([u**power for power in range(4)]))

        def for_row(own: Array, start: Array, split: Array, stop: Array) -> Sums:
            def moments(first: Array, last: Array, member: Array) -> tuple[Array, ...]:
                # Σ weight · x^k from Σ weight · u^k, where x = u + shift within one cell.
                shift = (self.centre[member] - own) / reach
                u0, u1, u2, u3 = totals.between(first, last)
                x1 = u1 + shift * u0
                return u0, x1, u2 + shift * (u1 + x1), u3 + shift * (3 * u2 + shift * (2 * u1 + x1))

            near, far = moments(start, split, start), moments(split, stop, stop - 1)
            x0, x1, x2, x3 = (a + b for a, b in zip(near, far, strict=True))
            rise = 0.75 * x1 - 0.25 * x3
            # A lone row's slope against itself cancels, but for rounding over a tiny temperature.
            crowded = stop - start > 1
            return Sums(
                above=totals.between(0, start)[0] + x0 / 2 + rise,
                below=totals.between(stop, score.size)[0] + x0 / 2 - rise,
                slope=jnp.where(crowded, 0.75 / REACH * (x0 - x2), 0),
                stretch=jnp.where(crowded, 0.75 * (x1 - x3), 0),
            )

        return map_rows(for_row, ROWS_PER_BLOCK, score, self.start, self.split, self.stop)
