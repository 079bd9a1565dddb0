"""The weight of the rows above each row, through a smooth step H of (s_j - s_i) / temperature.

Every ranking metric is a function of such sums. Their transposes are sums of the same kind, so the
backward pass costs what the forward one does, and keeps nothing but vectors.
"""

from typing import NamedTuple

import jax
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm.soft._inputs import in_temperatures
from jaxsvm.soft._rows import map_rows
from jaxsvm.soft._windows import Sums, Windows

# Pairs held at once: 1 MB of float32, which stays in a core's cache.
PAIRS_PER_BLOCK = 2**18


class AllPairs(NamedTuple):
    """The logistic step. It never reaches 0 or 1, so every pair is visited."""

    @classmethod
    def of(cls, score: Array, temperature: Array) -> "AllPairs":
        """There is nothing to prepare."""
        return cls()

    def sums(self, score: Array, weight: Array, temperature: Array) -> Sums:
        """Sum over a block of rows at a time."""

        @jax.checkpoint
        def for_row(own: Array) -> Sums:
            z = in_temperatures(score - own, temperature)
            above = jax.nn.sigmoid(z)
            slope = above * (1 - above)
            return Sums(
                *(ops.row_sum(weight * term) for term in (above, 1 - above, slope, z * slope))
            )

        return map_rows(for_row, PAIRS_PER_BLOCK // score.size, score)


Step = AllPairs | Windows
STEPS: dict[str, type[Step]] = {"polynomial": Windows, "logistic": AllPairs}
_Saved = tuple[Step, Array, Array, Array, Sums]


@jax.custom_vjp
def weight_above(step: Step, score: Array, weight: Array, temperature: Array) -> Array:
    """Σ_j weight_j · H((s_j - s_i) / temperature), for finite scores (n,) from the highest down."""
    return step.sums(score, weight, temperature).above


def _forward(step: Step, score: Array, weight: Array, temperature: Array) -> tuple[Array, _Saved]:
    # The compiler drops whichever sums the derivatives that are asked for do not need.
    sums = step.sums(score, weight, temperature)
    return sums.above, (step, score, weight, temperature, sums)


def _backward(saved: _Saved, pull: Array) -> tuple[None, Array, Array, Array]:
    step, score, weight, temperature, of_weight = saved
    of_pull = step.sums(score, pull, temperature)
    return (
        None,
        (weight * of_pull.slope - pull * of_weight.slope) / temperature,
        of_pull.below,
        -ops.row_sum(pull * of_weight.stretch) / temperature,
    )


weight_above.defvjp(_forward, _backward)
