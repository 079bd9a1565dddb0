"""Newton's method for a linear problem with a ν, whose tube is one more unknown beside (w, b)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.mass import surplus_of
from jaxsvm._problem.nu import NuLinearProblem
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.conjugate import conjugate_gradients, margin_hessian
from jaxsvm._solvers.linear.curvature import EMPTY_MARGIN_ROWS, unwhiten, whiten
from jaxsvm._solvers.linear.line_search import search_in_rounds, search_in_turn
from jaxsvm._solvers.linear.newton import Newton

# The first step size, over C / the widest margin that is possible.
FIRST_SHARPNESS = 10.0
# At a new ν, the step size is at most this over C / the margin.
WARM_SHARPNESS = 2.0


def _margin_rows(problem: NuLinearProblem, dual: Array) -> Array:
    """The free rows' stiffness, with the sign of β."""
    return problem.is_free(dual) * problem.stiffness * xp.sign(dual)


def _direction(
    problem: NuLinearProblem, iterate: Iterate, dual: Array, gradient: Array, trust: Array
) -> tuple[Iterate, Array]:
    """Newton's direction, for a `gradient` that ends with the tube's. It has no `trust` at rest."""
    features, scale = problem.features, smoothing.curvature_scale(problem, iterate)
    signed = scale[:, None] * _margin_rows(problem, dual)
    border, corner = features.pull(signed), ops.row_sum(abs(signed))
    sides = xp.stack([(sign * signed > 0).any(axis=-1) for sign in problem.constraint.signs])
    lent = xp.where(sides.all(axis=0), 0, scale * EMPTY_MARGIN_ROWS)
    # A tube of no width that would narrow further stays as it is.
    loose = (problem.widened(-gradient[:, -1]) != problem.tube) | (problem.tube != 0)

    if iterate.memory.margin is None:
        bend, diagonal = margin_hessian(problem, abs(signed), scale)
        diagonal = xp.column_stack([diagonal, diagonal[:, -1] + lent])
        mask = ops.set(xp.ones_like(gradient), (..., -1), loose)

        def multiply(v: Array) -> Array:
            by_tube = ops.inner(border, v[:, :-1]) + (corner + lent) * v[:, -1]
            return mask * xp.column_stack([bend(v[:, :-1]) + border * v[:, -1:], by_tube])

        found, effort = conjugate_gradients(
            multiply, lambda v: v / diagonal, mask * gradient, trust
        )
        memory = iterate.memory._replace(effort=iterate.memory.effort + effort)
        change = xp.where((problem.tube == 0) & problem.loss.regression & (found[:, -1] < 0), 0, 1)
        return iterate._replace(memory=memory), ops.set(found, (..., -1), found[:, -1] * change)

    iterate, factor = smoothing.factor_hessian(problem, iterate, dual, trust > 0)
    plain, by_tube = (-unwhiten(factor, whiten(factor, v)) for v in (gradient[:, :-1], border))
    # The curvature as the model follows the tube. As a Schur complement its terms would cancel.
    misfit = xp.sign(dual) + features.scores(by_tube)
    bend = ops.row_sum(abs(signed) * misfit**2) + problem.penalty.squared_norm(by_tube) + lent
    change = -(gradient[:, -1] + ops.inner(by_tube, gradient[:, :-1])) / bend
    change = xp.where(problem.widened(change) == problem.tube + change, change, -problem.tube)
    return iterate, xp.column_stack([plain + change[:, None] * by_tube, change])


def _descend(
    problem: NuLinearProblem,
    iterate: Iterate,
    dual: Array,
    gradient: Array,
    direction: Array,
    active: Array,
) -> smoothing.Descent:
    """`smoothing.descend` along a line on which the tube changes too."""
    decrement = -ops.inner(gradient, direction)
    moving = active & (decrement > 0) & xp.isfinite(decrement)
    direction = xp.where(moving[:, None], direction, 0)
    step, widening = direction[:, :-1], direction[:, -1]
    change, bend = problem.features.scores(step), problem.penalty.squared_norm(step)

    def moved(length: Array) -> Iterate:
        return iterate._replace(
            params=iterate.params + length[:, None] * step,
            residual=iterate.residual - length[:, None] * change,
            tube=problem.tube + length * widening,
        )

    def gain_at(length: Array) -> Array:
        trial = moved(length)
        after = smoothing.slope(problem.at(trial.tube), trial)
        gain = ops.row_sum((dual - after) * change + (abs(dual) - abs(after)) * widening[:, None])
        return (gain + length * bend) / decrement

    search = search_in_rounds if ops.wide else search_in_turn
    length = search(gain_at, xp.ones_like(decrement), moving)
    length = xp.where(xp.isfinite(length), length, 0)
    tube = problem.widened(length * widening)
    length = xp.where(tube > problem.tube + length * widening, -problem.tube / widening, length)
    return smoothing.Descent(moved(length)._replace(tube=tube), length, abs(decrement))


@dataclass(frozen=True)
class NuNewton(Newton):
    """The Hessian gains a row and a column for the tube, which are eliminated from its systems."""

    # The objective is flatter in the tube than in w, so the same gap leaves the scores looser.
    aim_share: ClassVar[float] = 0.1

    def start(self, problem: Any) -> tuple[Iterate, Anchor]:
        """A margin starts at zero, with the mass spread evenly over each class."""
        iterate, anchor = super().start(problem)
        if problem.loss.regression:
            return iterate, anchor
        dual = problem.constraint.restore(problem, iterate.multiplier, None)
        # This β is feasible, so its w is no shorter than the optimum's.
        norm = problem.penalty.dual_squared_norm(problem.features.pull(dual))
        widest = xp.sqrt((norm + problem.C**2 * problem.row_size) * problem.row_size)
        step_size = FIRST_SHARPNESS * problem.C / xp.where(widest > 0, widest, 1)
        tube = xp.zeros_like(step_size)
        return iterate._replace(multiplier=dual, step_size=step_size, tube=tube), anchor

    def resume(
        self, problem: Any, iterate: Iterate, anchor: Anchor, growth: Array
    ) -> tuple[Iterate, Anchor]:
        """A new ν moves many rows across the margin, which a long step size would slow."""
        if problem.loss.regression:
            return super().resume(problem, iterate, anchor, growth)
        step_size = xp.minimum(
            iterate.step_size, WARM_SHARPNESS * problem.at(iterate.tube).hardness
        )
        return iterate._replace(multiplier=anchor.dual, step_size=step_size), anchor

    def descend(
        self,
        problem: Any,
        iterate: Iterate,
        dual: Array,
        gradient: Array,
        active: Array,
        trust: Any,
    ) -> smoothing.Descent:
        """A Newton step and its line search."""
        gradient = xp.column_stack([gradient, -surplus_of(abs(dual), problem.mass)])
        trust = (active * trust).astype(dual.dtype)
        iterate, direction = _direction(problem, iterate, dual, gradient, trust)
        return _descend(problem, iterate, dual, gradient, direction, active)

    def update_multiplier(self, problem: Any, *terms: Any) -> tuple[Iterate, Array]:
        """The step size is limited as it would be in the plain problem with this solution."""
        return smoothing.update_multiplier(replace(problem, C=problem.hardness), *terms)

    def gradient_gap(self, problem: Any, iterate: Iterate, dual: Array, gradient: Array) -> Array:
        """The free rows have to take up the surplus of mass too."""
        signed, surplus = _margin_rows(problem, dual), problem.surplus(dual)
        shift = surplus / xp.maximum(ops.row_sum(abs(signed)), problem.eps)
        gradient = gradient + shift[:, None] * problem.features.pull(signed)
        imbalance = surplus * shift / smoothing.curvature_scale(problem, iterate)
        return Newton.gradient_gap(problem, iterate, dual, gradient) + imbalance
