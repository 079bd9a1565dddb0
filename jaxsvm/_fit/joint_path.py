"""Walk Crammer and Singer's problem up its values of C. A lane is a whole model."""

from dataclasses import replace
from typing import Any

import jax

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.class_features import ClassFeatures
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.through_origin import ThroughOrigin
from jaxsvm._fit.paths import Path, _walk
from jaxsvm._fit.terms import Fits
from jaxsvm._problem.constraints import Unconstrained
from jaxsvm._problem.joint import ABSENT_TARGET, ClassBalance, ClassL2, JointProblem
from jaxsvm._problem.linear import with_bias
from jaxsvm._problem.status import has_model
from jaxsvm._solvers.derivative.implicit import Ending
from jaxsvm._solvers.derivative.joint import JointOptimum, with_joint_derivative
from jaxsvm._solvers.driver import Solution, Stopping, WarmStart, recertify
from jaxsvm._solvers.interface import Solver
from jaxsvm._solvers.linear.joint import JointNewton
from jaxsvm._solvers.linear.joint_splitting import JointSplitting

# Past this side, or this many classes, conjugate gradients are quicker than a factored Hessian.
MOST_FACTORED_SIDE, MOST_FACTORED_CLASSES = 700, 32


def walk_joint(operators: Any, path: Path, solver: Solver, stopping: Stopping) -> Fits:
    """Results as (lanes, steps, classes, ...). A class that has no weight is never predicted."""
    (features, reduced), (lanes, rows), form = operators, path.weight.shape, path.form
    own = path.y[:, None] == xp.arange(form.classes)[:, None]
    absent = ~(own & (path.weight[:, None] > 0)).any(axis=-1)
    y = xp.where(absent[..., None], ABSENT_TARGET, own.astype(path.weight.dtype)).reshape(lanes, -1)
    constraint = ClassBalance() if form.intercept else Unconstrained()

    def problem_on(shared: Any, scaling: Scaling | None) -> JointProblem:
        each = ClassFeatures(shared if form.intercept else ThroughOrigin(shared), form.classes)
        ones = xp.ones((lanes, shared.mean_square.shape[1]), path.weight.dtype)
        factors = with_bias(ones if scaling is None else scaling.square, 0)
        weight, capped, factors = jax.tree.map(each.repeated, (path.weight, path.capped, factors))
        terms = y, weight, path.C[:, 0], path.loss, ClassL2(factors)
        return JointProblem(each, *terms, capped=capped, constraint=constraint)

    original = problem_on(features, path.scaling)
    solved = original if reduced is None else problem_on(reduced, None)
    small = original.penalty.factors.shape[1] <= MOST_FACTORED_SIDE
    small = small and form.classes <= MOST_FACTORED_CLASSES
    method = JointSplitting if solved.features.shared.has_gram else JointNewton
    newton = method(factored=small and reduced is None and features.has_gram)

    def finish(at_C: Any, solution: Solution, end: WarmStart) -> Fits:
        problem = replace(original, C=at_C.C)
        constant, at_C = ops.constant((problem, at_C))
        if reduced is not None:
            lifted = at_C.features.lift(solution.model.params)
            solution = recertify(constant, lifted, solution, stopping)
        (params, *_), dual, info = solution
        found = JointOptimum(params, dual, constant.features.scores(params), info.objective)
        if ops.compiled:
            ending = Ending(end.iterate, end.anchor, has_model(info))
            found = with_joint_derivative(newton, problem, at_C, found, ending)
        info = info._replace(objective=found.objective)
        params, dual, scores = map(problem.features.split, found[:3])
        coef = params if path.scaling is None else params / path.scaling.unit[:, None]
        shift = xp.where(absent, -ABSENT_TARGET, 0.0)
        if form.intercept:
            terms = problem, y - found.scores, ops.constant(found.dual)
            shift = shift + ClassBalance().middle_shifts(*terms)
        scores = scores + shift[..., None]
        if path.scored is not None:
            scores = xp.take_along_axis(scores, xp.minimum(path.scored, rows - 1)[:, None], axis=2)
        return Fits(info, coef[..., :-1], params[..., -1] + shift, dual, scores=scores)

    return _walk(solved, path._replace(scored=None), newton, stopping, finish)
