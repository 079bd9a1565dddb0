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
from bench import datasets
from bench.measure import TimeLimit, best_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm._backend.choice import ops

# What the rows are divided by on a CPU, where this suite only shows that it runs.
CPU_SHRINKAGE = 50
AUC, AUCS, KERNEL_GRID = "one exact AUC", "1,000 exact AUCs", "RBF grid"
# The difference in cross-validated accuracy that still counts as the same result.
MATCHED = 0.002


def _warm(work: Callable[[], Any]) -> tuple[float, Any]:
    print(f"  cold: {timed(lambda: jax.block_until_ready(work()))[0]:.1f} s", file=sys.stderr)
    return best_time(lambda: jax.block_until_ready(work()))


def _within(work: str, limit: float, seconds: float, info: Any) -> Verdict:
    measured = f"{seconds:.3g} s, gap {float(info.gap.max()):.0e}"
    return Verdict(
        work, f"{limit:g} s warm", measured, seconds <= limit and bool(info.converged.all())
    )


def _linear(rows: int) -> Iterator[Verdict]:
    X, y = datasets.generate(rows, 256)
    X, Cs = jnp.asarray(X, jnp.float32), np.logspace(-3, 2, 10)
    seconds, result = _warm(lambda: jaxsvm.cross_validate(X, y, Cs))
    yield _within(f"linear, {rows:,} x 256, 10 C x 5 folds", 2, seconds, result.info)

    # A step cannot be quicker than its two products with X, at this device's measured speed.
    lanes = result.info.gap.size
    products = jax.jit(lambda X, w: ops.einsum("ln,nd->ld", ops.einsum("ld,nd->ln", w, X), X))
    weights = jnp.ones((lanes, 256))
    least = _warm(lambda: products(X, weights))[0] * int(result.info.steps.sum()) / lanes
    yield Verdict(
        "the solver's step", "half of the roofline", f"{least / seconds:.0%}", 2 * least >= seconds
    )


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


def _kernel(rows: int, cap: float) -> Iterator[Verdict | Row]:
    X, y = datasets.generate(rows, 1000)
    X, Cs, gamma = X.astype(np.float32), np.logspace(-3, 3, 50), float(1 / (1000 * X.var()))
    held, kernel = jnp.asarray(X), jaxsvm.kernels.RBF(gamma)
    seconds, cv = _warm(lambda: jaxsvm.cross_validate(held, y, Cs, kernel=kernel, folds=10))
    data = f"{rows:,} x 1,000, 50 C x 10 folds"
    yield _within(f"RBF, {data}", 5, seconds, cv.info)
    if importlib.util.find_spec("torchkm"):
        row = Row(KERNEL_GRID, data, seconds, "TorchKM", cap)
        yield _against_torchkm(row, cv, X, y, Cs, gamma, np.asarray(cv.folds), cap)


def _small_fits(count: int) -> Iterator[Verdict]:
    X, y = map(jnp.asarray, datasets.small_problems(count))
    fit_all = jax.jit(jax.vmap(jaxsvm.fit))
    seconds, models = _warm(lambda: fit_all(X, y))
    yield _within(f"{count:,} fits of 200 x 20", 1, seconds, models.info)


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
    """Measure everything. Set XLA_PYTHON_CLIENT_MEM_FRACTION=0.6 to leave torch some memory."""
    shrinkage = CPU_SHRINKAGE if jax.default_backend() == "cpu" else 1
    measures = (
        _linear(1_000_000 // shrinkage),
        _small_fits(10_000 // shrinkage),
        _auc(AUC, (10**8 // shrinkage,)),
        _auc(AUCS, (1000, 100_000 // shrinkage)),
        _kernel(10_000 // shrinkage, cap),
    )
    results = []
    for result in itertools.chain(*measures):
        print(*result, sep="; ", file=sys.stderr, flush=True)
        results.append(result)
    rows = [result for result in results if isinstance(result, Row)]
    verdicts = [result for result in results if isinstance(result, Verdict)]
    for work in (AUC, AUCS, KERNEL_GRID):
        verdicts += speed_verdict(rows, work, least=2)
    return rows, verdicts
