"""A dense data matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._backend.float_pairs import add_pairs
from jaxsvm._backend.shards import WHOLE, Whole
from jaxsvm._data.compensated import compensated_pull

# Rows gathered for one update of a Gram matrix. Fewer leave the product short of its peak
# speed, and more are wasted on the late Newton steps, in which few rows change.
GRAM_BLOCK_ROWS = 256
# Small problems are cut into this many blocks too, if each still has a row for every column.
FEWEST_GRAM_BLOCKS = 8
# On an accelerator each update waits for the host, so they are made fewer.
ACCELERATOR_GRAM_ROWS = 4096
# Xᵀβ is summed in blocks, which is more accurate, and lets threads share out rows, not columns.
PULL_BLOCK_ROWS = 256
# Up to this many columns, reading every row is quicker than listing those that count.
FEW_COLUMNS = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseFeatures:
    """The rows that every lane shares.

    Attributes:
        X: (n, d + 1), roughly centred, with a last column of ones for the intercept.
        mean_square: (d + 1,), an estimate for each column. It sets scales, never results.
        typical_square: The same, but hardly moved by outliers.
        shards: How the rows are spread. X is then this device's, and every vector is whole.
    """

    X: Array
    mean_square: Array
    typical_square: Array
    shards: Whole = field(default=WHOLE, metadata={"static": True})

    @classmethod
    def of(cls, X: Array, sample: Array, shards: Whole = WHOLE) -> "DenseFeatures":
        """Estimate the columns' sizes from the rows listed in `sample`."""
        squares = jnp.square(shards.take(lax.stop_gradient(X), sample))
        logarithms = jnp.log(jnp.where(squares > 0, squares, 1))
        total, nonzero, logarithm = (
            terms.sum(axis=0) for terms in (squares, jnp.sign(squares), logarithms)
        )
        geometric_mean = jnp.exp(logarithm / jnp.maximum(nonzero, 1))
        return cls(X, total / sample.size, geometric_mean * nonzero / sample.size, shards)

    def scores(self, params: Array) -> Array:
        """Xw + b as (lanes, n), for `params` (lanes, d + 1) that hold w and then b."""
        return self.shards.join(ops.einsum("ld,nd->ln", params, self.X))

    def pull(self, dual: Array) -> Array:
        """Xᵀβ and then Σβ, as (lanes, d + 1), for `dual` (lanes, n)."""
        rows, dual = math.gcd(len(self.X), PULL_BLOCK_ROWS), self.shards.own(dual, len(self.X))
        blocks = dual.reshape(dual.shape[0], -1, rows), self.X.reshape(-1, rows, self.X.shape[1])
        return self.shards.sum(ops.einsum("lbn,bnd->bld", *blocks).sum(axis=0))

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` in twice the precision, and each column's reach. See `compensated_pull`."""
        sums, reach = compensated_pull(self.X, self.shards.own(dual, len(self.X)), needed)
        value, error = reduce(add_pairs, zip(*map(self.shards.stack, sums), strict=True))
        return value + error, self.shards.max(reach)

    def gram_operator(self, weight: Array) -> Callable[[Array], Array]:
        """The product with each lane's Σ weight·xxᵀ."""
        return lambda params: self.pull(weight * self.scores(params))

    def add_gram(self, gram: Array, row_weight: Array) -> Array:
        """Add Σ weight·xxᵀ to one lane's `gram`, reading only the rows of non-zero weight."""
        if self.shards.count == 1:
            return self._add_own_gram(gram, self.shards.own(row_weight, len(self.X)))
        own = self._add_own_gram(jnp.zeros_like(gram), self.shards.own(row_weight, len(self.X)))
        return gram + self.shards.sum(own)

    def _add_own_gram(self, gram: Array, row_weight: Array) -> Array:
        n, columns = self.X.shape
        size = min(GRAM_BLOCK_ROWS, max(n // FEWEST_GRAM_BLOCKS, columns))
        size = min(size if not ops.wide else ACCELERATOR_GRAM_ROWS, n)
        if columns <= FEW_COLUMNS or size == n:
            return gram + ops.rough_einsum("in,nj->ij", self.X.T * row_weight, self.X)
        listed, count = ops.list_rows(row_weight != 0)

        def add_block(block: Array, gram: Array) -> Array:
            ranks = block * size + jnp.arange(size, dtype=jnp.int32)
            rows = listed[jnp.minimum(ranks, count - 1)]
            weight = jnp.where(ranks < count, row_weight[rows], 0)
            x = self.X[rows]
            return gram + ops.rough_einsum("ni,nj->ij", x * weight[:, None], x)

        return lax.fori_loop(0, -(-count // size), add_block, gram)
