"""RBF grids, single fits and prediction, against LIBSVM in each layout and against intelex."""

import importlib.util
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxsvm
from bench import datasets
from bench.kernel_own import compared_rows
from bench.kernel_peers import ACCURACY
from bench.measure import TimeLimit, in_child
from bench.report import Row, Verdict, speed_verdict

GRID, SINGLES, FOLDS = np.logspace(-2, 3, 10), (1.0, 100.0), 5
SETS = (
    "svmguide1",
    "spambase",
    "higgs_4k",
    "mnist_digits",
    "magic_10k",
    "a9a_4k",
    "letter_8k",
    "cpusmall_4k",
)
PREDICTED_ROWS, LARGE_ROWS, LARGE_BYTES = 100_000, 100_000, 4e9
SEARCH, FASTEST, COLD = "RBF grid, GridSearchCV", "RBF grid, fastest peer", "RBF grid, cold"
SINGLE, LIBSVM, PREDICT = "one RBF fit, fastest peer", "one RBF fit, SVC", "predict 100,000 rows"


def _tolerance(peer: str, cap: float, file: Path, C: float, *, in_grid: bool) -> float:
    found = in_child("bench.kernel_peers.find_tolerance", peer, cap, file, C, in_grid)
    return [message for message in found if not isinstance(message, TimeLimit)][-1]


def _race(target: str, peers: dict[str, tuple[Any, ...]], cap: float) -> Iterator[tuple[Any, ...]]:
    """Each peer's name, seconds and result. It is stopped, with no result, after the best time."""
    for peer, arguments in peers.items():
        *_, last = in_child(f"bench.kernel_peers.{target}", peer, cap, *arguments)
        seconds, result = (cap, None) if isinstance(last, TimeLimit) else last
        print(f"  {target} {peer}: {seconds:.3g} s", file=sys.stderr, flush=True)
        cap = min(cap, seconds)
        yield peer, seconds, result


def _fastest(finishes: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    finished = [finish for finish in finishes if finish[2] is not None]
    return min(finished, key=lambda finish: finish[1]) if finished else ("all", *finishes[0][1:])


def _compare(name: str, file: Path, own: dict[str, Any], cap: float) -> Iterator[Row]:
    intelex = ["intelex"] if importlib.util.find_spec("sklearnex") else []

    def row(work: str, data: str, seconds: float, finish: tuple[Any, ...], note: str) -> Row:
        return Row(work, data, seconds, finish[0], finish[1], finish[2] is None, note)

    # One cell at the largest C, which is the hardest, sets the tolerance of a whole grid.
    libraries = ["SVC", *intelex]
    tols = {peer: _tolerance(peer, cap / FOLDS, file, GRID[-1], in_grid=True) for peer in libraries}
    layouts = {"GridSearchCV": "SVC", "precomputed": "SVC"}
    layouts |= {peer + way: peer for peer in intelex for way in (", a fit per core", "")}
    peers = {layout: (file, GRID, tols[library]) for layout, library in layouts.items()}
    finishes = list(_race("run_grid", peers, cap))
    best, note = _fastest(finishes), f"gap {own['gap']:.0e}; peers at tol {tols}"
    if best[2] is not None:
        note += f"; mean scores differ by {np.abs(best[2] - own['scores']).max():.0e}"
    yield row(SEARCH, name, own["warm"], finishes[0], "")
    yield row(FASTEST, name, own["warm"], best, note)._replace(cold=own["cold"])
    yield row(COLD, name, own["cold"], best, f"peak {own['peak_bytes'] / 1e6:,.0f} MB")

    for C, (cold, seconds, predicted) in own["fits"].items():
        tols = {peer: _tolerance(peer, cap, file, C, in_grid=False) for peer in libraries}
        finishes = list(_race("run_fit", {peer: (file, C, tols[peer]) for peer in tols}, cap))
        best = _fastest(finishes)
        note = "" if best[2] is None else f"{_agreement(predicted, best[2])}; peers at tol {tols}"
        yield row(LIBSVM, f"{name}, C={C:g}", seconds, finishes[0], "")
        yield row(SINGLE, f"{name}, C={C:g}", seconds, best, note)._replace(cold=cold)
    peers = dict.fromkeys(libraries[::-1], (file, PREDICTED_ROWS))
    finishes = list(_race("run_predict", peers, cap))
    yield row(PREDICT, name, own["predict"], _fastest(finishes), "")._replace(cold=own["first"])


def _agreement(own: np.ndarray, peer: np.ndarray) -> str:
    if own.dtype.kind == "f":
        return f"predictions differ by {np.std(own - peer) / np.std(peer):.0e} of their spread"
    return f"{np.mean(own == peer):.2%} of predictions agree"


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure the named sets, or all that can be had."""
    rows: list[Row] = []
    gaps = []
    for name in names or (SETS if folder else ["breast_cancer"]):
        print(name, file=sys.stderr, flush=True)
        X, y = datasets.load(name, folder)
        folds = np.asarray(jaxsvm.kfold(0, y, FOLDS, stratify=y.dtype.kind != "f"))
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "data.npz")
            gamma = 1 / (X.shape[1] * X.var(dtype=float))
            np.savez(file, X=X, y=y, folds=folds, gamma=gamma, new=compared_rows(X))
            (own,) = in_child("bench.kernel_own.run", file, GRID, SINGLES, PREDICTED_ROWS)
            rows.extend(_compare(name, file, own, cap))
        gaps.append(own["gap"])

    ((seconds, peak, converged),) = in_child("bench.kernel_own.fit_large", LARGE_ROWS)
    large = f"{seconds:.0f} s, {peak / 1e9:.1f} GB" + ("" if converged else ", not converged")
    return rows, [
        Verdict(
            "jaxsvm's RBF gap", f"at most {ACCURACY:g}", f"{max(gaps):.1e}", max(gaps) <= ACCURACY
        ),
        *speed_verdict(rows, SEARCH, mean=4),
        *speed_verdict(rows, FASTEST, mean=2, least=1),
        *speed_verdict(rows, SINGLE, mean=2),
        *speed_verdict(rows, PREDICT, mean=2),
        Verdict("one RBF fit on 100,000 rows", "4 GB", large, converged and peak <= LARGE_BYTES),
    ]
