"""The metrics against scors, rapidstats, scikit-learn and SciPy, on the same NumPy arrays."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special
import scipy.stats
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from bench.measure import best_time, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm import metrics

PLAIN, JIT, BATCH, BOOTSTRAP, OTHER = (
    "AUC",
    "AUC in jit",
    "1,000 AUCs",
    "bootstrap",
    "other metrics",
)
LABELS = "many labels"
TARGETS = {PLAIN: 2, JIT: 3, BATCH: 2, BOOTSTRAP: 3, OTHER: 2, LABELS: 2}
AGREEMENT = 1e-5
CLASSES = 5


def scored(*shape: int, dtype: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    """Labels of which 30% are positive, and scores that overlap."""
    random = np.random.default_rng(0)
    y = random.random(shape) < 0.3
    return y, (random.normal(size=shape) + y).astype(dtype)


def _compare(
    work: str,
    data: str,
    own: Callable[[], Any],
    peer_name: str,
    peer: Callable[[], Any],
    agreement: float = AGREEMENT,
) -> Row:
    """Time both sides, and insist that they computed the same thing."""
    print(work, data, file=sys.stderr, flush=True)
    jax.clear_caches()
    cold = timed(lambda: jax.block_until_ready(own()))[0]
    seconds, found = best_time(lambda: jax.block_until_ready(own()))
    peer_seconds, expected = best_time(peer)
    np.testing.assert_allclose(found, expected, rtol=agreement, atol=agreement, err_msg=data)
    return Row(work, data, seconds, peer_name, peer_seconds, note=f"first call {cold:.2f} s")


def _areas() -> Iterator[Row]:
    import rapidstats
    import scors

    areas = [
        (metrics.roc_auc, scors.roc_auc, sklearn.roc_auc_score),
        (metrics.pr_auc, scors.average_precision, sklearn.average_precision_score),
    ]
    for rows, dtype in ((10**6, np.float32), (10**6, np.float64), (10**7, np.float32)):
        arrays = scored(rows, dtype=dtype)
        for own, fastest, usual in areas:
            data = f"{own.__name__}, {rows:,} {dtype.__name__}"
            yield _compare(PLAIN, data, partial(own, *arrays), "scors", partial(fastest, *arrays))
            if dtype is np.float32:
                yield _compare(
                    JIT,
                    data,
                    partial(jax.jit(own), *arrays),
                    "scikit-learn",
                    partial(usual, *arrays),
                )

    y, score = scored(10**6)
    weight = np.random.default_rng(1).random(y.size, np.float32)
    for own, _, usual in areas:
        yield _compare(
            JIT,
            f"weighted {own.__name__}, {y.size:,} float32",
            partial(jax.jit(own), y, score, weight),
            "scikit-learn",
            partial(usual, y, score, sample_weight=weight),
        )

    y, score = scored(1000, 1000)
    yield _compare(
        BATCH,
        "1,000 scores each",
        lambda: metrics.roc_auc(y, score),
        "scors",
        lambda: list(map(scors.roc_auc, y, score)),
    )

    y, score = scored(25_000)
    theirs = rapidstats.Bootstrap(iterations=1000, method="percentile", seed=0)
    yield _compare(
        BOOTSTRAP,
        "1,000 AUCs of 25,000",
        lambda: metrics.bootstrap("roc_auc", y, score)[1:3],
        "rapidstats",
        lambda: theirs.roc_auc(y, score)[::2],
        agreement=2e-3,
    )


def _relative_absolute_error(y: np.ndarray, predicted: np.ndarray) -> float:
    baseline = sklearn.mean_absolute_error(y, np.full_like(y, y.mean()))
    return float(sklearn.mean_absolute_error(y, predicted) / baseline)


def _equal_error_rate(y: np.ndarray, score: np.ndarray) -> float:
    fpr, tpr, _ = sklearn.roc_curve(y, score)
    return float(np.interp(1, fpr + tpr, fpr))


def _many_labels(rows: int) -> Iterator[Row]:
    y, scores = scored(rows, CLASSES)
    # scikit-learn cannot leave out a row whose own AUC is undefined.
    y[:, 0] = ~y[:, 1]
    labels, ranked = (y.astype(int), (scores > 0.5).astype(int)), (y.astype(int), scores)
    cases: list[tuple[Any, Any, Any, Any]] = [
        (labels, metrics.multilabel_accuracy, sklearn.accuracy_score, [""]),
        (labels, metrics.hamming_loss, sklearn.hamming_loss, [""]),
        (labels, metrics.multilabel_f_score, sklearn.f1_score, ["macro", "micro", "samples"]),
        (ranked, metrics.multilabel_pr_auc, sklearn.average_precision_score, ["macro", "micro"]),
        (ranked, metrics.multilabel_roc_auc, sklearn.roc_auc_score, ["macro", "micro"]),
    ]
    if rows <= 1000:
        # scikit-learn takes about a millisecond for each row.
        cases[-1][-1].append("samples")
    for arrays, own, peer, averages in cases:
        for average in averages:
            how = {"average": average} if average else {}
            data = f"{average} {own.__name__}, {rows:,} × {CLASSES}".strip()
            ours, theirs = (partial(side, *arrays, **how) for side in (own, peer))
            yield _compare(LABELS, data, ours, "scikit-learn", theirs)


def _other_metrics(rows: int) -> Iterator[Row]:
    random = np.random.default_rng(1)
    y, score = scored(rows)
    y = y.astype(int)
    many = random.integers(0, CLASSES, rows)
    table = scipy.special.softmax(
        random.normal(size=(rows, CLASSES)) + np.eye(CLASSES)[many], 1
    ).astype(np.float32)
    labels, many_labels = (y, (score > 0.5).astype(int)), (many, table.argmax(axis=1))
    probabilities = y, scipy.special.expit(score)
    values = score, score + random.normal(size=rows).astype(np.float32)
    macro = {"average": "macro"}

    cases: dict[str, tuple[Any, Any, Any]] = {
        "confusion_matrix": (labels, metrics.confusion_matrix, sklearn.confusion_matrix),
        "accuracy": (labels, metrics.accuracy, sklearn.accuracy_score),
        "balanced_accuracy": (labels, metrics.balanced_accuracy, sklearn.balanced_accuracy_score),
        "precision": (labels, metrics.precision, sklearn.precision_score),
        "recall": (labels, metrics.recall, sklearn.recall_score),
        "specificity": (labels, metrics.specificity, partial(sklearn.recall_score, pos_label=0)),
        "f_score": (labels, metrics.f_score, sklearn.f1_score),
        "macro f_score": (
            many_labels,
            partial(metrics.f_score, **macro),
            partial(sklearn.f1_score, **macro),
        ),
        "mcc": (labels, metrics.mcc, sklearn.matthews_corrcoef),
        "log_loss": (probabilities, metrics.log_loss, sklearn.log_loss),
        "log_loss of 5 classes": ((many, table), metrics.log_loss, sklearn.log_loss),
        "brier_score": (probabilities, metrics.brier_score, sklearn.brier_score_loss),
        "roc_curve": (
            (y, score),
            lambda *a: metrics.roc_curve(*a).trim()[0],
            lambda *a: sklearn.roc_curve(*a, drop_intermediate=False)[0],
        ),
        "pr_curve": (
            (y, score),
            lambda *a: metrics.pr_curve(*a).trim()[0],
            lambda *a: sklearn.precision_recall_curve(*a)[0][::-1],
        ),
        "partial_auc": (
            (y, score),
            metrics.partial_auc,
            partial(sklearn.roc_auc_score, max_fpr=0.1),
        ),
        "weighted roc_auc": (
            (y, score, table[:, 0].copy()),
            metrics.roc_auc,
            lambda y, s, w: sklearn.roc_auc_score(y, s, sample_weight=w),
        ),
        "one_vs_rest_auc": (
            (many, table),
            metrics.one_vs_rest_auc,
            partial(sklearn.roc_auc_score, multi_class="ovr"),
        ),
        "cohen_kappa": (many_labels, metrics.cohen_kappa, sklearn.cohen_kappa_score),
        "top_k_accuracy": ((many, table), metrics.top_k_accuracy, sklearn.top_k_accuracy_score),
        "one_vs_rest_pr_auc": (
            (many, table),
            metrics.one_vs_rest_pr_auc,
            sklearn.average_precision_score,
        ),
        "equal_error_rate": ((y, score), metrics.equal_error_rate, _equal_error_rate),
        "calibration_curve": (
            probabilities,
            lambda *a: metrics.calibration_curve(*a, bins=5).observed,
            lambda *a: calibration_curve(*a, n_bins=5)[0],
        ),
        "mae": (values, metrics.mae, sklearn.mean_absolute_error),
        "mse": (values, metrics.mse, sklearn.mean_squared_error),
        "rmse": (values, metrics.rmse, sklearn.root_mean_squared_error),
        "rae": (values, metrics.rae, _relative_absolute_error),
        "r2": (values, metrics.r2, sklearn.r2_score),
        "pearson": (values, metrics.pearson, lambda *a: scipy.stats.pearsonr(*a).statistic),
        "spearman": (values, metrics.spearman, lambda *a: scipy.stats.spearmanr(*a).statistic),
    }
    for name, (arrays, own, peer) in cases.items():
        library = "SciPy" if name in ("pearson", "spearman") else "scikit-learn"
        yield _compare(
            OTHER, f"{name}, {rows:,}", partial(own, *arrays), library, partial(peer, *arrays)
        )


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure every metric. This suite generates its own data, and stops no peer."""
    rows = [*_areas(), *_other_metrics(1000), *_other_metrics(10**6)]
    rows += [*_many_labels(1000), *_many_labels(200_000)]
    return rows, [
        v for work, least in TARGETS.items() for v in speed_verdict(rows, work, least=least)
    ]
