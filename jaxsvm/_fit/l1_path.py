"""Walk a problem with the L1 penalty up its values of C."""

from typing import Any

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.through_origin import ThroughOrigin
from jaxsvm._fit.paths import Path, _constraint, _walk
from jaxsvm._fit.terms import Fits
from jaxsvm._problem.l1 import L1, L1Problem
from jaxsvm._problem.linear import with_bias
from jaxsvm._solvers.derivative.implicit import differentiable
from jaxsvm._solvers.derivative.l1 import L1Conditions
from jaxsvm._solvers.driver import Solution, Stopping, WarmStart
from jaxsvm._solvers.interface import Solver
from jaxsvm._solvers.linear.orthant import Orthant


def walk_l1(operators: Any, path: Path, solver: Solver, stopping: Stopping, y_unit: Any) -> Fits:
    """The solvers' objective is the true one over y_unit², in which ‖w‖₁ keeps one 1 / y_unit.

    The penalty tells the features apart, so a wide X cannot be reduced to the space of its rows.
    """
    features, scaling = operators[0], path.scaling
    features = features if path.form.intercept else ThroughOrigin(features)
    ones = xp.ones((len(path.weight), features.mean_square.shape[1]), path.weight.dtype)
    penalty = L1(with_bias((ones if scaling is None else xp.sqrt(scaling.square)) / y_unit, 0))

    def finish(problem: Any, solution: Solution, end: WarmStart) -> Fits:
        params = solution.model.params
        scores = ops.constant(features).scores(params)
        conditions = L1Conditions(problem, params != 0)
        found, info = differentiable(conditions, solution, params, scores, end)
        coef = found.params if scaling is None else found.params / scaling.unit
        return Fits(info, coef[:, :-1], found.params[:, -1], found.dual, scores=found.scores)

    terms = path.y, path.weight, path.C[:, 0], path.loss, penalty
    problem = L1Problem(features, *terms, capped=path.capped, constraint=_constraint(path.form))
    return _walk(problem, path, Orthant(), stopping, finish)
