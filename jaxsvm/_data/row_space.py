"""Wide data as the few features that span its rows, which have the same Gram matrix."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.dense import DenseFeatures

# X is factored in blocks of at least this many features, so that no working copy is as large.
FEWEST_BLOCK_FEATURES = 4096
# Q is as large as X, so it is kept only up to this many numbers.
MOST_KEPT_CELLS = 2**23
# Without Q, w is refined this many times, and its scores then have to be right to these roundings.
REFINEMENTS, SCORE_ROUNDINGS = 3, 16


def _factor_block(X: Array, unit: Array, blocks: int, block: Any) -> tuple[Array, Array]:
    size = -(-unit.size // blocks)
    # The last block ends with X, and leaves out what the one before it held.
    start = xp.minimum(block * size, unit.size - size)
    own = start + xp.arange(size) >= block * size
    if ops.compiled:
        X, unit = (lax.dynamic_slice_in_dim(values, start, size, -1) for values in (X, unit))
    else:
        X, unit = X[:, start : start + size], unit[start : start + size]
    return ops.qr((X / xp.where(own, unit, xp.inf)).T)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowSpace(DenseFeatures):
    """Rᵀ from the QR factorisation of Xᵀ, taken in blocks (Demmel et al., 2012).

    Attributes:
        original: [X, 1].
        unit: (d,), what each feature was divided by.
        mixing: (blocks, n, n), the Q of the blocks' stacked R.
        bases: (blocks, features, n), the Q of each block of features, or None if X is large.
        damped: In their place, a triangular factor of the Gram matrix and a small ridge.
    """

    original: Any = field(kw_only=True)
    unit: Any = field(kw_only=True)
    mixing: Any = field(kw_only=True)
    bases: Any = field(kw_only=True)
    damped: Any = field(kw_only=True)

    @classmethod
    def spanning(cls, X: Array, sample: Array, penalty: Array) -> "RowSpace":
        """For [X, 1] and the penalty's factors (d + 1,). The new features' factors are all 1."""
        X, unit = ops.constant((X, xp.sqrt(penalty[:-1])))
        rows, kept = len(X), X.size <= MOST_KEPT_CELLS
        # The stacked R are then about as large as one block.
        blocks = max(min(math.isqrt(unit.size // rows), unit.size // FEWEST_BLOCK_FEATURES), 1)

        def factor(block: Array) -> tuple[Any, Array]:
            basis, triangle = _factor_block(X, unit, blocks, block)
            return basis if kept else None, triangle

        bases, triangles = ops.map(factor, xp.arange(blocks))
        mixing, triangle, damped = xp.eye(rows, dtype=X.dtype), triangles[0], None
        if blocks > 1:
            mixing, triangle = ops.qr(triangles.reshape(-1, rows))
        if not kept:
            ridge = xp.sqrt(xp.finfo(X.dtype).eps * ops.inner(triangle.T, triangle.T))
            damped = ops.qr(xp.vstack([triangle, xp.diag(xp.where(ridge > 0, ridge, 1))]))[1]
        reduced = DenseFeatures.of(xp.column_stack([triangle.T, X[:, -1]]), sample)
        own = {"mixing": mixing.reshape(-1, rows, rows), "bases": bases, "damped": damped}
        return cls(**vars(reduced), original=X, unit=unit, **own)

    def lift(self, params: Array) -> Array:
        """(w, b) in the features of X."""
        if self.bases is not None:
            return self._lift_by_bases(params)
        wanted, squares = (
            ops.set(params, (..., -1), 0),
            xp.append(self.unit**2, xp.asarray(xp.inf, self.unit.dtype)),
        )
        rounding = ops.einsum("ld,nd->ln", abs(wanted), abs(self.X)).max(axis=-1, keepdims=True)
        scores = self.scores(wanted)

        def refine(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
            half = ops.solve_triangular(self.damped, state[1], transpose=True)
            dual = ops.solve_triangular(self.damped, half, transpose=False)
            w = state[0] + ops.einsum("ln,nd->ld", dual, self.original) / squares.astype(dual.dtype)
            return w, scores - ops.einsum("ld,nd->ln", w, self.original)

        # The shortest w with these scores, by the seminormal equations (Paige, 1973).
        zeros = xp.zeros((len(params), squares.size), params.dtype)
        w, error = ops.fori_loop(0, REFINEMENTS, refine, (zeros, scores))
        # Features of very different sizes defeat them, and Q is then computed again.
        failed = abs(error) > SCORE_ROUNDINGS * xp.finfo(w.dtype).eps * rounding
        lifted = ops.set(w, (..., -1), params[:, -1])
        return ops.cond(failed.any(), partial(self._lift_by_bases, params), lambda: lifted)

    def _lift_by_bases(self, params: Array) -> Array:
        def lift_block(own: tuple[Array, Array, Any]) -> Array:
            block, mixed, basis = own
            if basis is None:
                basis = _factor_block(self.original, self.unit, len(self.mixing), block)[0]
            return ops.einsum("fi,li->lf", basis, mixed)

        mixed = ops.einsum("bij,lj->bli", self.mixing, params[:, :-1])
        w = ops.map(lift_block, (xp.arange(len(mixed)), mixed, self.bases)).swapaxes(0, 1)
        overlap = w[0].size - self.unit.size
        w = xp.hstack([w[:, :-1].reshape(len(w), -1), w[:, -1, overlap:]])
        return xp.column_stack([w / self.unit, params[:, -1]])
