"""Reading files against a reader library alone, a full cache, and `jaxsvm cv` as a process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxsvm
from bench import datasets
from bench.linear import GRID
from bench.linear_peers import ACCURACY, TOLERANCES, UNLIMITED, objective
from bench.measure import in_child, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm.cli._readers import read_file

ROWS, FEATURES, FOLDS = 1_000_000, 20, 5
READ_REPEATS, PROCESS_REPEATS, MOST_READ_RATIO = 5, 3, 1.5
READING, SECOND, FIRST = "reading 1M rows", "jaxsvm cv, second run", "jaxsvm cv, first run"
CACHE, CACHE_ENTRIES, MOST_CACHE_RATIO = "caching a program", 10_000, 1.5

CACHE_SCRIPT = """
import time
import jax
from jaxsvm.cli._cache import keeping_programs

with keeping_programs():
    for size in range(1, 22):
        start = time.perf_counter()
        jax.jit(jax.numpy.cumsum).lower(jax.ShapeDtypeStruct((size,), "float32")).compile()
        print(time.perf_counter() - start)
"""

# What a user of scikit-learn would write, on jaxsvm's folds, with the slowest fits first.
SCRIPT = """
import sys
import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import LinearSVC

file, plan, tol, steps = sys.argv[1], np.load(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
X, y = load_svmlight_file(file)
X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
search = GridSearchCV(
    LinearSVC(loss="hinge", tol=tol, max_iter=steps, random_state=0),
    {"C": plan["C"][::-1]},
    scoring=["accuracy", "roc_auc"],
    cv=PredefinedSplit(plan["folds"]),
    refit=False,
    n_jobs=-1,
).fit(X, y)
print(search.cv_results_["mean_test_accuracy"].max())
"""


def _write_files(folder: Path) -> None:
    import duckdb

    X, y = datasets.generate(ROWS, FEATURES)
    X, y = X.round(5), y.astype(np.int64)
    np.savez(folder / "numbers.npz", X=X, y=y)
    connection = duckdb.connect().execute("SET enable_progress_bar = false")
    connection.register("data", {f"x{i}": X[:, i].copy() for i in range(FEATURES)} | {"y": y})
    words = "SELECT * REPLACE (if(y = 1, 'yes', 'no') AS y) FROM data"
    mixed = (
        "SELECT * REPLACE (if(x0 > 2, NULL, x0) AS x0, 'kind ' || round(x1)::INT AS x1) FROM data"
    )
    pairs = " || ".join(f"' {i + 1}:' || x{i}" for i in range(FEATURES // 4))
    for name, query, options in (
        ("numbers.csv", "FROM data", ""),
        ("numbers.csv.gz", "FROM data", ""),
        ("numbers.parquet", "FROM data", ""),
        ("text_label.csv", words, ""),
        ("text_label.parquet", words, ""),
        ("categories_and_gaps.csv", mixed, ""),
        ("sparse.libsvm", f"SELECT y || {pairs} FROM data", "(FORMAT csv, HEADER false)"),
    ):
        connection.execute(f"COPY ({query}) TO '{folder / name}' {options}")


def _library(path: Path) -> tuple[str, Callable[[], Any]]:
    """The one call that reads the file into arrays, with no checks and no encoding."""
    import duckdb
    from sklearn.datasets import load_svmlight_file

    if path.suffix == ".npz":
        return "numpy.load", lambda: dict(np.load(path))
    if path.suffix == ".libsvm":
        return "load_svmlight_file", lambda: load_svmlight_file(str(path))
    duckdb.execute("SET enable_progress_bar = false")
    read = duckdb.read_parquet if path.suffix == ".parquet" else duckdb.read_csv
    return "DuckDB", lambda: read(str(path)).fetchnumpy()


def time_reading(paths: list[Path]) -> Iterator[Row]:
    """The best of a few turns each, taken alternately."""
    for path in paths:
        peer, call = _library(path)
        calls = call, lambda path=path: read_file(path, impute=True)
        turns = [[timed(one)[0] for one in calls] for _ in range(READ_REPEATS)]
        theirs, ours = np.min(turns, axis=0).tolist()
        note = f"{ours / theirs:.2f}x the library's time"
        yield Row(READING, path.name, ours, peer, theirs, note=note)


def time_cache(scratch: Path) -> Row:
    """The median time to compile and store a small program, in a full cache and an empty one."""
    dropped = ("JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    medians = []
    for entries in (CACHE_ENTRIES, 0):
        (folder := scratch / str(entries) / "jaxsvm/programs").mkdir(parents=True)
        for entry in range(entries):
            (folder / f"{entry}-cache").write_bytes(bytes(100))
        (folder.parent / "finished").touch()
        environment["XDG_CACHE_HOME"] = str(folder.parents[1])
        output = subprocess.check_output([sys.executable, "-c", CACHE_SCRIPT], env=environment)
        medians.append(float(np.median([*map(float, output.split())])))
    return Row(CACHE, f"{CACHE_ENTRIES:,} entries", medians[0], "an empty cache", medians[1])


def _loosest_tolerance(
    X: Any, y: np.ndarray, folds: np.ndarray, scratch: Path
) -> tuple[float, float]:
    """The first tolerance at which all of LinearSVC's fits are accurate, and their error."""
    from joblib import Parallel, delayed
    from sklearn.svm import LinearSVC

    np.savez(scratch / "data.npz", X=X.toarray().astype(np.float32), y=(y > 0) * 1, folds=folds)
    ((optima, _),) = in_child("bench.linear_own.peer_optima", scratch / "data.npz", GRID, [])
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)

    def error(point: int, fold: int, tol: float) -> float:
        rows, sign, C = X[folds != fold], np.where(y > 0, 1, -1)[folds != fold], GRID[point]
        peer = LinearSVC(loss="hinge", C=C, tol=tol, max_iter=UNLIMITED, random_state=0)
        peer.fit(rows, sign)
        params = np.append(peer.coef_, peer.intercept_)
        return objective(rows, sign, C, params) / optima[point, fold] - 1

    for tol in TOLERANCES:
        # The hardest fit alone rules most tolerances out.
        if error(len(GRID) - 1, 0, tol) <= ACCURACY:
            worst = max(
                Parallel(-1)(delayed(error)(*cell, tol) for cell in np.ndindex(optima.shape))
            )
            if worst <= ACCURACY:
                return tol, worst
    raise RuntimeError("LinearSVC reaches the accuracy at no tolerance")


def time_processes(file: Path, tol: float, peer_error: float, scratch: Path) -> Iterator[Row]:
    """Whole processes. Both sides keep their bytecode, as they do when pip has installed them."""
    dropped = ("PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR", "JAXSVM_BACKEND")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    environment.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
    environment |= {"XDG_CACHE_HOME": str(scratch / "cache"), "HOME": str(scratch)}

    def python(*arguments: Any) -> tuple[float, str]:
        command = [sys.executable, *map(str, arguments)]
        return timed(lambda: subprocess.check_output(command, env=environment, text=True))

    python("-c", "import jaxsvm.cli, sklearn.datasets, sklearn.model_selection, sklearn.svm")
    first, _ = python("-m", "jaxsvm", "cv", file, "--json")
    ours, theirs = [], []
    for _ in range(PROCESS_REPEATS):
        ours.append(python("-m", "jaxsvm", "cv", file, "--json"))
        theirs.append(python("-c", SCRIPT, file, scratch / "plan.npz", tol, UNLIMITED))
    (seconds, output), (peer_seconds, accuracy) = min(ours), min(theirs)
    result = json.loads(output)
    if result["settings"]["scale"] != "none":
        raise RuntimeError("jaxsvm scaled the data, and the script does not")
    note = (
        f"gap {max(candidate['gap'] for candidate in result['candidates']):.0e}, accuracy "
        f"{result['best']['scores']['accuracy']['mean']:.4f}; peer's error {peer_error:.0e} at "
        f"tol {tol:g}, accuracy {float(accuracy):.4f}"
    )
    yield Row(SECOND, "a9a", seconds, "GridSearchCV(LinearSVC)", peer_seconds, note=note)
    yield Row(FIRST, "a9a", first, "GridSearchCV(LinearSVC)", peer_seconds)


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure reading on the set "generated", the "cache", and whole processes on "a9a"."""
    rows: list[Row] = []
    verdicts: list[Verdict] = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if not names or "generated" in names:
            _write_files(scratch)
            rows += in_child("bench.files.time_reading", sorted(scratch.iterdir()))
            worst = min(rows, key=lambda row: row.ratio)
            target = f"at most {MOST_READ_RATIO:g}x the library's time"
            measured = f"at most {1 / worst.ratio:.2f}x ({worst.data})"
            verdicts.append(Verdict(READING, target, measured, worst.ratio * MOST_READ_RATIO >= 1))
        if not names or "cache" in names:
            rows.append(row := time_cache(scratch))
            target, measured = f"at most {MOST_CACHE_RATIO:g}x an empty one", 1 / row.ratio
            verdicts.append(
                Verdict(CACHE, target, f"{measured:.2f}x", measured <= MOST_CACHE_RATIO)
            )
        if folder and (not names or "a9a" in names):
            X, y = read_file(folder / "a9a.gz")[:2]
            folds = np.asarray(jaxsvm.kfold(0, y, FOLDS))
            np.savez(scratch / "plan.npz", C=GRID, folds=folds)
            rows += time_processes(
                folder / "a9a.gz", *_loosest_tolerance(X, y, folds, scratch), scratch
            )
    return rows, verdicts + speed_verdict(rows, SECOND, least=3)
