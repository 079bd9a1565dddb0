"""On a CPU: many small fits, sparse text, and a kernel grid through Nyström's features."""

import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from sklearn.kernel_approximation import Nystroem
from sklearn.svm import SVC, LinearSVC

import jaxsvm
from bench import datasets
from bench.measure import TimeLimit, best_time, cold_time, in_child, peak_bytes, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm.cli._readers import read_file

GRID, FOLDS, COMPONENTS, CORES = np.logspace(-3, 2, 10), 5, 100, os.cpu_count() or 1
SMALL, SPARSE, NYSTROEM = "1,000 fits of 200 x 20", "sparse grid", "Nyström grid"
# LIBLINEAR's tolerances, from its own default. The first to come within ACCURACY everywhere counts.
TOLERANCES, ACCURACY, SPARSE_BYTES = (0.1, 0.03, 0.01, 0.003, 0.001, 1e-4), 1e-3, 2e9


def _small_fits() -> Iterator[Row]:
    X, y = datasets.small_problems(1000)
    fit_all = jax.jit(jax.vmap(jaxsvm.fit))
    cold, models = timed(lambda: jax.block_until_ready(fit_all(X, y)))
    seconds = best_time(lambda: jax.block_until_ready(fit_all(X, y)))[0]
    # Threads share the interpreter's lock, so the peer gets processes, and one chunk for each.
    from joblib import Parallel, delayed

    times = {}
    with Parallel(CORES) as pool:
        for peer in ("SVC", "LinearSVC"):
            chunks = zip(np.array_split(X, CORES), np.array_split(y, CORES), strict=True)
            calls = [delayed(_fit_each)(peer, *chunk) for chunk in chunks]
            pool(calls)
            times[peer] = best_time(lambda calls=calls: pool(calls))[0]
    peer = min(times, key=times.__getitem__)
    note = f"gap {models.info.gap.max():.0e}"
    yield Row(SMALL, "generated", seconds, peer, times[peer], note=note, cold=cold)


def _fit_each(peer: str, X: np.ndarray, y: np.ndarray) -> None:
    for rows, labels in zip(X, y, strict=True):
        model = SVC(kernel="linear") if peer == "SVC" else _liblinear(1, 0.003)
        model.fit(rows, labels)


def _liblinear(C: float, tol: float) -> LinearSVC:
    return LinearSVC(C=C, loss="hinge", tol=tol, max_iter=10**6)


def _load(name: str, folder: Path | None) -> tuple[Any, np.ndarray, np.ndarray]:
    if name == "generated_text":
        X, y = datasets.generate_text(100_000, 50_000, 5_000_000)
    elif name == "reuters_acq" and folder:
        X, y = read_file(folder / "reuters_acq.train.gz")[:2]
    else:
        X, y = datasets.load(name, folder)
    return X, y > 0, np.asarray(jaxsvm.kfold(0, y, FOLDS))


def run_own(name: str, folder: Path | None) -> Iterator[tuple[float, float, str, int]]:
    """The grid's cold and warm seconds, a note, and the process's peak memory."""
    X, y, folds = _load(name, folder)

    def grid() -> Any:
        features = X if sp.issparse(X) else jaxsvm.nystroem(0, X, "rbf", COMPONENTS)(X)
        return jax.block_until_ready(jaxsvm.cross_validate(features, y, GRID, folds=folds))

    cold, (peak, result) = cold_time(lambda: peak_bytes(grid))
    quality = f"gap {result.info.gap.max():.0e}; best accuracy {result.mean('accuracy').max():.4f}"
    yield cold, best_time(grid)[0], f"peak {peak / 1e9:.1f} GB; {quality}", peak


def run_peer(name: str, folder: Path | None, cap: float) -> Iterator[Any]:
    """LIBLINEAR's seconds at each tolerance, until one matches the accuracy."""
    warnings.simplefilter("ignore")
    X, y, folds = _load(name, folder)
    mapping_seconds = 0.0
    if not sp.issparse(X):
        mapping = Nystroem(
            gamma=1 / (X.shape[1] * X.var()), n_components=COMPONENTS, random_state=0
        )
        mapping_seconds, X = timed(lambda: mapping.fit_transform(X))
    else:
        # LIBLINEAR takes only 32-bit indices.
        X = sp.csr_array((X.data, *sp.safely_cast_index_arrays(X, np.int32)), X.shape)
    X, sign = X.astype(np.float64), 2.0 * y - 1
    parts = [(X[folds != k], sign[folds != k], X[folds == k]) for k in range(FOLDS)]
    cells = [(C, part) for C in GRID[::-1] for part in parts]

    def fit(cell: Any, tol: float) -> LinearSVC:
        C, (train, labels, test) = cell
        model = _liblinear(C, tol).fit(train, labels)
        model.decision_function(test)
        return model

    def objective(cell: Any, model: LinearSVC) -> float:
        C, (train, labels, _) = cell
        loss = np.maximum(1 - labels * model.decision_function(train), 0).sum()
        return float(((model.coef_**2).sum() + model.intercept_[0] ** 2) / 2 + C * loss)

    earlier: list[tuple[float, float, np.ndarray]] = []
    with ThreadPoolExecutor(CORES) as pool:
        for tol in TOLERANCES:
            yield TimeLimit(cap)
            seconds, models = timed(lambda tol=tol: list(pool.map(fit, cells, [tol] * len(cells))))
            found = np.array(list(map(objective, cells, models)))
            # A tighter run bounds a looser one's error from below, which favours the peer.
            if earlier and (1 - found / earlier[-1][2]).max() <= ACCURACY:
                break
            earlier.append((tol, seconds + mapping_seconds, found))
            yield earlier[-1][:2]
    yield earlier[-1][:2]


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure the named sets, or all that can be had."""
    rows, peaks = [] if names else list(_small_fits()), []
    for name in names or ["generated_text", *(["reuters_acq", "skin_nonskin"] if folder else [])]:
        print(name, file=sys.stderr, flush=True)
        ((cold, seconds, note, peak),) = in_child("bench.scale.run_own", name, folder)
        messages = in_child("bench.scale.run_peer", name, folder, cap)
        finished = [message for message in messages if not isinstance(message, TimeLimit)]
        tol, peer_seconds = finished[-1] if finished else (TOLERANCES[0], cap)
        # Unless a tighter run confirmed it, the last to finish may still have been too rough.
        confirmed = len(finished) > 1 and finished[-1] == finished[-2]
        work = NYSTROEM if name in datasets.PUBLIC else SPARSE
        peaks += [peak] * (work == SPARSE)
        peer = f"LinearSVC at tol {tol:g}"
        rows.append(Row(work, name, seconds, peer, peer_seconds, not confirmed, note, cold))
    most = max(peaks, default=0)
    return rows, [
        *speed_verdict(rows, SMALL, least=4),
        *speed_verdict(rows, SPARSE, least=1),
        Verdict("sparse grid's memory", "2 GB", f"{most / 1e9:.1f} GB", most <= SPARSE_BYTES),
        *speed_verdict(rows, NYSTROEM, least=3),
    ]
