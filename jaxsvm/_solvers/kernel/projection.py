"""One step of projected ascent: onto the box and onto Σβ = 0, in the preconditioner's metric.

The projection's multipliers are a shift of b, and one number for each eigenvalue that the
preconditioner holds. Given them, every row is clipped by itself.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.spectrum import Spectrum

# The search for b ends when Σβ is within this share of the last step's length, times √rows.
BALANCE = 0.006
# It is usually exact after two trials. An accelerator always takes the same few, with no test.
MOST_TRIALS, FIXED_TRIALS = 30, 5
# Corrections of the eigenvalues' multipliers in a step. Each leaves about half of their error.
CORRECTIONS = 2


class Box(NamedTuple):
    """Each row's bounds, and for a regression the slope of the dual's corner at zero, or None."""

    lower: Array
    upper: Array
    corner: Any


class Projected(NamedTuple):
    """The new β, the stride of each row that is free and zero elsewhere, and the shift of b."""

    dual: Array
    mobility: Array
    shift: Array


class _Search(NamedTuple):
    found: Projected
    excess: Array
    low: Array
    high: Array
    leap: Array
    trials: Any


def _clip(box: Box, moved: Array, stride: Array, shift: Array) -> Projected:
    moved = moved - stride * shift[:, None]
    if box.corner is not None:
        moved = moved - xp.clip(moved, -stride * box.corner, stride * box.corner)
    dual = xp.clip(moved, box.lower, box.upper)
    free = dual == moved if box.corner is None else (dual == moved) & (dual != 0)
    return Projected(dual, stride * free, shift)


def _balance(box: Box, moved: Array, stride: Array, shift: Array, allowed: Array) -> Projected:
    """Find b by Newton's method, which bisects wherever it would leave its bracket."""

    def is_open(search: _Search) -> Array:
        return abs(search.excess) > allowed

    def improve(search: _Search) -> _Search:
        found, excess, low, high, leap, trials = search
        low, high = xp.where(excess > 0, found.shift, low), xp.where(excess < 0, found.shift, high)
        # With no free row Σβ is flat in b, and ever longer leaps look for the next one.
        newton = found.shift + xp.clip(excess / ops.row_sum(found.mobility), -leap, leap)
        shift = xp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        shift = xp.where(is_open(search) & xp.isfinite(shift), shift, found.shift)
        found = _clip(box, moved, stride, shift)
        return _Search(found, ops.row_sum(found.dual), low, high, 4 * leap, trials + 1)

    found, far = _clip(box, moved, stride, shift), xp.full_like(shift, xp.inf)
    start = _Search(found, ops.row_sum(found.dual), -far, far, xp.full_like(shift, 0.25), 0)
    if ops.wide:
        return ops.fori_loop(0, FIXED_TRIALS, lambda _, search: improve(search), start).found
    return ops.while_loop(
        lambda search: is_open(search).any() & (search.trials < MOST_TRIALS), improve, start
    ).found


def project(
    box: Box,
    dual: Array,
    slope: Array,
    stride: Array,
    allowed: Array,
    spectrum: Spectrum | None,
    lag: Any,
) -> tuple[Projected, Any]:
    """Ascend from `dual`, until Σβ is within `allowed` (lanes,) of zero.

    `lag` (lanes, rank) is the first guess at the eigenvalues' multipliers. Also returns the last.
    """
    moved, shift = dual + stride * slope, xp.zeros_like(allowed)
    if spectrum is None:
        return _balance(box, moved, stride, shift, allowed), None

    def correct(turn: Any, state: tuple[Projected, Array]) -> tuple[Projected, Array]:
        found, lag = state

        def corrected() -> Array:
            # The free rows' part of the eigenvectors is nearly orthogonal, unless they are few.
            free = ops.row_sum(xp.sign(found.mobility))[:, None]
            response = ops.einsum("ln,rn->lr", found.mobility, spectrum.squares)
            damping = 1 + spectrum.values * response * (1 + lag.shape[1] / (free + 1))
            return lag + (spectrum.project(found.dual - dual) - lag) / damping

        lag = xp.where(turn > 0, ops.unless_idle(turn > 0, corrected, lag), lag)
        pushed = moved - stride * spectrum.expand(lag)
        return _balance(box, pushed, stride, found.shift, allowed), lag

    return ops.fori_loop(0, CORRECTIONS + 1, correct, (Projected(dual, stride, shift), lag))
