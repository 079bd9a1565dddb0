"""Solve every C on every training part, as lanes of one compiled computation.

A part is the rows that remain when some are held out. Parts advance side by side, sharing each
product with X, and walk up the sorted C values so that each lane starts from its neighbour.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import einsum, row_sum
from jaxsvm.dataset import Dataset
from jaxsvm.operators.dense import DenseFeatures
from jaxsvm.problem import Problem
from jaxsvm.scaling import scale_penalty, to_unit_range
from jaxsvm.solvers.driver import Solution, Stopping, Trail, cold_trail, recertify, solve
from jaxsvm.solvers.interface import Solver

T = TypeVar("T")

# On a CPU, more lanes than this overflow the cache, and forgo warm starts for nothing.
MOST_CPU_LANES = 8
# The working memory that a batch of lanes may take, and what one lane needs of it.
BATCH_BYTES = 2**31
FLOATS_PER_ROW, SQUARE_MATRICES = 16, 4


class Inputs(NamedTuple):
    """The traced arguments of a job. `valid` is False if a check on them failed."""

    data: Dataset
    class_factors: Array
    stopping: Stopping
    valid: Any


class Settings(NamedTuple):
    """The static arguments of a job."""

    solver: Solver
    power: int
    scale: str | None
    balanced: bool


class Outcome(NamedTuple):
    """A batch of solved lanes, for the caller to keep what it needs.

    Attributes:
        solution: The models, in the units of X.
        held_out_scores: (lanes, held-out rows).
    """

    solution: Solution
    held_out_scores: Array


def _divide(count: int, most: int) -> tuple[int, int]:
    """The fewest equal groups of at most `most` that cover `count`, and their size."""
    groups = -(-count // max(most, 1))
    return groups, -(-count // groups)


def _most_lanes(X: Array) -> int:
    floats = FLOATS_PER_ROW * X.shape[0] + SQUARE_MATRICES * min(X.shape) ** 2
    return max(BATCH_BYTES // (floats * X.dtype.itemsize), 1)


def _row_space(X: Array, penalty: Array, sample: Array) -> tuple[DenseFeatures, Array]:
    """Wide data as n features with the same Gram matrix, and the basis that maps w back."""
    unit = jnp.sqrt(penalty[:-1])
    basis, triangle = jnp.linalg.qr((X[:, :-1] / unit).T)
    return DenseFeatures.of(jnp.column_stack([triangle.T, X[:, -1]]), sample), basis / unit[:, None]


def _training_weights(inputs: Inputs, weight: Array, balanced: bool) -> tuple[Array, Array, Array]:
    """Apply class weights. Returns weights of mean 1, their unit, and which parts can train."""
    positive = inputs.data.y > 0
    totals = jnp.stack([row_sum(weight * ~positive), row_sum(weight * positive)], -1)
    factors = totals.mean(axis=-1, keepdims=True) / totals if balanced else inputs.class_factors
    weighted = weight * jnp.where(positive, factors[..., 1:], factors[..., :1])
    unit = row_sum(weighted) / row_sum(jnp.sign(weighted))
    valid = (totals * factors > 0).all(axis=-1) & jnp.isfinite(unit)
    return jnp.where(valid[:, None], weighted / unit[:, None], 0), unit, valid


def solve_grid(
    inputs: Inputs, settings: Settings, C: Array, held_out: Array, keep: Callable[[Outcome], T]
) -> T:
    """Solve all of `C` (m,) on each part, and stack what `keep` takes as (m, parts, ...).

    Row i of `held_out` (parts, h) lists the rows that part i leaves out, padded with any index
    past the end.
    """
    # Data that a caller's jit closes over must not be folded at compile time, which is slow.
    inputs, C, held_out = lax.optimization_barrier(lax.stop_gradient((inputs, C, held_out)))
    X, y, sample_weight, sample = inputs.data
    rows, width = X.shape
    unit = jnp.ones(width, X.dtype)
    if settings.scale:
        X, unit = to_unit_range(X, sample_weight > 0)
    features = DenseFeatures.of(X, sample)
    unit_penalty = jnp.ones(width, X.dtype).at[-1].set(0)
    probe = jnp.full((1, width), 1 / width / rows, X.dtype)
    valid_data = inputs.valid & jnp.isfinite(row_sum(features.scores(probe))[0])

    wide = width - 1 > rows
    shared_space = _row_space(X, unit_penalty, sample) if wide and not settings.scale else None
    on_cpu = jax.default_backend() == "cpu"
    most_lanes = min(_most_lanes(X), MOST_CPU_LANES) if on_cpu else _most_lanes(X)
    parts = held_out.shape[0]
    groups, group_size = _divide(parts, 1 if wide and settings.scale else most_lanes)
    # An accelerator has lanes to spare, so it walks several stretches of the C values at once.
    length, stretches = _divide(C.size, 1 if on_cpu else most_lanes // group_size)

    order = jnp.argsort(C)
    path = jnp.pad(C[order], (0, length * stretches - C.size), constant_values=jnp.nan)
    path = jnp.repeat(path.reshape(stretches, length).T, group_size, axis=1)

    def solve_group(group: tuple[Array, Array]) -> Any:
        left_out, is_real = group
        part = jnp.arange(group_size)[:, None]
        weight = jnp.tile(sample_weight, (group_size, 1)).at[part, left_out].set(0, mode="drop")
        penalty = jnp.tile(unit_penalty, (group_size, 1))
        if settings.scale:
            squares = lax.map(lambda w: scale_penalty(str(settings.scale), X, w), weight)
            penalty = squares.at[:, -1].set(0)
        weight, weight_unit, trainable = _training_weights(inputs, weight, settings.balanced)
        weight, penalty, weight_unit, usable, left_out = (
            jnp.concatenate([values] * stretches)
            for values in (weight, penalty, weight_unit, trainable & is_real & valid_data, left_out)
        )

        original = Problem(features, y, weight, penalty, weight_unit, settings.power)
        problem = original
        if wide:
            reduced, basis = shared_space or _row_space(X, penalty[0], sample)
            ones = jnp.ones((weight.shape[0], rows + 1), X.dtype)
            problem = replace(original, features=reduced, penalty=ones.at[:, -1].set(0))

        def solve_next(trail: Trail, C: Array) -> tuple[Trail, T]:
            valid = usable & (C > 0)
            C = jnp.where(valid, C * weight_unit, 1)
            solution, trail = solve(
                replace(problem, C=C), settings.solver, inputs.stopping, valid, trail
            )
            if wide:
                w = einsum("dr,lr->ld", basis, solution.params[:, :-1])
                lifted = solution._replace(params=jnp.column_stack([w, solution.params[:, -1]]))
                solution = recertify(replace(original, C=C), lifted, inputs.stopping.tol)
            scores = features.scores(solution.params)
            scores = jnp.take_along_axis(scores, left_out, axis=1, mode="clip")
            params = solution.params / unit
            return trail, keep(Outcome(solution._replace(params=params), scores))

        return lax.scan(solve_next, cold_trail(problem, settings.solver), path)[1]

    part_index = jnp.arange(groups * group_size).reshape(groups, group_size)
    kept = lax.map(solve_group, (held_out[jnp.minimum(part_index, parts - 1)], part_index < parts))

    def arrange(leaf: Array) -> Array:
        leaf = leaf.reshape(groups, length, stretches, group_size, *leaf.shape[3:])
        leaf = jnp.moveaxis(leaf, (2, 1, 0), (0, 1, 2))
        leaf = leaf.reshape(stretches * length, groups * group_size, *leaf.shape[4:])
        return leaf[jnp.argsort(order), :parts]

    return jax.tree.map(arrange, kept)
