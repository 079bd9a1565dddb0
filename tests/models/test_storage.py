import json
import os
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsvm
from jaxsvm import kernels
from jaxsvm._inputs.labels import Labels
from jaxsvm._models.storage.archive import read_archive, write_archive
from tests.kernel_reference import blobs

# These files stand for models that users have saved: they are never written again.
FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "format1.json").read_text())
ROWS = np.array(RECORDED["laplacian_rest"]["rows"])


def fixture(name):
    return FIXTURES / f"format1_{name}.jaxsvm"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def linear():
    return jaxsvm.load(fixture("linear_grid"))


@pytest.fixture
def again(path):
    def save_and_load(model):
        jaxsvm.save(model, path)
        return jaxsvm.load(path)

    return save_and_load


@pytest.mark.parametrize("name", RECORDED)
def test_format_1_predicts_as_it_did_when_it_was_saved(name, again):
    model, (rows, scores, predicted) = jaxsvm.load(fixture(name)), RECORDED[name].values()
    np.testing.assert_allclose(model.decision_function(rows), scores, atol=1e-4)
    assert predicted is None or model.predict(rows).tolist() == predicted
    assert model.info.converged.all()
    jax.tree.map(np.testing.assert_array_equal, again(model), model)


def test_the_documented_fields_give_the_scores_without_jaxsvm():
    file = np.load(fixture("laplacian_rest"))
    distance = abs((ROWS - file["origin"])[:, None] - file["support_vectors"]).sum(axis=-1)
    scores = np.exp(-file["gamma"] * distance) @ file["support_weights"].T + file["bias"]
    np.testing.assert_allclose(scores, RECORDED["laplacian_rest"]["scores"], atol=1e-5)
    assert json.loads(file["jaxsvm.json"])["classes"] == [0, 1, 2, 3]


def test_a_kernel_model_keeps_only_its_support_vectors(again):
    X, y = blobs()
    model = jaxsvm.fit(X, y, kernel=kernels.RBF(0.3))
    loaded, support = again(model), np.asarray(model.dual_coef).any(axis=0)
    assert len(loaded.expansion.rows) == support.sum() < 0.8 * len(X)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    jax.tree.map(np.testing.assert_array_equal, loaded.info, model.info)


def test_a_point_of_a_loaded_grid_is_a_model(linear, again):
    assert linear.dual_coef.shape == (2, 0)
    np.testing.assert_array_equal(again(linear[1]).coef, linear.coef[1])
    grid = jaxsvm.load(fixture("polynomial_regression"))
    assert (grid.shape, again(grid[1]).kernel.degree, again(grid[1]).epsilon) == ((2,), 2, 0.5)


@pytest.mark.parametrize("kernel", [kernels.Sigmoid(0.3, -1.0), kernels.Precomputed()])
def test_the_other_kernels(kernel, again):
    model = jaxsvm.load(fixture("laplacian_rest"))
    rows = model.expansion.rows
    rows = np.float32(np.arange(len(rows)) % 3)[:, None] if not kernel.parameters() else rows
    kernel = jax.tree.map(np.float32, kernel)
    model = replace(model, expansion=model.expansion._replace(kernel=kernel, rows=rows))
    np.testing.assert_array_equal(again(model).machine_scores(ROWS), model.machine_scores(ROWS))


def test_a_model_with_no_support_vectors(again):
    model = jaxsvm.load(fixture("polynomial_regression"))
    flat = again(replace(model, dual_coef=np.zeros_like(model.dual_coef)))
    np.testing.assert_array_equal(flat.predict(ROWS), np.repeat(model.bias[:, None], 4, axis=1))


@pytest.mark.parametrize(
    "classes", [[False, True], [0.1, 0.3], [0.5, 2.0], [1, 2**62 + 1], ["=1", "é\n"], ["1", "2"]]
)
def test_labels_keep_their_values_and_type(linear, again, classes):
    model = replace(linear, labels=Labels.of(np.array(classes)))
    loaded = again(model).classes
    assert (loaded.tolist(), loaded.dtype) == (classes, model.classes.dtype)


def test_a_float64_model_loads_in_either_precision(linear, path):
    rows, scores, _ = RECORDED["linear_grid"].values()
    with jax.enable_x64(True):
        coef, bias, origin = (np.float64(a) for a in (linear.coef, linear.bias, linear.origin))
        origin = np.stack([origin.sum(axis=0), np.zeros(3)])
        jaxsvm.save(replace(linear, coef=coef + 1e-12, bias=bias, origin=origin), path)
        np.testing.assert_array_equal(jaxsvm.load(path).coef, coef + 1e-12)
    # One feature lies near 1e9, where a float32 origin alone would be out by tens.
    np.testing.assert_allclose(jaxsvm.load(path).decision_function(rows), scores, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "offset"), [("linear", 1.7e9), (kernels.Polynomial(1, 1, 3), 0)]
)
def test_a_float64_model_that_needs_its_digits_keeps_them(path, kernel, offset):
    rows = np.arange(3.0, 61, 3)[:, None] + 100
    with jax.enable_x64(True):
        targets = offset + 0.02 * rows[:, 0] ** 2
        model = jaxsvm.fit(rows, targets, kernel=kernel, loss="epsilon_insensitive", warn=False)
        expected = np.asarray(model.predict(rows))
        jaxsvm.save(model, path)
    np.testing.assert_allclose(jaxsvm.load(path).predict(rows), expected, rtol=0, atol=0.01)


@pytest.mark.parametrize("name", ["named_weighted", "far_targets"])
def test_format_2_predicts_as_it_did_when_it_was_saved(name):
    recorded = json.loads((FIXTURES / "format2.json").read_text())[name]
    model = jaxsvm.load(FIXTURES / f"format2_{name}.jaxsvm")
    found = model.decision_function(pd.DataFrame(recorded["columns"]))
    np.testing.assert_allclose(found, recorded["scores"], rtol=0, atol=1e-4)


def test_what_cannot_be_saved_is_refused(linear, path):
    model = jaxsvm.load(fixture("laplacian_rest"))
    own = replace(model, expansion=model.expansion._replace(kernel=kernels.Custom(np.dot)))
    dates = replace(linear, labels=Labels.of(np.array(["2020", "2021"], "datetime64[D]")))
    stacked = jax.tree.map(lambda leaf: np.asarray(leaf)[None], linear)
    for bad, cause in ((own, "precomputed"), (dates, "numbers or on text"), (stacked, "vmap")):
        with pytest.raises(ValueError, match=cause):
            jaxsvm.save(bad, path)
    with pytest.raises(TypeError, match="not a str"):
        jaxsvm.save(str(path), linear)
    with pytest.raises(TypeError, match="outside the transformation"):
        jax.eval_shape(lambda traced: jaxsvm.save(traced, path), linear)
    assert not path.exists()


def test_a_failed_save_leaves_the_old_file_and_no_other(linear, path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        jaxsvm.save(linear, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_saving_keeps_a_link_and_the_permissions(linear, path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    jaxsvm.save(linear, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert jaxsvm.load(path).shape == (2,)


def test_a_truncated_file_is_called_so(path):
    whole = fixture("linear_grid").read_bytes()
    for size in range(50, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            jaxsvm.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, refused = fixture("rbf_pairs_calibrated").read_bytes(), 0
    original = jaxsvm.load(fixture("rbf_pairs_calibrated"))
    for place in np.random.default_rng(0).integers(len(whole), size=300):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            loaded = jaxsvm.load(path)
        except ValueError:
            refused += 1
        else:
            jax.tree.map(np.testing.assert_array_equal, loaded, original)
    assert refused > 150


def test_foreign_files(path):
    np.savez(path.with_suffix(".npz"), X=ROWS)
    contents = [pickle.dumps({}), b"svm_type c_svc\n", path.with_suffix(".npz").read_bytes()]
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxsvm model"):
            jaxsvm.load(path)


def test_a_pickled_member_is_never_opened(path):
    path.write_bytes(fixture("linear_grid").read_bytes())
    with zipfile.ZipFile(path, "a") as archive, archive.open("extra.npy", "w") as member:
        np.save(member, np.array([{}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        jaxsvm.load(path)


@pytest.mark.parametrize(
    ("manifest", "arrays", "cause"),
    [
        ({"format": 3}, {}, "of format 3, .* upgrade jaxsvm"),
        ({"kernel": "wavelet"}, {}, "kernel is unknown"),
        ({"kernel": "linear"}, {}, "no weights"),
        ({"classes": ["b", "a", "c", "d"]}, {}, "out of order"),
        ({"grid": [2]}, {}, "bias, float32 of shape"),
        ({}, {"support_weights": np.ones((3, 1))}, "support_weights"),
        ({}, {"status": np.full(6, len(jaxsvm.Status))}, "status is out of range"),
    ],
)
def test_newer_and_inconsistent_files(path, manifest, arrays, cause):
    good = read_archive(fixture("rbf_pairs_calibrated"))
    write_archive(path, good[0] | manifest, good[1] | arrays)
    with pytest.raises(ValueError, match=cause):
        jaxsvm.load(path)
