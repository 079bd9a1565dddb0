"""The compiled backends, and with them the operations that every backend has to offer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend import lapack
from jaxsvm._backend.compensated import Pair, add_pairs, compensated_product
from jaxsvm._backend.devices import default_device, has_bfloat16_units

T = TypeVar("T")

# A product with ones compiles quicker than a sum, and up to this length is as accurate.
SHORT_SUM = 128
# A longer inner product is handed to other threads, which costs more than it does.
SHORT_PRODUCT = 2048
PREFIX_BLOCK = 32
# A product over more rows than this gathers more rounding than a certificate allows for.
CAREFUL_ROWS = 32
# Six terms of exp(x) - 1 hold float32's digits this far from zero.
SERIES_REACH = 0.25
# Row counts are rounded up, to a power of two below SMALL_ROWS and by at most an eighth above it,
# so that data sets of similar size share a compiled program.
FEWEST_ROWS, SMALL_ROWS = 32, 1024


def padded_rows(rows: int) -> int:
    """The next size for which a program is compiled."""
    octave = 1 << (rows - 1).bit_length()
    step = max(octave, FEWEST_ROWS) if rows <= SMALL_ROWS else max(octave // 16, 256)
    return -(-rows // step) * step


def in_blocks(values: Array, size: int) -> Array:
    """Cut the last axis into blocks, (..., blocks, size), filling the last one with zeros."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % size)]
    return jnp.pad(values, padding).reshape(*values.shape[:-1], -1, size)


@jax.custom_batching.custom_vmap
def batch_max(value: Array, *shared: Any) -> Array:
    """The value, or its maximum under vmap, so that a branch on it is taken by the whole batch.

    On a batched index, `switch` and `cond` would run every branch. A vmap over any of the
    `shared` arrays leaves the value as it is.
    """
    return value


@batch_max.def_vmap
def _batch_max_rule(size: int, batched: list[bool], value: Array, *shared: Any) -> Any:
    if any(batched[1:]):
        return value, batched[0]
    return batch_max(value.max(axis=0) if batched[0] else value, *shared), False


def _bit_reversed(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32).reshape((2,) * (count.bit_length() - 1)).T.ravel()


@dataclass(frozen=True)
class Backend:
    """A way to compute: an array namespace, loops, linear algebra, and the sizes that suit them.

    Attributes:
        name: The value of JAXSVM_BACKEND that forces it.
        wide: Whether it prefers a few large steps, as an accelerator does, to many small ones.
        gram_rows: The rows of X in one update of a Gram matrix.
        kernel_rows: The rows of K in one step of a product, if they are computed and if stored.
        derivative_rows: The same in a derivative, which pays for each step, needed or not.
        prediction_rows: The most rows that are scored at once.
        resampled_weights: The weights in one batch of a bootstrap's draws.
    """

    name: str
    wide: bool
    gram_rows: int
    kernel_rows: tuple[int, int]
    derivative_rows: int
    prediction_rows: int
    resampled_weights: int

    xp: ClassVar[Any] = jnp
    compiled: ClassVar[bool] = True

    padded_rows = staticmethod(padded_rows)
    constant = staticmethod(lax.stop_gradient)
    barrier = staticmethod(lax.optimization_barrier)
    while_loop: ClassVar[Any] = staticmethod(lax.while_loop)
    fori_loop: ClassVar[Any] = staticmethod(lax.fori_loop)
    scan: ClassVar[Any] = staticmethod(lax.scan)
    recomputed = staticmethod(partial(jax.checkpoint, prevent_cse=False))
    batch_max = staticmethod(batch_max)
    sigmoid: ClassVar[Any] = staticmethod(jax.nn.sigmoid)

    def map(self, function: Callable[[Any], T], stacked: Any) -> T:
        """Apply a function along the first axis of a pytree, one entry after another."""
        if jax.tree.leaves(stacked)[0].shape[0] > 1:
            return lax.map(function, stacked)
        result = function(jax.tree.map(lambda leaf: leaf[0], stacked))
        return jax.tree.map(lambda leaf: leaf[None], result)

    def map_lanes(self, function: Callable[..., T], *arrays: Any) -> T:
        """Run lanes side by side, or on a CPU in turn, where each pays only for its own rows."""
        if self.wide and arrays[0].shape[0] > 1:
            return jax.vmap(function)(*arrays)
        return self.map(lambda lane: function(*lane), arrays)

    def vectorize(self, function: Callable[..., T], *arrays: Any) -> T:
        """Apply a function along the first axis of arrays, whose entries all take the same work."""
        return jax.vmap(function)(*arrays)

    def cond(self, taken: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
        """Run one branch. Under vmap `then` runs for all if any takes it, so it must suit all."""
        return lax.cond(batch_max(jnp.asarray(taken)), then, otherwise)

    def unless_idle(self, lanes: Array, work: Callable[[], T], idle: T) -> T:
        """`work()`, which gives `idle` if none of the `lanes` is set. NumPy then skips it."""
        return work()

    def select(self, lanes: Array, chosen: T, other: T) -> T:
        """Choose between two pytrees, lane by lane. Every leaf leads with the lane axis."""

        def select_leaf(a: Array, b: Array) -> Array:
            return self.xp.where(lanes.reshape(lanes.shape + (1,) * (a.ndim - lanes.ndim)), a, b)

        return jax.tree.map(select_leaf, chosen, other)

    def set(self, array: Any, index: Any, value: Any) -> Array:
        """A copy with `array[index] = value`."""
        return jnp.asarray(array).at[index].set(value)

    def add(self, array: Any, index: Any, value: Any) -> Array:
        """A copy with `array[index] += value`, in which repeated indices add up."""
        return jnp.asarray(array).at[index].add(value)

    def take(self, array: Array, *index: Any) -> Array:
        """`array[index]`, for indices that are known to be in range."""
        return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def einsum(self, subscripts: str, a: Array, b: Array) -> Array:
        """A product at full precision: GPUs default to TF32 and TPUs to bfloat16."""
        return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)

    def rough_einsum(self, subscripts: str, a: Array, b: Array) -> Array:
        """`einsum` to about 16 bits on an accelerator's matrix units, for what only guides."""
        if a.dtype != jnp.float32 or not has_bfloat16_units(default_device()):
            return self.einsum(subscripts, a, b)
        return jnp.einsum(subscripts, a, b, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X3)

    def inner(self, a: Array, b: Array) -> Array:
        """Σ a·b over the last axis. XLA compiles a product quicker than a multiply and a sum."""
        if a.shape[-1] <= SHORT_PRODUCT:
            return self.einsum("...d,...d->...", a, b)
        return self.row_sum(a * b)

    def row_sum(self, values: Array) -> Array:
        """Sum floats over the last axis, in the form that XLA's CPU backend handles best."""
        if values.shape[-1] <= SHORT_SUM:
            return self.einsum("...n,n->...", values, jnp.ones(values.shape[-1], values.dtype))
        # With a leading axis of 1 the same sum runs five times slower.
        if values.size == values.shape[-1]:
            return values.ravel().sum().reshape(values.shape[:-1])
        return values.sum(axis=-1)

    def exact_sum(self, values: Array) -> Array:
        """`row_sum` for terms that cancel: their leading digits are summed without rounding."""
        # Adding more than any partial sum rounds the terms to a place at which they add exactly.
        ceiling = 3 * self.row_sum(abs(values))[..., None]
        head = (values + ceiling) - ceiling
        return self.row_sum(head) + self.row_sum(values - head)

    def prefix_sum(self, values: Array) -> Array:
        """The running total along the last axis. That of a mask is an exact integer.

        A product with a triangle of ones does each block, three times faster than `cumsum`.
        Zeros after the last term leave the total as it is.
        """
        dtype = jnp.float32 if values.dtype == bool else values.dtype
        triangle = jnp.triu(jnp.ones((PREFIX_BLOCK, PREFIX_BLOCK), dtype))
        blocks = in_blocks(values.astype(dtype), PREFIX_BLOCK)
        within = self.einsum("...bi,ij->...bj", blocks, triangle)
        within = within.astype(jnp.int32) if values.dtype == bool else within
        sums = within[..., -1]
        before = self.after_zero(jnp.cumsum(sums[..., :-1], axis=-1))
        if values.dtype != bool:
            # Each block's start is summed in an order of its own, and so rounds differently.
            index = jnp.arange(sums.shape[-1], dtype=jnp.int32)
            last = jnp.where(sums != 0, index, 0).max(axis=-1, keepdims=True)
            before = jnp.where(index > last, self.take_along(sums + before, last), before)
        return (within + before[..., None]).reshape(*sums.shape[:-1], -1)[..., : values.shape[-1]]

    def class_sums(self, index: Array, weight: Array, classes: int) -> Array:
        """The total weight (n,) of each class, given each row's `index`."""
        # Balanced totals have to agree to their last digits, or b is not seen to be free.
        return self.exact_sum(jnp.where(index == jnp.arange(classes)[:, None], weight, 0))

    def exp(self, x: Array, less_one: Any = False) -> Array:
        """exp(x), or exp(x) - 1 with all its digits, for x ≤ 0. It may overwrite x."""
        if less_one is False or x.dtype != jnp.float32:
            return jnp.exp(x) - less_one
        # XLA's expm1 would double the time of a product, and this series is as accurate.
        series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
        return jnp.where(less_one & (x > -SERIES_REACH), series, jnp.exp(x) - less_one)

    def exact_product(self, vectors: Array, X: Array, needed: Array) -> tuple[Array, Array, Array]:
        """`vectors @ X` in twice the working precision, in the lanes that are `needed`.

        Returns its value and rounding error, and each column's largest magnitude over the rows
        that enter it.
        """
        return compensated_product(vectors, X, needed.any())

    def stored_matrix(self, rows_of: Callable[[Any], Array], side: int) -> Any:
        """A symmetric matrix, from a function that gives its listed rows. `take` reads it."""
        return rows_of(slice(None))

    def whole(self, matrix: Any) -> Array:
        """All of a `stored_matrix`."""
        return matrix

    def gram(self, X: Array, unit: Any = None) -> Array:
        """XXᵀ, after dividing each column by its `unit`."""
        X = X if unit is None else X / unit
        return self.einsum("ad,bd->ab", X, X)

    def careful_product(self, vectors: Array, matrix: Array) -> Array:
        """`vectors @ matrix`, in runs of rows that are added to each other without rounding.

        Each run draws on the whole length, so that rows sorted by class cancel as they go.
        """
        size = math.gcd(len(matrix), CAREFUL_ROWS)
        weights, rows = (
            vectors.reshape(len(vectors), size, -1),
            matrix.reshape(size, -1, matrix.shape[1]),
        )
        zeros = jnp.zeros((len(vectors), matrix.shape[1]), vectors.dtype)

        def add(run: Array, total: Pair) -> Pair:
            term = self.einsum("lc,cn->ln", weights[..., run], rows[:, run])
            return add_pairs(total, (term, zeros))

        return jnp.add(*lax.fori_loop(0, rows.shape[1], add, (zeros, zeros)))

    def add_rows(self, matrix: Any, rows: Array, weight: Array) -> Array:
        """`weight @ matrix[rows]`. A CPU adds a few rows in one fused loop, with no copy."""
        if weight.ndim > 1:
            return self.einsum("lc,cn->ln", weight, self.take(matrix, rows))
        row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        return reduce(jnp.add, (weight[k] * row(matrix, rows[k]) for k in range(rows.size)))

    def square_system(self, block: Array, diagonal: Array, real: Array) -> Array:
        """`block + diag(diagonal)` for `on_rows`, with the identity on the padding."""
        block = jnp.where(real[:, None] & real, block, 0)
        return block + jnp.where(jnp.eye(real.size, dtype=bool), jnp.where(real, diagonal, 1), 0)

    def list_rows(self, chosen: Array) -> tuple[Array, Array]:
        """The indices at which a mask (n,) is set, followed by zeros, and their number."""
        n, rank = chosen.size, self.prefix_sum(chosen)
        places = jnp.where(chosen, rank - 1, n)
        every_row = jnp.arange(n, dtype=jnp.int32)
        listed = jnp.zeros(n + 1, jnp.int32).at[places].set(every_row, mode="promise_in_bounds")
        return listed[:n], rank[-1]

    def fold_rows(
        self,
        weight: Array,
        size: int,
        add: Callable[[T, Array, Array], T],
        total: T,
        *,
        interleave: bool = False,
    ) -> T:
        """`total = add(total, rows, weight[..., rows])` for blocks of the rows that have weight.

        With `interleave`, for which `size` is a power of two, neighbours come from far apart.
        """
        listed, count = self.list_rows(weight != 0 if weight.ndim == 1 else weight.any(axis=0))
        blocks = batch_max(-(-count // size))

        def add_block(block: Array, total: T) -> T:
            if interleave:
                ranks = block + blocks * _bit_reversed(size)
            else:
                ranks = block * size + jnp.arange(size, dtype=jnp.int32)
            rows = listed[jnp.where(ranks < count, ranks, 0)]
            return add(total, rows, jnp.where(ranks < count, weight[..., rows], 0))

        return lax.fori_loop(0, blocks, add_block, total)

    def sum_rows(self, weight: Array, size: int, term: Callable[[Array, Array], Array]) -> Array:
        """Σ `term(rows, weight[..., rows])` over blocks, with no rounding between the blocks.

        Each block draws on the whole length, so that rows sorted by class cancel as they go.
        """
        zeros = jnp.zeros_like(weight)

        def add(total: Pair, rows: Array, weight: Array) -> Pair:
            return add_pairs(total, (term(rows, weight), zeros))

        return jnp.add(*self.fold_rows(weight, size, add, (zeros, zeros), interleave=True))

    def on_rows(
        self, chosen: Array, sizes: Sequence[int], function: Callable[[Array, Array], Array]
    ) -> Array:
        """`function(rows, real)` (k, size) for the `chosen` rows, as (k, n) with zeros elsewhere.

        The rows are padded to the least of the `sizes` that holds them, and `real` tells which
        are not padding.
        """
        listed, count = self.list_rows(chosen)
        listed, real = listed[: sizes[-1]], jnp.arange(sizes[-1]) < count

        def branch(size: int) -> Callable[[], Array]:
            padding = (0, 0), (0, sizes[-1] - size)
            return lambda: jnp.pad(function(listed[:size], real[:size]), padding)

        smallest = batch_max((np.array(sizes[:-1], np.int32) < count).sum())
        found = lax.switch(smallest, [*map(branch, sizes)])
        empty = jnp.zeros((len(found), chosen.size), found.dtype)
        return empty.at[:, jnp.where(real, listed, chosen.size)].set(found)

    def running_max(self, values: Array) -> Array:
        """The largest value so far along the last axis."""
        return lax.cummax(values, values.ndim - 1)

    def after_zero(self, values: Array) -> Array:
        """A zero followed by the values, along the last axis."""
        return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(1, 0)])

    def take_along(self, values: Array, index: Array) -> Array:
        """`take` along the last axis. The leading axes broadcast."""
        return jnp.vectorize(self.take, signature="(n),(k)->(k)")(values, index)

    def put_along(self, values: Array, index: Array, size: int) -> Array:
        """Zeros (..., size), with `values` at `index` along the last axis."""

        def put(values: Array, index: Array) -> Array:
            return jnp.zeros(size, values.dtype).at[index].set(values, mode="promise_in_bounds")

        return jnp.vectorize(put, signature="(k),(k)->(n)")(values, index)

    def next_set(self, mask: Array) -> Array:
        """For each place along the last axis, the first from there on at which a mask is set.

        The last has to be. Bit tricks search each word of 32, which leaves only the words to scan.
        """

        def lowest_bit(word: Array) -> Array:
            return lax.population_count(~word & (word - 1)).astype(jnp.int32)

        bit, size = jnp.arange(32, dtype=jnp.uint32), mask.shape[-1]
        words = (in_blocks(mask, bit.size).astype(bit.dtype) << bit).sum(axis=-1, dtype=bit.dtype)
        starts = jnp.arange(words.shape[-1], dtype=jnp.int32) * bit.size
        first = jnp.where(words != 0, starts + lowest_bit(words), size - 1)
        later = jnp.roll(lax.cummin(first, first.ndim - 1, reverse=True), -1, axis=-1)
        ahead = words[..., None] >> bit << bit
        found = jnp.where(ahead != 0, starts[:, None] + lowest_bit(ahead), later[..., None])
        return found.reshape(*mask.shape[:-1], -1)[..., :size]

    def special(self) -> Any:
        """The module of special functions, which is imported only when it is needed."""
        from jax.scipy import special

        return special

    def cholesky(self, matrix: Array, *, between_products: bool = False) -> Array:
        """U with UᵀU = `matrix`. Its last entry is NaN if the matrix is not positive definite.

        One that comes `between_products` leaves a CPU's other cores free for them.
        """
        return (lapack.quiet_cholesky if between_products else lapack.cholesky)(matrix)

    def solve_triangular(self, factor: Array, right: Array, *, transpose: bool) -> Array:
        """U⁻¹ or U⁻ᵀ times each row of `right` (..., k, n), for U from `cholesky` (..., n, n)."""
        return lapack.solve_triangular(factor, right, transpose)

    def solve_symmetric(self, matrix: Array, right: Array) -> Array:
        """Solve systems (..., n, n) for vectors (..., n). It can be differentiated."""
        return lapack.solve_symmetric(matrix, right)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
        return lapack.eigh(matrix)

    def qr(self, matrix: Array) -> tuple[Array, Array]:
        """The reduced QR factorisation."""
        return lapack.qr(matrix)


# The sizes keep each step's arrays within a core's cache.
CPU = Backend("cpu", False, 256, (64, 16), 128, 1024, 2**17)
# The host waits for every trip of a loop, so there are fewer.
ACCELERATOR = Backend("accelerator", True, 4096, (1024, 1024), 1024, 65_536, 2**26)
