"""Open estimators pickled by jaxsvm 0.1, whose pickles name modules that have since moved."""

import importlib
import sys
from types import ModuleType
from typing import Any

MOVED = {
    "calibration": "_models.calibration",
    "labels": "_inputs.labels",
    "model": "_models.model",
    "prediction": "_models.prediction",
    "status": "_problem.status",
    "sklearn.classifier": "sklearn",
    "sklearn.regressor": "sklearn",
    "sklearn.search": "sklearn",
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Tools that scan every module ask for attributes of their own, which must import nothing.
        if not name[0].isupper():
            raise AttributeError(name)
        moved = MOVED[self.__name__.removeprefix("jaxsvm.")]
        return getattr(importlib.import_module(f"jaxsvm.{moved}"), name)


def register_old_modules() -> None:
    """Let `pickle` find each class under its old name."""
    sys.modules.update({f"jaxsvm.{name}": _MovedModule(f"jaxsvm.{name}") for name in MOVED})
