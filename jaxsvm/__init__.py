"""Support vector machines and model evaluation in JAX, with a proof of optimality for each fit."""

from jaxsvm._backend import startup as _startup  # noqa: F401

# isort: split
from jaxsvm import kernels, metrics, soft
from jaxsvm._data.splits import holdout, kfold, leave_one_out
from jaxsvm._fit.feature_maps import FeatureMap, fourier_features, nystroem
from jaxsvm._fit.fitting import default_gamma, fit, fit_one_class
from jaxsvm._fit.out_of_core.fitting import fit_batches
from jaxsvm._fit.out_of_core.source import Batches
from jaxsvm._models.margins import (
    SupportVectors,
    canonical,
    functional_margin,
    functional_margins,
    geometric_margin,
    geometric_margins,
    slacks,
    support_vectors,
)
from jaxsvm._models.model import Model
from jaxsvm._models.storage import load, save
from jaxsvm._models.storage.libsvm import load_libsvm, save_libsvm
from jaxsvm._old_pickles import register_old_modules as _register_old_modules
from jaxsvm._problem.status import ConvergenceWarning, FitInfo, Status
from jaxsvm._selection.cross_validation import CrossValidation
from jaxsvm._selection.experiment import cross_validate
from jaxsvm._selection.influence import Influence, influence
from jaxsvm._selection.learning import LearningCurve, learning_curve
from jaxsvm._selection.nested import NestedCrossValidation, nested_cross_validate
from jaxsvm._selection.own_model import cross_validate_model
from jaxsvm._selection.permutation import PermutationTest, permutation_test
from jaxsvm._selection.scoring import Fold, UndefinedMetricWarning
from jaxsvm._selection.search import Search, grid_search
from jaxsvm._selection.tuning import Tuning, tune

_register_old_modules()

__version__ = "0.1.0"

__all__ = [
    "Batches",
    "ConvergenceWarning",
    "CrossValidation",
    "FeatureMap",
    "FitInfo",
    "Fold",
    "Influence",
    "LearningCurve",
    "Model",
    "NestedCrossValidation",
    "PermutationTest",
    "Search",
    "Status",
    "SupportVectors",
    "Tuning",
    "UndefinedMetricWarning",
    "canonical",
    "cross_validate",
    "cross_validate_model",
    "default_gamma",
    "fit",
    "fit_batches",
    "fit_one_class",
    "fourier_features",
    "functional_margin",
    "functional_margins",
    "geometric_margin",
    "geometric_margins",
    "grid_search",
    "holdout",
    "influence",
    "kernels",
    "kfold",
    "learning_curve",
    "leave_one_out",
    "load",
    "load_libsvm",
    "metrics",
    "nested_cross_validate",
    "nystroem",
    "permutation_test",
    "save",
    "save_libsvm",
    "slacks",
    "soft",
    "support_vectors",
    "tune",
]
