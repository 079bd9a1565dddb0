"""A kernel matrix, stored or computed in blocks, of which only the rows that count are read."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxsvm.arrays import batch_max, einsum, list_rows, map_lanes, row_sum
from jaxsvm.kernels import Kernel
from jaxsvm.operators.cholesky import lower_cholesky
from jaxsvm.pairs import Pair, add_pairs

STORED_BYTES = 2**30
# Rows of K in one step of a product. A power of two.
CHUNK_ROWS = 64
# The sides of the systems that can be solved. Each compiles its own branch, and a factorisation
# takes the cube of its side, so they lie closer together as they grow. 248 is the last that
# OpenBLAS factors without waking its threads.
SIDES = (128, 248, 384, 512, 768, 1024, 1536, 2048, 2560, 3072, 3584, 4352, 5376, 6656, 8192)
# A matrix is checked for negative eigenvalues, by a factorisation, up to this many rows.
MOST_CHECKED_ROWS = 16_384
# Rounding moves the eigenvalues of m rows by about √m roundings of the diagonal. A solve adds the
# first multiple of that to the diagonal, and the check forgives the second.
JITTER_ROUNDINGS, FORGIVEN_ROUNDINGS = 4, 16
# Entries above this share of the largest float leave no room for sums.
HEADROOM = 1e-4


def is_stored(kernel: Kernel, rows: int, features: int, dtype: np.dtype) -> bool:
    """Whether K is kept in memory: where it fits, and reading it is quicker than computing it."""
    return rows**2 * dtype.itemsize <= STORED_BYTES and not kernel.is_cheap(features)


def system_sides(rows: int) -> list[int]:
    """The sides of the systems for a matrix of this many rows."""
    return [*(side for side in SIDES[:-1] if side < rows), min(rows, SIDES[-1])]


def _bit_reversed(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32).reshape((2,) * (count.bit_length() - 1)).T.ravel()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelMatrix:
    """K / unit for the rows that every lane shares, where the unit is a typical diagonal entry.

    Attributes:
        kernel: One point of the grid.
        rows: The embedded rows.
        basis: The same, as `kernel.between` takes them on its right.
        stored: K, or None if it is computed as needed.
        unit: A power of two.
        diagonal: (n,), the sizes of the diagonal entries.
        coherence: The typical size of an entry beside its two diagonal ones, at most 1.
        overflows: Whether some entry is too large, or NaN.
    """

    kernel: Kernel
    rows: Array
    basis: Array
    stored: Array | None
    unit: Array
    diagonal: Array
    coherence: Array
    overflows: Array

    @classmethod
    def of(cls, kernel: Kernel, X: Array, basis: Array, sample: Array) -> "KernelMatrix":
        """The matrix of X, whose sizes are estimated from the rows listed in `sample`."""
        rows, basis = kernel.embed(X), kernel.embed(basis)
        stored = kernel.between(rows, basis) if is_stored(kernel, *X.shape, X.dtype) else None
        if kernel.stationary:
            diagonal, largest = jnp.ones(X.shape[0], X.dtype), jnp.abs(rows).max()
        else:
            pairs = rows[:, None], basis[:, None]
            diagonal = jnp.abs(jax.vmap(kernel.between)(*pairs)[:, 0, 0])
            largest = jnp.abs(diagonal if stored is None else stored).max()
        overflows = ~(largest <= HEADROOM * jnp.finfo(X.dtype).max)
        unit = jnp.ldexp(jnp.ones((), X.dtype), jnp.frexp(diagonal[sample].mean())[1] - 1)
        matrix = cls(kernel, rows, basis, stored, unit, diagonal / unit, unit, overflows)
        root = jnp.sqrt(matrix.diagonal[sample])
        cosines = jnp.nan_to_num(matrix.block(sample) / root / root[:, None], posinf=1, neginf=1)
        return replace(matrix, coherence=jnp.sqrt(jnp.minimum(cosines**2, 1).mean()))

    def block(self, index: Array) -> Array:
        """The square block of the listed rows."""
        if self.stored is None:
            return self.kernel.between(self.rows[index], self.basis[index]) / self.unit
        return self.stored.at[index[:, None], index].get(mode="promise_in_bounds") / self.unit

    def _weighted_rows(self, index: Array, weight: Array) -> Array:
        if self.stored is None:
            # As a sum this fuses with the kernel's last step, which a product would not.
            return (self.kernel.between(self.rows, self.basis[index]) * weight).sum(axis=1)
        return einsum("c,cn->n", weight, self.stored.at[index].get(mode="promise_in_bounds"))

    def product(self, vectors: Array) -> Array:
        """Kv for each lane (lanes, n), in time that grows with the non-zero entries of v."""

        def multiply(vector: Array) -> Array:
            listed, count = list_rows(vector != 0)
            chunks = batch_max(-(-count // CHUNK_ROWS))

            def add_chunk(chunk: Array, total: Pair) -> Pair:
                # Neighbours come from far apart, so that rows sorted by class cancel as they go.
                ranks = chunk + chunks * _bit_reversed(CHUNK_ROWS)
                index = listed[jnp.where(ranks < count, ranks, 0)]
                weight = jnp.where(ranks < count, vector[index], 0)
                return add_pairs(total, (self._weighted_rows(index, weight), zeros))

            zeros = jnp.zeros_like(vector)
            value, error = lax.fori_loop(0, chunks, add_chunk, (zeros, zeros))
            return (value + error) / self.unit

        return map_lanes(multiply, vectors)

    def solve(self, chosen: Array, ridge: Array, right: Array) -> Array:
        """Solve K + diag(ridge) on each lane's `chosen` rows, for `right` and for ones.

        Returns (lanes, 2, n), with NaN where the block is not positive definite.
        """
        n, eps = self.diagonal.size, jnp.finfo(ridge.dtype).eps
        sides = system_sides(n)

        def solve_block(side: int, listed: Array, extra: Array, rights: Array) -> Array:
            index, real = listed[:side], rights[1, :side] > 0
            block = jnp.where(real[:, None] & real, self.block(index), 0)
            block += jnp.where(jnp.eye(side, dtype=bool), extra[:side], 0)
            solved = cho_solve((lower_cholesky(block), True), rights[:, :side].T).T
            return jnp.pad(solved, ((0, 0), (0, sides[-1] - side)))

        def solve_lane(chosen: Array, ridge: Array, right: Array) -> Array:
            listed, count = list_rows(chosen)
            listed, real = listed[: sides[-1]], jnp.arange(sides[-1]) < count
            jitter = JITTER_ROUNDINGS * eps * jnp.sqrt(count.astype(ridge.dtype)) * self.diagonal
            extra = jnp.where(real, (ridge + jitter)[listed], 1)
            rights = jnp.stack([jnp.where(real, right[listed], 0), real.astype(right.dtype)])
            branch = batch_max((np.array(sides[:-1], np.int32) < count).sum())
            branches = [lambda *given, side=side: solve_block(side, *given) for side in sides]
            solved = lax.switch(branch, branches, listed, extra, rights)
            return jnp.zeros((2, n), right.dtype).at[:, jnp.where(real, listed, n)].set(solved)

        return map_lanes(solve_lane, chosen, ridge, right)

    def rounding(self, dual: Array) -> Array:
        """The typical error of each entry of Kβ, in roundings of 1."""
        size = jnp.sqrt(row_sum(dual * dual * self.diagonal))
        shared = (self.coherence * size)[:, None] * jnp.sqrt(self.diagonal)
        return shared + jnp.abs(dual) * self.diagonal

    def is_semidefinite(self, present: Array) -> Array:
        """Whether βᵀKβ ≥ 0, to within rounding, for every β on these rows with Σβ = 0."""
        known, n = self.kernel.is_semidefinite(), present.size
        if known is True or n > MOST_CHECKED_ROWS:
            return jnp.asarray(known)

        def check() -> Array:
            whole = (
                self.kernel.between(self.rows, self.basis) if self.stored is None else self.stored
            )
            both, count = present[:, None] & present, present.sum().astype(whole.dtype)
            whole = jnp.where(both, whole / self.unit, 0)
            means = row_sum(whole) / count
            centred = whole - means - means[:, None] + row_sum(means) / count
            scale = self.diagonal + row_sum(self.diagonal * present) / count + 1e-3
            slack = FORGIVEN_ROUNDINGS * jnp.finfo(whole.dtype).eps * jnp.sqrt(count) * scale / 2
            symmetric = (jnp.abs(whole - whole.T) <= slack + slack[:, None]).all()
            # Centring leaves the constant vector an eigenvalue of zero, which the 1 / count lifts.
            matrix = jnp.where(both, centred + 1 / count, 0) + jnp.diag(slack)
            return symmetric & jnp.isfinite(lower_cholesky(matrix)[-1, -1])

        return known | lax.cond(batch_max(~jnp.asarray(known)), check, lambda: jnp.asarray(True))
