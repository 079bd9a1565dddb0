"""Which rows an active-set step may move."""

from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.kernel_matrix import system_sides
from jaxsvm._problem.kernel import KernelProblem

# A system has room for at least this many entrants, and these shares of the free and of all rows.
FEWEST_ENTRANTS, SHARE_OF_FREE, SHARE_OF_ALL = 50, 0.15, 1 / 100
# Free rows take at most this share of the largest system. The rest wait their turn.
MOST_FREE_SHARE = 0.85
BISECTIONS = 12
# Rows rest as long as their violations together cost less than this share of the aim.
NEGLIGIBLE_SHARE = 0.3


def _fill_system(free: Array, violation: Array, clock: Array) -> tuple[Array, Array]:
    """The free rows, and as many of the worst violators as fit, and whether more could yet."""
    n, dtype = free.shape[-1], violation.dtype
    sides = np.array(system_sides(n), dtype)
    # A golden-ratio sequence breaks ties evenly over the rows, and differently at each step.
    stride = np.uint32(0x9E3779B9) + clock.astype(xp.uint32)[:, None] * np.uint32(0x3C6EF372)
    luck = ((xp.arange(1, n + 1, dtype=xp.uint32) * stride) >> 8).astype(dtype) / 2**24
    fullness = ops.row_sum(free.astype(dtype)) / (MOST_FREE_SHARE * sides[-1]) * (n > sides[-1])
    free = free & (luck * fullness[:, None] < 1)
    urge = xp.where(free, 0, violation * (1 + luck))
    staying, waiting = ops.row_sum(free.astype(dtype)), ops.row_sum(xp.sign(urge))
    entrants = FEWEST_ENTRANTS + xp.maximum(SHARE_OF_FREE * staying, SHARE_OF_ALL * n)
    wanted = staying + xp.minimum(waiting, entrants)
    room = xp.where(sides >= wanted[:, None], sides, sides[-1]).min(axis=-1) - staying

    def bisect(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = high * xp.sqrt(low / high)
        crowded = ops.row_sum((urge > middle[:, None]).astype(dtype)) > room
        return xp.where(crowded, middle, low), xp.where(crowded, high, middle)

    crowded, most = waiting > room, urge.max(axis=-1)
    bisections = BISECTIONS + n.bit_length() // 8
    # An accelerator's host would wait at every trip of a loop whose length depends on the data.
    bisections = bisections if ops.wide else xp.where(crowded.any(), bisections, 0)
    threshold = ops.fori_loop(0, bisections, bisect, (most * 1e-4, most))[1]
    return free | (urge > xp.where(crowded, threshold, 0)[:, None]), crowded & (fullness <= 1)


def choose_rows(
    problem: KernelProblem,
    dual: Array,
    slope: Array,
    box: tuple[Array, Array],
    *,
    balances: list[tuple[Any, Array]],
    leeway: Array,
    allowed: Array,
    clock: Array,
) -> tuple[Array, Array]:
    """The rows to move, given the dual's `slope` in each, and whether violators were left out.

    A violation within `leeway` costs nothing. `allowed` is the distance from the optimum that the
    lane aims for, and `balances` are those of the constraint.
    """
    (lower, upper), free = box, problem.is_free(dual)
    violation = xp.where(xp.where(slope > 0, dual < upper, dual > lower), abs(slope), 0)
    cost = xp.where(free, 0, problem.row_loss(violation - leeway))
    negligible = NEGLIGIBLE_SHARE * allowed / (problem.C * ops.row_sum(xp.sign(cost)))
    violation = xp.where(free | (cost > xp.nan_to_num(negligible)[:, None]), violation, 0)
    chosen, crowded = _fill_system(free, violation, clock)

    # With no free row, the one nearest to leaving its bound has to take up Σβ, or to offset rows
    # that all want to move one way. Without it they would just push b back and forth.
    for rows, excess in balances:
        own = chosen if rows is True else chosen & rows
        rise, fall = ((own & (free | way)).any(axis=-1) for way in (slope > 0, slope < 0))
        surplus = xp.where(rise | fall, rise.astype(dual.dtype) - fall, xp.sign(excess))[:, None]
        able = xp.where(surplus > 0, dual > lower, dual < upper)
        able = able & (rows & (surplus != 0) & ~crowded[:, None])
        nearness = xp.where(able, -surplus * slope, -xp.inf)
        chosen = chosen | (able & (xp.arange(dual.shape[-1]) == nearness.argmax(axis=-1)[:, None]))
    return chosen, crowded
