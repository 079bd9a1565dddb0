"""The terms in which a model with a ν is solved, and LIBSVM's, in which it is returned."""

from typing import Any

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._fit.terms import Fits
from jaxsvm._problem.form import Form
from jaxsvm._problem.losses import FreeMargin
from jaxsvm._problem.mass import FixedMass, OneSidedMass
from jaxsvm._problem.status import Status


def nu_terms(form: Form, y: Array, weight: Array, loss: Any, nu: Array) -> dict[str, Any]:
    """The fields that set a `NuProblem` apart."""
    terms = {"nu": nu, "constraint": OneSidedMass() if form.one_class else FixedMass()}
    if loss.regression:
        return terms
    labels = xp.broadcast_to(y, weight.shape)
    return terms | {"y": xp.zeros_like(y), "loss": FreeMargin(-xp.ones_like(weight[:, :1]), labels)}


def _rounding_offset(K: Any, before: Array, factor: Array, after: Array) -> Array:
    """What the rounding of β·factor adds to every score, as K is far from zero on average."""
    drift = ops.exact_sum(after) - factor * ops.exact_sum(before)
    sizes = xp.nan_to_num(abs(before))
    heaviest = xp.arange(sizes.shape[-1]) == sizes.argmax(axis=-1)[:, None]
    typical = ops.row_sum(K.product(heaviest.astype(sizes.dtype)) * sizes) / ops.row_sum(sizes)
    return xp.nan_to_num(typical * K.unit * drift)


def in_usual_terms(form: Form, features: Any, fits: Fits, C: Array) -> Fits:
    """Results that were found at C = 1, and whose `epsilon` is minus their margin ρ.

    A classifier is divided by ρ. A one-class model is multiplied by C, and its b is -ρ.
    """
    tube, no_margin = fits.epsilon, fits.info.status == Status.NOT_SEPARABLE
    if form.one_class:
        offset = xp.where(no_margin, 0, tube)
        factor, fits = C, fits._replace(bias=offset, scores=fits.scores + offset[:, None])
    else:
        factor = 1 / xp.where(abs(tube) > xp.finfo(C.dtype).tiny, abs(tube), 1)
    names = "coef", "bias", "dual", "norm", "scores"
    scaled = jax.tree.map(lambda leaf: (leaf.T * factor).T, {n: getattr(fits, n) for n in names})
    if fits.coef is None and not form.one_class:
        terms = ops.constant((features, fits.dual, factor, scaled["dual"]))
        scaled["bias"] = scaled["bias"] - _rounding_offset(*terms)
    objective = xp.where(no_margin, xp.inf, fits.info.objective * factor * factor)
    return fits._replace(info=fits.info._replace(objective=objective), epsilon=None, **scaled)
