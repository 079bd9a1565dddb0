"""The gap that a fit works towards: `tol`, or less where `tol` would leave predictions loose."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm._problem.problem import LinearProblem, Problem

# On few rows one changed prediction moves a score visibly, and steps are cheap. So below this many
# the aim falls with the square of the rows.
FULL_SIZE_ROWS = 16_000
# A kernel's last steps are cheap, and its predictions have to agree with LIBSVM's on 99.7% of rows.
KERNEL_FULL_SIZE_ROWS = 40_000
# Where the best constant model is nearly optimal, most of the objective says nothing about w. So
# the aim also falls with the square of the share saved over that model, below this one.
FULL_SAVING = 0.5
# About the least that float32 certifies on ordinary data.
FINEST_AIM = 5e-6


class Aim(NamedTuple):
    """What sets each lane's aim. Both rules were fitted to keep held-out scores within 0.002."""

    tol: Array
    size: Array
    constant_objective: Array

    @classmethod
    def of(cls, problem: Problem, tol: Array) -> "Aim":
        """The aim of each lane of a problem."""
        rows = ops.row_sum((problem.weight > 0).astype(tol.dtype))
        # The better of the mean and, for classes, the commoner one. A regression's y is centred.
        mean = (ops.row_sum(problem.weight * problem.y) / rows)[:, None]
        commoner = jnp.sign(mean) * (problem.epsilon is None)
        losses = (problem.row_loss(problem.shortfall(problem.y - b)) for b in (mean, commoner))
        loss = jnp.minimum(*map(ops.row_sum, losses))
        full = FULL_SIZE_ROWS if isinstance(problem, LinearProblem) else KERNEL_FULL_SIZE_ROWS
        return cls(tol, jnp.minimum(rows / full, 1), problem.C * loss)

    def at(self, objective: Array) -> Array:
        """The aim, given the best estimate of the optimum."""
        saving = jnp.maximum(1 - objective / self.constant_objective, 0) / FULL_SAVING
        return jnp.minimum(
            self.tol, jnp.maximum(self.tol * jnp.fmin(self.size, saving) ** 2, FINEST_AIM)
        )
