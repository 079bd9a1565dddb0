"""Wide data as the few features that span its rows, which have the same Gram matrix."""

from dataclasses import dataclass, field
from typing import Any

import jax
from jax import Array, lax

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.dense import DenseFeatures

# X is factored this many features for each row at a time, so that no working copy is as large.
FEATURES_PER_ROW, FEWEST_BLOCK_FEATURES = 32, 4096


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowSpace(DenseFeatures):
    """Rᵀ from the QR factorisation of Xᵀ, taken in blocks (Demmel et al., 2012).

    Attributes:
        bases: (blocks, features, n), the Q of each block of features.
        mixing: (blocks, n, n), the Q of their stacked R.
        unit: (d,), what each feature was divided by.
    """

    bases: Any = field(kw_only=True)
    mixing: Any = field(kw_only=True)
    unit: Any = field(kw_only=True)

    @classmethod
    def spanning(cls, X: Array, sample: Array, penalty: Array) -> "RowSpace":
        """For [X, 1] and the penalty's factors (d + 1,). The new features' factors are all 1."""
        X, unit = ops.constant((X, xp.sqrt(penalty[:-1])))
        rows, features = len(X), unit.size
        blocks = max(features // max(FEATURES_PER_ROW * rows, FEWEST_BLOCK_FEATURES), 1)
        size = -(-features // blocks)
        window = lax.dynamic_slice_in_dim if ops.compiled else _window

        def factor(block: Array) -> tuple[Array, Array]:
            # The last block ends with X, and leaves out what the one before it held.
            start = xp.minimum(block * size, features - size)
            own = start + xp.arange(size) >= block * size
            scaled = window(X, start, size, -1) / window(unit, start, size, -1)
            return ops.qr(xp.where(own, scaled, 0).T)

        bases, triangles = ops.map(factor, xp.arange(blocks))
        mixing, triangle = xp.eye(rows, dtype=X.dtype), triangles[0]
        if blocks > 1:
            mixing, triangle = ops.qr(triangles.reshape(-1, rows))
        reduced = DenseFeatures.of(xp.column_stack([triangle.T, X[:, -1]]), sample)
        return cls(**vars(reduced), bases=bases, mixing=mixing.reshape(-1, rows, rows), unit=unit)

    def lift(self, params: Array) -> Array:
        """(w, b) in the features of X."""
        mixed = ops.einsum("bij,lj->bli", self.mixing, params[:, :-1])
        w = ops.einsum("bfi,bli->lbf", self.bases, mixed)
        overlap = w[0].size - self.unit.size
        w = xp.hstack([w[:, :-1].reshape(len(w), -1), w[:, -1, overlap:]])
        return xp.column_stack([w / self.unit, params[:, -1]])


def _window(values: Any, start: int, size: int, axis: int) -> Any:
    return values[..., start : start + size]
