"""The linear grid search and single fits, against every linear solver that is installed."""

import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxsvm
from bench import datasets
from bench.linear_peers import ACCURACY, Attempt
from bench.measure import TimeLimit, in_child
from bench.report import Row, Verdict, speed_verdict

GRID, SINGLES, FOLDS = np.logspace(-3, 2, 10), np.array([0.01, 1, 100]), 5
MODULES = {
    "LinearSVC": "sklearn",
    "rehline": "rehline",
    "snapml": "snapml",
    "liblinear-multicore": "liblinear",
}
# A single fit gets this share of the cap on a grid.
SINGLE_SHARE = 0.1
WARM, COLD, DEFAULTS, SINGLE = "grid, warm", "grid, cold", "grid, peer's defaults", "one fit, warm"


class Finish(NamedTuple):
    """How long a peer took. If it never matched the accuracy, it would take at least this long."""

    seconds: float
    matched: bool
    peer: str
    note: str


def _finish(peer: str, messages: Iterator[Any], cap: float, any_error: bool = False) -> Finish:
    last = list(messages)[-1]
    if isinstance(last, TimeLimit):
        return Finish(cap, False, peer, "stopped")
    assert isinstance(last, Attempt)
    setting = "" if last.tol is None else f" at tol {last.tol:g}"
    matched = any_error or last.error <= ACCURACY
    # A peer that fails at its tightest setting is out, however quickly it fails.
    seconds = last.seconds if matched else cap
    return Finish(seconds, matched, peer, f"peer's error {max(last.error, 0):.0e}{setting}")


def _race(peers: list[str], cap: float, run: Callable[[str, float], Iterator[Any]]) -> Finish:
    """The fastest peer. Each is stopped once it has taken longer than the best so far."""
    best = Finish(cap, False, "all", "stopped")
    for peer in peers:
        finish = _finish(peer, run(peer, best.seconds), best.seconds)
        print(f"  {finish}", file=sys.stderr, flush=True)
        best = finish if finish.matched and finish.seconds < best.seconds else best
    return best


def _compare(name: str, file: Path, own: dict[str, Any], cap: float) -> Iterator[Row]:
    peers = [peer for peer, module in MODULES.items() if importlib.util.find_spec(module)]
    ((cells, singles),) = in_child("bench.linear_own.peer_optima", file, GRID, SINGLES)

    def row(work: str, data: str, seconds: float, finish: Finish, note: str) -> Row:
        return Row(work, data, seconds, finish.peer, finish.seconds, not finish.matched, note)

    def grid(peer: str, limit: float, defaults: bool = False) -> Iterator[Any]:
        return in_child("bench.linear_peers.run_grid", peer, file, GRID, cells, limit, defaults)

    # With a fit on each core, LIBLINEAR's threads have nothing to add to LinearSVC.
    best = _race([peer for peer in peers if peer != "liblinear-multicore"], cap, grid)
    yield row(WARM, name, own["warm"], best, f"error {own['error']:.0e}; {best.note}")
    memory = (
        f"peak {own['peak_bytes'] / 1e6:,.0f} MB, of which the call {own['call_bytes'] / 1e6:,.0f}"
    )
    yield row(COLD, name, own["cold"], best, f"{memory}; allowed {own['allowed_bytes'] / 1e6:,.0f}")
    default = _finish("LinearSVC", grid("LinearSVC", cap, True), cap, any_error=True)
    yield row(DEFAULTS, name, own["warm"], default, default.note)

    for C, optimum in zip(SINGLES, singles, strict=True):

        def single(
            peer: str, limit: float, C: float = C, optimum: float = optimum
        ) -> Iterator[Any]:
            return in_child("bench.linear_peers.run_fit", peer, file, C, optimum, limit)

        best, fit = _race(peers, cap * SINGLE_SHARE, single), own["fits"][C]
        yield row(
            SINGLE,
            f"{name}, C={C:g}",
            fit["seconds"],
            best,
            f"error {fit['error']:.0e}; {best.note}",
        )


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure the named sets, or all that can be had."""
    names = names or [*(datasets.PUBLIC if folder else ["breast_cancer"]), "generated_500k"]
    tenth = ["generated_50k"] if "generated_500k" in names and "generated_50k" not in names else []
    rows: list[Row] = []
    own = {}
    for name in names + tenth:
        print(name, file=sys.stderr, flush=True)
        X, y = datasets.load(name, folder)
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "data.npz")
            np.savez(file, X=X, y=y, folds=np.asarray(jaxsvm.kfold(0, y, FOLDS)))
            (own[name],) = in_child("bench.linear_own.run", file, GRID, SINGLES)
            if name in names:
                rows.extend(_compare(name, file, own[name], cap))

    error = max(
        max(m["error"], *(fit["error"] for fit in m["fits"].values())) for m in own.values()
    )
    accurate = error <= ACCURACY and all(measured["converged"] for measured in own.values())
    verdicts = [
        Verdict("jaxsvm's error", f"at most {ACCURACY:g}", f"{error:.2e}", accurate),
        *speed_verdict(rows, WARM, mean=20, least=3),
        *speed_verdict(rows, COLD, mean=4),
        *speed_verdict(rows, DEFAULTS, mean=4),
        *speed_verdict(rows, SINGLE, mean=2),
    ]
    if own.keys() >= datasets.GENERATED.keys():
        growth = own["generated_500k"]["warm"] / own["generated_50k"]["warm"]
        verdicts.append(
            Verdict("ten times the rows", "at most 12x the time", f"{growth:.1f}x", growth <= 12)
        )
    for work, key in (
        ("memory above the import", "peak_bytes"),
        ("memory of the call alone", "call_bytes"),
    ):
        within = sum(own[name][key] <= own[name]["allowed_bytes"] for name in names)
        target = "3 copies of X + 12 floats per row and lane"
        verdicts.append(
            Verdict(
                work, target, f"within it on {within} of {len(names)} sets", within == len(names)
            )
        )
    return rows, verdicts
