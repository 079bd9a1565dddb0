"""A mark for tests that compile more programs than every run can afford."""

import os

import pytest

THOROUGH = bool(os.environ.get("JAXSVM_THOROUGH"))
thorough = pytest.mark.skipif(not THOROUGH, reason="slow to compile: set JAXSVM_THOROUGH=1")
