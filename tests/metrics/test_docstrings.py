"""Every public metric and plot describes each of its arguments, and shows a call."""

import inspect
import re

import pytest

from jaxsvm import metrics, plot, soft

PUBLIC = [getattr(module, name) for module in (metrics, soft, plot) for name in module.__all__]
FUNCTIONS = [function for function in PUBLIC if inspect.isfunction(function)]


def test_docstrings_have_arguments_and_an_example():
    for function in FUNCTIONS:
        described = re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.M)
        assert described == [*inspect.signature(function).parameters], function
        assert re.search(rf"(>>>|\.\.\.) .*\b{function.__name__}\(", function.__doc__), function


def test_an_unknown_keyword_names_the_metric():
    with pytest.raises(
        TypeError, match=r"^recall\(\) has no keyword 'avg': did you mean 'average'"
    ):
        metrics.recall([0, 1], [0, 1], avg="macro")
