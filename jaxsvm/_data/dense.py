"""A dense data matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.compensated import add_pairs, wide_compensated_product
from jaxsvm._backend.shards import WHOLE, Whole
from jaxsvm._backend.xla import padded_rows

# Small problems update a Gram matrix in this many blocks, if each still has a row for every column.
FEWEST_GRAM_BLOCKS = 8
# An accelerator's blocks grow with a long X, to about this many numbers for each of its rows.
BLOCK_CELLS_PER_ROW = 4
# Xᵀβ is summed in blocks, which is more accurate, and lets threads share out rows, not columns.
PULL_BLOCK_ROWS = 256
# Up to this many columns, reading every row is quicker than listing those that count.
FEW_COLUMNS = 8
# The sample of a very wide X is thinned to about this many numbers, but at most by this factor.
SAMPLED_CELLS, MOST_THINNING = 2**21, 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseFeatures:
    """The rows that every lane shares.

    Attributes:
        X: (n, d + 1), roughly centred, with a last column of ones for the intercept.
        mean_square: (1, d + 1), an estimate for each column. It sets scales, never results.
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
        thinning = min(1 + sample.size * X.shape[1] // SAMPLED_CELLS, MOST_THINNING)
        # For a few wide rows, a whole sample would cost more than the fit.
        wide = ops.compiled and shards is WHOLE and X.shape[1] > 2 * len(X)
        sample = sample[:: MOST_THINNING if wide else thinning]
        squares = xp.square(shards.take(ops.constant(X), sample))
        logarithms = xp.log(xp.where(squares > 0, squares, 1))
        total, nonzero, logarithm = (
            terms.sum(axis=0)[None] for terms in (squares, xp.sign(squares), logarithms)
        )
        geometric_mean = xp.exp(logarithm / xp.maximum(nonzero, 1))
        return cls(X, total / sample.size, geometric_mean * nonzero / sample.size, shards)

    @property
    def has_gram(self) -> bool:
        """Whether Newton's systems are factored, and not left to conjugate gradients."""
        return self.X.shape[1] - 1 <= padded_rows(len(self.X)) or self.shards is not WHOLE

    @property
    def gram_block(self) -> int | None:
        """The rows in one update of a Gram matrix, or None if one product takes all of them."""
        (n, columns), size = self.X.shape, ops.gram_rows
        if not ops.compiled:
            return size
        if ops.wide:
            size = size * max(round(BLOCK_CELLS_PER_ROW * n / columns / size), 1)
        else:
            size = min(size, max(n // FEWEST_GRAM_BLOCKS, columns))
        return None if columns <= FEW_COLUMNS or size >= n else size

    def lanes(self, index: Array) -> "DenseFeatures":
        """The features of the listed lanes, which are the same."""
        return self

    def scores(self, params: Array) -> Array:
        """Xw + b as (lanes, n), for `params` (lanes, d + 1) that hold w and then b."""
        return self.shards.join(ops.einsum("ld,nd->ln", params, self.X))

    def pull(self, dual: Array) -> Array:
        """Xᵀβ and then Σβ, as (lanes, d + 1), for `dual` (lanes, n)."""
        rows, dual = math.gcd(len(self.X), PULL_BLOCK_ROWS), self.shards.own(dual, len(self.X))
        if not ops.compiled:
            return ops.einsum("ln,nd->ld", dual, self.X)
        blocks = dual.reshape(dual.shape[0], -1, rows), self.X.reshape(-1, rows, self.X.shape[1])
        return self.shards.sum(ops.einsum("lbn,bnd->bld", *blocks).sum(axis=0))

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` in twice the precision, and each column's reach. See `exact_product`."""
        dual = self.shards.own(dual, len(self.X))
        skipped = (xp.zeros((len(dual), self.X.shape[1]), dual.dtype),) * 3
        exact = wide_compensated_product if ops.wide else partial(ops.exact_product, needed=needed)
        *sums, reach = ops.cond(needed.any(), lambda: exact(dual, self.X), lambda: skipped)
        value, error = reduce(add_pairs, zip(*map(self.shards.stack, sums), strict=True))
        return value + error, self.shards.max(reach)

    def gram_operator(self, weight: Array) -> Callable[[Array], Array]:
        """The product with each lane's Σ weight·xxᵀ."""
        return lambda params: self.pull(weight * self.scores(params))

    def add_gram(self, gram: Array, weight: Array) -> Array:
        """Add each lane's Σ weight·xxᵀ to its `gram`, reading only the rows that have weight."""
        weight = self.shards.own(weight, len(self.X))
        if self.shards.count == 1:
            return ops.map_lanes(self._add_own_gram, gram, weight)
        return gram + self.shards.sum(
            ops.map_lanes(self._add_own_gram, xp.zeros_like(gram), weight)
        )

    def _add_own_gram(self, gram: Array, weight: Array) -> Array:
        if (size := self.gram_block) is None:
            return gram + ops.rough_einsum("in,nj->ij", self.X.T * weight, self.X)

        def add_block(gram: Array, rows: Array, weight: Array) -> Array:
            x = ops.take(self.X, rows)
            return gram + ops.rough_einsum("ni,nj->ij", x * weight[:, None], x)

        return ops.fold_rows(weight, size, add_block, gram)
