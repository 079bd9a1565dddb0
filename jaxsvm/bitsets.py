"""Masks packed into words, so that a scan over n rows becomes one over n / 32."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import in_blocks

WORD_BITS = 32


def pack_bits(mask: Array) -> Array:
    """A mask (n,) as words, in which bit j of word i stands for row 32 i + j."""
    shifted = in_blocks(mask, WORD_BITS).astype(jnp.uint32) << jnp.arange(
        WORD_BITS, dtype=jnp.uint32
    )
    return shifted.sum(axis=1, dtype=jnp.uint32)


class RowSet(NamedTuple):
    """Lists the rows of a mask at a cost that follows the rows listed.

    `jnp.nonzero` scans and scatters every row, which on a CPU costs more than a product with X.
    """

    words: Array
    running_count: Array

    @classmethod
    def from_mask(cls, mask: Array) -> "RowSet":
        """Pack a mask (n,)."""
        words = pack_bits(mask)
        return cls(words, jnp.cumsum(lax.population_count(words).astype(jnp.int32)))

    @property
    def size(self) -> Array:
        """The number of rows in the set."""
        return self.running_count[-1]

    def rows(self, ranks: Array) -> Array:
        """The row of each rank, counted from 0. Ranks past the end give the last row."""
        ranks = jnp.minimum(ranks, self.size - 1)
        index = jnp.searchsorted(self.running_count, ranks, side="right")
        word = self.words[index]
        from_top = (self.running_count[index] - ranks).astype(jnp.uint32)
        bit = jnp.zeros_like(word)
        for stride in (16, 8, 4, 2, 1):
            above = lax.population_count(word >> (bit + stride))
            bit += jnp.where(above >= from_top, jnp.uint32(stride), 0)
        return index * WORD_BITS + bit.astype(index.dtype)
