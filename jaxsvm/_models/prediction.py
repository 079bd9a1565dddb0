"""Score rows in blocks, so that memory grows with neither their number nor the support vectors'."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import as_array, is_traced, namespace, pick, to_device
from jaxsvm._backend.choice import ops
from jaxsvm._backend.threads import count_workers, spread
from jaxsvm._backend.xla import padded_rows
from jaxsvm._data.dataset import centre_in_blocks
from jaxsvm._models.calibration import Sigmoids, couple, normalise
from jaxsvm._models.multiclass import count_votes, join_class_sums
from jaxsvm.kernels import Kernel

# A tile of this many support vectors by this many rows stays in a core's cache.
SUPPORT_BLOCK, CPU_BLOCK_ROWS = 128, 1024
ACCELERATOR_BLOCK_ROWS = 65_536
# The support vectors from which a row's typical kernel value is estimated.
SAMPLE_SIZE = 32
# The scores that a block of rows may hold at once, for each of its rows at the most.
SCORES_PER_ROW = 2048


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
    """Every machine of some lanes: w or β as (..., machines or slots, width), b and sigmoids."""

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


def _list_support(needed: Any, group: Any, groups: int) -> tuple[Any, Any, Any, Any]:
    """Blocks of the needed rows: their indices, which are real, their group, and the count."""
    xp, n = namespace(needed, group), needed.size
    key = xp.where(needed, group, groups)
    order = xp.argsort(key, stable=True)
    starts = xp.searchsorted(key[order], xp.arange(groups + 1))
    blocks = -((starts[:-1] - starts[1:]) // SUPPORT_BLOCK)
    ends, used = xp.cumsum(blocks), blocks.sum()
    # A power of two, so that models of similar size share a compiled program.
    room = 1 << int(used - 1).bit_length() if xp is np else n // SUPPORT_BLOCK + groups
    block = xp.arange(room)
    owner = xp.minimum(xp.searchsorted(ends, block, side="right"), groups - 1).astype(np.int32)
    first = starts[owner] + (block - (ends - blocks)[owner]) * SUPPORT_BLOCK
    rank = first[:, None] + xp.arange(SUPPORT_BLOCK)
    real = rank < starts[owner + 1, None]
    return order[xp.where(real, rank, 0)], real, owner, used


def _scaled(rows: Any, shift: Any, factor: Any) -> Any:
    return rows if shift is None else (rows - shift) * factor


def _gather_support(expansion: Expansion, dual: Any, traced: bool) -> tuple[_Support, Any]:
    """The support, and `dual` (points, lanes, slots, n) as (points, blocks, lanes, slots, size)."""
    n, pairs = dual.shape[-1], expansion.row_class is not None
    needed = np.ones(n, bool) if is_traced(dual) else np.asarray(dual).reshape(-1, n).any(axis=0)
    group = as_array(expansion.row_class) if pairs else np.zeros(n, np.int32)
    index, real, owner, count = _list_support(needed, group, dual.shape[-2] + 1 if pairs else 1)
    if traced and not is_traced(count):
        index, real, owner = (values[: max(count, 1)] for values in (index, real, owner))
    listed = np.flatnonzero(needed) if needed.any() else np.zeros(1, int)
    sample = listed[np.arange(SAMPLE_SIZE) * listed.size // SAMPLE_SIZE]
    rows, shift, factor = jax.tree.map(as_array, (expansion.rows, *expansion[-2:]))
    blocks, sampled = (_scaled(pick(rows, chosen), shift, factor) for chosen in (index, sample))
    xp = namespace(dual, index)
    dual = xp.moveaxis(xp.where(real, xp.take(dual, index, axis=-1), 0), -2, 1)
    return _Support(blocks, owner, None if traced else np.int32(count), sampled), dual


def _expand(X: Array, kernel: Kernel, support: _Support, dual: Array, groups: int) -> Array:
    """Σ β k(x, row) over each group's rows, as (groups, lanes, slots, rows of X)."""
    X, sample = kernel.embed(X), kernel.embed(support.sample)
    count = len(support.rows) if support.used is None else support.used

    def add_up(values: Callable[[Array, Array], Array]) -> Array:
        # A machine's β sums to zero, so a constant can come off k, which keeps partial sums small.
        typical = values(X, sample).mean(axis=1, keepdims=True)

        @partial(jax.checkpoint, prevent_cse=False)
        def add_block(block: Array, sums: Array) -> Array:
            tile, weights = values(X, kernel.embed(support.rows[block])) - typical, dual[block]
            if weights.size == SUPPORT_BLOCK:
                # As a sum this fuses with the kernel's last step, which a product would not.
                added = (tile * weights[0]).sum(axis=1)[None, None]
            else:
                added = ops.einsum("lsb,nb->lsn", weights, tile)
            if groups == 1:
                return sums + added
            group = support.group[block]
            return lax.dynamic_update_index_in_dim(sums, sums[group] + added, group, 0)

        zeros = jnp.zeros((groups, *dual.shape[1:3], X.shape[0]), X.dtype)
        return lax.fori_loop(0, count, add_block, zeros)

    if not kernel.stationary:
        return add_up(kernel.between)
    lowered = partial(add_up, partial(kernel.lowered, by_one=jnp.asarray(True)))
    return lax.cond(kernel.is_near_one(sample), lowered, partial(add_up, kernel.between))


@partial(jax.jit, static_argnames=("strategy", "classes"))
def decide(scores: Array, sigmoids: Sigmoids | None, strategy: str | None, classes: int) -> Array:
    """The machines' scores (..., machines, n) as what `decision_function` gives, rows last."""
    if sigmoids is not None:
        scores = sigmoids.log_odds(scores)
    if strategy == "one_vs_one":
        return count_votes(scores, classes) if sigmoids is None else couple(scores, classes)
    return normalise(scores) if strategy == "one_vs_rest" and sigmoids is not None else scores


@partial(jax.jit, static_argnames=("strategy", "classes", "pairs"))
def _score_block(
    X: Array,
    weights: Weights,
    terms: tuple[Kernel, _Support, Any, Any] | None,
    strategy: str | None,
    classes: int,
    pairs: bool,
) -> Array:
    if terms is None:
        scores = ops.einsum("lmd,nd->lmn", weights.vectors, X[:, :-1])
    else:
        kernel, support, shift, factor = terms
        X = _scaled(X[:, :-1], shift, factor)
        sums = _expand(X, kernel, support, weights.vectors, classes if pairs else 1)
        scores = join_class_sums(sums) if pairs else sums[0]
    return decide(scores + weights.bias[..., None], weights.sigmoids, strategy, classes).mT


def _block_rows(rows: int, scores_per_row: int) -> int:
    most = CPU_BLOCK_ROWS if not ops.wide else ACCELERATOR_BLOCK_ROWS
    most >>= max(scores_per_row // SCORES_PER_ROW, 0).bit_length()
    return min(max(most, 8), 1 << (padded_rows(rows) - 1).bit_length())


def score_in_blocks(
    X: Any,
    origin: Array,
    weights: Weights,
    expansion: Expansion | None,
    strategy: str | None,
    classes: int,
) -> Any:
    """Scores as (..., n, machines), or as (..., n, classes) if a `strategy` combines them."""
    shape, n, traced = weights.bias.shape[:-1], X.shape[0], is_traced(X, origin, weights, expansion)
    kernel = None if expansion is None else expansion.kernel
    # Lanes with the same kernel share its values, so the axes along which it varies go first.
    varying = [
        axis
        for axis in range(len(shape))
        if any(leaf.shape[axis] > 1 for leaf in jax.tree.leaves(kernel))
    ]
    order = varying + [axis for axis in range(len(shape)) if axis not in varying]
    points = math.prod(shape[axis] for axis in varying)

    def by_point(leaf: Any, lane_shape: tuple[int, ...] = shape) -> Any:
        leaf, own = as_array(leaf), leaf.shape[len(shape) :]
        leaf = namespace(leaf).broadcast_to(leaf, lane_shape + own)
        return leaf.transpose(*order, *range(len(shape), leaf.ndim)).reshape(points, -1, *own)

    weights, shared, pairs = jax.tree.map(by_point, weights), None, False
    if expansion is not None:
        one_lane = tuple(size if axis in varying else 1 for axis, size in enumerate(shape))
        kernel = jax.tree.map(lambda leaf: by_point(leaf, one_lane)[:, 0], kernel)
        support, dual = _gather_support(expansion, weights.vectors, traced)
        weights, pairs = weights._replace(vectors=dual), expansion.row_class is not None
        shared = jax.tree.map(to_device, (support, expansion.shift, expansion.factor))
    per_row = weights.bias[0].size * (2 if pairs or strategy == "one_vs_one" else 1)
    size = _block_rows(n, per_row)
    blocks = centre_in_blocks(X, origin, size)
    by_kernel = None if traced else [jax.device_put(pick(weights, at)) for at in range(points)]

    def run(index: Any) -> Array:
        point, block = index // len(blocks), pick(blocks, index % len(blocks))
        terms = None if shared is None else (pick(kernel, point), *shared)
        lanes = pick(weights, point) if by_kernel is None else by_kernel[point]
        return _score_block(block, lanes, terms, strategy, classes, pairs)

    scores = spread(run, points * len(blocks), count_workers(X, weights), traced=traced)
    xp, columns = namespace(scores), scores.shape[-1]
    scores = xp.swapaxes(scores.reshape(points, len(blocks), -1, size, columns), 1, 2)
    scores = scores.reshape(*(shape[axis] for axis in order), -1, columns)
    return xp.moveaxis(scores, range(len(shape)), order)[..., :n, :]
