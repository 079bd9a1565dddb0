"""The draws of a stratified bootstrap, each a vector of weights on rows that never move."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import float_dtype, namespace
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.keys import Key

# The constants of Threefry-2x32 (Salmon et al., 2011), which is JAX's default generator.
ROTATIONS, PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA


def has_numpy_twin(key: Key) -> bool:
    """Whether `random_bits` gives the numbers that JAX would draw from this key."""
    typed = isinstance(key, Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    generator = jax.random.key_impl(key) if typed else jax.config.jax_default_prng_impl  # type: ignore[attr-defined]
    usual = getattr(jax.config, "jax_threefry_partitionable", True) and not jax.enable_x64.value
    return usual and generator == "threefry2x32"


def _threefry(first: Any, second: Any, counter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    words = first, second, first ^ second ^ np.uint32(PARITY)
    b = counter.astype(np.uint32) + second
    a = np.zeros_like(b) + first
    for group in range(1, 6):
        for bits in ROTATIONS[1 - group % 2]:
            a += b
            b = (b << bits | b >> 32 - bits) ^ a
        a += words[group % 3]
        b += words[(group + 1) % 3] + np.uint32(group)
    return a, b


def random_bits(words: np.ndarray, draws: np.ndarray, rows: int) -> np.ndarray:
    """`jax.random.bits(fold_in(key, draw), rows)` for each draw, with nothing to compile."""
    return np.bitwise_xor(
        *_threefry(*_threefry(words[0], words[1], draws[:, None]), np.arange(rows))
    )


class Strata(NamedTuple):
    """The rows grouped by stratum, and for each place in that order, where its stratum lies."""

    rows: Array
    start: Array
    size: Array

    @classmethod
    def of(cls, strata: Any) -> "Strata":
        """Group rows by their numbers (n,)."""
        library = namespace(strata)
        rows = library.argsort(strata, stable=True)
        start, end = (
            library.searchsorted(strata[rows], strata[rows], side) for side in ("left", "right")
        )
        return cls(rows.astype(np.int32), start.astype(np.int32), (end - start).astype(np.int32))

    def draw_rows(self, bits: Array) -> Array:
        """As many rows as each stratum has, with replacement, from 32 random bits each."""
        return self.rows[self.start + (bits % self.size.astype(np.uint32)).astype(np.int32)]

    def draw_weights(self, bits: Array, weight: Array | None) -> Array:
        """How often each row is drawn.

        A stratum of n rows and total weight W stands for W rows. Only n are drawn, by weight, and
        their deviation is shrunk to the variance of W draws, after Rao and Wu (1988).
        """
        if weight is None:
            zeros = xp.zeros(self.rows.size, float_dtype())
            return ops.add(zeros, self.draw_rows(bits), zeros.dtype.type(1))
        ordered, (rows, start, size) = weight[self.rows], self
        running = ops.after_zero(ops.prefix_sum(ordered))
        total, size = running[start + size] - running[start], size.astype(weight.dtype)
        mark = running[start] + total * ((bits >> 9).astype(weight.dtype) / 2**23)
        place = xp.clip(xp.searchsorted(running, mark) - 1, start, start + self.size - 1)
        drawn = ops.add(xp.zeros_like(ordered), place, total / size)
        share = xp.sqrt(size / xp.maximum(total, size))
        mixed = xp.where(ordered > 0, (1 - share) * ordered + share * drawn, 0)
        return ops.put_along(mixed, rows, rows.size)
