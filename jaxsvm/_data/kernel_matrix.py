"""A kernel matrix, stored or computed in blocks, of which only the rows that count are read."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.xla import CAREFUL_ROWS, batch_max, in_blocks
from jaxsvm._data.spectrum import Spectrum, top_spectrum
from jaxsvm._inputs.keys import scramble
from jaxsvm.kernels import Kernel, Precomputed

# Up to this many rows, NumPy reads a block sooner than it calls even a cheap kernel.
FEW_ROWS = 2048
# The eigenvalues that precondition lanes which step together, on a CPU and on an accelerator.
MOST_SPECTRUM, MOST_WIDE_SPECTRUM = 96, 256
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _InnerProducts(Precomputed):
    def rounding(self, rows: Array) -> float:
        # Each entry is a long sum, and the model's w is rounded again.
        return 4.0


def system_sides(rows: int) -> list[int]:
    """The sides of the systems for a matrix of this many rows."""
    return [*(side for side in SIDES[:-1] if side < rows), min(rows, SIDES[-1])]


def _signs_of_copies(rows: Array) -> Array:
    """(COPY_SUMS, n): ±1 from a hash of each row, so that equal rows have equal signs."""
    multipliers = scramble(0, rows.shape[1], 0) | 1
    bits = rows.astype(xp.float32).view(xp.uint32)
    hashed = ((bits ^ (bits >> 16)) * multipliers).sum(axis=1, dtype=xp.uint32)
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
        unit: (1,), a power of two. This and the rest lead with an axis that the lanes share.
        diagonal: (1, n), the sizes of the diagonal entries.
        noise: (1, 2, n), each row's error in Kβ per unit of ‖β‖, and per unit of its own β.
        sketch: (1, COPY_SUMS, n), √diagonal with random signs, which copies of a row share.
        overflows: (1,), whether some entry is too large, or NaN.
        semidefinite: (1,), whether βᵀKβ ≥ 0 to within rounding, wherever Σβ = 0.
        spectrum: Its largest eigenvalues, or None.
        together: Whether lanes take their steps together, by products with all of K.
    """

    kernel: Kernel
    rows: Array
    basis: Array
    lowered: Array
    stored: Any
    unit: Array
    diagonal: Array
    noise: Array
    sketch: Array
    overflows: Array
    semidefinite: Array
    spectrum: Spectrum | None = field(default=None, kw_only=True)
    together: bool = field(default=False, kw_only=True, metadata={"static": True})

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        X: Array,
        basis: Array,
        sample: Array,
        present: Array,
        stores: bool,
        sums_to_zero: bool = True,
    ) -> "KernelMatrix":
        """The matrix of X, whose sizes are estimated from the rows listed in `sample`."""
        rows = kernel.embed(X)
        exposed = kernel, rows, rows if basis is X else kernel.embed(basis)
        kernel, rows, basis = ops.constant(exposed)
        lowered = kernel.is_near_one(rows[sample])
        stored = None
        if stores:
            stored = ops.stored_matrix(lambda at: kernel.lowered(rows[at], basis, lowered), len(X))
        diagonal = xp.ones_like(X[:, 0]) if kernel.stationary else abs(kernel.diagonal(rows, basis))
        sampled = kernel.lowered(rows, basis[sample], lowered)
        largest = xp.maximum(diagonal.max(), abs(sampled).max())
        overflows = ~(largest <= HEADROOM * xp.finfo(X.dtype).max)
        unit = xp.ones((), X.dtype)
        # Products count on a unit of 1 for these, and a GPU's mean of ones can fall short of 1.
        if not kernel.stationary:
            unit = xp.ldexp(unit, xp.frexp(diagonal[sample].mean())[1] - 1)
        diagonal = diagonal / unit
        sampled = sampled / unit / xp.sqrt(diagonal[sample])
        squares = xp.fmin(sampled * sampled, diagonal[:, None]).mean(axis=1)
        # A row's near neighbours can all be missing from the sample.
        typical = xp.sqrt(squares + squares[sample].mean() * diagonal / 16)
        rounding = kernel.rounding(rows)
        # A row's own entry has no others to average out with, so its worst error counts.
        noise = xp.stack(
            [rounding * typical, (3 * rounding - 2 - lowered.astype(X.dtype)) * diagonal]
        )
        sketch = _signs_of_copies(rows) * xp.sqrt(diagonal)
        semidefinite = _is_semidefinite(kernel, rows, basis, unit, diagonal, present, sums_to_zero)
        shared = unit, diagonal, noise, sketch, overflows, semidefinite
        return cls(*exposed, lowered, stored, *(values[None] for values in shared))

    @classmethod
    def of_features(
        cls, X: Array, sample: Array, present: Array, unit: Any = None
    ) -> "KernelMatrix":
        """XXᵀ, stored, for columns over their `unit`. Its derivative is that of X."""
        kernel, gram = _InnerProducts(semidefinite=True), ops.gram(X, unit)
        sample = sample[:: max(sample.size // len(X), 1)]
        return cls.of(kernel, gram, xp.asarray(kernel.basis(gram)), sample, present, True)

    def for_ascent(self, present: Array) -> "KernelMatrix":
        """The same matrix, which has to be stored, for lanes that take their steps together."""
        most = MOST_WIDE_SPECTRUM if ops.wide else MOST_SPECTRUM
        # NumPy fills in the rows of K as they are read, and these lanes read them all.
        ops.whole(self.stored)
        spectrum = top_spectrum(self.multiply, present.astype(self.unit.dtype), most)
        return replace(self, spectrum=spectrum, together=True)

    def lanes(self, index: Array) -> "KernelMatrix":
        """The matrix of the listed lanes, which is the same."""
        return self

    def copies(self, row: Array) -> Array:
        """(lanes, n): which rows are the same as each lane's `row`."""
        return ops.map_lanes(lambda row: (self.rows == self.rows[row]).all(axis=-1), row)

    def block(self, index: Array) -> Array:
        """The square block of the listed rows."""
        # Gathering scattered entries is slower than a cheap kernel.
        cheap = self.kernel.is_cheap(self.rows.shape[1])
        if self.stored is None or (cheap and (ops.compiled or len(self.rows) > FEW_ROWS)):
            block = self.kernel.between(self.rows[index], self.basis[index])
        else:
            block = ops.take(self.stored, index[:, None], index)
            block = ops.unless_idle(self.lowered, lambda: block + self.lowered, block)
        return block if self.kernel.stationary else block / self.unit

    def _tile(self, index: Array) -> Array:
        return self.kernel.lowered(self.rows, self.basis[index], self.lowered)

    def _weighted_rows(self, careful: bool, index: Array, weight: Array) -> Array:
        if careful and weight.ndim > 1:
            rows = self.stored[index] if self.stored is not None else self._tile(index).T
            runs = (
                values.reshape(-1, CAREFUL_ROWS, values.shape[1]) for values in (weight.T, rows)
            )
            return ops.einsum("rcl,rcn->rln", *runs).sum(axis=0)
        if self.stored is not None:
            return ops.add_rows(self.stored, index, weight)
        return ops.einsum("nc,c->n" if weight.ndim == 1 else "nc,lc->ln", self._tile(index), weight)

    def product(self, vectors: Array, careful: bool = False) -> Array:
        """Kv for each lane (lanes, n), in time that grows with the non-zero entries of v.

        A `careful` one is as accurate on an accelerator as on a CPU, as a certificate needs.
        """
        if self.together and self.stored is not None and careful:
            return self._restored(vectors, ops.careful_product(vectors, ops.whole(self.stored)))
        if self.together and self.stored is not None and ops.wide:
            # Listing the rows that count would make the host wait.
            return self.multiply(vectors)
        size = ops.kernel_rows[self.stored is not None]
        multiply = partial(ops.sum_rows, size=size, term=partial(self._weighted_rows, careful))
        # An accelerator reads each row once, for all the lanes, in one large product.
        products = multiply(vectors) if ops.wide else ops.map_lanes(multiply, vectors)
        return self._restored(vectors, products)

    def multiply(self, vectors: Array) -> Array:
        """`product` that reads all of a stored K, once for all the lanes."""
        return self._restored(vectors, ops.einsum("ln,nm->lm", vectors, ops.whole(self.stored)))

    def _restored(self, vectors: Array, products: Array) -> Array:
        if self.kernel.stationary:

            def restore() -> Array:
                return products + self.lowered * ops.exact_sum(vectors)[:, None]

            # The unit of such a kernel is 1.
            return ops.unless_idle(self.lowered, restore, products)
        return products / self.unit

    def gamma_slope(self, vectors: Array) -> Array:
        """The slope of Kv (lanes, n) in log gamma, for a stationary kernel."""
        kernel: Any = self.kernel

        def add(total: Array, index: Array, weight: Array) -> Array:
            return total + weight @ kernel.gamma_slope(self.basis[index], self.rows)

        return ops.fold_rows(vectors, ops.derivative_rows, add, xp.zeros_like(vectors))

    def smooth_product(self, vectors: Array, columns: Array) -> Array:
        """Kv over the `columns` (lanes, n), in a form that JAX can differentiate in both modes."""
        listed, count = ops.list_rows(columns.any(axis=0))
        size = min(ops.derivative_rows, listed.size)
        index, real = in_blocks(listed, size), in_blocks(xp.arange(listed.size) < count, size)
        weights = xp.where(real, vectors[:, index], 0).swapaxes(0, 1)

        def multiply(basis: Array, weight: Array) -> Array:
            tile = self.kernel.lowered(self.rows, basis, self.lowered)
            return ops.einsum("nc,lc->ln", tile, weight)

        @partial(jax.checkpoint, prevent_cse=False)
        def add_chunk(total: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            needed = batch_max(chunk[0])
            return total + lax.cond(
                needed, multiply, lambda *_: xp.zeros_like(total), *chunk[1:]
            ), None

        start = xp.broadcast_to(self.lowered * ops.row_sum(vectors)[:, None], vectors.shape)
        return ops.scan(add_chunk, start, (real[:, 0], self.basis[index], weights))[0] / self.unit

    def solve_blocks(self, chosen: Array, table: Array, refinements: int = 0) -> Array:
        """See `solve_on_rows`. `table` (lanes, k, n) has right sides, ridge and jitter."""

        def solve_block(table: Array, rows: Array, real: Array) -> Array:
            own = table[:, rows] if real is True else xp.where(real, table[:, rows], 0)
            factor = ops.cholesky(ops.square_system(self.block(rows), own[-2], real))

            def invert(right: Array) -> Array:
                half = ops.solve_triangular(factor, right, transpose=True)
                return ops.solve_triangular(factor, half, transpose=False)

            if not refinements:
                return invert(own[:-2])
            zeros = xp.zeros_like(own[:-2])
            return ops.fori_loop(0, refinements, lambda _, x: invert(own[:-2] + own[-1] * x), zeros)

        sides = system_sides(chosen.shape[1])
        return ops.map_lanes(
            lambda rows, table: ops.on_rows(rows, sides, partial(solve_block, table)), chosen, table
        )

    def solve(self, *terms: Any) -> Array:
        """See `solve_on_rows`."""
        return solve_on_rows(self, *terms)


def solve_on_rows(
    K: KernelMatrix,
    chosen: Array,
    ridge: Any,
    right: Array,
    refinements: int = 0,
    caution: Array | float = 1.0,
    side: Any = None,
) -> Array:
    """Solve K + diag(ridge) on each lane's `chosen` rows, for `right`, ones and any `side`.

    Returns (lanes, 2 or 3, n), with NaN where the block is not positive definite. The factorisation
    needs some jitter, which `caution` multiplies and `refinements` undo.
    """
    count = ops.row_sum(chosen.astype(right.dtype))[:, None]
    jitter = caution * JITTER_ROUNDINGS * xp.finfo(right.dtype).eps * xp.sqrt(count) * K.diagonal
    sides = [] if side is None else [xp.broadcast_to(side, right.shape)]
    table = xp.stack([right, xp.ones_like(right), *sides, ridge + jitter, jitter], axis=1)
    return K.solve_blocks(chosen, table, refinements=refinements)


def product_rounding(K: KernelMatrix, dual: Array) -> Array:
    """The typical error of each entry of Kβ, in roundings of 1."""
    square = ops.row_sum(dual * dual * K.diagonal)
    if K.sketch is not None:
        merged = ops.row_sum((K.sketch @ dual[..., None])[..., 0] ** 2)
        square = xp.maximum(square, merged * (COPY_MARKDOWN / COPY_SUMS))
    return K.noise[:, 0] * xp.sqrt(square)[:, None] + K.noise[:, 1] * abs(dual)


def _is_semidefinite(
    kernel: Kernel,
    rows: Array,
    basis: Array,
    unit: Array,
    diagonal: Array,
    present: Array,
    sums_to_zero: bool,
) -> Array:
    """Whether βᵀKβ ≥ 0, to within rounding, for every β on these rows that the dual allows."""
    known, n = kernel.is_semidefinite(), present.size
    if known is True or n > MOST_CHECKED_ROWS:
        return xp.asarray(known)

    def check() -> Array:
        whole = kernel.between(rows, basis)
        both, count = present[:, None] & present, present.sum().astype(whole.dtype)
        whole = xp.where(both, whole / unit, 0)
        means = ops.row_sum(whole) / count
        centred = whole - means - means[:, None] + ops.row_sum(means) / count
        typical = ops.row_sum(diagonal * present) / count + 1e-3
        scale = diagonal + typical
        slack = FORGIVEN_ROUNDINGS * xp.finfo(whole.dtype).eps * xp.sqrt(count) * scale / 2
        symmetric = (abs(whole - whole.T) <= slack + slack[:, None]).all()
        # Centring leaves the constant vector an eigenvalue of zero, which a constant lifts.
        matrix = xp.where(both, centred + typical / count if sums_to_zero else whole, 0) + xp.diag(
            slack
        )
        return symmetric & xp.isfinite(ops.cholesky(matrix)[-1, -1])

    return known | ops.cond(~xp.asarray(known), check, lambda: xp.asarray(True))
