import numpy as np
import pandas as pd
import pytest

import jaxsvm
from jaxsvm.sklearn import SVC
from tests.reference import noisy

X, y = noisy(features=3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SHUFFLED = FRAME[["c", "a", "b"]]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_columns_are_matched_by_name_before_and_after_saving(kernel, tmp_path):
    model = jaxsvm.grid_search(FRAME, y, [1.0], kernel=kernel).model
    jaxsvm.save(model, tmp_path / "model")
    expected = model.decision_function(X)
    for one in (model, jaxsvm.load(tmp_path / "model")):
        np.testing.assert_array_equal(one.decision_function(SHUFFLED), expected)
        margins = jaxsvm.functional_margins(one, SHUFFLED, y)
        np.testing.assert_array_equal(margins, (2 * y - 1) * expected)


def test_other_columns_are_refused_by_name():
    with pytest.raises(ValueError, match="it lacks 'c' and adds 'd'"):
        jaxsvm.fit(FRAME, y).predict(FRAME.rename(columns={"c": "d"}))


def test_numbered_columns_are_matched_among_themselves_and_otherwise_by_position():
    numbered = pd.DataFrame(X)
    model = jaxsvm.fit(numbered, y)
    for rows in (numbered[[2, 0, 1]], FRAME):
        np.testing.assert_array_equal(model.predict(rows), model.predict(X))


def test_feature_maps_and_an_estimators_model_match_them_too():
    mapping = jaxsvm.fourier_features(0, FRAME, components=8)
    np.testing.assert_array_equal(mapping(SHUFFLED), mapping(X))
    own = SVC().fit(FRAME, y)
    np.testing.assert_array_equal(own.model_.predict(SHUFFLED), own.predict(FRAME))
