"""A Crammer-Singer head on a batch of few-shot episodes, beside a differentiable QP layer."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsvm
from bench import datasets
from bench.measure import TimeLimit, best_time, in_child
from bench.report import Row, Verdict, speed_verdict

EPISODES, WAYS, SHOTS, QUERIES, FEATURES, C = 64, 5, (5, 25), 15, 384, 1.0
OVERHEAD, QPAX = "few-shot value and gradient", "few-shot gradient, against qpax"
# qpax gets the loosest of these tolerances that puts its gradient this near ours.
TOLERANCES, SAME_GRADIENT = ((1e-5, "float32"), (1e-6, "float32"), (1e-8, "float64")), 0.02


def episodes(shots: int, folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's support and query rows, which take the classes in turn."""
    random = np.random.default_rng(0)
    if folder:
        X, labels = datasets.debian("debian_minilm", folder)
        y = np.unique(labels, return_inverse=True)[1]
    else:
        y = np.arange(5000) % 50
        X = random.normal(size=(len(y), FEATURES)) + 0.3 * random.normal(size=(50, FEATURES))[y]
        X = X / FEATURES**0.5
    # Copies of a row would leave their shares of β, and so their gradients, open.
    X, first = np.unique(X, axis=0, return_index=True)
    members = [np.flatnonzero(y[first] == label) for label in range(y.max() + 1)]
    members = [rows for rows in members if len(rows) >= shots + QUERIES]
    drawn = [
        [random.choice(members[label], shots + QUERIES, replace=False) for label in labels]
        for labels in (random.choice(len(members), WAYS, replace=False) for _ in range(EPISODES))
    ]
    rows = X.astype(np.float32)[np.swapaxes(drawn, 1, 2).reshape(EPISODES, -1)]
    return rows[:, : WAYS * shots], rows[:, WAYS * shots :]


def _labels(rows: Any) -> np.ndarray:
    return np.arange(len(rows)) % WAYS


def _our_head(support: Any) -> Any:
    options: Any = {"multiclass": "crammer_singer", "fit_intercept": False}
    return jaxsvm.fit(support, _labels(support), C, **options).coef


def _qp_head(tol: float, support: Any) -> Any:
    """The dual as one dense QP, as in MetaOptNet (Lee et al., 2019)."""
    import qpax

    rows, own = len(support), jnp.eye(WAYS)[_labels(support)].ravel()
    Q, row_sums = jnp.kron(support @ support.T, jnp.eye(WAYS)), jnp.eye(rows).repeat(WAYS, axis=1)
    terms = Q, -own, row_sums, jnp.zeros(rows), jnp.eye(own.size), C * own
    dual = qpax.solve_qp_primal(*terms, solver_tol=tol, target_kappa=tol)
    return dual.reshape(rows, WAYS).T @ support


def _loss(head: Callable[[Any], Any], support: Any, query: Any) -> Any:
    def of_episode(support: Any, query: Any) -> Any:
        log_odds = jax.nn.log_softmax(query @ head(support).T)
        return -log_odds[np.arange(len(query)), _labels(query)].mean()

    return jax.vmap(of_episode)(support, query).mean()


def _time(program: Callable[..., Any], data: Any) -> tuple[float, Any]:
    jax.block_until_ready(program(*data))
    return best_time(lambda: jax.block_until_ready(program(*data)))


def qpax_gradients(data: Any, cap: float) -> Iterator[Any]:
    """The gradient in the support rows through qpax, at each tolerance."""
    for tol, precision in TOLERANCES:
        with jax.enable_x64(precision == "float64"):
            own, loss = (
                [rows.astype(precision) for rows in data],
                partial(_loss, partial(_qp_head, tol)),
            )
            program = jax.jit(jax.grad(loss)).lower(*own).compile()
            yield TimeLimit(cap)
            seconds, gradient = _time(program, own)
        yield f"tol {tol:g} in {precision}", seconds, np.asarray(gradient)


def _against_qpax(row: Row, gradient: np.ndarray, data: Any, cap: float) -> Row:
    row = row._replace(work=QPAX, peer="qpax", peer_seconds=cap, lower_bound=True)
    for message in in_child("bench.few_shot.qpax_gradients", data, cap):
        if isinstance(message, TimeLimit):
            continue
        setting, seconds, found = message
        errors = np.linalg.norm(found - gradient, axis=(1, 2))
        error = float(np.median(errors / np.linalg.norm(gradient, axis=(1, 2))))
        note = f"{setting}: the median episode's gradient is off by {error:.1%}"
        if error <= SAME_GRADIENT:
            return row._replace(peer_seconds=seconds, lower_bound=False, note=note)
        # Where no tolerance is enough, its quickest time is the bound.
        row = row._replace(peer_seconds=min(seconds, row.peer_seconds), note=note)
    return row


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure a batch of episodes of each size."""
    rows, loss = [], partial(_loss, _our_head)
    for shots in SHOTS:
        data = episodes(shots, folder)
        alone = _time(jax.jit(loss), data)[0]
        seconds, (_, gradient) = _time(jax.jit(jax.value_and_grad(loss)), data)
        label = f"{EPISODES} episodes, {WAYS} classes x {shots} rows"
        row = Row(OVERHEAD, label, seconds, "the fits alone", alone)
        rows += [row, _against_qpax(row, np.asarray(gradient), data, cap)]
    return rows, [*speed_verdict(rows, OVERHEAD, least=0.5), *speed_verdict(rows, QPAX, least=10)]
