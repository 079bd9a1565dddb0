"""A pass over the source: it measures each lane's model, and boils the rows down to a few.

Rows near the margin are sampled, and the others merged into a mean for each sign of β (Portnoy and
Koenker, 1997). Everything is in float64, and in the solvers' units.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._fit.out_of_core.sample import Sample
from jaxsvm._models.multiclass import REST
from jaxsvm._solvers.far_targets import FIRST_WINDOW

# Longer batches are cut up, so that the lanes' vectors stay in cache.
BLOCK_CELLS = 2**16
# Distances from a corner are counted by their power of two, within this many of 1.
OCTAVES = 64


class Rows(NamedTuple):
    """[X - origin, 1], y and the weights. Of labels, y is the class's index, or a machine's ±1."""

    X: Any
    y: Any
    weight: Any


class Machine(NamedTuple):
    """A two-sided problem: its positive class, and its negative one or REST."""

    positive: int
    negative: int

    def signs(self, index: np.ndarray) -> np.ndarray:
        """±1 for rows of these classes."""
        return 2.0 * (index == self.positive) - 1


class Terms(NamedTuple):
    """What the lanes of one machine share.

    Attributes:
        loss: The loss.
        factors: (d + 1,), the penalty on each feature and on b.
        precision: (d + 1,), 1 / each feature's typical square, by which a row's size is judged.
        weight_cap: The weight above which a row towers over the others.
        rows: How many there are.
        dtype: The precision in which the model is returned.
        tol: The gap that counts as converged.
        optimizer: The user's, or None.
        machine: The machine, or None to regress.
    """

    loss: Any
    factors: Any
    precision: np.ndarray
    weight_cap: float
    rows: int
    dtype: np.dtype
    tol: Any
    optimizer: Any
    machine: Machine | None


class Digest:
    """What a pass learns about one model.

    Attributes:
        params: Its w and b.
        machine: As in `Terms`.
        blur: Each row's corner is moved by a fixed random share of this. Where many rows tie at the
            margin, the moved corners decide which of them have a β.
        sample: Of X, y, weight, the moved y, β / C and the importance.
        merged: (2, d + 2), Σ |β|·[x, 1, y] / C over all other rows, for β > 0 and for β < 0.
        losses: The total loss; that less a constant, which far targets would swamp; the part that
            no towering weight or far row inflates; and what the moved corners hide.
    """

    def __init__(self, params: np.ndarray, machine: Machine | None, blur: float, size: int) -> None:
        self.params, self.machine, self.blur, self.losses = params, machine, blur, np.zeros(4)
        self.merged = np.zeros((2, params.size + 1))
        self.sample = Sample(size, partial(_merge_evicted, self.merged))
        self._counts = np.zeros(2 * OCTAVES, int)

    def share_nearer(self, distance: np.ndarray) -> np.ndarray:
        """For each new row, about the share of all so far that lie as near to their corner."""
        octave = np.frexp(np.clip(distance, 2.0**-OCTAVES, 2.0 ** (OCTAVES - 2)))[1] + OCTAVES
        self._counts += np.bincount(octave, minlength=self._counts.size)
        return (self._counts.cumsum() / self._counts.sum())[octave]


def by_sign(dual: np.ndarray) -> np.ndarray:
    """|β| where it is positive, and where it is negative, on a new first axis."""
    return np.maximum(np.multiply.outer([1.0, -1.0], dual), 0)


def _sums(X: np.ndarray, y: np.ndarray, dual: np.ndarray) -> np.ndarray:
    sizes = by_sign(dual)
    pull = sizes.reshape(math.prod(sizes.shape[:-1]), len(X)) @ X
    return np.column_stack([pull, np.vecdot(sizes, y).ravel()]).reshape(*sizes.shape[:-1], -1)


def _merge_evicted(merged: Any, X: Any, y: Any, weight: Any, moved: Any, dual: Any, _: Any) -> None:
    merged += _sums(X, y, dual)


def _add_rows(digests: list[Digest], terms: Terms, rows: Rows, offset: Any, uniform: Any) -> None:
    (X, y, weight), loss = rows, terms.loss
    y = np.array([y if one.machine is None else one.machine.signs(y) for one in digests])
    blur = np.array([[digest.blur] for digest in digests])
    scores = np.array([digest.params for digest in digests]) @ X.T
    ordinary_weight = np.minimum(weight, terms.weight_cap)
    residual, shift = y - scores, blur * (offset * ordinary_weight / weight)
    shortfall, moved = (loss.shortfall(y, r) for r in (residual, residual + shift))
    slope = loss.slope(np.maximum(moved, 0))
    side = loss.side(y, residual + shift, residual) if loss.regression else y
    dual, cost = weight * side * slope, loss.cost(np.maximum(shortfall, 0))

    total = relative = cost @ weight
    hidden, ordinary = np.zeros_like(total), cost
    if loss.bounded:
        ordinary = np.minimum(cost, FIRST_WINDOW)
        hidden = (cost - slope * (side * residual - loss.tube)) @ weight
    if loss.bounded and loss.regression:
        # Past the score and its tube, a target's distance only adds a constant.
        near = np.clip(y, -abs(scores) - loss.tube, abs(scores) + loss.tube)
        relative = (np.maximum(abs(near - scores) - loss.tube, 0) - abs(near)) @ weight
    losses = np.stack([total, relative, ordinary @ ordinary_weight, hidden])

    # Rows at every distance from their corners are sampled, so that steps of any length are right.
    size = np.sqrt(np.square(X) @ terms.precision)
    distance = (abs(moved) if loss.bounded else np.maximum(-moved, 0)) / size
    for lane, digest in enumerate(digests):
        importance = weight * size / digest.share_nearer(distance[lane])
        columns = X, y[lane], weight, y[lane] + shift[lane], dual[lane], importance
        dual[lane, digest.sample.offer(importance / uniform, *columns)] = 0
    for digest, added, sums in zip(
        digests, losses.T, _sums(X, y, dual).swapaxes(0, 1), strict=True
    ):
        digest.losses += added
        digest.merged += sums


def take_pass(batches: Iterable[Rows], terms: Terms, digests: list[Digest], seed: int) -> None:
    """Fill in the digests. The corners move alike in every pass, and the samples differ."""
    offsets, chances = np.random.default_rng(0), np.random.default_rng([1, seed])
    # A pair of classes sees its own rows, and any other machine all of them.
    groups = defaultdict(list)
    for digest in digests:
        groups[
            digest.machine if digest.machine and digest.machine.negative != REST else None
        ].append(digest)
    for batch in batches:
        offset, uniform = offsets.random(batch.y.size) - 0.5, 1 - chances.random(batch.y.size)
        for pair, group in groups.items():
            own = slice(None) if pair is None else np.flatnonzero(np.isin(batch.y, pair))
            columns = [column[own] for column in (*batch, offset, uniform)]
            block = max(BLOCK_CELLS // len(group), 1024)
            for start in range(0, len(columns[0]), block):
                X, y, weight, *random = (column[start : start + block] for column in columns)
                _add_rows(group, terms, Rows(X, y, weight), *random)
