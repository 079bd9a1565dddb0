"""Score rows in blocks, so that memory grows with neither their number nor the support vectors'."""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import as_array, is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.choice import compiled_backend, ops, xp
from jaxsvm._backend.compiling import choose_backend, run, run_small
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._backend.xla import Backend, padded_rows
from jaxsvm._data.dataset import centre, centre_in_blocks
from jaxsvm._models.calibration import Sigmoids, combine
from jaxsvm._models.multiclass import join_class_sums
from jaxsvm.kernels import Kernel

# A tile of this many support vectors by a block of rows stays in a core's cache.
SUPPORT_BLOCK = 128
# A linear model reads each row once, so its blocks are of about this many entries of X.
LINEAR_BLOCK_CELLS = 2**18
# The support vectors from which a row's typical kernel value is estimated.
SAMPLE_SIZE = 32
# The scores that a block of rows may hold at once, for each of its rows at the most.
SCORES_PER_ROW = 2048
# Seconds that a compiled program saves on each value of a kernel, and takes to compile.
SAVING_PER_VALUE, COMPILATION = 6e-10, 0.5


class Expansion(NamedTuple):
    """What a kernel model needs, besides β and b, to give f(x) = Σ β k(x, row) + b.

    Attributes:
        kernel: Its parameters broadcast against the model's leading axes.
        rows: (n, d), the training rows, relative to the origin.
        row_class: (n,), each one's class, if the machines are pairs.
        shift: (d,), taken off a row before the kernel sees it, or None without scaling.
        factor: (d,), by which it is then multiplied.
    """

    kernel: Kernel
    rows: Array
    row_class: Array | None
    shift: Array | None
    factor: Array | None


class Weights(NamedTuple):
    """Every machine of some models: w or β as (..., machines or slots, width), b and sigmoids."""

    vectors: Any
    bias: Any
    sigmoids: Sigmoids | None


class _Support(NamedTuple):
    """The support vectors in blocks, each of one class if the machines are pairs.

    Attributes:
        rows: (blocks, size, d), as the kernel sees them.
        group: (blocks,), the class.
        used: The blocks in use, or None for all.
        sample: Some rows from all over the support.
    """

    rows: Any
    group: Any
    used: Any
    sample: Any


def support_rows(dual: Any) -> np.ndarray:
    """The rows that some model of `dual` (..., n) uses, and at least one. Under a trace, all."""
    if is_traced(dual):
        return np.arange(dual.shape[-1])
    # A fit that failed is NaN throughout, and needs only one row to stay so.
    used = (np.abs(np.asarray(dual)) > 0).reshape(-1, dual.shape[-1]).any(axis=0)
    return np.flatnonzero(used) if used.any() else np.zeros(1, int)


def _list_support(needed: Any, group: Any, groups: int) -> tuple[Any, Any, Any, Any]:
    """Blocks of the needed rows: their indices, which are real, their group, and the count."""
    library, n = namespace(needed, group), needed.size
    key = library.where(needed, group, groups)
    order = library.argsort(key, stable=True)
    starts = library.searchsorted(key[order], library.arange(groups + 1))
    blocks = -((starts[:-1] - starts[1:]) // SUPPORT_BLOCK)
    ends, used = library.cumsum(blocks), blocks.sum()
    # A power of two, so that models of similar size share a compiled program.
    room = 1 << int(used - 1).bit_length() if library is np else n // SUPPORT_BLOCK + groups
    block = library.arange(room)
    owner = library.minimum(library.searchsorted(ends, block, side="right"), groups - 1).astype(
        np.int32
    )
    first = starts[owner] + (block - (ends - blocks)[owner]) * SUPPORT_BLOCK
    rank = first[:, None] + library.arange(SUPPORT_BLOCK)
    real = rank < starts[owner + 1, None]
    return order[library.where(real, rank, 0)], real, owner, used


def _scaled(rows: Any, shift: Any, factor: Any) -> Any:
    return rows if shift is None else (rows - shift) * factor


def _gather_support(expansion: Expansion, dual: Any, traced: bool) -> tuple[_Support, Any]:
    """The support, and `dual` (points, lanes, slots, n) as (points, blocks, lanes, slots, size)."""
    n, pairs = dual.shape[-1], expansion.row_class is not None
    listed = support_rows(dual)
    needed = np.bincount(listed, minlength=n) > 0
    group = to_host(expansion.row_class) if pairs else np.zeros(n, np.int32)
    index, real, owner, count = _list_support(needed, group, dual.shape[-2] + 1 if pairs else 1)
    if traced and not is_traced(count):
        index, real, owner = (values[: max(count, 1)] for values in (index, real, owner))
    sample = listed[np.arange(SAMPLE_SIZE) * listed.size // SAMPLE_SIZE]
    rows, (shift, factor) = as_array(expansion.rows), jax.tree.map(to_host, expansion[-2:])
    blocks, sampled = (_scaled(pick(rows, chosen), shift, factor) for chosen in (index, sample))
    library = namespace(dual, index)
    dual = library.moveaxis(library.where(real, library.take(dual, index, axis=-1), 0), -2, 1)
    return _Support(blocks, owner, None if traced else np.int32(count), sampled), dual


def _expand(
    X: Array, kernel: Kernel, support: _Support, dual: Array, groups: int, zero_sum: bool
) -> Array:
    """Σ β k(x, row) over each group's rows, as (groups, lanes, slots, rows of X)."""
    X, sample = kernel.embed(X), kernel.embed(support.sample)
    count = len(support.rows) if support.used is None else support.used

    def add_up(values: Callable[[Array, Array], Array]) -> Array:
        # Where a machine's β sums to zero, a constant can come off k to keep partial sums small.
        sampled = values(X, sample)
        typical = sampled.mean(axis=1, keepdims=True) if zero_sum else 0
        if zero_sum and not kernel.stationary:
            # The mean may dwarf most values, and would magnify the rounding of that zero.
            typical = xp.clip(0, sampled.min(axis=1), sampled.max(axis=1))[:, None]

        @ops.recomputed
        def add_block(block: Array, sums: Array) -> Array:
            tile, weights = values(X, kernel.embed(support.rows[block])) - typical, dual[block]
            if weights.size == SUPPORT_BLOCK and ops.compiled:
                # As a sum this fuses with the kernel's last step, which a product would not.
                added = (tile * weights[0]).sum(axis=1)[None, None]
            else:
                added = ops.einsum("lsb,nb->lsn", weights, tile)
            if groups == 1:
                return sums + added
            group = support.group[block]
            return ops.set(sums, group, sums[group] + added)

        zeros = xp.zeros((groups, *dual.shape[1:3], X.shape[0]), X.dtype)
        return ops.fori_loop(0, count, add_block, zeros)

    if not (zero_sum and kernel.stationary):
        return add_up(kernel.between)
    lowered = partial(add_up, partial(kernel.lowered, by_one=xp.asarray(True)))
    return ops.cond(kernel.is_near_one(sample), lowered, partial(add_up, kernel.between))


def _score_block(
    X: Array,
    weights: Weights,
    terms: tuple[Kernel, _Support, Any, Any] | None,
    *,
    strategy: str | None,
    classes: int,
    pairs: bool,
    zero_sum: bool,
) -> Array:
    if terms is None:
        scores = ops.einsum("lmd,nd->lmn", weights.vectors, X)
    else:
        kernel, support, shift, factor = terms
        X = _scaled(X[:, :-1], shift, factor)
        sums = _expand(X, kernel, support, weights.vectors, classes if pairs else 1, zero_sum)
        scores = (join_class_sums(sums) if pairs else sums[0]) + weights.bias[..., None]
    return combine(scores, weights.sigmoids, strategy, classes).mT


def combine_scores(
    scores: Any, sigmoids: Sigmoids | None, strategy: str | None, classes: int
) -> Any:
    """The machines' scores (..., machines, n), combined, as (..., n, classes or machines)."""
    cells = 0 if strategy is None else 20 * scores.size
    static: Any = {"cells": cells, "strategy": strategy, "classes": classes}
    return as_array(run_small(combine, scores, sigmoids, **static)).swapaxes(-1, -2)


def _block_rows(backend: Backend, X: Any, linear: bool, scores_per_row: int) -> int:
    most = backend.prediction_rows
    if linear:
        most = max(most, 1 << (LINEAR_BLOCK_CELLS // X.shape[1]).bit_length())
        most = X.shape[0] if namespace(X) is not np and scores_per_row < X.shape[1] else most
    most = max(most >> (scores_per_row // SCORES_PER_ROW).bit_length(), 8)
    # NumPy's blocks are padded too, so that a row's score does not depend on the rows beside it.
    rows = padded_rows(max(X.shape[0], 1))
    return min(most, 1 << (rows - 1).bit_length() if backend.compiled else rows)


def _any_number_of_rows(score: Callable[[Array], Array], X: Array) -> Array:
    """`score(X)`, (..., n, columns), where `jax.export` has left n open."""
    # Blocks so small that a call with one row costs little more than reading the support vectors.
    n, size = X.shape[0], compiled_backend().kernel_rows[0]
    count = 1 + (n - 1) // size
    rows = jnp.arange(count * size).reshape(count, size)
    scores = lax.map(lambda block: jnp.moveaxis(score(X.take(block, 0, mode="clip")), -2, 0), rows)
    scores = scores.reshape(count * size, *scores.shape[2:]).take(jnp.arange(n), 0, mode="clip")
    return jnp.moveaxis(scores, 0, -2)


def score_in_blocks(
    X: Any,
    origin: Array,
    weights: Weights,
    expansion: Expansion | None,
    strategy: str | None,
    classes: int,
    zero_sum: bool = True,
) -> Any:
    """Scores as (..., n, machines), or as (..., n, classes) if a `strategy` combines them."""
    if jax.export.is_symbolic_dim(X.shape[0]):
        model = origin, weights, expansion, strategy, classes, zero_sum
        return _any_number_of_rows(lambda rows: score_in_blocks(rows, *model), X)
    shape, n, traced = weights.bias.shape[:-1], X.shape[0], is_traced(X, origin, weights, expansion)
    kernel = None if expansion is None else expansion.kernel
    # Models with the same kernel share its values, so the axes along which it varies go first.
    varying = [
        axis
        for axis in range(len(shape))
        if any(leaf.shape[axis] > 1 for leaf in jax.tree.leaves(kernel))
    ]
    order = varying + [axis for axis in range(len(shape)) if axis not in varying]
    points = math.prod(shape[axis] for axis in varying)

    def by_point(leaf: Any, lane_shape: tuple[int, ...] = shape) -> Any:
        leaf, own = to_host(leaf), leaf.shape[len(shape) :]
        leaf = namespace(leaf).broadcast_to(leaf, lane_shape + own) if shape else leaf
        return leaf.transpose(*order, *range(len(shape), leaf.ndim)).reshape(points, -1, *own)

    weights, origin, shared = jax.tree.map(by_point, weights), to_host(origin), None
    pairs = expansion is not None and expansion.row_class is not None
    per_row = weights.bias[0].size * (2 if pairs or strategy == "one_vs_one" else 1)
    values = n * per_row * (10 if strategy else 0)
    if expansion is None:
        joined = weights.vectors, weights.bias[..., None]
        weights = weights._replace(vectors=namespace(*joined).concatenate(joined, axis=-1))
    else:
        one_lane = tuple(size if axis in varying else 1 for axis, size in enumerate(shape))
        kernel = jax.tree.map(lambda leaf: by_point(leaf, one_lane)[:, 0], kernel)
        support, dual = _gather_support(expansion, weights.vectors, traced)
        weights = weights._replace(vectors=dual)
        shared = support, *jax.tree.map(to_host, (expansion.shift, expansion.factor))
        values += points * (n + SUPPORT_BLOCK) * dual.shape[1] * SUPPORT_BLOCK
    program = type(kernel), padded_rows(n), X.shape[1], weights.vectors.shape, strategy
    backend = choose_backend(
        (X, origin, weights, expansion),
        program,
        SAVING_PER_VALUE * values,
        COMPILATION,
        portable=kernel is None or not kernel.needs_jax,
    )
    size = _block_rows(backend, X, kernel is None, per_row)
    count = max(-(-n // size), 1)
    # On the host each block is centred as it is needed, while it is in the cache.
    blocks = centre_in_blocks(X, origin, size) if traced or namespace(X) is not np else None
    by_kernel = [] if traced else [pick(weights, point) for point in range(points)]
    if backend.compiled and not traced and count > 1:
        # The blocks then share one copy.
        shared, by_kernel = jax.tree.map(to_device, (shared, by_kernel))

    def score(index: Any) -> Array:
        point, block = index // count, index % count
        rows = (
            centre(X[block * size :][:size], origin, size)
            if blocks is None
            else pick(blocks, block)
        )
        terms = None if shared is None else (pick(kernel, point), *shared)
        lanes = by_kernel[point] if by_kernel else pick(weights, point)
        static: Any = {"strategy": strategy, "classes": classes, "pairs": pairs}
        return run(backend, _score_block, rows, lanes, terms, zero_sum=zero_sum, **static)

    workers = count_workers(X, origin, weights, expansion)
    fetch = to_host if namespace(X) is np else as_array
    crowded = not traced and (points * count > 1 or (kernel is not None and not backend.compiled))
    with limit_blas(workers) if crowded else contextlib.nullcontext():
        scores = spread(score, points * count, workers, traced=traced, fetch=fetch)
    library, columns = namespace(scores), scores.shape[-1]
    scores = scores.reshape(points, count, -1, size, columns).swapaxes(1, 2)
    scores = scores.reshape(*(shape[axis] for axis in order), -1, columns)
    return library.moveaxis(scores, range(len(shape)), order)[..., :n, :]
