"""Kernels, as pytrees whose parameters are traced. An array of a parameter makes a grid.

A gamma left as None becomes 1 / (features × the variance of all of X), after any scaling.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, namespace
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.closures import Program, close
from jaxsvm._backend.parameters import Layout, Unpacking, find_trees, taken_by
from jaxsvm._backend.widening import run_widened
from jaxsvm._distances import (
    distance_rounding,
    lift,
    manhattan_distances,
    negated_squared_distances,
)

__all__ = ["RBF", "Custom", "Kernel", "Laplacian", "Polynomial", "Precomputed", "Sigmoid"]

DEGREE_BITS = 6
# Below this many features, a product with X and an exponential are as quick as reading memory.
CHEAP_FEATURES = 32
# The most differences of two rows' entries that a user's function is assumed to hold at once.
CUSTOM_CELLS = 2**24
# The most rows that pass through a user's network at once.
EMBEDDED_ROWS = 1024

# Above this mean value, K - 1 has more digits than K.
NEAR_ONE = 0.6

_STATIC = {"static": True}


@dataclass(frozen=True, eq=False)
class Kernel:
    """What fitting and prediction ask of a kernel. Its methods take one point of a grid."""

    # Whether it depends only on x - z, and is 1 where they are equal.
    stationary: ClassVar[bool] = False
    # Whether it is written in JAX alone, and not with the backend's operations.
    needs_jax: ClassVar[bool] = True

    def __call__(self, A: ArrayLike, B: ArrayLike) -> Array:
        """The matrix of k(a, b) for the rows of A and of B."""
        A, B = (xp.asarray(rows) * 1.0 for rows in (A, B))
        return self.between(self.embed(A), self.embed(xp.asarray(self.basis(B))))

    def parameters(self) -> dict[str, Any]:
        """The traced parameters, in the order of their axes in a grid."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata}

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        """The same kernel with other parameters."""
        return replace(self, **values)

    @property
    def own_axes(self) -> int:
        """How many trailing axes of each parameter belong to one kernel, and not to a grid."""
        return 0

    def repeated(self, shape: tuple[int, ...]) -> Self:
        """The kernel with these leading axes on any arrays that are not parameters."""
        return self

    def widened(self, row: Array) -> Self:
        """The kernel to use inside `in_float64`, for embedded rows like this one."""
        return self

    def basis(self, X: Any) -> Any:
        """What a model has to keep of its training rows."""
        return X

    def embed(self, X: Array) -> Array:
        """Rows in the form that `between` takes, so that work on a single row is done once."""
        return X

    def between(self, A: Array, B: Array) -> Array:
        """The matrix for embedded rows A, and embedded rows B of the basis."""
        raise NotImplementedError

    def lowered(self, A: Array, B: Array, by_one: Array) -> Array:
        """`between`, less 1 if `by_one`. Values near 1 then keep the digits that differ."""
        return self.between(A, B) - by_one

    def diagonal(self, rows: Array, basis: Array) -> Array:
        """k(x, x) for each embedded row."""
        return jax.vmap(self.between)(rows[:, None], basis[:, None])[:, 0, 0]

    def is_near_one(self, sample: Array) -> Array:
        """Whether lowering the values among these embedded rows would make them more accurate."""
        return xp.asarray(False)

    def rounding(self, rows: Array) -> Array | float:
        """The relative error of the values at each embedded row, in roundings."""
        return 1.0

    def is_cheap(self, features: int) -> bool:
        """Whether computing an entry is about as quick as reading it."""
        return False

    def is_semidefinite(self) -> Any:
        """Whether its matrices are known to be positive semidefinite, without a check."""
        return True


@dataclass(frozen=True, eq=False)
class _OfDistance(Kernel):
    gamma: ArrayLike = None
    per_feature: bool = field(default=False, kw_only=True, metadata=_STATIC)

    stationary: ClassVar[bool] = True
    needs_jax: ClassVar[bool] = False

    @property
    def own_axes(self) -> int:
        return int(self.per_feature)

    def _weight(self, features: int, dtype: Any) -> Array:
        return xp.broadcast_to(xp.asarray(self.gamma, dtype), (features,))

    def _exponent(self, A: Array, B: Array) -> Array:
        raise NotImplementedError

    def between(self, A: Array, B: Array) -> Array:
        return ops.exp(self._exponent(A, B))

    def lowered(self, A: Array, B: Array, by_one: Array) -> Array:
        return ops.exp(self._exponent(A, B), by_one)

    def gamma_slope(self, A: Array, B: Array) -> Array:
        """The slope of `between` in the logarithm of a factor on gamma."""
        exponent = self._exponent(A, B)
        return exponent * xp.exp(exponent)

    def is_near_one(self, sample: Array) -> Array:
        return self.between(sample, sample).mean() > NEAR_ONE


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RBF(_OfDistance):
    """exp(-Σ gamma (x - z)²). With `per_feature`, the last axis of gamma runs over the features.

    Example:
        >>> print(f"{RBF(gamma=0.5)([[0.0]], [[2.0]])[0, 0]:.3f}")
        0.135
    """

    def embed(self, X: Array) -> Array:
        return lift(X, self._weight(X.shape[1], X.dtype))

    def _exponent(self, A: Array, B: Array) -> Array:
        return negated_squared_distances(A, B, self._weight(A.shape[1] - 2, A.dtype))

    def rounding(self, rows: Array) -> Array:
        return 1 + distance_rounding(rows) / 2

    def is_cheap(self, features: int) -> bool:
        return features < CHEAP_FEATURES


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Laplacian(_OfDistance):
    """exp(-Σ gamma |x - z|). With `per_feature`, the last axis of gamma runs over the features."""

    def _exponent(self, A: Array, B: Array) -> Array:
        return -manhattan_distances(A, B, self._weight(A.shape[1], A.dtype))


@dataclass(frozen=True, eq=False)
class _OfProduct(Kernel):
    gamma: ArrayLike = None
    coef0: ArrayLike = 0.0

    needs_jax: ClassVar[bool] = False

    def _outer(self, affine: Array) -> Array:
        raise NotImplementedError

    def between(self, A: Array, B: Array) -> Array:
        return self._outer(self.gamma * ops.einsum("ad,bd->ab", A, B) + self.coef0)

    def diagonal(self, rows: Array, basis: Array) -> Array:
        return self._outer(self.gamma * ops.inner(rows, basis) + self.coef0)

    def is_cheap(self, features: int) -> bool:
        return features < CHEAP_FEATURES


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Polynomial(_OfProduct):
    """(gamma x·z + coef0) ** degree, for a whole degree from 1 to 63.

    Example:
        >>> Polynomial(gamma=1.0, coef0=1.0, degree=2)([[1.0]], [[2.0]]).tolist()
        [[9.0]]
    """

    degree: ArrayLike = 3

    def _outer(self, affine: Array) -> Array:
        # By repeated squaring, since a power with a traced exponent is many times slower.
        degree, power = xp.asarray(self.degree).astype(xp.int32), xp.ones_like(affine)
        for bit in reversed(range(DEGREE_BITS if ops.compiled else int(degree).bit_length())):
            power = power * power * xp.where((degree >> bit) & 1 == 1, affine, 1)
        return power

    def rounding(self, rows: Array) -> Any:
        return (1 + self.degree) / 2

    def is_semidefinite(self) -> Any:
        return self.coef0 >= 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sigmoid(_OfProduct):
    """tanh(gamma x·z + coef0), which is seldom positive semidefinite."""

    def _outer(self, affine: Array) -> Array:
        return xp.tanh(affine)

    def is_semidefinite(self) -> Any:
        return False


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Precomputed(Kernel):
    """X is itself the kernel: (n, n) to fit, and (rows, n) to predict.

    `semidefinite=True` vouches for the matrix, and skips the check that it is.

    Example:
        >>> from jaxsvm import fit
        >>> fit(np.eye(2), [4, 7], kernel=Precomputed()).predict([[0.1, 0.8]]).tolist()
        [7]
    """

    semidefinite: bool = field(default=False, kw_only=True, metadata=_STATIC)

    needs_jax: ClassVar[bool] = False

    def basis(self, X: Any) -> Any:
        return np.arange(X.shape[0], dtype=X.dtype)[:, None]

    def diagonal(self, rows: Array, basis: Array) -> Array:
        return xp.take_along_axis(rows, basis.astype(xp.int32), axis=1)[:, 0]

    def between(self, A: Array, B: Array) -> Array:
        return xp.take(A, B[:, 0].astype(xp.int32), axis=1, mode="clip")

    def is_semidefinite(self) -> Any:
        return self.semidefinite


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Custom(Kernel):
    """Any JAX function of two rows. A fit can be differentiated by whatever it reads.

    Args:
        function: `function(x, z, **params)`, which gives a number. It may close over arrays.
        params: By name, numbers or any pytrees, such as a network's weights. A list of numbers
            makes a grid, as does an array that the function cannot take whole.
        embedding: `embedding(x, **params)` gives the vector that `function` gets in place of a
            row, once for each row. It takes the parameters that it names, and `function` the rest.
        semidefinite: True vouches for its matrices, and skips the check that they are.

    Example:
        >>> kernel = Custom(jnp.dot, {"W": np.eye(2) * 3}, embedding=lambda x, W: x @ W)
        >>> kernel([[1.0, 0.0]], [[2.0, 5.0]]).tolist()
        [[18.0]]
    """

    function: Callable[..., Any] = field(metadata=_STATIC)
    params: Mapping[str, Any] = field(default_factory=dict)
    embedding: Callable[..., Any] | None = field(default=None, kw_only=True, metadata=_STATIC)
    semidefinite: bool = field(default=False, kw_only=True, metadata=_STATIC)
    # The traced arrays that the function, and the embedding, closed over. Each now takes its first.
    _captured: tuple[Any, Any] = field(default=((), ()), kw_only=True, repr=False)
    _layout: Layout | None = field(default=None, kw_only=True, repr=False, metadata=_STATIC)

    def _arguments(self, of_embedding: bool) -> dict[str, Any]:
        embedded = self._layout.embedded if self._layout else taken_by(self.embedding, self.params)
        params = {**self.params, **self.trees()}
        return {name: v for name, v in params.items() if (name in embedded) == of_embedding}

    def _embed_row(self, x: Array) -> Array:
        if self.embedding is None:
            return x
        return jnp.ravel(self.embedding(*self._captured[1], x, **self._arguments(True))).astype(
            x.dtype
        )

    def _entry(self, x: Array, z: Array) -> Array:
        value = self.function(*self._captured[0], x, z, **self._arguments(False))
        if jnp.ndim(value):
            raise ValueError(f"A kernel must give one number for two rows, not {value.shape}")
        return jnp.asarray(value, x.dtype)

    def _with_trees(self, row: jax.ShapeDtypeStruct) -> Self:
        """The same kernel, knowing which parameters are no part of a grid."""
        if not isinstance(self.params, Mapping):
            raise ValueError("params must be a dict that names the parameters, as in {'net': net}")
        function, embedding = Unpacking(self.function), self.embedding and Unpacking(self.embedding)
        embedded = taken_by(self.embedding, self.params)
        kernel = replace(self, function=function, embedding=embedding, _layout=Layout(embedded))

        def on_one_row(x: Array, /, **params: Any) -> Array:
            own = replace(kernel, params=params)
            return own._entry(*[own._embed_row(x)] * 2)

        trees = find_trees(on_one_row, self.params, row)
        layout = Layout.of(embedded, trees)
        return replace(kernel if trees else self, params={**self.params, **trees}, _layout=layout)

    def closed(self, features: int, dtype: np.dtype) -> Self:
        """The same kernel for such rows, with nothing that JAX has to know hidden in a closure."""
        row = jax.ShapeDtypeStruct((features,), dtype)
        kernel = self if self._layout else self._with_trees(row)
        assert kernel._layout is not None
        shapes = dict.fromkeys(kernel.params, jax.ShapeDtypeStruct((), dtype))
        shapes |= jax.eval_shape(lambda trees: trees, kernel.trees())
        inner = {name: shapes.pop(name) for name in kernel._layout.embedded}
        embedding, captured, digest = kernel.embedding, (), ""
        if embedding is not None:
            embedding, captured, digest = close(embedding, kernel._captured[1], row, **inner)
            row = jax.eval_shape(partial(embedding, *captured), row, **inner)
            row = jax.ShapeDtypeStruct((row.size,), dtype)
        function, own, rest = close(kernel.function, kernel._captured[0], row, row, **shapes)
        kernel = replace(kernel, _layout=kernel._layout._replace(digest=digest + rest))
        return replace(kernel, function=function, embedding=embedding, _captured=(own, captured))

    def trees(self) -> dict[str, Any]:
        """The parameters that are taken whole, once `closed` has found them."""
        return self._layout.shaped(self.params) if self._layout else {}

    def repeated(self, shape: tuple[int, ...]) -> Self:
        captured = tuple(
            tuple(function.shaped(own)) if isinstance(function, Program) else ()
            for function, own in zip((self.function, self.embedding), self._captured, strict=True)
        )
        trees, captured = jax.tree.map(
            lambda leaf: namespace(leaf).broadcast_to(leaf, shape + leaf.shape),
            (self.trees(), captured),
        )
        return replace(self.with_parameters(trees), _captured=captured)

    def widened(self, row: Array) -> Self:
        trace = jax.make_jaxpr(partial(self.function))
        program = trace(*self._captured[0], row, row, **self._arguments(False))
        return replace(self, function=lambda *a, **k: run_widened(program, *a, **k)[0])

    def parameters(self) -> dict[str, Any]:
        trees = dict(self._layout.shapes) if self._layout else {}
        return {name: self.params[name] for name in sorted(self.params) if name not in trees}

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        return replace(self, params={**self.params, **values})

    def embed(self, X: Array) -> Array:
        if self.embedding is None:
            return X
        return lax.map(self._embed_row, X, batch_size=min(EMBEDDED_ROWS, len(X)))

    def between(self, A: Array, B: Array) -> Array:
        def row(x: Array) -> Array:
            return jax.vmap(self._entry, (None, 0))(x, B)

        return lax.map(row, A, batch_size=min(max(CUSTOM_CELLS // B.size, 1), A.shape[0]))

    def is_semidefinite(self) -> Any:
        return self.semidefinite


BY_NAME: dict[str, Kernel | None] = {
    "linear": None,
    "rbf": RBF(),
    "poly": Polynomial(),
    "sigmoid": Sigmoid(),
    "laplacian": Laplacian(),
    "precomputed": Precomputed(),
}
