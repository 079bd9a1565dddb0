"""The linear grid search and single fits, against every linear solver that is installed."""

import importlib.util
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxsvm
from bench import datasets
from bench.linear_peers import ACCURACY, Attempt
from bench.measure import SPARSE_DENSITY, TimeLimit, in_child
from bench.report import Row, Verdict, speed_verdict

GRID, SINGLES, FOLDS = np.logspace(-3, 2, 10), np.array([0.01, 1, 100]), 5
MODULES = {
    "rehline": "rehline",
    "LinearSVC": "sklearn",
    "snapml": "snapml",
    "liblinear-multicore": "liblinear",
}
# A single fit gets this share of the cap on a grid.
SINGLE_SHARE = 0.05
WARM, COLD, DEFAULTS, SINGLE = (
    "linear grid",
    "linear grid, cold",
    "linear grid, defaults",
    "one linear fit",
)


class Finish(NamedTuple):
    """How long a peer took. If it never matched the accuracy, it would take at least this long."""

    seconds: float
    matched: bool
    peer: str
    note: str


def _finish(peer: str, last: Attempt | TimeLimit, cap: float, any_error: bool = False) -> Finish:
    if isinstance(last, TimeLimit):
        return Finish(cap, False, peer, "stopped")
    setting = "" if last.tol is None else f" at tol {last.tol:g}"
    matched = any_error or last.error <= ACCURACY
    # A peer that fails at its tightest setting is out, however quickly it fails.
    seconds = last.seconds if matched else cap
    return Finish(seconds, matched, peer, f"peer's error {max(last.error, 0):.0e}{setting}")


def _faster(best: Finish, finish: Finish) -> Finish:
    print(f"  {finish.peer}: {finish.seconds:.3g} s, {finish.note}", file=sys.stderr, flush=True)
    return finish if finish.matched and finish.seconds < best.seconds else best


def _run_grid(
    peer: str,
    file: Path,
    optima: np.ndarray,
    cap: float,
    racing: bool = False,
    defaults: bool = False,
) -> Finish:
    *_, last = in_child(
        "bench.linear_peers.run_grid", peer, file, GRID, optima, cap, racing, defaults
    )
    return _finish(peer, last, cap, any_error=defaults)


def _race_fits(peers: list[str], file: Path, optima: np.ndarray, cap: float) -> list[Finish]:
    """The fastest peer at each C. Each is stopped once it has taken longer than the best so far."""
    best = [Finish(cap, False, "all", "stopped")] * len(SINGLES)
    for peer in peers:
        done = 0
        while done < len(SINGLES):
            caps = [finish.seconds for finish in best]
            arguments = peer, file, SINGLES[done:], optima[done:], caps[done:]
            messages = list(in_child("bench.linear_peers.run_fits", *arguments))
            for last in [m for m in messages[:-1] if isinstance(m, Attempt)] + messages[-1:]:
                best[done] = _faster(best[done], _finish(peer, last, caps[done]))
                done += 1
    return best


def _compare(name: str, file: Path, own: dict[str, Any], cap: float) -> Iterator[Row]:
    peers = [peer for peer, module in MODULES.items() if importlib.util.find_spec(module)]
    X = np.load(file)["X"]
    if np.count_nonzero(X) < SPARSE_DENSITY * X.size:
        # The likelier winner goes first, so that the others can be stopped early.
        peers.sort(key=lambda peer: peer == "rehline")
    ((cells, singles),) = in_child("bench.linear_own.peer_optima", file, GRID, SINGLES)

    def row(work: str, data: str, seconds: float, finish: Finish, note: str) -> Row:
        return Row(work, data, seconds, finish.peer, finish.seconds, not finish.matched, note)

    best = Finish(cap, False, "all", "stopped")
    # With a fit on each core, LIBLINEAR's threads have nothing to add to LinearSVC.
    for peer in (peer for peer in peers if peer != "liblinear-multicore"):
        best = _faster(best, _run_grid(peer, file, cells, best.seconds, racing=best.matched))
    note = f"error {own['error']:.0e}; {best.note}"
    yield row(WARM, name, own["warm"], best, note)._replace(cold=own["cold"])
    peak, call, allowed = (own[f"{part}_bytes"] / 1e6 for part in ("peak", "call", "allowed"))
    memory = f"peak {peak:,.0f} MB, of which the call {call:,.0f}; allowed {allowed:,.0f}"
    yield row(COLD, name, own["cold"], best, memory)
    default = _run_grid("LinearSVC", file, cells, cap, defaults=True)
    yield row(DEFAULTS, name, own["warm"], default, default.note)

    for C, best in zip(SINGLES, _race_fits(peers, file, singles, cap * SINGLE_SHARE), strict=True):
        fit = own["fits"][C]
        note = f"error {fit['error']:.0e}; {best.note}"
        yield row(SINGLE, f"{name}, C={C:g}", fit["seconds"], best, note)._replace(cold=fit["cold"])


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
        *speed_verdict(rows, COLD, mean=15),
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
