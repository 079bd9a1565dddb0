"""A tour of the whole product: each feature cold and warm, and loops over sizes."""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from sklearn.svm import SVC

import jaxsvm
from bench.measure import (
    best_time,
    release_freed_memory,
    resident_bytes,
    timed,
)
from bench.report import Row, Verdict, speed_verdict
from bench.tour_cases import SIZES, Case, classes, kernel_models, linear_models, metrics_of_scores
from bench.tour_models import experiments, family

STOPS = linear_models, kernel_models, family, experiments, metrics_of_scores
# A peer that is quicker than this leaves nothing for a user to notice.
NOTICEABLE_SECONDS = 0.05
NEW_SIZES, MOST_GROWTH_BYTES = "20 RBF fits and predictions of new sizes", 20e6


def _measure(case: Case, size: str) -> Row:
    def ours() -> None:
        jax.block_until_ready(case.ours())

    jax.clear_caches()
    with mock.patch.dict(os.environ, JAXSVM_BACKEND=""):
        cold = timed(ours)[0]
        again = best_time(ours)[0]
    ours()
    warm = best_time(ours)[0]
    peer = best_time(case.theirs)[0]
    if size == "tiny":
        # The first search starts the peer's pool of processes.
        peer = min(peer, best_time(case.theirs)[0])
    note = f"second call {again:.3g} s"
    row = Row(case.work, f"{case.interface}, {size}", warm, case.peer, peer, note=note, cold=cold)
    print(*row, sep="; ", file=sys.stderr, flush=True)
    return row


def _new_sizes() -> tuple[Row, Verdict]:
    X, y = classes(1000, 11)
    sizes = np.random.default_rng(0).permutation(np.arange(501, 1000))

    def ours(rows: int) -> None:
        jax.block_until_ready(jaxsvm.fit(X[:rows], y[:rows], kernel="rbf").predict(X[:rows]))

    for rows in (500, 700, 1000):
        ours(rows)
    seconds = timed(lambda: [*map(ours, sizes[:20])])[0]
    peer = timed(lambda: [SVC().fit(X[:n], y[:n]).predict(X[:n]) for n in sizes[:20]])[0]
    held = []
    for calls in (sizes[:100], np.resize(sizes, 1000)):
        for rows in calls:
            ours(rows)
        release_freed_memory()
        held.append(resident_bytes())
    growth = held[1] - held[0]
    measured = f"{growth / 1e6:+.1f} MB"
    verdict = Verdict("memory over 1,000 such calls", "flat", measured, growth < MOST_GROWTH_BYTES)
    return Row(NEW_SIZES, "500 to 1,000 rows", seconds, "SVC", peer), verdict


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure the named sizes, or both."""
    warnings.simplefilter("ignore")
    loop, memory = _new_sizes()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        # The command line's cache has to start empty.
        os.environ["XDG_CACHE_HOME"] = scratch
        for size in names or SIZES:
            for stop in STOPS:
                rows += [_measure(case, size) for case in stop(SIZES[size], Path(scratch))]
    work = "where the peer takes over 50 ms"
    noticeable = [
        row._replace(work=work, data=f"{row.work}, {row.data}")
        for row in rows
        if row.peer_seconds > NOTICEABLE_SECONDS
    ]
    return [*rows, loop], [
        *speed_verdict(noticeable, work, least=1),
        *speed_verdict([loop], NEW_SIZES, least=1 / 3),
        memory,
    ]
