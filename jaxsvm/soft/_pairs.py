"""Sums of a hinge over all pairs of an upper and a lower row, from sorted scores.

Grades are split one bit at a time: among the rows whose grades agree on the higher bits, those with
the next bit set are above those without it. Each pair of unequal grades meets in just one such
group, so g grades take log g passes, and never a pass for each pair.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm.metrics._ordering import find_ties, tie_ends, tie_starts
from jaxsvm.soft._rows import Rows, permute


def _sum_within(start: Array, values: Array) -> Array:
    """Running totals that begin anew at each rank's `start`, by doubling: nothing is subtracted."""
    behind = jnp.arange(start.size, dtype=jnp.int32) - start

    def double(totals: Array, reach: Array) -> tuple[Array, None]:
        return totals + jnp.where(behind >= reach, jnp.roll(totals, reach), 0), None

    reaches = 1 << jnp.arange((start.size - 1).bit_length(), dtype=jnp.int32)
    return lax.scan(double, values, reaches)[0]


def _excesses(score: Array, weight: Array, wanted: Array, group: Array | None) -> list[Array]:
    """Σ_j weight_j · max(0, s_j - s_i)^k for k = 0, 1, 2, down to a group's last `wanted` row.

    Each grows from one rank to the next by terms that are all positive, so nothing cancels.
    """
    ranks, ties = jnp.arange(score.size, dtype=jnp.int32), find_ties(score)
    running: Callable[[Array], Array] = ops.prefix_sum
    if group is None:
        start: Any = 0
        needed = ranks <= jnp.where(wanted, ranks, 0).max()
    else:
        ends = find_ties(group)
        start, ties, needed = tie_starts(ends), ties | ends, wanted[ops.next_set(wanted | ends)]
        running = partial(_sum_within, start)
    through = running(weight)
    before = jnp.where(ranks > start, jnp.roll(through, 1), 0)
    # A gap that no pair spans may be wide enough to overflow.
    gap = jnp.where((before > 0) & needed, jnp.roll(score, 1) - score, 0)
    rise = before * gap
    linear = running(rise)
    # A pair at the hinge's corner takes the mean of the slopes on either side.
    count = (before[tie_starts(ties)] + through[tie_ends(ties)]) / 2
    return [count, linear, running(gap * (2 * linear - rise))]


def _slopes(power: int, rows: Rows, group: Array | None = None) -> Rows:
    """The derivatives of `violations`, over the pairs within each run of equal `group`."""
    score, positives, negatives = rows
    above = _excesses(score, negatives, positives > 0, group)
    upwards = jax.tree.map(jnp.flip, (-score, positives, negatives > 0, group))
    below = [sums[::-1] for sums in _excesses(*upwards)]
    slope = power * (negatives * below[power - 1] - positives * above[power - 1])
    return Rows(slope, above[power], below[power])


def _graded_slopes(power: int, rows: Rows, grade: Array) -> Rows:
    ranks = jnp.zeros_like(grade) + jnp.arange(grade.size, dtype=jnp.int32)

    def split(order: Array, totals: Rows, bit: Array) -> tuple[Array, Rows]:
        score, positives, negatives, own = (permute(values, order) for values in (*rows, grade))
        upper = (own >> bit) & 1 == 1
        sides = Rows(score, positives * upper, negatives * ~upper)
        slope, of_upper, of_lower = _slopes(power, sides, own >> bit >> 1)
        found = slope, jnp.where(upper, of_upper, 0), jnp.where(upper, 0, of_lower)
        totals = Rows(*map(partial(_add_at, order), totals, found))
        # Moving the upper rows ahead keeps each new group together, and in the order of its scores.
        ahead = ops.prefix_sum(upper)
        places = jnp.where(upper, ahead - 1, ahead[-1] + ranks - ahead)
        return ops.put_along(order, places, order.size), totals

    def step(state: tuple[Array, Rows], bit: Array) -> tuple[tuple[Array, Rows], None]:
        return ops.cond(grade.max() >> bit > 0, partial(split, *state, bit), lambda: state), None

    bits = jnp.arange((grade.size // 2).bit_length(), dtype=jnp.int32)[::-1]
    return lax.scan(step, (ranks, jax.tree.map(jnp.zeros_like, rows)), bits)[0][1]


def _add_at(order: Array, total: Array, values: Array) -> Array:
    return total.at[order].add(values, mode="promise_in_bounds", unique_indices=True)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def violations(power: int, rows: Rows, grade: Array | None) -> Array:
    """The weighted sum of max(0, negative's score - positive's score)^power over all pairs.

    With a `grade` for each row, from 0 to under half their number, only the pairs count in which
    the positive's is higher.
    """
    return _forward(power, rows, grade)[0]


def _forward(power: int, rows: Rows, grade: Array | None) -> tuple[Array, Rows]:
    slopes = _slopes(power, rows) if grade is None else _graded_slopes(power, rows, grade)
    return ops.row_sum(rows.positives * slopes.positives), slopes


def _backward(power: int, slopes: Rows, pull: Array) -> tuple[Rows, None]:
    return Rows(*(pull * slope for slope in slopes)), None


violations.defvjp(_forward, _backward)
