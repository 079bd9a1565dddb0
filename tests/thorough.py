"""A mark for tests that take longer than every run can afford."""

import os

import pytest

THOROUGH = bool(os.environ.get("JAXSVM_THOROUGH"))
thorough = pytest.mark.thorough
