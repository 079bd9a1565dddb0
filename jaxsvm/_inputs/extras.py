"""Packages that only some features need."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module, or say which of the project's extras installs it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        remedy = f'install it with: pip install ".[{extra}]" in the jaxsvm folder'
        raise ModuleNotFoundError(f"{package} is missing: {remedy}", name=package) from None
