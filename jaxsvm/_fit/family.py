"""Which SVM the keywords ask for, and whether the data allow its ν."""

import math
from typing import Any

import numpy as np

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, to_host
from jaxsvm._fit.options import DEFAULT_C, DEFAULT_EPSILON, DEFAULT_NU, FitOptions
from jaxsvm._inputs.checks import choose
from jaxsvm._models.multiclass import REST, STRATEGIES, machine_classes
from jaxsvm._problem.form import Form
from jaxsvm._problem.losses import LOSSES

JOINT = "crammer_singer"
# Sums of weights are rounded, so a ν may lie this far above its limit, as a share of it.
NU_ROUNDING = 1e-6


def _refuse(subject: str, conflicts: dict[str, Any]) -> None:
    for other, found in conflicts.items():
        if found:
            raise ValueError(f"{subject} cannot be combined with {other}")


def choose_form(options: FitOptions, *, linear: bool) -> Form:
    """The problem that the keywords describe, but for what `with_classes` adds."""
    choose("loss", options.loss, LOSSES)
    choose("penalty", options.penalty, ("l2", "l1"))
    choose("multiclass", options.multiclass, (*STRATEGIES, JOINT))
    for name in ("fit_intercept", "one_class", "weigh_rest"):
        if not isinstance(getattr(options, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {getattr(options, name)!r}")
    loss, one_class, joint = LOSSES[options.loss], options.one_class, options.multiclass == JOINT
    nu, l1 = one_class or options.nu is not None, options.penalty == "l1"
    named_loss, named_joint = f"loss={options.loss!r}", f"multiclass={JOINT!r}"
    for_classes = {
        "probability": options.probability,
        "class_weight": options.class_weight is not None,
    }
    if loss.regression and (any(for_classes.values()) or options.classes is not None):
        raise ValueError(f"probability, class_weight and classes are not for {named_loss}")
    if options.epsilon is not None and not loss.regression:
        raise ValueError("epsilon is for regression: pass loss='epsilon_insensitive' too")
    if one_class:
        _refuse("A one-class SVM", {named_loss: options.loss != "hinge"} | for_classes)
    if nu:
        conflicts = {
            named_loss: not loss.bounded,
            "epsilon, whose place it takes": options.epsilon is not None,
            "penalty='l1'": l1,
            "fit_intercept=False": not options.fit_intercept,
            named_joint: joint,
        }
        _refuse("A one-class SVM" if one_class else "nu", conflicts)
    # These two are linear, and have one solver each.
    conflicts = {
        "a kernel": not linear,
        f"solver={options.solver!r}": options.solver in ("primal", "dual"),
        "an optimizer": options.optimizer is not None,
    }
    if l1:
        _refuse("penalty='l1'", conflicts | {named_joint: joint})
    if joint:
        conflicts |= {named_loss: options.loss != "hinge", "probability": options.probability}
        _refuse(named_joint, conflicts)
    return Form(
        loss,
        options.penalty,
        bool(options.fit_intercept),
        bool(nu),
        bool(one_class),
        weigh_rest=bool(options.weigh_rest),
    )


def with_classes(form: Form, strategy: str, classes: int) -> Form:
    """The form, once the number of classes is known."""
    if strategy == JOINT:
        return (
            form._replace(joint=True, classes=classes)
            if classes > 2
            else form._replace(mirrored=True)
        )
    return form._replace(weigh_rest=form.weigh_rest or strategy != "one_vs_rest" or classes <= 2)


def grid_values(C: ArrayLike, options: FitOptions, form: Form) -> dict[str, ArrayLike]:
    """By name, the parameter that each lane walks along, and then a regressor's other one."""
    if form.loss.regression:
        epsilon = DEFAULT_EPSILON if options.epsilon is None else options.epsilon
        return {"C": C} | ({"nu": options.nu} if form.nu else {"epsilon": epsilon})
    if not form.nu:
        return {"C": C}
    searching = isinstance(C, tuple) and C == DEFAULT_C
    if not (searching or (isinstance(C, float | int | np.number) and C == 1)):
        raise ValueError("nu takes the place of C in a classifier or a one-class SVM: leave C out")
    default = DEFAULT_NU if searching else 0.5
    return {"nu": default if options.nu is None else options.nu}


def largest_nu(positive: Any, negative: Any) -> Any:
    """The largest feasible ν, from the total weight on each side (Chang and Lin, 2001)."""
    return 2 * namespace(positive, negative).minimum(positive, negative) / (positive + negative)


def _sides(totals: np.ndarray, strategy: str | None, classes: list[Any]) -> tuple[Any, ...]:
    """The weight on the two sides of each machine (splits, machines), and a way to name one."""
    if totals.ndim == 3:
        return totals[..., 1], totals[..., 0], "column {} of y".format
    positive, negative = machine_classes(strategy or "one_vs_one", len(classes))
    own = totals[:, positive]
    other = np.where(negative == REST, totals.sum(axis=1, keepdims=True) - own, totals[:, negative])

    def name(machine: int) -> str:
        rival = "the rest" if negative[machine] == REST else repr(classes[negative[machine]])
        return f"class {classes[positive[machine]]!r} against {rival}"

    return own, other, name


def require_feasible_nu(nu: Any, totals: Any, strategy: str | None, classes: Any) -> None:
    """Name the largest ν that every machine allows, given each split's class `totals`."""
    if is_traced(nu, totals, classes):
        return
    own, other, name = _sides(totals.astype(float), strategy, to_host(classes).tolist())
    # A machine with weight on one side only is a constant, whatever ν is.
    with np.errstate(invalid="ignore"):
        limits = np.where((own > 0) & (other > 0), largest_nu(own, other), 1)
    split, machine = np.unravel_index(limits.argmin(), limits.shape)
    limit = limits[split, machine] * (1 + NU_ROUNDING)
    if nu.max() > limit:
        # Four digits, rounded down, so that the number shown is feasible itself.
        step = 10.0 ** (math.floor(math.log10(limit)) - 3)
        where = name(machine) + f", without fold {split}" * (len(totals) > 1)
        raise ValueError(
            f"nu = {nu.max():g} is infeasible: the largest feasible nu is "
            f"{limit // step * step:.4g}, which is twice the lighter side's share of the weight "
            f"for {where}"
        )
