"""Random keys, which may also be given as seeds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import namespace, to_host

# A JAX random key, an integer seed, or None for the seed 0.
Key = Any


def as_key(key: Key) -> Array:
    """A key or a seed, as a JAX key."""
    if key is None or (np.ndim(key) == 0 and not _is_typed_key(key)):
        return jax.random.key(0 if key is None else key)
    return key


def _is_typed_key(key: Key) -> bool:
    return isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)


def key_words(key: Key) -> Any:
    if key is None or isinstance(key, int | np.integer):
        return np.array([0, int(key or 0) % 2**32], np.uint32)
    words = to_host(jax.random.key_data(key) if _is_typed_key(key) else key)
    if words.dtype.kind not in "iu" or words.shape not in ((), (2,), (4,)):
        raise ValueError("key must be one JAX random key, or an integer seed")
    words = words.astype(np.uint32)
    return words if words.ndim else namespace(words).stack([words * 0, words])


def scramble(key: Key, size: int, stream: int) -> Any:
    """Distinct pseudo-random integers, from a keyed bijection of 0, 1, ...

    It has no ties for a sort to settle, and runs alike in NumPy, where it needs no compiling.
    """
    words = key_words(key)
    values = namespace(words).arange(size, dtype=np.uint32)
    for word in (*words, np.uint32(stream), *words):
        # MurmurHash3's finaliser, after an offset that keeps zero from being a fixed point.
        values = (values ^ word) + np.uint32(0x9E3779B9)
        values = (values ^ (values >> 16)) * np.uint32(0x85EBCA6B)
        values = (values ^ (values >> 13)) * np.uint32(0xC2B2AE35)
        values ^= values >> 16
    return values
