"""Large batches on an accelerator, on generated data. A CPU runs a small fraction of each size."""

import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsvm
from bench.large_jobs import JOBS, KERNEL_C
from bench.measure import TimeLimit, best_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm._backend.choice import ops

# What an AUC's rows are divided by on a CPU, where this suite only shows that it runs.
CPU_SHRINKAGE = 50
AUC, AUCS, KERNEL_GRID = "one exact AUC", "1,000 exact AUCs", "RBF grid"
# The difference in cross-validated accuracy that still counts as the same result.
MATCHED = 0.002


def _warm(work: Callable[[], Any]) -> tuple[float, Any]:
    print(f"  cold: {timed(lambda: jax.block_until_ready(work()))[0]:.1f} s", file=sys.stderr)
    return best_time(lambda: jax.block_until_ready(work()))


def _step_against_products(X: Any, info: Any, seconds: float) -> Verdict:
    """A step cannot be quicker than its two products with X, at this device's measured speed."""
    products = jax.jit(lambda X, w: ops.einsum("ln,nd->ld", ops.einsum("ld,nd->ln", w, X), X))
    weights = jnp.ones((info.gap.size, X.shape[1]))
    share = _warm(lambda: products(X, weights))[0] * float(info.steps.mean()) / seconds
    return Verdict("the linear solver's step", "half of the roofline", f"{share:.0%}", share >= 0.5)


def _against_torchkm(ours: Row, cv: Any, *terms: Any) -> Row:
    """The loosest setting whose accuracy at every C is within MATCHED of the certified fits'."""
    y, cap, note = terms[1], terms[-1], "no setting finished"
    row = ours._replace(peer_seconds=cap, lower_bound=True, note=note)
    for message in in_child("bench.torchkm_peer.paths", *terms):
        if isinstance(message, TimeLimit):
            continue
        setting, seconds, scores = message
        right = [((found > 0) == (y > 0)).mean(axis=1) for found in (scores, cv.decision)]
        error = float(np.abs(right[0] - right[1]).max())
        note = f"{setting}: accuracy off by {error:.4f}"
        row = ours._replace(peer_seconds=seconds, lower_bound=error > MATCHED, note=note)
        if error <= MATCHED:
            break
    return row


def _large_job(name: str, cap: float, *, small: bool) -> Iterator[Verdict | Row]:
    job = JOBS[name]
    shape = job.small_shape if small else job.shape
    (X, y), title = job.data(shape), job.title(shape)
    held = jnp.asarray(X)
    seconds, result = _warm(lambda: job.call(held, y))
    met = seconds <= job.seconds and bool(result.info.converged.all())
    measured = f"{seconds:.3g} s, gap {float(result.info.gap.max()):.0e}"
    yield Verdict(title, f"{job.seconds:g} s warm", measured, met)
    if name == "linear":
        yield _step_against_products(held, result.info, seconds)
    if name == "rbf" and importlib.util.find_spec("torchkm"):
        terms = X, y > 0, KERNEL_C, 1 / X.shape[1], np.asarray(result.folds), cap
        yield _against_torchkm(Row(KERNEL_GRID, title, seconds, "TorchKM", cap), result, *terms)


def _auc(work: str, shape: tuple[int, ...]) -> Iterator[Row]:
    labels = jax.random.bernoulli(jax.random.key(0), 0.3, shape)
    scores = jax.nn.sigmoid(jax.random.normal(jax.random.key(1), shape) + labels)
    seconds, areas = _warm(lambda: jaxsvm.metrics.roc_auc(labels, scores))
    data = " x ".join(f"{size:,}" for size in shape)
    if not importlib.util.find_spec("torchmetrics"):
        print(
            f"  {work}, {data}: {seconds:.3g} s, with no torchmetrics to compare", file=sys.stderr
        )
        return
    import torch
    from torchmetrics.functional.classification import binary_auroc

    device = "cuda" if torch.cuda.is_available() else "cpu"
    truth, found = (torch.from_numpy(np.array(a, ndmin=2)).to(device) for a in (labels, scores))

    def peer() -> np.ndarray:
        pairs = zip(found, truth, strict=True)
        return (
            torch.stack([binary_auroc(*pair, validate_args=False) for pair in pairs]).cpu().numpy()
        )

    peer_seconds, expected = _warm(peer)
    note = f"differ by {np.abs(expected - np.asarray(areas)).max():.0e}"
    yield Row(work, data, seconds, "torchmetrics", peer_seconds, note=note)


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure the named jobs, or all. XLA_PYTHON_CLIENT_MEM_FRACTION=0.6 leaves room for torch."""
    small = jax.default_backend() == "cpu"
    measures: list[Any] = [_large_job(name, cap, small=small) for name in names or JOBS]
    if not names:
        shrinkage = CPU_SHRINKAGE if small else 1
        measures += [_auc(AUC, (10**8 // shrinkage,)), _auc(AUCS, (1000, 100_000 // shrinkage))]
    results = []
    for result in itertools.chain(*measures):
        print(*result, sep="; ", file=sys.stderr, flush=True)
        results.append(result)
    rows = [result for result in results if isinstance(result, Row)]
    verdicts = [result for result in results if isinstance(result, Verdict)]
    for work, least in {AUC: 2, AUCS: 2, KERNEL_GRID: 5}.items():
        verdicts += speed_verdict(rows, work, least=least)
    return rows, verdicts
