"""The derivative of a kernel model's scores in C, gamma and epsilon, with nothing to compile.

These three change the optimality conditions in ways that can be written down, so NumPy can take
the steps of `implicit` without automatic differentiation.
"""

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._problem.status import has_model
from jaxsvm._solvers.derivative.implicit import row_states
from jaxsvm._solvers.derivative.kernel import solve_jacobian
from jaxsvm._solvers.driver import Solution

# The middle of b's interval is piecewise linear, so a short step gives its slope.
BIAS_STEP = 1e-3


def score_slopes(problem: KernelProblem, solution: Solution) -> dict[str, Array]:
    """The slope of f (lanes, n) in each parameter's logarithm, for a stationary kernel."""
    K, dual, residual = problem.features, solution.dual, problem.y - solution.model.scores
    _, free, side, level = row_states(problem, dual, residual, has_model(solution.info))

    intercept = problem.constraint.intercept

    def slope(scores: Array, margin: Array | float, total: Array) -> Array:
        """From the changes in f, in the free rows' margin and in Σβ, if those rows stood still."""
        right = xp.hstack([total[:, None], xp.where(free, scores - margin, 0)])
        move = solve_jacobian(problem.eps, K, free, problem.ridge, right, intercept=intercept)
        scores = scores + K.product(move[:, 1:]) + move[:, :1]
        before, after = (
            problem.constraint.bias_interval(problem, residual - step * (scores - margin), dual)[0]
            for step in (0, BIAS_STEP)
        )
        return scores + xp.where(free.any(axis=-1), 0, (after - before) / BIAS_STEP)[:, None]

    bound, zero = problem.row_price * level, xp.zeros_like(problem.C)
    slopes = {
        "C": slope(K.product(bound), problem.ridge * dual, ops.row_sum(bound)),
        "gamma": slope(K.gamma_slope(dual), 0, zero),
    }
    if problem.loss.regression:
        slopes["epsilon"] = slope(xp.zeros_like(dual), -side * problem.loss.tube, zero)
    return slopes
