"""What every certificate is made of: a model, a feasible dual point, and the gap between them."""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import xp


class PrimalBound(NamedTuple):
    """A model, whose objective bounds the optimum from above.

    Attributes:
        params: w, or β for a kernel, and then b.
        value: The objective.
        squared_norm: ‖w‖².
        scores: f on every row, kept for a kernel, where it is dear to compute.
        tube: The width that a problem with a ν found, or None.
    """

    params: Array
    value: Array
    squared_norm: Array
    scores: Any = None
    tube: Any = None


class DualBound(NamedTuple):
    """A feasible dual point, whose objective bounds the optimum from below."""

    dual: Array
    value: Array


class Anchor(NamedTuple):
    """A dual point whose pull, Xᵀβ or Kβ and then Σβ, is known accurately.

    A nearby point's pull is then a product with their difference, and errs only in proportion.
    """

    dual: Array
    pull: Array


class Certificate(NamedTuple):
    """The best bounds so far, and what the latest points showed.

    Attributes:
        above: The best model.
        below: The best dual point.
        anchor: The latest dual point.
        residual: y - f for the latest model.
        mass: The latest dual objective's linear part, about Σα.
        goal: The gap at which to stop.
        rounding_matters: Whether rounding could be what keeps the gap from the goal.
        overflowed: Whether the latest model is no longer finite.
        hulls_touch: Whether the classes' hulls meet at the latest dual point, to within rounding.
    """

    above: PrimalBound
    below: DualBound
    anchor: Anchor
    residual: Array
    mass: Array
    goal: Array
    rounding_matters: Array
    overflowed: Array
    hulls_touch: Array


def relative_gap(primal: Array, dual: Array) -> Array:
    """(primal - dual) / primal. It is at most 1, because β = 0 is always feasible."""
    # Two objectives that round to the same float prove no more than this, and a dual value above
    # the primal one measures rounding too.
    least = 2 * xp.finfo(primal.dtype).eps
    gap = xp.where(primal == 0, 0, xp.clip(abs((primal - dual) / primal), least, 1))
    return xp.where(xp.isfinite(primal), gap, 1)
