"""Whole passes, each of which bounds the optimum and takes a Newton step. Sums are in float64."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._fit.out_of_core.passes import RETREATS, Pass, Terms, Totals, batch_totals

# The corner's first width, and the factor by which it narrows while it is most of the gap.
FIRST_WIDTH, NARROWING = 0.4, 0.3
# A squared loss has no corner to round.
SQUARED_WIDTH = 1e-6
# Each batch's Hessian is in the working precision, so the diagonal grows by this many roundings.
JITTER_ROUNDINGS = 4
# The share by which rounding alone can raise the smoothed objective.
MERIT_NOISE = 1e-6


class Proof(NamedTuple):
    """Each lane's best (w, b), its objective and gap, and the passes that it took."""

    params: Any
    objective: Any
    gap: Any
    steps: Any


def _dual_value(totals: Totals, penalty: np.ndarray) -> np.ndarray:
    """The dual objective, once the heavier sign of β is scaled down until Σβ = 0."""
    sums = np.abs(totals.pull[..., -1])
    share = sums.min(axis=0) / np.maximum(sums, 1e-300)
    pull = (share[..., None] * totals.pull).sum(axis=0)[:, :-1]
    mass = (share * totals.mass - share**2 * totals.ridge).sum(axis=0)
    return mass - (pull**2 / penalty[:-1]).sum(axis=-1) / 2


def _newton_step(totals: Totals, terms: Terms, params: Any, width: Any) -> tuple[Any, Any, Any]:
    """The step, and what the gradient and the rounded corner each add to the gap."""
    pull, eps = totals.pull.sum(axis=0), np.finfo(params.dtype).eps
    gradient = terms.penalty * params - pull
    hessian = totals.hessian * (1 + JITTER_ROUNDINGS * eps * np.eye(terms.penalty.size))
    # With no row in the corner, b borrows the curvature of one.
    hessian[:, -1, -1] += (hessian[:, -1, -1] == 0) * terms.C / width
    step = np.linalg.solve(hessian + np.diag(terms.penalty), -gradient[..., None])[..., 0]
    linear = (totals.mass - totals.ridge).sum(axis=0) - (pull * params).sum(axis=-1)
    return step, -(gradient * step).sum(axis=-1), terms.C * totals.loss - linear


def prove(one_pass: Pass, terms: Terms, params: Any, power: int, tol: float, passes: int) -> Proof:
    """Improve `params` (lanes, d + 1) until every gap is within `tol`, or the passes run out."""
    lanes, dtype, penalty = len(params), params.dtype, terms.penalty.astype(np.float64)
    previous, best = params, params
    width = np.full(lanes, FIRST_WIDTH if power == 1 else SQUARED_WIDTH, dtype)
    above, below, steps = np.full(lanes, np.inf), np.zeros(lanes), np.zeros(lanes, np.int32)
    running = np.ones(lanes, bool)
    for _ in range(passes):
        totals = Totals(*[0.0] * len(Totals._fields))
        for batch, _ in one_pass():
            added = batch_totals(batch, terms, params, previous, width, power)
            totals = jax.tree.map(lambda a, b: a + np.asarray(b, np.float64), totals, added)
        line = params[:, None] - np.array(RETREATS)[:, None] * (params - previous)[:, None]
        half_norms = (penalty * line**2).sum(axis=-1) / 2
        primal = half_norms[:, 0] + terms.C * totals.loss
        best = np.where((primal < above)[:, None], params, best)
        above, below = np.fmin(primal, above), np.fmax(_dual_value(totals, penalty), below)
        steps, running = steps + running, above - below > tol * above
        if not running.any():
            break

        step, decrement, corner = _newton_step(totals, terms, params, width)
        # A step that overshot is shortened, and the next pass measures there.
        merit = half_norms + totals.smoothed
        overshot = merit[:, 0] > merit[:, -1] * (1 + MERIT_NOISE)
        shortened = line[np.arange(lanes), 1 + merit[:, 1:-1].argmin(axis=-1)]
        narrow = running & ~overshot & (decrement < corner) & (corner > tol * above / 2)
        width = np.where(narrow & (power == 1), width * NARROWING, width).astype(dtype)
        previous = np.where(overshot[:, None], previous, params)
        advanced = params + running[:, None] * step
        params = np.where(overshot[:, None], shortened, advanced).astype(dtype)
    return Proof(best, above, np.abs(above - below) / np.maximum(above, 1e-300), steps)
