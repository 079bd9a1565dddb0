"""Nothing broadcasts into a wrong number."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

from jaxsvm import metrics
from jaxsvm.metrics._registry import BY_NAME, MULTILABEL

Y, SCORE = np.array([0, 1, 1, 0]), np.float32([0.2, 0.7, 0.4, 0.1])
OF_TABLES = {*MULTILABEL, "one_vs_rest_auc", "one_vs_rest_pr_auc", "top_k_accuracy"}
FUNCTIONS = {name: metric.function for name, metric in BY_NAME.items() if name not in OF_TABLES}
FUNCTIONS |= {
    name: getattr(metrics, name)
    for name in ("confusion_matrix", "roc_curve", "pr_curve", "best_f_threshold", "delong_interval")
}
OF_LABELS = [
    name for name, metric in BY_NAME.items() if metric.takes == "labels" and name in FUNCTIONS
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_mismatched_shapes_and_bad_weights(name):
    function = FUNCTIONS[name]
    for arguments in [
        (Y, Y[:, None]),
        (Y[:, None], Y),
        (Y[:, None], Y[:, None]),
        (Y, Y[:3]),
        (Y, 1),
        (Y[:0], Y[:0]),
        (Y, Y, Y[:, None]),
        (np.stack([Y] * 2), np.stack([Y] * 3)),
    ]:
        for call in (function, jax.jit(function)):
            with pytest.raises(ValueError, match="shape"):
                call(*arguments)
    for weight in ([1, 1, -1, 1], [1, np.nan, 1, 1], [1, np.inf, 1, 1]):
        with pytest.raises(ValueError, match="sample_weight must be finite and not negative"):
            function(Y, Y, weight)
    for leaf in jax.tree.leaves(jax.jit(function)(Y, Y, np.float32([1, 1, -1, 1]))):
        assert (np.isnan(leaf) | (leaf == -1)).all()


@pytest.mark.parametrize("name", OF_LABELS)
def test_scores_in_place_of_labels(name):
    for predicted in (SCORE, np.full(4, 0.7), SCORE[[0, 1, 1, 0]]):
        with pytest.raises(ValueError, match="predicted holds scores where class labels belong"):
            FUNCTIONS[name](Y, predicted)
    assert np.isnan(jax.jit(FUNCTIONS[name])(Y, SCORE))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.roc_auc(SCORE, Y), "y holds scores"),
        (lambda: metrics.roc_auc([0, 1, 2, 1], SCORE), "takes two classes"),
        (lambda: metrics.recall(Y, 2 * Y - 1), "takes two classes"),
        (lambda: metrics.accuracy(Y, Y.astype(str)), "both be numbers, or both be text"),
        (lambda: metrics.accuracy([0, np.nan], [0, 1]), "NaN or infinite labels"),
        (lambda: metrics.recall(["a", "a"], ["a", "a"]), "pass pos_label"),
        (lambda: metrics.recall(Y, Y, average="mean"), "average must be one of"),
        (lambda: metrics.mcc(Y, Y + 1, classes=2), "not all in classes"),
        (lambda: metrics.mcc(np.arange(20_000), np.arange(20_000)), "the limit is 10000"),
        (lambda: metrics.log_loss(Y, SCORE * 2), "between 0 and 1"),
        (lambda: metrics.log_loss(Y, np.ones((4, 2))), "do not sum to 1"),
        (lambda: metrics.log_loss(Y, np.full((4, 4), 0.25)), "column for each class, or a batch"),
        (lambda: metrics.partial_auc(Y, SCORE, max_fpr=0), r"max_fpr must be in \(0, 1\]"),
        (lambda: metrics.one_vs_rest_auc(list("abca"), np.ones((4, 2))), "2 columns for 3 classes"),
    ],
)
def test_bad_values_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_third_class_under_a_trace_gives_nan():
    assert np.isnan(jax.jit(metrics.mcc)(np.array([0, 1, 2]), np.array([0, 1, 2])))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_metric_lowers_without_float64(platform):
    def everything(y, score, weight):
        results = [
            function(y, y if name in [*OF_LABELS, "confusion_matrix"] else score, w)
            for name, function in FUNCTIONS.items()
            for w in (None, weight)
        ]
        return results, metrics.bootstrap("roc_auc", y, score, draws=10)

    exported = jax.export.export(jax.jit(everything), platforms=[platform])(
        Y.astype(np.int32), SCORE, SCORE
    )
    assert "f64>" not in exported.mlir_module()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_with_float64_enabled(name):
    second = Y[::-1] if name in [*OF_LABELS, "confusion_matrix"] else SCORE
    narrow = FUNCTIONS[name](Y, second, SCORE)
    wide = jax.jit(FUNCTIONS[name])(Y, second.astype(np.float64), SCORE.astype(np.float64))
    for a, b in zip(jax.tree.leaves(narrow), jax.tree.leaves(wide), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["accuracy", "f_score", "roc_auc", "mae"])
@pytest.mark.parametrize("models", [1, 2, 3])
def test_a_traced_fault_blanks_its_own_fold_for_every_model(name, models):
    y = np.tile(np.float32([0, 1, 1, 0]), (3, 1))
    weight, metric = np.ones_like(y), jax.jit(getattr(metrics, name))
    predicted, faulty = np.tile(y, (models, 1, 1)), np.arange(3)[:, None] == 1
    results = [metric(y, predicted, weight - 2 * faulty)]
    # The others take their two classes from the whole batch, which one NaN label spoils.
    if name in ("accuracy", "mae"):
        results.append(metric(np.where(faulty, np.nan, y), predicted))
    for found in results:
        np.testing.assert_array_equal(np.isnan(found), np.tile(faulty.T, (models, 1)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_dataframe_is_never_taken_for_a_batch(name):
    table = np.stack([Y, 1 - Y, Y])
    frame = pd.DataFrame(table)
    for arguments in [(frame, table), (table, frame), (table, table, frame)]:
        with pytest.raises(ValueError, match=r"is a table.*multilabel_f_score"):
            FUNCTIONS[name](*arguments)


@pytest.mark.parametrize(
    ("name", "offer"),
    [
        ("f1", "'f_score'"),
        ("F1-score", "'f_score'"),
        ("f1_macro", "functools.partial(metrics.f_score, average='macro')"),
        ("f1_samples", "functools.partial(metrics.multilabel_f_score, average='samples')"),
        ("AUC", "'roc_auc'"),
        ("average_precision", "'pr_auc'"),
        ("neg_mean_squared_error", "'mse'"),
        ("neg_brier_score", "'brier_score'"),
        ("acuracy", "'accuracy'"),
    ],
)
def test_an_unknown_name_is_offered_the_right_spelling(name, offer):
    with pytest.raises(ValueError, match=re.escape(f"Did you mean {offer}?")):
        metrics.bootstrap(name, Y, Y)


def test_a_name_like_no_other_gets_the_list():
    with pytest.raises(ValueError, match=r"Unknown metric 'zzz'\. The names are accuracy"):
        metrics.ConfusionState.empty().compute("zzz")
