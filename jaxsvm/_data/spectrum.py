"""The largest eigenvalues of a kernel matrix, found once for all the lanes that share it."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.keys import scramble

# One eigenvalue is kept for this many rows. Below the least, they would not repay their cost.
ROWS_PER_VALUE, FEWEST_ROWS = 16, 512
# Eigenvalues below this share of the largest are left in the remainder, where rounding is harmless.
LEAST_SHARE = 1e-4


class Spectrum(NamedTuple):
    """Σ value·uuᵀ over the rows u of `vectors` (rank, n). It is below K wherever Σβ = 0."""

    vectors: Array
    values: Array
    squares: Array

    @classmethod
    def of(cls, vectors: Array, values: Array) -> "Spectrum":
        """With the vectors' squares, which every step reads."""
        return cls(vectors, values, vectors * vectors)

    def project(self, rows: Array) -> Array:
        """value·(u·v) for each v in (lanes, n), as (lanes, rank)."""
        return self.values * ops.einsum("ln,rn->lr", rows, self.vectors)

    def expand(self, weights: Array) -> Array:
        """Σ weight·u, as (lanes, n)."""
        return ops.einsum("lr,rn->ln", weights, self.vectors)


def top_spectrum(multiply: Callable[[Array], Array], present: Array, most: int) -> Spectrum | None:
    """A randomised Nyström approximation of the centred K (Frangella, Tropp and Udell, 2023).

    `present` (n,) is 1 on the rows that count, and 0 elsewhere. It takes two products.
    """
    rank = min(present.size // ROWS_PER_VALUE, most)
    if present.size < FEWEST_ROWS:
        return None

    def centred(rows: Array) -> Array:
        return (rows - (ops.row_sum(rows * present) / present.sum())[:, None]) * present

    def roots(gram: Array) -> tuple[Array, Array]:
        values, vectors = ops.eigh(gram)
        kept = values > LEAST_SHARE * values[-1]
        return values * kept, xp.where(kept, vectors / xp.sqrt(xp.where(kept, values, 1)), 0)

    noise = scramble(ops.barrier(xp.zeros(2, xp.uint32)), rank * present.size, 0) >> 31
    probes = centred(noise.astype(present.dtype).reshape(rank, -1))
    probes = centred(ops.qr(centred(multiply(probes)).T)[0].T)
    images = centred(multiply(probes))
    factor = ops.einsum("ji,jn->in", roots(ops.einsum("in,jn->ij", probes, images))[1], images)
    values, turn = roots(ops.einsum("in,jn->ij", factor, factor))
    # What is taken off stays in the remainder, which then bends about equally in every direction.
    values = xp.maximum(values - xp.maximum(values[0] / 2, LEAST_SHARE * values[-1]), 0)
    return Spectrum.of(*map(xp.nan_to_num, (ops.einsum("ji,jn->in", turn, factor), values)))
