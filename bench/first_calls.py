"""What a new process with an empty cache waits for: whole scripts, first fits and searches."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.measure import timed
from bench.report import Row, Verdict, speed_verdict

PRELUDE = """
import time, warnings, numpy as np
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import scale
warnings.simplefilter("ignore")
def generate(rows, features, classes=2, seed=0):
    X, y = make_classification(
        rows, features, n_informative=max(4, features // 2), n_redundant=0, n_classes=classes,
        n_clusters_per_class=1, class_sep=1.2, flip_y=0.03, random_state=seed)
    return scale(X), y
X, y = load_breast_cancer(return_X_y=True)
X, random = scale(X), np.random.default_rng(0)
"""
OWN, PEER = "from jaxsvm.sklearn import SVC\n", "from sklearn.svm import SVC\n"
SCRIPTS = {
    "cross_val_score on six sets": """
for shape in (208, 60), (768, 8), (846, 18, 4), (2310, 19, 7), (5404, 5), (6435, 36, 6):
    cross_val_score(SVC(), *generate(*shape))""",
    "SVC(probability=True)": "SVC(probability=True).fit(X, y).predict_proba(X)",
    "RFE on 30 features": "RFE(SVC(kernel='linear')).fit(X, y)",
    "GridSearchCV over 8 points": """
GridSearchCV(SVC(), {'C': [0.1, 1, 10, 100], 'gamma': [0.01, 0.1]}).fit(*generate(846, 18, 4))""",
    "40 random trials": """
for C, gamma in 10 ** random.uniform([-1, -3], [2, -1], (40, 2)):
    cross_val_score(SVC(C=C, gamma=gamma), X, y)""",
    "a loop over 30 data sets": """
for seed in range(30):
    shape = random.integers([100, 8, 2], [2000, 60, 5])
    cross_val_score(SVC(), *generate(*shape.tolist(), seed))""",
    "three sets of 15,000 rows": """
for features in 10, 30, 60:
    cross_val_score(SVC(), *generate(15000, features, 3), cv=3)""",
}
SCRIPT, SEARCH = "whole script", "first RBF grid_search"
SEARCHED_SHAPES = (3000, 12), (5000, 40), (7000, 100), (10_000, 20)
CS = "np.logspace(-3, 2, 10)"
# The first fit is timed without scikit-learn, which would import SciPy's linear algebra for it.
FIRST_FIT = """
import time, numpy as np, jaxsvm
X = np.random.default_rng(0).normal(size=(1000, 20))
y = X[:, 0] + X[:, 1] ** 2 > 1
"""
REPEATS = 3


def _process(*arguments: str) -> tuple[float, str]:
    """The seconds and the output of Python in a new process, which chooses its own backend."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAXSVM_BACKEND": "", "XDG_CACHE_HOME": cache}
        command = [sys.executable, *arguments]
        return timed(lambda: subprocess.check_output(command, env=environment, text=True))


def _whole(*arguments: str) -> float:
    first = _process(*arguments)[0]
    return min([first, *(_process(*arguments)[0] for _ in range((REPEATS - 1) * (first < 5)))])


def _call(setup: str, call: str) -> float:
    """The seconds of one statement, after the imports."""
    timing = f"{setup}\nstart = time.perf_counter()\n{call}\nprint(time.perf_counter() - start)"
    return float(_process("-c", timing)[1])


def _at_most(work: str, seconds: float, most: float) -> Verdict:
    return Verdict(work, f"{most:g} s", f"{seconds:.2g} s", seconds <= most)


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure everything, on generated and bundled data."""
    rows = []
    for name, script in SCRIPTS.items():
        own, peer = (_whole("-c", PRELUDE + source + script) for source in (OWN, PEER))
        rows.append(Row(SCRIPT, name, own, "scikit-learn", peer))
    for shape in SEARCHED_SHAPES:
        data = f"{PRELUDE}X, y = generate{shape}\n"
        own = _call(f"{data}import jaxsvm", f"jaxsvm.grid_search(X, y, {CS}, kernel='rbf')")
        search = f"GridSearchCV(SVC(cache_size=2000), {{'C': {CS}}}, n_jobs=-1).fit(X, y)"
        rows.append(
            Row(
                SEARCH,
                f"{shape[0]:,} x {shape[1]}",
                own,
                "GridSearchCV",
                _call(data + PEER, search),
            )
        )

    verdicts = [*speed_verdict(rows, SCRIPT, least=0.5), *speed_verdict(rows, SEARCH, 3, 1.5)]
    for kernel in ("linear", "rbf"):
        call = f"jaxsvm.fit(X, y, kernel={kernel!r}).predict(X)"
        seconds = min(_call(FIRST_FIT, call) for _ in range(REPEATS))
        verdicts.append(_at_most(f"first {kernel} fit and prediction, 1,000 rows", seconds, 0.1))
    tuned = f"{PRELUDE}X, y = generate(2000, 20)\nimport jaxsvm"
    return rows, [
        *verdicts,
        _at_most("first tune, 2,000 rows", _call(tuned, "jaxsvm.tune(X, y, kernel='rbf')"), 5),
        _at_most("jaxsvm cv, first run", _whole("-m", "jaxsvm", "cv"), 2),
    ]
