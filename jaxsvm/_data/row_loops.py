"""Loops over the rows of a sparse X, one entry at a time, for a CPU.

XLA compiles a loop as one kernel if a turn of it touches under 1,024 bytes. Otherwise it dispatches
each operation, which is ten times slower, so these loops are kept bare. Under `vmap` they run once
for each element, since a batched loop would copy its whole state at every entry.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

# The entries in one turn of the innermost loop, by the size of a float.
UNROLLED = {4: 8, 8: 2}


class Entries(NamedTuple):
    """The fields of `SparseRows` that the loops read."""

    column: Array
    value: Array
    span: Array


class Rule(NamedTuple):
    """Each row's β changes by clip(slope·(target - f), least, most). A slope of 0 skips it."""

    slope: Array
    target: Array
    least: Array
    most: Array


def _read(array: Array, *at: Any) -> Array:
    # Unsigned indices spare the checks for negative ones.
    return lax.dynamic_slice(array, [*map(jnp.uint32, at)], (1,) * array.ndim).reshape(())


def _write(vector: Array, at: Array, value: Array) -> Array:
    return lax.dynamic_update_slice(vector, value.reshape(1), [jnp.uint32(at)])


def _in_turns(X: Entries) -> Entries:
    size = UNROLLED[X.value.dtype.itemsize]
    column, value = X.column.reshape(-1, size), X.value.reshape(-1, size)
    return Entries(column, value, X.span * (X.column.shape[1] // size))


def _fold(X: Entries, row: Array, needed: Array, take: Callable[..., Array], state: Array) -> Any:
    def take_turn(turn: Array, state: Array) -> Array:
        places = range(X.column.shape[1])
        return take(state, [(_read(X.column, turn, k), _read(X.value, turn, k)) for k in places])

    first, last = _read(X.span, row, 0), _read(X.span, row, 1)
    return lax.fori_loop(first, jnp.where(needed, last, first), take_turn, state)


def _score(X: Entries, row: Array, needed: Array, w: Array, b: Array) -> Array:
    def add(total: Array, entries: list[Any]) -> Array:
        return total + reduce(jnp.add, (value * _read(w, column) for column, value in entries))

    return _fold(X, row, needed, add, b)


def _add_row(X: Entries, row: Array, multiple: Array, vector: Array) -> Array:
    def add(vector: Array, entries: list[Any]) -> Array:
        for column, value in entries:
            vector = _write(vector, column, _read(vector, column) + multiple * value)
        return vector

    return _fold(X, row, multiple != 0, add, vector)


@sequential_vmap
def gram_product(X: Entries, rows: Array, count: Array, weight: Array, params: Array) -> Any:
    """Σ weight·f·x over the first `count` of the listed rows, and weight·f on each of those."""
    X, b = _in_turns(X), params[-1]

    def visit(rank: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        row = _read(rows, rank)
        factor = _read(weight, row) * _score(X, row, jnp.asarray(True), params, b)
        return _add_row(X, row, factor, state[0]), _write(state[1], rank, factor)

    start = jnp.zeros_like(params), jnp.zeros_like(weight)
    return lax.fori_loop(np.int32(0), count, visit, start)


@sequential_vmap
def sweep(X: Entries, rows: Array, rule: Rule, w: Array, b: Array, penalty: Array) -> Any:
    """Change β in each of the `rows` in turn.

    Each change adds its row to w, and its `penalty` to b. Returns those, and the scores met.
    """
    X, table = _in_turns(X), jnp.stack(rule, axis=-1)

    def visit(rank: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        (w, b, scores), row = state, _read(rows, rank)
        own = Rule(*(_read(table, row, field) for field in range(len(rule))))
        score = _score(X, row, own.slope > 0, w, b)
        change = jnp.clip(own.slope * (own.target - score), own.least, own.most)
        return _add_row(X, row, change, w), b + penalty * change, _write(scores, row, score)

    return lax.fori_loop(0, rows.size, visit, (w, b, jnp.zeros_like(rule.slope)))
