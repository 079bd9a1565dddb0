"""A kernel matrix, stored or computed in blocks, of which only the rows that count are read."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxsvm._backend import memory
from jaxsvm._backend.choice import ops
from jaxsvm._backend.float_pairs import Pair, add_pairs
from jaxsvm._backend.xla import batch_max, in_blocks
from jaxsvm.kernels import Kernel

# A cheap kernel is stored only if much of it stays in cache, and several lanes read it.
CACHED_BYTES, FEWEST_SHARING_LANES = 2**26, 3
# Rows of K in one step of a product, as powers of two. A CPU adds stored rows in one fused loop.
CHUNK_ROWS, FUSED_ROWS, ACCELERATOR_ROWS = 64, 16, 1024
# A derivative pays for each step, needed or not, so its steps are longer.
SMOOTH_ROWS = 128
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
# Copies of a row err alike, so their β add up before they are squared. This many random sums
# estimate that, and are marked down so that chance seldom raises the estimate for distinct rows.
COPY_SUMS, COPY_MARKDOWN = 16, 1 / 3


def is_stored(kernel: Kernel, rows: int, features: int, dtype: np.dtype, lanes: int) -> bool:
    """Whether K is kept in memory: where it fits, and enough lanes use it to repay building it."""
    size = rows**2 * dtype.itemsize
    if kernel.is_cheap(features):
        return size <= CACHED_BYTES and lanes >= FEWEST_SHARING_LANES
    return size <= memory.stored_bytes()


def system_sides(rows: int) -> list[int]:
    """The sides of the systems for a matrix of this many rows."""
    return [*(side for side in SIDES[:-1] if side < rows), min(rows, SIDES[-1])]


def _bit_reversed(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32).reshape((2,) * (count.bit_length() - 1)).T.ravel()


def _signs_of_copies(rows: Array) -> Array:
    """(COPY_SUMS, n): ±1 from a hash of each row, so that equal rows have equal signs."""
    multipliers = np.random.default_rng(0).integers(2**32, size=rows.shape[1], dtype=np.uint32) | 1
    bits = lax.bitcast_convert_type(rows.astype(jnp.float32), jnp.uint32)
    hashed = ((bits ^ (bits >> 16)) * multipliers).sum(axis=1, dtype=jnp.uint32)
    places = 31 - np.arange(COPY_SUMS, dtype=np.uint32)[:, None]
    return 1 - 2 * ((hashed >> places) & 1).astype(rows.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelMatrix:
    """K / unit for the rows that every lane shares, where the unit is a typical diagonal entry.

    Attributes:
        kernel: One point of the grid.
        rows: The embedded rows.
        basis: The same, as `kernel.between` takes them on its right.
        lowered: Whether products are taken with K - 1, which is then the smaller.
        stored: K, lowered or not, or None if it is computed as needed.
        unit: A power of two.
        diagonal: (n,), the sizes of the diagonal entries.
        noise: (2, n), each row's error in Kβ per unit of ‖β‖, and per unit of its own β.
        sketch: (COPY_SUMS, n), √diagonal with random signs, which copies of a row share.
        overflows: Whether some entry is too large, or NaN.
    """

    kernel: Kernel
    rows: Array
    basis: Array
    lowered: Array
    stored: Array | None
    unit: Array
    diagonal: Array
    noise: Array
    sketch: Array
    overflows: Array

    @classmethod
    def of(
        cls, kernel: Kernel, X: Array, basis: Array, sample: Array, lanes: int
    ) -> "KernelMatrix":
        """The matrix of X, whose sizes are estimated from the rows listed in `sample`."""
        exposed = kernel, kernel.embed(X), kernel.embed(basis)
        kernel, rows, basis = lax.stop_gradient(exposed)
        lowered = kernel.is_near_one(rows[sample])
        stored = (
            kernel.lowered(rows, basis, lowered)
            if is_stored(kernel, len(X), X.shape[1], X.dtype, lanes)
            else None
        )
        if kernel.stationary:
            diagonal, largest = jnp.ones(X.shape[0], X.dtype), jnp.zeros(())
        else:
            pairs = rows[:, None], basis[:, None]
            diagonal = jnp.abs(jax.vmap(kernel.between)(*pairs)[:, 0, 0])
            largest = jnp.abs(diagonal if stored is None else stored).max()
        overflows = ~(largest <= HEADROOM * jnp.finfo(X.dtype).max)
        unit = jnp.ldexp(jnp.ones((), X.dtype), jnp.frexp(diagonal[sample].mean())[1] - 1)
        diagonal /= unit
        sampled = kernel.lowered(rows, basis[sample], lowered) / unit / jnp.sqrt(diagonal[sample])
        squares = jnp.fmin(sampled * sampled, diagonal[:, None]).mean(axis=1)
        # A row's near neighbours can all be missing from the sample.
        typical = jnp.sqrt(squares + squares[sample].mean() * diagonal / 16)
        rounding = kernel.rounding(rows)
        # A row's own entry has no others to average out with, so its worst error counts.
        noise = jnp.stack([rounding * typical, (3 * rounding - 2 - lowered) * diagonal])
        sketch = _signs_of_copies(rows) * jnp.sqrt(diagonal)
        return cls(*exposed, lowered, stored, unit, diagonal, noise, sketch, overflows)

    def unstored(self) -> "KernelMatrix":
        """The same matrix, computed as needed."""
        return replace(self, stored=None)

    def block(self, index: Array) -> Array:
        """The square block of the listed rows."""
        # Gathering scattered entries is slower than a cheap kernel.
        if self.stored is None or self.kernel.is_cheap(self.rows.shape[1]):
            return self.kernel.between(self.rows[index], self.basis[index]) / self.unit
        block = self.stored.at[index[:, None], index].get(mode="promise_in_bounds")
        return (block + self.lowered) / self.unit

    def _weighted_rows(self, index: Array, weight: Array) -> Array:
        if self.stored is None:
            tile = self.kernel.lowered(self.rows, self.basis[index], self.lowered)
            return ops.einsum("nc,...c->...n", tile, weight)
        if weight.shape == (FUSED_ROWS,):
            row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
            return reduce(
                jnp.add, (weight[k] * row(self.stored, index[k]) for k in range(index.size))
            )
        return ops.einsum(
            "...c,cn->...n", weight, self.stored.at[index].get(mode="promise_in_bounds")
        )

    def product(self, vectors: Array) -> Array:
        """Kv for each lane (lanes, n), in time that grows with the non-zero entries of v."""
        on_cpu = not ops.wide
        size = (CHUNK_ROWS if self.stored is None else FUSED_ROWS) if on_cpu else ACCELERATOR_ROWS

        def multiply(vectors: Array) -> Array:
            listed, count = ops.list_rows(vectors != 0 if on_cpu else vectors.any(axis=0))
            chunks = batch_max(-(-count // size))

            def add_chunk(chunk: Array, total: Pair) -> Pair:
                # Neighbours come from far apart, so that rows sorted by class cancel as they go.
                ranks = chunk + chunks * _bit_reversed(size)
                index = listed[jnp.where(ranks < count, ranks, 0)]
                weight = jnp.where(ranks < count, vectors[..., index], 0)
                return add_pairs(total, (self._weighted_rows(index, weight), zeros))

            zeros = jnp.zeros_like(vectors)
            value, error = lax.fori_loop(0, chunks, add_chunk, (zeros, zeros))
            return value + error

        # An accelerator reads each row once, for all the lanes, in one large product.
        products = ops.map_lanes(multiply, vectors) if on_cpu else multiply(vectors)
        if self.kernel.stationary:
            products += self.lowered * ops.exact_sum(vectors)[:, None]
        return products / self.unit

    def smooth_product(self, vectors: Array, columns: Array) -> Array:
        """Kv over the `columns` (lanes, n), in a form that JAX can differentiate in both modes."""
        listed, count = ops.list_rows(columns.any(axis=0))
        size = min(SMOOTH_ROWS if not ops.wide else ACCELERATOR_ROWS, listed.size)
        index, real = in_blocks(listed, size), in_blocks(jnp.arange(listed.size) < count, size)
        weights = jnp.where(real, vectors[:, index], 0).swapaxes(0, 1)

        def multiply(basis: Array, weight: Array) -> Array:
            tile = self.kernel.lowered(self.rows, basis, self.lowered)
            return ops.einsum("nc,lc->ln", tile, weight)

        @partial(jax.checkpoint, prevent_cse=False)
        def add_chunk(total: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            needed = batch_max(chunk[0])
            return total + lax.cond(
                needed, multiply, lambda *_: jnp.zeros_like(total), *chunk[1:]
            ), None

        start = jnp.broadcast_to(self.lowered * ops.row_sum(vectors)[:, None], vectors.shape)
        return lax.scan(add_chunk, start, (real[:, 0], self.basis[index], weights))[0] / self.unit

    def solve(
        self,
        chosen: Array,
        ridge: Array,
        right: Array,
        refinements: int = 0,
        caution: Array | float = 1.0,
    ) -> Array:
        """Solve K + diag(ridge) on each lane's `chosen` rows, for `right` and for ones.

        Returns (lanes, 2, n), with NaN where the block is not positive definite. The factorisation
        needs some jitter, which `caution` multiplies and `refinements` undo.
        """
        n, eps = self.diagonal.size, jnp.finfo(ridge.dtype).eps
        sides = system_sides(n)

        def solve_block(
            side: int, listed: Array, extra: Array, jitter: Array, rights: Array
        ) -> Array:
            index, real = listed[:side], rights[1, :side] > 0
            block = jnp.where(real[:, None] & real, self.block(index), 0)
            block += jnp.where(jnp.eye(side, dtype=bool), extra[:side], 0)
            invert = partial(cho_solve, (ops.cholesky(block).T, True))
            right = rights[:, :side].T
            if refinements:
                solved = lax.fori_loop(
                    0,
                    refinements,
                    lambda _, last: invert(right + jitter[:side, None] * last),
                    jnp.zeros_like(right),
                )
            else:
                solved = invert(right)
            return jnp.pad(solved.T, ((0, 0), (0, sides[-1] - side)))

        def solve_lane(chosen: Array, ridge: Array, right: Array) -> Array:
            listed, count = ops.list_rows(chosen)
            listed, real = listed[: sides[-1]], jnp.arange(sides[-1]) < count
            jitter = (
                caution
                * JITTER_ROUNDINGS
                * eps
                * jnp.sqrt(count.astype(ridge.dtype))
                * self.diagonal
            )
            extra = jnp.where(real, (ridge + jitter)[listed], 1)
            rights = jnp.stack([jnp.where(real, right[listed], 0), real.astype(right.dtype)])
            branch = batch_max((np.array(sides[:-1], np.int32) < count).sum())
            branches = [lambda *given, side=side: solve_block(side, *given) for side in sides]
            solved = lax.switch(branch, branches, listed, extra, jitter[listed], rights)
            return jnp.zeros((2, n), right.dtype).at[:, jnp.where(real, listed, n)].set(solved)

        return ops.map_lanes(solve_lane, chosen, ridge, right)

    def rounding(self, dual: Array) -> Array:
        """The typical error of each entry of Kβ, in roundings of 1."""
        merged = ops.row_sum(ops.einsum("ln,sn->ls", dual, self.sketch) ** 2) * (
            COPY_MARKDOWN / COPY_SUMS
        )
        size = jnp.sqrt(jnp.maximum(ops.row_sum(dual * dual * self.diagonal), merged))
        return self.noise[0] * size[:, None] + self.noise[1] * jnp.abs(dual)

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
            means = ops.row_sum(whole) / count
            centred = whole - means - means[:, None] + ops.row_sum(means) / count
            typical = ops.row_sum(self.diagonal * present) / count + 1e-3
            scale = self.diagonal + typical
            slack = FORGIVEN_ROUNDINGS * jnp.finfo(whole.dtype).eps * jnp.sqrt(count) * scale / 2
            symmetric = (jnp.abs(whole - whole.T) <= slack + slack[:, None]).all()
            # Centring leaves the constant vector an eigenvalue of zero, which a constant lifts.
            matrix = jnp.where(both, centred + typical / count, 0) + jnp.diag(slack)
            return symmetric & jnp.isfinite(ops.cholesky(matrix)[-1, -1])

        return known | lax.cond(batch_max(~jnp.asarray(known)), check, lambda: jnp.asarray(True))
