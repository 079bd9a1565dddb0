"""A mark for tests that compile more programs than every run can afford."""

import os

import pytest

thorough = pytest.mark.skipif(
    not os.environ.get("JAXSVM_THOROUGH"), reason="slow to compile: set JAXSVM_THOROUGH=1"
)
