"""Newton's method on the smoothed primal of `JointProblem`.

A row adds to the Hessian only where several of its classes tie, and then couples their (w, b).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.joint import JointProblem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.conjugate import conjugate_gradients
from jaxsvm._solvers.linear.curvature import EMPTY_MARGIN_ROWS, factor_curvature, unwhiten, whiten
from jaxsvm._solvers.linear.newton import Newton

# The first step size is at most this, over a typical row's squared length.
FIRST_STEP_SIZE = 1.0
# As in `conjugate_direction`, but tuned on digits and on sentence embeddings. A step costs more
# here, so iterations count less against the growth of the step size.
DIAGONAL_SHARE, EFFORT_DISCOUNT = 1e-3, 5

# From a gradient and each lane's trust to Newton's direction and the effort that it took.
Inverse = Callable[[Array, Array], tuple[Array, Array]]


def _tie_gram(problem: JointProblem, free: Array) -> Array:
    """The loss's Hessian, as a Laplacian of the Gram matrices of the rows where two classes tie."""
    features, lanes = problem.features, len(free)
    mask, classes = features.split(free).astype(problem.C.dtype), features.classes
    weighted = mask * features.split(problem.stiffness) / xp.maximum(mask.sum(axis=1), 1)[:, None]
    side = problem.penalty.factors.shape[1] // classes
    each = features.for_each_class(lanes)
    empty = xp.zeros((lanes * classes, side, side), mask.dtype)

    def with_later_classes(first: Array) -> Array:
        later = (xp.arange(classes) > first)[:, None]
        weight = xp.where(later, mask * weighted[:, first, None], 0)
        return each.add_gram(empty, weight.reshape(len(empty), -1))

    pairs = ops.map(with_later_classes, xp.arange(classes - 1))
    pairs = xp.concatenate([pairs, empty[None]]).reshape(classes, lanes, classes, side, side)
    pairs = (pairs + pairs.swapaxes(0, 2)).transpose(1, 0, 3, 2, 4)
    same = xp.eye(classes, dtype=bool)[:, None, :, None]
    gram = xp.where(same, pairs.sum(axis=3, keepdims=True), -pairs)
    return gram.reshape(lanes, classes * side, -1)


def _solve_where_reached(
    reached: Array,
    bend: Callable[[Array], Array],
    penalty: Array,
    diagonal: Array,
    centred: Callable[[Array], Array],
    gradient: Array,
    trust: Array,
) -> tuple[Array, Array]:
    """Iterate only on the weights that tied rows have `reached`. The rest have just the penalty."""
    own, scale, slope = (values.take(reached, 1) for values in (penalty, diagonal, gradient))
    step, effort = conjugate_gradients(
        lambda v: own * v + bend(v), lambda v: v / scale, slope, trust
    )
    return centred(ops.set(-gradient / penalty, (..., reached), step)), effort


def hessian_inverse(
    problem: JointProblem,
    free: Array,
    scale: Array,
    active: Array,
    *,
    factored: bool,
    lent_rows: float = EMPTY_MARGIN_ROWS,
) -> Inverse:
    """Solve with penalty + scale·(the loss's Hessian), by a factor or by conjugate gradients."""
    features, factors = problem.features, problem.penalty.factors
    centred = problem.centred_over_classes
    # Ties need not link every class's b to the others, so each is lent a little curvature.
    lent = xp.where(factors > 0, 0, xp.asarray(lent_rows, scale.dtype))
    if factored:
        identity = xp.eye(factors.shape[1], dtype=scale.dtype)
        gram = _tie_gram(problem, free & active[:, None]) + identity * lent[:, None]
        factor = ops.map_lanes(factor_curvature, gram, scale, factors, active)
        return lambda gradient, _: (-centred(unwhiten(factor, whiten(factor, gradient))), active)

    penalty = factors + scale[:, None] * lent
    stiffness = xp.where(free, scale[:, None] * problem.stiffness, 0)
    totals = ops.row_sum(features.split(stiffness))
    diagonal = (totals[..., None] * features.split(features.mean_square)).reshape(factors.shape)
    diagonal = penalty + DIAGONAL_SHARE * diagonal
    if sparse := features.sparse_tie_operator(free, stiffness):
        reached, bend = sparse
        solve = partial(_solve_where_reached, reached, bend, penalty, diagonal, centred)
    else:
        bend = features.tie_operator(free, stiffness)
        terms = lambda step: penalty * step + bend(step), lambda v: centred(centred(v) / diagonal)
        solve = partial(conjugate_gradients, *terms)

    def iterative(gradient: Array, trust: Array) -> tuple[Array, Array]:
        direction, effort = solve(gradient, trust)
        return direction, -(-effort // EFFORT_DISCOUNT)

    return iterative


@dataclass(frozen=True)
class JointNewton(Newton):
    """`factored` says whether the Hessian is small enough to factor."""

    factored: bool = False

    def init_memory(self, problem: Any) -> smoothing.Memory:
        return smoothing.Memory(None, xp.zeros_like(problem.C, xp.int32))

    def start(self, problem: Any) -> tuple[Iterate, Anchor]:
        zeros, rows = xp.zeros_like(problem.penalty.factors), xp.zeros_like(problem.weight)
        row_size = problem.penalty.dual_squared_norm(xp.sqrt(problem.features.typical_square))
        step_size = xp.minimum(problem.C, FIRST_STEP_SIZE / xp.where(row_size > 0, row_size, 1))
        iterate = Iterate(zeros, problem.y + rows, rows, step_size, self.init_memory(problem))
        return iterate, Anchor(rows, zeros)

    def advance(self, problem: Any, iterate: Iterate, request: Request) -> Proposal:
        levelled = iterate._replace(residual=problem.levelled(iterate.residual))
        return super().advance(problem, levelled, request)

    def direction(
        self,
        problem: Any,
        iterate: Iterate,
        dual: Array,
        gradient: Array,
        active: Array,
        trust: Any,
    ) -> tuple[Iterate, Array]:
        """See `newton_direction`."""
        free, memory = problem.is_free(dual), iterate.memory
        inverse = hessian_inverse(problem, free, iterate.step_size, active, factored=self.factored)
        direction, effort = inverse(gradient, (active * trust).astype(dual.dtype))
        return iterate._replace(memory=memory._replace(effort=memory.effort + effort)), direction

    def gradient_gap(self, problem: Any, iterate: Iterate, dual: Array, gradient: Array) -> Array:
        """An estimate of what the gradient adds to the gap."""
        imbalance = xp.where(problem.penalty.factors > 0, 0, gradient)
        free = ops.row_sum(xp.where(problem.is_free(dual), problem.stiffness, 0))
        stiffness = iterate.step_size * xp.maximum(free / problem.features.classes, problem.eps)
        in_bias = ops.inner(imbalance, imbalance) / stiffness
        return problem.penalty.dual_squared_norm(gradient) / 2 + in_bias
