"""The gap that a fit works towards: `tol`, or less where `tol` would leave predictions loose."""

from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import xp

# Where the best constant model is nearly optimal, most of the objective says nothing about w. So
# the aim also falls with the square of the share saved over that model, below this one.
FULL_SAVING = 0.5
# About the least that float32 certifies on ordinary data.
FINEST_AIM = 5e-6


class Aim(NamedTuple):
    """What sets each lane's aim. Both rules were fitted to keep held-out scores within 0.002.

    Attributes:
        tol: The gap that counts as converged.
        size: The rows, as a share of the problem's `full_size_rows`. On few rows one changed
            prediction moves a score visibly, and steps are cheap, so the aim falls with its square.
        constant_objective: About that of the best constant model.
    """

    tol: Array
    size: Array
    constant_objective: Array

    def at(self, objective: Array) -> Array:
        """The aim, given the best estimate of the optimum."""
        saving = xp.maximum(1 - objective / self.constant_objective, 0) / FULL_SAVING
        return xp.minimum(
            self.tol, xp.maximum(self.tol * xp.fmin(self.size, saving) ** 2, FINEST_AIM)
        )
