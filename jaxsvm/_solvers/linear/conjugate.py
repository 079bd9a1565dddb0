"""Newton's direction by conjugate gradients, where the Hessian is too large to factor.

This is the truncated Newton method of Dembo and Steihaug (1983).
"""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem, with_bias
from jaxsvm._solvers.linear.curvature import EMPTY_MARGIN_ROWS

# The share of the gradient that a direction may leave, and the most products spent on one.
RESIDUAL_LEFT, MOST_ITERATIONS = 0.2, 500
# The Hessian's full diagonal would spoil the cluster of eigenvalues that the penalty gives it, and
# none of it would leave raw features unscaled.
DIAGONAL_SHARE = 0.01
# A longer step size takes more iterations, so these count against its growth, until the gap stalls.
ITERATIONS_PER_EFFORT = 10


class _State(NamedTuple):
    direction: Array
    residual: Array
    search: Array
    size: Array
    iterations: Array


def conjugate_direction(
    problem: LinearProblem, free: Array, scale: Array, gradient: Array, trust: Array
) -> tuple[Array, Array]:
    """Roughly solve (penalty + scale·Σ weight·xxᵀ) direction = -gradient, over the `free` rows.

    The less `trust` a lane has, the more accurate its direction. At zero it is skipped. Also
    returns the effort, in units of a factorisation.
    """
    stiffness = xp.where(free, scale[:, None] * problem.stiffness, 0)
    multiply, diagonal = margin_hessian(problem, stiffness, scale)
    return conjugate_gradients(multiply, lambda v: v / diagonal, gradient, trust)


def margin_hessian(
    problem: LinearProblem, stiffness: Array, scale: Array
) -> tuple[Callable[[Array], Array], Array]:
    """The product with penalty + Σ stiffness·xxᵀ, and a diagonal that preconditions it."""
    features = problem.features
    total, bend = ops.row_sum(stiffness), features.gram_operator(stiffness)
    penalty = with_bias(problem.penalty.factors, xp.where(total > 0, 0, scale * EMPTY_MARGIN_ROWS))
    diagonal = penalty + DIAGONAL_SHARE * total[:, None] * features.mean_square
    return lambda v: penalty * v + bend(v), diagonal


def conjugate_gradients(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    gradient: Array,
    trust: Array,
) -> tuple[Array, Array]:
    """`conjugate_direction` for any positive definite matrix, given a rough inverse of it."""

    def is_running(state: _State) -> Array:
        return (trust > 0) & (state.size > trust * RESIDUAL_LEFT**2 * start.size)

    def iterate(state: _State) -> _State:
        direction, residual, search, size, iterations = state
        bent = multiply(search)
        length = xp.where(is_running(state), size / ops.inner(search, bent), 0)[:, None]
        residual = residual - length * bent
        steepest = precondition(residual)
        new_size = ops.inner(residual, steepest)
        turned = steepest + xp.where(size > 0, new_size / size, 0)[:, None] * search
        return _State(
            direction + length * search, residual, turned, new_size, iterations + is_running(state)
        )

    search = precondition(-gradient)
    start = _State(
        xp.zeros_like(search),
        -gradient,
        search,
        -ops.inner(gradient, search),
        xp.zeros_like(trust, xp.int32),
    )
    end = ops.while_loop(
        lambda state: is_running(state).any() & (state.iterations.max() < MOST_ITERATIONS),
        iterate,
        start,
    )
    return end.direction, (trust > 0) + xp.where(
        trust < 1, 0, end.iterations // ITERATIONS_PER_EFFORT
    )
