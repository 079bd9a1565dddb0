"""Support vector machines and model evaluation in JAX, with a proof of optimality for each fit."""

from jaxsvm import kernels, metrics, soft
from jaxsvm.feature_maps import FeatureMap, fourier_features, nystroem
from jaxsvm.fitting import fit
from jaxsvm.margins import (
    SupportVectors,
    canonical,
    functional_margin,
    functional_margins,
    geometric_margin,
    geometric_margins,
    slacks,
    support_vectors,
)
from jaxsvm.model import Model
from jaxsvm.out_of_core.fitting import fit_batches
from jaxsvm.out_of_core.source import Batches
from jaxsvm.selection.cross_validation import CrossValidation, cross_validate
from jaxsvm.selection.nested import NestedCrossValidation, nested_cross_validate
from jaxsvm.selection.own_model import cross_validate_model
from jaxsvm.selection.scoring import UndefinedMetricWarning
from jaxsvm.selection.search import Search, grid_search
from jaxsvm.selection.tuning import Tuning, tune
from jaxsvm.splits import holdout, kfold, leave_one_out
from jaxsvm.status import ConvergenceWarning, FitInfo, Status
from jaxsvm.storage import load, save

__version__ = "0.1.0"

__all__ = [
    "Batches",
    "ConvergenceWarning",
    "CrossValidation",
    "FeatureMap",
    "FitInfo",
    "Model",
    "NestedCrossValidation",
    "Search",
    "Status",
    "SupportVectors",
    "Tuning",
    "UndefinedMetricWarning",
    "canonical",
    "cross_validate",
    "cross_validate_model",
    "fit",
    "fit_batches",
    "fourier_features",
    "functional_margin",
    "functional_margins",
    "geometric_margin",
    "geometric_margins",
    "grid_search",
    "holdout",
    "kernels",
    "kfold",
    "leave_one_out",
    "load",
    "metrics",
    "nested_cross_validate",
    "nystroem",
    "save",
    "slacks",
    "soft",
    "support_vectors",
    "tune",
]
