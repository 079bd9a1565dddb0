"""A mark for tests that take longer than every run can afford."""

import os

import pytest

THOROUGH = bool(os.environ.get("JAXSVM_THOROUGH"))
thorough = pytest.mark.thorough
# Each solver but the default one compiles a program of its own.
SOLVER_CASES = ["newton", *(pytest.param(name, marks=thorough) for name in ("primal", "dual"))]
