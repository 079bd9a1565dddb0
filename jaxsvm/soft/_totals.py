"""Sums over many ranges of a vector, each as accurate as if it were summed alone."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm._backend.xla import PREFIX_BLOCK, in_blocks


class RunningTotal(NamedTuple):
    """The total of vectors (k, n) before each of their n + 1 positions, in two parts.

    Attributes:
        coarse: (k, blocks), the rounded total before each block.
        fine: (k, blocks · PREFIX_BLOCK), the rest: that rounding's error, and the block so far.
    """

    coarse: Array
    fine: Array

    @classmethod
    def of(cls, values: Array) -> "RunningTotal":
        """Sum the blocks twice: their totals, and what each step of that sum missed of them."""
        blocks = in_blocks(jnp.pad(values, ((0, 0), (0, 1))), PREFIX_BLOCK)
        earlier = jnp.triu(jnp.ones((PREFIX_BLOCK, PREFIX_BLOCK), values.dtype), 1)
        within = ops.einsum("kbi,ij->kbj", blocks, earlier)
        totals = (within[..., -1] + blocks[..., -1])[:, :-1]
        coarse = ops.after_zero(totals.cumsum(axis=-1))
        fine = within + ops.after_zero((totals - jnp.diff(coarse)).cumsum(axis=-1))[..., None]
        return cls(coarse, fine.reshape(len(values), -1))

    def between(self, start: Array | int, stop: Array | int) -> Array:
        """The sums (k, ...) over the ranges [start, stop)."""

        def rise(totals: Array, step: int) -> Array:
            last, first = (
                totals.at[:, end // step].get(mode="promise_in_bounds") for end in (stop, start)
            )
            return last - first

        return rise(self.coarse, PREFIX_BLOCK) + rise(self.fine, 1)
