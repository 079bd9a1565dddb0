"""What a model tells about labelled rows: margins, slacks and support vectors.

Every function takes a model or a grid, whose leading axes the results keep. With many classes, a
row's margin is its smallest in the machines that it belongs to, or for Crammer and Singer's model
its class's lead over the next. With a two-dimensional y, each column has margins of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._data.sparse_input import is_sparse, to_dense
from jaxsvm._inputs.checks import as_labels, as_numbers, blank_unless, check_per_row, require
from jaxsvm._models.model import Model
from jaxsvm._models.multiclass import REST, machine_classes


class SupportVectors(NamedTuple):
    """Masks over the rows, (..., n), or (..., n, k) for a two-dimensional y.

    A regressor's margin is the edge of its tube, and a one-class SVM's the edge of its region.

    Attributes:
        mask: Rows with y f(x) ≤ 1, or |y - f(x)| ≥ epsilon.
        on_margin: Those where the two are equal.
        inside_margin: The rest, which have slack.
    """

    mask: Array
    on_margin: Array
    inside_margin: Array


def _norm(model: Model) -> Array:
    norm: Any = model.kernel_norm if model.coef is None else jnp.linalg.norm(model.coef, axis=-1)
    return jnp.where(norm > 0, norm, jnp.nan)


def _checked(model: Model, y: Any, convert: Callable[[str, Any], Any], scores: Any) -> Any:
    """y as an array, with an entry for each row that has `scores`."""
    if y is None:
        raise ValueError("y is missing: only a one-class SVM's slacks and support need none")
    y = convert("y", to_dense(y, "pass fewer rows at a time") if is_sparse(y) else y)
    rows = scores.shape[len(model.shape)]
    if not model.outputs:
        return check_per_row("y", y, rows)
    if y.shape != (rows, model.outputs):
        raise ValueError(f"y must have shape {(rows, model.outputs)}, not {y.shape}")
    return y


def _leads(model: Model, scores: Array, index: Any, geometric: bool) -> Array:
    """How far each row's own class scores above the nearest other."""
    own = index[:, None] == jnp.arange(scores.shape[-1])
    leads = jnp.where(own, scores, 0).sum(axis=-1, keepdims=True) - scores
    if geometric:
        coef: Any = model.coef
        apart = jax.lax.map(
            lambda w: jnp.linalg.norm(coef - w[..., None, :], axis=-1), jnp.moveaxis(coef, -2, 0)
        )
        leads = leads / jnp.moveaxis(jnp.where(apart > 0, apart, jnp.nan)[index], 0, -2)
    return jnp.nanmin(jnp.where(own, jnp.nan, leads), axis=-1)


def _margins(model: Model, X: ArrayLike, y: ArrayLike, *, geometric: bool) -> Array:
    if model.labels is None:
        raise ValueError("A regressor has no margins: use slacks or support_vectors")
    if model.is_stacked:
        return jax.vmap(lambda one: _margins(one, X, y, geometric=geometric))(model)
    scores = model.machine_scores(X)
    y = _checked(model, y, as_labels, scores)
    index, valid = model.labels.encode(y)
    if model.multiclass == "crammer_singer":
        return blank_unless(valid, _leads(model, scores, index, geometric))
    scores = scores / jnp.expand_dims(_norm(model), len(model.shape)) if geometric else scores
    if model.multiclass is None:
        return blank_unless(valid, jnp.where(index == 1, scores, -scores))
    positive, negative = machine_classes(model.multiclass, model.labels.values.size)
    opposed = jnp.where((index[:, None] == negative) | (negative == REST), -scores, jnp.inf)
    return blank_unless(
        valid, jnp.nanmin(jnp.where(index[:, None] == positive, scores, opposed), -1)
    )


def functional_margins(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """y f(x) for each row, with y as -1 or +1.

    Args:
        model: A classifier, or a grid of them.
        X: (n, d).
        y: The rows' labels, as `fit` takes them.

    Example:
        >>> import jaxsvm
        >>> model = jaxsvm.fit([[0.0], [4.0]], [0, 1])
        >>> print(f"{functional_margins(model, [[6.0]], [1])[0]:.1f}")
        2.0
    """
    return _margins(model, X, y, geometric=False)


def geometric_margins(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """y f(x) / ‖w‖: the signed distance from the boundary, in X's units or the kernel's space.

    Args:
        model: A classifier, or a grid of them.
        X: (n, d).
        y: The rows' labels, as `fit` takes them.

    Example:
        >>> import jaxsvm
        >>> model = jaxsvm.fit([[0.0], [4.0]], [0, 1])
        >>> print(f"{geometric_margins(model, [[6.0]], [1])[0]:.1f}")
        4.0
    """
    return _margins(model, X, y, geometric=True)


def _present(model: Model, sample_weight: ArrayLike, values: Array) -> ArrayLike:
    """Which rows have weight, in a shape that broadcasts against their `values`."""
    if sample_weight is None:
        return True
    weight = as_numbers("sample_weight", sample_weight)
    present = check_per_row("sample_weight", weight, values.shape[len(model.shape)]) > 0
    return present[:, None] if model.outputs else present


def _smallest(model: Model, margins: Array, sample_weight: ArrayLike) -> Array:
    margins = jnp.where(_present(model, sample_weight, margins), margins, jnp.inf)
    return margins.min(axis=len(model.shape))


def functional_margin(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The smallest functional margin of a set of rows.

    Args:
        model: A classifier, or a grid of them.
        X: (n, d).
        y: The rows' labels, as `fit` takes them.
        sample_weight: (n,). Rows of weight 0 are left out.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0.0], [4.0], [9.0]], [0, 1, 1]
        >>> print(f"{functional_margin(jaxsvm.fit(X, y), X, y):.1f}")
        1.0
    """
    return _smallest(model, functional_margins(model, X, y), sample_weight)


def geometric_margin(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The smallest geometric margin of a set of rows.

    Args:
        model: A classifier, or a grid of them.
        X: (n, d).
        y: The rows' labels, as `fit` takes them.
        sample_weight: (n,). Rows of weight 0 are left out.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0.0], [4.0], [9.0]], [0, 1, 1]
        >>> print(f"{geometric_margin(jaxsvm.fit(X, y), X, y):.1f}")
        2.0
    """
    return _smallest(model, geometric_margins(model, X, y), sample_weight)


def canonical(model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Model:
    """The same boundary, rescaled so that the functional margin of these rows is 1.

    `info` still describes the fit, and not the rescaled model.

    Args:
        model: A classifier that separates the rows, or a grid of them.
        X: (n, d).
        y: The rows' labels, as `fit` takes them.
        sample_weight: (n,). Rows of weight 0 are left out.

    Example:
        >>> import jaxsvm
        >>> model = jaxsvm.fit([[0.0], [4.0]], [0, 1])
        >>> print(f"{canonical(model, [[6.0]], [1]).coef[0]:.2f}")
        0.25
    """
    margin = functional_margin(model, X, y, sample_weight)
    require(margin > 0, "The model does not separate these rows, so it has no canonical form")
    margin = jnp.where(margin > 0, margin, jnp.nan)

    def rescale(leaf: Array, power: int = -1) -> Array:
        return leaf * margin.reshape(margin.shape + (1,) * (leaf.ndim - margin.ndim)) ** power

    names = "coef", "bias", "dual_coef", "kernel_norm"
    rescaled = jax.tree.map(rescale, {name: getattr(model, name) for name in names})
    sigmoids = model.sigmoids and model.sigmoids._replace(slope=rescale(model.sigmoids.slope, 1))
    return replace(model, **rescaled, sigmoids=sigmoids)


def _shortfalls(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    if model.one_class:
        return -model.decision_function(X)
    if model.epsilon is None:
        return 1 - functional_margins(model, X, y)
    predicted = to_host(model.predict(X))
    y = to_host(_checked(model, y, as_numbers, predicted))
    return jnp.abs(y - predicted) - jnp.expand_dims(model.epsilon, -2 if model.outputs else -1)


def slacks(model: Model, X: ArrayLike, y: ArrayLike = None) -> Array:
    """max(0, 1 - y f(x)) for each row, or for a regressor max(0, |y - f(x)| - epsilon).

    Args:
        model: A model, or a grid of them.
        X: (n, d).
        y: As `fit` takes it. A one-class SVM has no use for it: its slack is max(0, -f(x)).

    Example:
        >>> import jaxsvm
        >>> model = jaxsvm.fit([[0.0], [4.0]], [0, 1])
        >>> print(f"{slacks(model, [[3.0]], [1])[0]:.1f}")
        0.5
    """
    return jnp.maximum(_shortfalls(model, X, y), 0)


def support_vectors(
    model: Model,
    X: ArrayLike,
    y: ArrayLike = None,
    sample_weight: ArrayLike = None,
    *,
    tol: float = 5e-3,
) -> SupportVectors:
    """The rows on and inside the margin.

    Args:
        model: A model, or a grid of them.
        X: (n, d).
        y: As `fit` takes it. A one-class SVM has no use for it.
        sample_weight: (n,). Rows of weight 0 are left out.
        tol: Rows this near to the margin count as on it.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0.0], [4.0], [9.0]], [0, 1, 1]
        >>> support_vectors(jaxsvm.fit(X, y), X, y).mask.tolist()
        [True, True, False]
    """
    shortfall = _shortfalls(model, X, y)
    mask = (shortfall >= -tol) & _present(model, sample_weight, shortfall)
    inside = mask & (shortfall > tol)
    return SupportVectors(mask, mask & ~inside, inside)
