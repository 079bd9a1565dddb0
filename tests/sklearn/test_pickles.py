import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

from jaxsvm.sklearn import SVC, SVCCV, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from tests.kernel_reference import blobs

# These files stand for estimators that users have pickled: they are never written again.
FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "e9c9f29_pickles.json").read_text())
ROWS = np.array(RECORDED.pop("X"))
X, y = blobs()


@pytest.mark.parametrize("name", RECORDED)
def test_the_first_releases_pickles_open_whole(name):
    opened = pickle.loads((FIXTURES / f"e9c9f29_{name}.pickle").read_bytes())
    for estimator in (opened, pickle.loads(pickle.dumps(opened))):
        for member, expected in RECORDED[name].items():
            if member == "model_predict":
                found = np.asarray(estimator.model_.predict(ROWS))
            else:
                found = getattr(estimator, member)
                found = found(ROWS) if callable(found) else found
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-4)
            else:
                assert found.tolist() == expected


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(probability=True, class_weight="balanced"),
        SVR(tol=1e-7),
        SVCCV(Cs=2, cv=2),
        NuSVC(),
        NuSVR(),
        OneClassSVM(),
        LinearSVC(),
        LinearSVC(penalty="l1", fit_intercept=False),
        LinearSVC(multi_class="crammer_singer"),
        LinearSVR(),
    ],
    ids=str,
)
def test_a_pickle_names_no_internal_class(estimator):
    pickled = pickle.dumps(estimator.fit(X, y))
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("jax")} == {"jaxsvm.sklearn"}
    opened = pickle.loads(pickled)
    assert opened.model_.bias.dtype == estimator.model_.bias.dtype
    np.testing.assert_array_equal(opened.predict(X), estimator.predict(X))
    np.testing.assert_array_equal(opened.model_.predict(X), estimator.model_.predict(X))
