"""The weight of the rows above each row, through a smooth step H of (s_j - s_i) / temperature.

Every ranking metric is a function of such sums. Their transposes are sums of the same kind, so the
backward pass costs what the forward one does, and keeps nothing but vectors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import even_groups, row_sum
from jaxsvm.soft.inputs import in_temperatures
from jaxsvm.soft.windows import Term, Windows

# Pairs held at once: 1 MB of float32, which stays in a core's cache.
PAIRS_PER_BLOCK = 2**18


class AllPairs(NamedTuple):
    """The logistic step. It never reaches 0 or 1, so every pair is visited."""

    @classmethod
    def of(cls, score: Array, temperature: Array) -> "AllPairs":
        """There is nothing to prepare."""
        return cls()

    def sums(self, term: Term, score: Array, weight: Array, temperature: Array) -> Array:
        """Σ_j weight_j · term((s_j - s_i) / temperature) for each i."""

        @jax.checkpoint
        def for_row(own: Array) -> Array:
            z = in_temperatures(score - own, temperature)
            if term in ("above", "below"):
                return row_sum(weight * jax.nn.sigmoid(z if term == "above" else -z))
            tail = jax.nn.sigmoid(-jnp.abs(z))
            return row_sum(weight * tail * (1 - tail) * (z if term == "stretch" else 1))

        blocks, rows = even_groups(score.size, PAIRS_PER_BLOCK // score.size)
        padded = jnp.pad(score, (0, blocks * rows - score.size)).reshape(blocks, rows)
        return lax.map(jax.vmap(for_row), padded).ravel()[: score.size]


Step = AllPairs | Windows
STEPS: dict[str, type[Step]] = {"polynomial": Windows, "logistic": AllPairs}


@jax.custom_vjp
def weight_above(step: Step, score: Array, weight: Array, temperature: Array) -> Array:
    """Σ_j weight_j · H((s_j - s_i) / temperature), for finite scores (n,) from the highest down."""
    return step.sums("above", score, weight, temperature)


def _forward(
    step: Step, score: Array, weight: Array, temperature: Array
) -> tuple[Array, tuple[Step, Array, Array, Array]]:
    return step.sums("above", score, weight, temperature), (step, score, weight, temperature)


def _backward(
    saved: tuple[Step, Array, Array, Array], pull: Array
) -> tuple[None, Array, Array, Array]:
    step, score, weight, temperature = saved

    def sums(term: Term, values: Array) -> Array:
        return step.sums(term, score, values, temperature)

    # The compiler drops whichever of the three is not asked for.
    return (
        None,
        (weight * sums("slope", pull) - pull * sums("slope", weight)) / temperature,
        sums("below", pull),
        -row_sum(pull * sums("stretch", weight)) / temperature,
    )


weight_above.defvjp(_forward, _backward)
