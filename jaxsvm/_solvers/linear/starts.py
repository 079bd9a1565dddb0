"""Where the solvers of linear problems start."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.linear import LinearProblem, with_bias
from jaxsvm._solvers.interface import Iterate


@dataclass(frozen=True)
class LinearSolver:
    """What the solvers of linear problems have in common. Their `params` are w and then b."""

    @property
    def patience(self) -> int:
        """Their blocks are short, and their progress uneven."""
        return 20

    def init_memory(self, problem: LinearProblem) -> Any:
        """The memory for a cold start."""
        raise NotImplementedError

    def start(self, problem: LinearProblem) -> tuple[Iterate, Anchor]:
        """The state at w = 0."""
        zeros, rows = xp.zeros_like(problem.penalty.factors), xp.zeros_like(problem.weight)
        # The penalty should match a typical feature's curvature at first, whatever C: from a longer
        # step, separable data would be fitted with no regard for the margin.
        curvature = problem.features.mean_square[:, :-1] / problem.penalty.factors[:, :-1]
        varying = curvature > 0
        typical = ops.row_sum(xp.where(varying, xp.log(curvature), 0)) / ops.row_sum(
            xp.sign(curvature)
        )
        step_size = xp.minimum(problem.C / 2, xp.exp(-xp.nan_to_num(typical)))
        bias = problem.first_score
        params, residual = with_bias(zeros, bias), problem.y - bias[:, None]
        iterate = Iterate(
            params, residual, rows, step_size, self.init_memory(problem), problem.tube
        )
        return iterate, Anchor(rows, zeros)

    def resume(
        self, problem: LinearProblem, iterate: Iterate, anchor: Anchor, growth: Array
    ) -> tuple[Iterate, Anchor]:
        """Keep the model, and scale the multiplier."""
        step_size = iterate.step_size * growth
        resumed = iterate._replace(
            multiplier=anchor.dual * growth[:, None],
            step_size=xp.maximum(step_size / 2, xp.minimum(step_size, problem.C / 2)),
        )
        return resumed, anchor
