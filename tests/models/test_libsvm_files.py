"""LIBSVM's model file, in both directions against LIBSVM itself."""

import jax
import numpy as np
import pytest
from libsvm import svmutil
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import jaxsvm
from jaxsvm import kernels
from jaxsvm._models.storage import from_bytes, to_bytes

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(120, 3)) * (RANDOM.random((120, 3)) < 0.8))
TARGETS = X[:, 0] + X[:, 1] + RANDOM.normal(size=len(X)) / 2
# LIBSVM lists the classes as it meets them, which here is in no order.
MANY = np.array([7, -2, 30, 4])[np.digitize(TARGETS, [-1, 0, 1])]
TASKS = {
    "two": 5 * (TARGETS[0] + 0.1 > TARGETS),
    "turned": 5 * (TARGETS[0] < TARGETS),
    "many": MANY,
}
KERNELS = {
    "-t 0": "linear",
    "-t 1 -g 0.5 -r 1 -d 2": kernels.Polynomial(0.5, 1.0, 2),
    "-t 2 -g 0.5": kernels.RBF(0.5),
    "-t 3 -g 0.01 -r -0.5": kernels.Sigmoid(0.01, -0.5),
    "-t 4": "precomputed",
}
GRAM = X @ X.T


@pytest.fixture
def path(tmp_path):
    # LIBSVM wakes its threads for every row, which on a busy machine takes ten times as long.
    with threadpool_limits(1, "openmp"):
        yield str(tmp_path / "svm.model")


def as_libsvm(rows):
    if rows is GRAM:
        return [dict(enumerate([serial, *row])) for serial, row in enumerate(rows.tolist(), 1)]
    return np.float64(rows).tolist()


def served(path, rows, probability=False):
    """LIBSVM's predictions, and its scores or probabilities in our order and with our signs."""
    model = svmutil.svm_load_model(path)
    predicted, _, values = svmutil.svm_predict([], as_libsvm(rows), model, f"-q -b {probability:d}")
    labels, values = model.get_labels() if model.get_svm_type() < 2 else [1, -1], np.array(values)
    if probability:
        return predicted, values[:, np.argsort(labels)]
    first, second = np.array(labels)[np.array(np.triu_indices(len(labels), 1))]
    order = np.lexsort((np.maximum(first, second), np.minimum(first, second)))
    return np.array(predicted), (values * np.sign(first - second))[:, order].squeeze()


def assert_agree(model, path, rows, tolerance=2e-4):
    predicted, scores = served(path, rows)
    np.testing.assert_allclose(model.machine_scores(rows), scores, atol=tolerance, rtol=0)
    clear = np.ones(len(rows), bool)
    if model.multiclass:
        # The two break a tie of votes differently.
        votes = np.sort(np.rint(model.uncalibrated().decision_function(rows)))
        clear = votes[:, -1] > votes[:, -2]
    own = np.asarray(model.uncalibrated().predict(rows))
    np.testing.assert_allclose(own[clear], predicted[clear], atol=tolerance, rtol=0)
    if model.sigmoids is not None:
        # LIBSVM couples the pairs by an iteration that stops at about this error.
        close = 5e-3 if model.multiclass else tolerance
        np.testing.assert_allclose(
            model.predict_proba(rows), served(path, rows, True)[1], atol=close
        )


@pytest.mark.parametrize("options", KERNELS)
@pytest.mark.parametrize("task", [*TASKS, "regression"])
def test_libsvm_serves_what_we_write_and_we_read_it_back(task, options, path):
    rows = GRAM if options == "-t 4" else X
    how = {"probability": True} if task in TASKS else {"loss": "epsilon_insensitive"}
    model = jaxsvm.fit(rows, TASKS.get(task, TARGETS), kernel=KERNELS[options], warn=False, **how)
    jaxsvm.save_libsvm(model, path)
    assert_agree(model, path, rows)
    assert_agree(jaxsvm.load_libsvm(path, features=rows.shape[1]), path, rows)


@pytest.mark.parametrize("options", KERNELS)
@pytest.mark.parametrize(
    ("task", "kind"),
    # With ν and many classes, LIBSVM's Python wrapper overruns its buffer of scores.
    [("two", "0 -b 1"), ("turned", "0 -b 1"), ("many", "0 -b 1"), ("two", "1 -n 0.3")]
    + [("", kind) for kind in ("2", "3 -b 1", "4")],
)
def test_we_serve_what_libsvm_writes_and_write_it_back(task, kind, options, path):
    rows, y = GRAM if options == "-t 4" else X, TASKS.get(task, TARGETS).tolist()
    problem = svmutil.svm_problem(y, as_libsvm(rows), isKernel=rows is GRAM)
    svmutil.svm_save_model(path, svmutil.svm_train(problem, f"-q -s {kind} {options}"))
    model = jaxsvm.load_libsvm(path, features=rows.shape[1])
    assert (model.sigmoids is not None) == kind.startswith("0")
    assert not model.info.converged
    assert from_bytes(to_bytes(model)).info.status == jaxsvm.Status.NO_PROOF
    assert repr(model).endswith("no proof)")
    tolerance = 2e-5 * max(10, abs(served(path, rows)[1]).max())
    if kind == "2":
        # Rows on the boundary could fall on either side.
        rows = rows if rows is GRAM else 1.1 * X + 0.1
        scores = served(path, rows)[1]
        np.testing.assert_allclose(model.decision_function(rows), scores, atol=tolerance)
        jaxsvm.save_libsvm(model, path)
        np.testing.assert_allclose(served(path, rows)[1], scores, atol=tolerance)
        assert svmutil.svm_load_model(path).get_svm_type() == 2
        return
    assert_agree(model, path, rows, tolerance)
    jaxsvm.save_libsvm(model, path)
    assert_agree(model, path, rows, tolerance)


@pytest.mark.parametrize(
    ("rows", "y", "options"),
    [
        (1.7e9 + 100 * np.float64(X), MANY, {"scale": "standard"}),
        (1.7e9 + np.float64(X), TARGETS > 0, {"kernel": "rbf"}),
        (1e-6 * X, TARGETS > 0, {"scale": "minmax"}),
        (X, 1.7e9 + TARGETS, {"loss": "epsilon_insensitive", "kernel": "rbf"}),
        (X, 1.7e9 + TARGETS, {"loss": "epsilon_insensitive"}),
        (X, TARGETS > 0, {"kernel": kernels.RBF(1e-5), "C": 1e5}),
        (X, MANY, {"fit_intercept": False}),
        (X, MANY, {"kernel": "rbf", "fit_intercept": False}),
        (X, MANY, {"kernel": "rbf", "nu": 0.3}),
        (X, TARGETS, {"kernel": "rbf", "nu": 0.3, "loss": "epsilon_insensitive"}),
        (X, TARGETS > 0, {"penalty": "l1"}),
        (X * [1, 1, 0], np.float64(MANY), {"kernel": "rbf"}),
    ],
)
def test_scores_keep_their_digits_on_awkward_data(rows, y, options, path):
    model = jaxsvm.fit(rows, y, warn=False, **options)
    jaxsvm.save_libsvm(model, path)
    assert_agree(model, path, rows)
    assert_agree(jaxsvm.load_libsvm(path), path, rows)


@pytest.mark.parametrize("multiclass", ["one_vs_rest", "crammer_singer"])
def test_a_linear_model_with_a_score_for_each_class_keeps_its_predictions(multiclass, path):
    model = jaxsvm.fit(X, MANY, multiclass=multiclass)
    jaxsvm.save_libsvm(model, path)
    np.testing.assert_array_equal(served(path, X)[0], model.predict(X))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_a_one_class_model(kernel, path):
    model = jaxsvm.fit_one_class(1 + X / 4, nu=0.3, kernel=kernel)
    jaxsvm.save_libsvm(model, path)
    assert_agree(model, path, 1 + X / 3 + 0.01, 1e-5 * abs(float(model.bias)) + 1e-4)
    assert jaxsvm.load_libsvm(path).one_class


@pytest.mark.parametrize("kernel", [kernels.RBF(0.2), kernels.Polynomial(0.2, 1.0)])
def test_sparse_support_vectors_stay_sparse(kernel, path):
    random = np.random.default_rng(1)
    rows = np.float32(random.normal(size=(40, 900)) * (random.random((40, 900)) < 0.005))
    rows[:, 7] += 2
    model = jaxsvm.fit(csr_matrix(rows), MANY[:40], kernel=kernel)
    jaxsvm.save_libsvm(model, path)
    loaded = jaxsvm.load_libsvm(path)
    assert sum(leaf.size for leaf in jax.tree.leaves(loaded.expansion)) < rows.size / 2
    assert_agree(loaded, path, rows)
    jaxsvm.save_libsvm(loaded, path)
    assert_agree(model, path, rows)


def test_a_loaded_model_takes_sparse_rows_and_can_be_saved(path, tmp_path):
    jaxsvm.save_libsvm(model := jaxsvm.fit(X, MANY), path)
    jaxsvm.save(jaxsvm.load_libsvm(path), tmp_path / "own")
    np.testing.assert_array_equal(
        jaxsvm.load(tmp_path / "own").predict(csr_matrix(X)), model.predict(X)
    )


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (MANY, {"C": [1, 2]}, "a grid"),
        (MANY, {"kernel": "laplacian"}, "a Laplacian kernel"),
        (MANY, {"kernel": kernels.RBF(np.ones(3), per_feature=True)}, "a gamma for each feature"),
        (MANY, {"kernel": "rbf", "scale": "standard"}, "scale="),
        (MANY, {"kernel": "rbf", "multiclass": "one_vs_rest"}, "multiclass='one_vs_rest'"),
        (MANY, {"probability": True, "multiclass": "one_vs_rest"}, "multiclass='one_vs_rest'"),
        (X > 0, {}, "several labels"),
        (MANY.astype(str), {}, "labels other than"),
        (MANY * 2**40, {}, "labels other than"),
        ((MANY > 0) / 2, {}, "labels other than"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_name(y, options, cause, tmp_path):
    with pytest.raises(ValueError, match=f"cannot hold .*{cause}"):
        jaxsvm.save_libsvm(jaxsvm.fit(X, y, **options), tmp_path / "model")
    assert not [*tmp_path.iterdir()]


WHOLE = """svm_type c_svc
kernel_type rbf
gamma 1
nr_class 2
total_sv 2
rho 0
label 1 0
nr_sv 1 1
SV
1 1:1
-1 2:1.25
"""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("25\n", "", "cut short"),
        ("-1 2:1.25\n", "", "1 of its 2 support vectors"),
        ("gamma 1\n", "", "no gamma"),
        ("rbf", "laplace", "its kernel_type is 'laplace'"),
        ("rbf", "polynomial\ndegree 64\ncoef0 0", "its degree"),
        ("rho 0", "rho 0 0", "its rho should have 1"),
        ("rho 0", "rho nan", "its rho should have 1"),
        ("nr_class 2", "nr_class 1", "its nr_class is 1"),
        ("nr_sv 1 1", "nr_sv 1 2", "does not sum"),
        ("label 1 0", "label 1 1", "repeats a label"),
        ("1 1:1", "1:1", "vector 1 is not"),
        ("1 1:1", "1 -1:1", "index"),
        ("1 1:1", "1 1:one", "one"),
        ("1 1:1", "1 4:1", "4 features, and features=2"),
    ],
)
def test_a_damaged_file_is_refused(old, new, cause, tmp_path):
    (path := tmp_path / "model").write_text(WHOLE.replace(old, new))
    with pytest.raises(ValueError, match=f"cannot be read as a LIBSVM model: .*{cause}"):
        jaxsvm.load_libsvm(path, features=2)


def test_features_may_be_numbered_from_zero(tmp_path):
    (path := tmp_path / "model").write_text(WHOLE.replace("1:1", "0:1"), newline="\r\n")
    score = jaxsvm.load_libsvm(path).decision_function([[1, 0, 0]])
    np.testing.assert_allclose(score, 1 - np.exp(-1 - 1.25**2), rtol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_a_regressor_with_no_support_vectors_is_a_constant(kernel, tmp_path):
    text = f"svm_type nu_svr\nkernel_type {kernel}\ngamma 1\nnr_class 2\ntotal_sv 0\nrho -3\nSV\n"
    (path := tmp_path / "model").write_text(text)
    assert jaxsvm.load_libsvm(path, features=3).predict(X[:2]).tolist() == [3, 3]
