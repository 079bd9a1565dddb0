"""Pictures of models and results. Each function draws on `ax`, or a new figure, and returns it."""

from jaxsvm._inputs.extras import import_extra

import_extra("matplotlib", "plot")

from jaxsvm.plot._confusion import confusion_matrix  # noqa: E402
from jaxsvm.plot._curves import pr_curve, roc_curve  # noqa: E402
from jaxsvm.plot._experiments import learning_curve, permutation_test  # noqa: E402
from jaxsvm.plot._grids import heat_map, validation_curve  # noqa: E402
from jaxsvm.plot._plane import boundary  # noqa: E402
from jaxsvm.plot._reliability import calibration_curve  # noqa: E402

__all__ = [
    "boundary",
    "calibration_curve",
    "confusion_matrix",
    "heat_map",
    "learning_curve",
    "permutation_test",
    "pr_curve",
    "roc_curve",
    "validation_curve",
]
