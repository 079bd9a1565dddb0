"""A dense data matrix, with the intercept as an implicit last column of ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import einsum, row_sum
from jaxsvm.bitsets import RowSet
from jaxsvm.operators.compensated import compensated_pull

# Rows gathered for one update of a Gram matrix. Fewer leave the product short of its peak
# speed, and more are wasted on the late Newton steps, in which few rows change.
GRAM_BLOCK_ROWS = 256


class DenseFeatures(NamedTuple):
    """The matrix [X, 1].

    Attributes:
        X: (n, d), roughly centred.
        mean_square: (d + 1,), an estimate for each column. It sets scales, never results.
    """

    X: Array
    mean_square: Array

    def scores(self, params: Array) -> Array:
        """Xw + b as (lanes, n), for `params` (lanes, d + 1) that hold w and then b."""
        return einsum("ld,nd->ln", params[:, :-1], self.X) + params[:, -1:]

    def pull(self, dual: Array) -> Array:
        """Xᵀβ and then Σβ, as (lanes, d + 1), for `dual` (lanes, n)."""
        return jnp.column_stack([einsum("ln,nd->ld", dual, self.X), row_sum(dual)])

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` in twice the precision, and each column's reach. See `compensated_pull`."""
        return compensated_pull(self.X, dual, needed)

    def add_gram(self, gram: Array, row_weight: Array) -> Array:
        """Add Σ weight·xxᵀ to one lane's `gram`, reading only the rows of non-zero weight."""
        chosen = RowSet.from_mask(row_weight != 0)
        size = min(GRAM_BLOCK_ROWS, self.X.shape[0])

        def add_block(block: Array, gram: Array) -> Array:
            ranks = block * size + jnp.arange(size, dtype=jnp.int32)
            rows = chosen.rows(ranks)
            weight = jnp.where(ranks < chosen.size, row_weight[rows], 0)
            x = jnp.pad(self.X[rows], ((0, 0), (0, 1)), constant_values=1)
            return gram + einsum("ni,nj->ij", x * weight[:, None], x)

        return lax.fori_loop(0, -(-chosen.size // size), add_block, gram)
