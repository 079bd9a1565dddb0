"""Smooth metrics and ranking losses with their gradients, against the exact AUC and rax."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bench.measure import best_time, in_child, peak_bytes, resident_bytes, timed
from bench.metrics import scored
from bench.report import Row, Verdict, speed_verdict
from jaxsvm import metrics, soft

LARGE, OTHER, PAIRS, LOGISTIC = (
    "losses and soft AUC",
    "other smooth metrics",
    "against rax",
    "logistic step",
)
MANY_ROWS, PEER_ROWS = 10**6, 10**4
MOST_EXACT_AUCS, MOST_BYTES, LEAST_RAX_RATIO = 5, 10**9, 20
# Of a value, and of a gradient relative to its largest entry.
AGREEMENT = 1e-3

AT_A_MILLION: dict[str, tuple[str, Callable[..., Any]]] = {
    "pairwise_hinge": (LARGE, soft.pairwise_hinge),
    "pairwise_squared_hinge": (LARGE, soft.pairwise_squared_hinge),
    "area_under_min": (LARGE, soft.area_under_min),
    "roc_auc": (LARGE, soft.roc_auc),
    "roc_auc at 1e-5": (LARGE, partial(soft.roc_auc, temperature=1e-5)),
    "pr_auc": (OTHER, soft.pr_auc),
    "partial_auc": (OTHER, soft.partial_auc),
    "f_score": (OTHER, soft.f_score),
    "equal_error_rate": (OTHER, soft.equal_error_rate),
    "pairwise_hinge, 5 grades": (
        OTHER,
        lambda y, score: soft.pairwise_hinge(2 * y + jax.numpy.arange(y.size) % 3, score),
    ),
}


def _ready(function: Callable[..., Any], rows: int) -> Callable[[], Any]:
    compiled, arrays = jax.jit(function), jax.device_put(scored(rows))
    return lambda: jax.block_until_ready(compiled(*arrays))


def _with_gradient(function: Callable[..., Any], rows: int) -> Callable[[], Any]:
    return _ready(jax.value_and_grad(function, 1), rows)


def measure_at_a_million(name: str) -> Iterator[tuple[float, float, float, int]]:
    """In a new process: the first call's seconds, a later one's, the exact AUC's, and memory."""
    call = _with_gradient(AT_A_MILLION[name][1], MANY_ROWS)
    before = resident_bytes()
    peak, (cold, _) = peak_bytes(partial(timed, call))
    exact = _ready(metrics.roc_auc, MANY_ROWS)
    exact()
    yield cold, best_time(call)[0], best_time(exact)[0], peak - before


def _against_rax() -> Iterator[Row]:
    import rax

    def peer(loss: Callable[..., Any]) -> Callable[..., Any]:
        return lambda y, score: loss(score, y.astype(score.dtype))

    def logistic(y: Any, score: Any) -> Any:
        return 1 - soft.roc_auc(y, score, temperature=1.0, step="logistic")

    # rax has no squared hinge, AUM or polynomial step, so those meet its nearest loss.
    cases = [
        (PAIRS, "pairwise_hinge", soft.pairwise_hinge, rax.pairwise_hinge_loss, True),
        (
            PAIRS,
            "pairwise_squared_hinge",
            soft.pairwise_squared_hinge,
            rax.pairwise_hinge_loss,
            False,
        ),
        (PAIRS, "area_under_min", soft.area_under_min, rax.pairwise_hinge_loss, False),
        (PAIRS, "roc_auc", soft.roc_auc, rax.pairwise_soft_zero_one_loss, False),
        (LOGISTIC, "roc_auc", logistic, rax.pairwise_soft_zero_one_loss, True),
    ]
    theirs: dict[Any, tuple[float, Any]] = {}
    for work, name, own, loss, same in cases:
        print(work, name, file=sys.stderr, flush=True)
        if loss not in theirs:
            call = _with_gradient(peer(loss), PEER_ROWS)
            call()
            theirs[loss] = best_time(call)
        call = _with_gradient(own, PEER_ROWS)
        cold = timed(call)[0]
        (seconds, found), (peer_seconds, expected) = best_time(call), theirs[loss]
        if same:
            for a, b in zip(found, expected, strict=True):
                np.testing.assert_allclose(a, b, atol=AGREEMENT * np.abs(b).max(), err_msg=name)
        note = f"{'the same' if same else 'another'} function"
        data = f"{name}, {PEER_ROWS:,}"
        yield Row(work, data, seconds, f"rax {loss.__name__}", peer_seconds, note=note, cold=cold)


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure value and gradient. This suite generates its own data, and stops no peer."""
    rows, most = [], 0
    for name, (work, _) in AT_A_MILLION.items():
        print(work, name, file=sys.stderr, flush=True)
        ((cold, seconds, exact, used),) = in_child("bench.soft.measure_at_a_million", name)
        data, note = f"{name}, {MANY_ROWS:,}", f"{used / 1e6:.0f} MB"
        rows.append(Row(work, data, seconds, "exact AUC in jit", exact, note=note, cold=cold))
        most = max(most, used) if work == LARGE else most
    slowest = min((row for row in rows if row.work == LARGE), key=lambda row: row.ratio)
    rows += _against_rax()
    return rows, [
        Verdict(
            LARGE,
            f"at most {MOST_EXACT_AUCS}x the exact AUC, within {MOST_BYTES / 1e9:g} GB",
            f"at most {1 / slowest.ratio:.2f}x ({slowest.data}) and {most / 1e6:.0f} MB",
            1 / slowest.ratio <= MOST_EXACT_AUCS and most <= MOST_BYTES,
        ),
        *speed_verdict(rows, PAIRS, least=LEAST_RAX_RATIO),
    ]
