"""What a model tells about labelled rows: margins, slacks and support vectors.

Every function takes a model or a grid, whose leading axes the results keep. With many classes, a
row's margin is its smallest in the machines that it belongs to.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._inputs.checks import as_labels, as_numbers, blank_unless, check_per_row, require
from jaxsvm._models.model import Model
from jaxsvm._models.multiclass import REST, machine_classes


class SupportVectors(NamedTuple):
    """Masks over the rows, (..., n). A regressor's margin is the edge of its tube.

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


def _margins(model: Model, X: ArrayLike, y: ArrayLike, *, geometric: bool) -> Array:
    if model.labels is None:
        raise ValueError("A regressor has no margins: use slacks or support_vectors")
    if model.is_stacked:
        return jax.vmap(lambda one: _margins(one, X, y, geometric=geometric))(model)
    scores = model.machine_scores(X)
    rows = scores.shape[-2 if model.multiclass else -1]
    index, valid = model.labels.encode(check_per_row("y", as_labels("y", y), rows))
    if model.multiclass is None:
        scores = scores / _norm(model)[..., None] if geometric else scores
        return blank_unless(valid, jnp.where(index == 1, scores, -scores))
    positive, negative = machine_classes(model.multiclass, model.labels.values.size)
    scores = scores / _norm(model)[..., None, :] if geometric else scores
    opposed = jnp.where((index[:, None] == negative) | (negative == REST), -scores, jnp.inf)
    return blank_unless(
        valid, jnp.nanmin(jnp.where(index[:, None] == positive, scores, opposed), -1)
    )


def functional_margins(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """y f(x) for each row, with y as -1 or +1."""
    return _margins(model, X, y, geometric=False)


def geometric_margins(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """y f(x) / ‖w‖: the signed distance from the boundary, in X's units or the kernel's space."""
    return _margins(model, X, y, geometric=True)


def _present(sample_weight: ArrayLike, rows: int) -> ArrayLike:
    if sample_weight is None:
        return True
    return check_per_row("sample_weight", as_numbers("sample_weight", sample_weight), rows) > 0


def _smallest(margins: Array, sample_weight: ArrayLike) -> Array:
    return jnp.where(_present(sample_weight, margins.shape[-1]), margins, jnp.inf).min(axis=-1)


def functional_margin(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The smallest functional margin among the rows that have weight."""
    return _smallest(functional_margins(model, X, y), sample_weight)


def geometric_margin(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The smallest geometric margin among the rows that have weight."""
    return _smallest(geometric_margins(model, X, y), sample_weight)


def canonical(model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Model:
    """The same boundary, rescaled so that the functional margin of these rows is 1.

    `info` still describes the fit, and not the rescaled model.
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
    if model.epsilon is None:
        return 1 - functional_margins(model, X, y)
    predicted = to_host(model.predict(X))
    y = check_per_row("y", to_host(as_numbers("y", y)), predicted.shape[-1])
    return jnp.abs(y - predicted) - model.epsilon[..., None]


def slacks(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """max(0, 1 - y f(x)) for each row, or for a regressor max(0, |y - f(x)| - epsilon)."""
    return jnp.maximum(_shortfalls(model, X, y), 0)


def support_vectors(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, tol: float = 5e-3
) -> SupportVectors:
    """The rows on and inside the margin. Those within `tol` of it count as on it."""
    shortfall = _shortfalls(model, X, y)
    mask = (shortfall >= -tol) & _present(sample_weight, shortfall.shape[-1])
    inside = mask & (shortfall > tol)
    return SupportVectors(mask, mask & ~inside, inside)
