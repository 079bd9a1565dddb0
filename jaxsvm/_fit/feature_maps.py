"""Features whose inner products approximate a kernel, so that a linear fit can stand in for it."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    namespace,
    pick,
    to_device,
)
from jaxsvm._backend.choice import follows_arrays, ops
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.threads import count_workers, spread
from jaxsvm._backend.xla import padded_rows
from jaxsvm._data.dataset import as_dense_matrix, centre_in_blocks, make_dataset, require_finite
from jaxsvm._fit.arguments import check_kernel, with_default_gamma
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.options import KernelLike
from jaxsvm._inputs.checks import column_names, match_columns, whole_number
from jaxsvm._inputs.keys import Key, as_key, scramble
from jaxsvm.kernels import RBF, Kernel, Laplacian, Precomputed

BLOCK_ROWS = 4096
# Directions whose eigenvalue is below this many roundings of the largest hold nothing but noise.
EIGENVALUE_ROUNDINGS = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Call it on X (n, d) to get features (n, components).

    Attributes:
        kernel: The kernel that it approximates.
        origin: (2, d), what is first taken off each row.
        landmarks: (components, d) for Nyström's map, or None for Fourier features.
        weights: What the kernel's values at the landmarks, or else the row, are multiplied by.
        feature_names: Those of the columns, if X was a DataFrame.
    """

    kernel: Kernel
    origin: Array
    landmarks: Array | None
    weights: Array
    feature_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    @follows_arrays
    def __call__(self, X: ArrayLike) -> Array:
        X = match_columns(X, self.feature_names, "the map")
        X, features = as_dense_matrix(X), self.origin.shape[1]
        if X.shape[1] != features:
            raise ValueError(f"X has {X.shape[1]} features, but the map {features}")
        require_finite(X, self.origin.dtype)
        rows, width = X.shape[0], self.weights.shape[1] * (1 + (self.landmarks is None))
        remedy = "use fewer components, or map each batch that fit_batches reads"
        require_room("The mapped X", 2 * rows * width * self.origin.dtype.itemsize, remedy)
        blocks = centre_in_blocks(X, self.origin, min(BLOCK_ROWS, padded_rows(rows)))
        mapped = spread(
            lambda index: _map_block(self, pick(blocks, index)),
            len(blocks),
            count_workers(X, self),
            traced=is_traced(X, self),
        )
        return to_device(mapped.reshape(-1, width)[:rows])


@jax.jit
def _map_block(mapping: FeatureMap, X: Array) -> Array:
    kernel, X = mapping.kernel, X[:, :-1]
    if mapping.landmarks is not None:
        values = kernel.between(kernel.embed(X), kernel.embed(mapping.landmarks))
        return ops.einsum("nm,mc->nc", values, mapping.weights)
    phase = ops.einsum("nd,dc->nc", X, mapping.weights)
    return jnp.hstack([jnp.cos(phase), jnp.sin(phase)]) / phase.shape[1] ** 0.5


def _prepare(X: ArrayLike, kernel: KernelLike) -> tuple[FeatureMap, Any]:
    """A map with only its kernel and origin, and the centred rows."""
    names, X = column_names(X), as_dense_matrix(X)
    chosen, dtype = check_kernel(kernel, X, None), float_dtype(X)
    if chosen is None or isinstance(chosen, Precomputed) or not len(X):
        raise ValueError("A feature map needs some rows, and a kernel that is a function of them")
    require_finite(X, dtype)
    data, origin = make_dataset(X, np.zeros(len(X)), 1, None, dtype, centred=chosen.stationary)
    grid = Grid.of(1, with_default_gamma(chosen, X, data, origin, None), None, dtype)
    if grid.shape:
        raise ValueError("A feature map takes one value of each parameter: make a map for each")
    kernel, origin = jax.tree.map(to_device, (grid.aligned().kernel, origin))
    return FeatureMap(kernel, origin, None, origin, names), data.centred_rows(len(X))


@jax.jit
def _whitening(kernel: Kernel, landmarks: Array) -> Array:
    values, vectors = jnp.linalg.eigh(kernel(landmarks, landmarks))
    kept = values > EIGENVALUE_ROUNDINGS * jnp.finfo(values.dtype).eps * values[-1]
    return jnp.where(kept, vectors / jnp.sqrt(jnp.where(kept, values, 1)), 0)


@follows_arrays
def nystroem(
    key: Key, X: ArrayLike, kernel: KernelLike = "rbf", components: int = 256
) -> FeatureMap:
    """Project onto the span of `components` random rows of X, in any kernel's feature space.

    This is Nyström's method (Williams and Seeger, 2001).

    Args:
        key: A JAX key or an integer seed, for choosing the rows.
        X: (n, d).
        kernel: As for `fit`, with one value for each parameter.
        components: The number of features that the map gives. It is at most n.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> nystroem(0, X, "rbf", 50)(X).shape
        (500, 50)
    """
    mapping, rows = _prepare(X, kernel)
    count = min(whole_number("components", components, 1), len(rows))
    require_room(
        "The landmarks' matrix", 4 * count**2 * rows.dtype.itemsize, "use fewer components"
    )
    noise = scramble(key, len(rows), 0)
    landmarks = to_device(pick(rows, namespace(noise).argsort(noise)[:count]))
    return replace(mapping, landmarks=landmarks, weights=_whitening(mapping.kernel, landmarks))


@follows_arrays
def fourier_features(
    key: Key, X: ArrayLike, kernel: KernelLike = "rbf", components: int = 1024
) -> FeatureMap:
    """Cosines and sines of random projections (Rahimi and Recht, 2007), for RBF and Laplacian.

    Args:
        key: A JAX key or an integer seed, for drawing the projections.
        X: (n, d). It sets only the origin and any default gamma.
        kernel: "rbf", "laplacian", or one of those kernels with its own gamma.
        components: The number of features that the map gives, which has to be even.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> fourier_features(0, X, "rbf", 50)(X).shape
        (500, 50)
    """
    mapping, rows = _prepare(X, kernel)
    if whole_number("components", components, 2) % 2:
        raise ValueError("components must be even: each frequency gives a cosine and a sine")
    shape, found = (rows.shape[1], components // 2), mapping.kernel
    if not isinstance(found, RBF | Laplacian):
        raise ValueError("Fourier features are for the RBF and Laplacian kernels: use nystroem")
    gamma = jnp.reshape(found.gamma, (-1, 1))
    if isinstance(found, RBF):
        weights = jnp.sqrt(2 * gamma) * jax.random.normal(as_key(key), shape, rows.dtype)
    else:
        weights = gamma * jax.random.cauchy(as_key(key), shape, rows.dtype)
    return replace(mapping, weights=weights)
