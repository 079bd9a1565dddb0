"""What a model tells about labelled rows: margins, slacks and support vectors.

Every function takes a model or a grid, whose leading axes the results keep.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.arrays import ArrayLike
from jaxsvm.checks import as_labels, as_numbers, blank_unless, check_per_row, require
from jaxsvm.dataset import as_matrix
from jaxsvm.model import Model


class SupportVectors(NamedTuple):
    """Masks over the rows, (..., n).

    Attributes:
        mask: Rows with y f(x) ≤ 1.
        on_margin: Those with y f(x) = 1.
        inside_margin: The rest, misclassified rows included.
    """

    mask: Array
    on_margin: Array
    inside_margin: Array


def functional_margins(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """y f(x) for each row, with y as -1 or +1."""
    if model.is_stacked:
        return jax.vmap(lambda one: functional_margins(one, X, y))(model)
    X = as_matrix(X)
    index, valid = model.labels.encode(check_per_row("y", as_labels("y", y), X.shape[0]))
    scores = model.decision_function(X)
    return blank_unless(valid, jnp.where(index == 1, scores, -scores))


def _present(sample_weight: ArrayLike, rows: int) -> ArrayLike:
    if sample_weight is None:
        return True
    return check_per_row("sample_weight", as_numbers("sample_weight", sample_weight), rows) > 0


def functional_margin(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The smallest functional margin among the rows that have weight."""
    margins = functional_margins(model, X, y)
    return jnp.where(_present(sample_weight, margins.shape[-1]), margins, jnp.inf).min(axis=-1)


def _norm(model: Model) -> Array:
    norm = jnp.linalg.norm(model.coef, axis=-1)
    return jnp.where(norm > 0, norm, jnp.nan)


def geometric_margins(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """y f(x) / ‖w‖: each row's signed distance from the boundary, in the units of X."""
    return functional_margins(model, X, y) / _norm(model)[..., None]


def geometric_margin(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None
) -> Array:
    """The smallest geometric margin among the rows that have weight."""
    return functional_margin(model, X, y, sample_weight) / _norm(model)


def canonical(model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Model:
    """The same boundary, rescaled so that the functional margin of these rows is 1.

    `info` still describes the fit, and not the rescaled model.
    """
    margin = functional_margin(model, X, y, sample_weight)
    require(margin > 0, "The model does not separate these rows, so it has no canonical form")
    margin = jnp.where(margin > 0, margin, jnp.nan)
    return replace(
        model,
        coef=model.coef / margin[..., None],
        bias=model.bias / margin,
        dual_coef=model.dual_coef / margin[..., None],
    )


def slacks(model: Model, X: ArrayLike, y: ArrayLike) -> Array:
    """max(0, 1 - y f(x)) for each row."""
    return jnp.maximum(1 - functional_margins(model, X, y), 0)


def support_vectors(
    model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, *, tol: float = 5e-3
) -> SupportVectors:
    """The rows on and inside the margin. Margins within `tol` of 1 count as on it."""
    margins = functional_margins(model, X, y)
    mask = (margins <= 1 + tol) & _present(sample_weight, margins.shape[-1])
    inside = mask & (margins < 1 - tol)
    return SupportVectors(mask, mask & ~inside, inside)
