"""A loss is one class: here, twice the hinge, which is the hinge at twice the C."""

from dataclasses import dataclass

import jax
import numpy as np

import jaxsvm
from jaxsvm._problem.losses import LOSSES, Hinge
from tests.reference import noisy


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DoubledHinge(Hinge):
    def cost(self, slack):
        return 2 * slack

    def slope(self, slack):
        return 2 * super().slope(slack)

    def limit(self, price):
        return 2 * price


def test_a_new_loss_is_fitted_and_proved_by_every_solver(monkeypatch):
    monkeypatch.setitem(LOSSES, "doubled", DoubledHinge)
    monkeypatch.setenv("JAXSVM_BACKEND", "numpy")
    X, y = noisy()
    for options in ({"solver": "newton"}, {"solver": "dual"}, {"kernel": "rbf"}):
        found, expected = (
            jaxsvm.fit(X, y, 1, loss="doubled", **options),
            jaxsvm.fit(X, y, 2, **options),
        )
        np.testing.assert_allclose(found.info.objective, expected.info.objective, rtol=1e-3)
