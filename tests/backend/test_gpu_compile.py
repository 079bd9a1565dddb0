"""Every entry point compiles for an old and a new GPU, within the memory that it budgeted.

These tests need no GPU, but `pip install "jax[cuda13]"`, pytest and scikit-learn. The cards take
the jobs in turn, unless JAXSVM_THOROUGH is "all".
"""

import math
from importlib.metadata import distributions
from itertools import cycle, product
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO

import jaxsvm
from bench.cards import CARDS, as_if_on, compile_for
from bench.gpu_estimate import estimate
from bench.large_jobs import JOBS as LARGE_JOBS
from bench.large_jobs import LargeJob
from jaxsvm import FitInfo, metrics
from jaxsvm._backend import memory
from jaxsvm._backend.choice import ops
from tests.thorough import EVERYTHING

pytestmark = pytest.mark.skipif(
    not any(
        (package.name or "").startswith(("jax-cuda", "jax_cuda")) for package in distributions()
    ),
    reason="JAX's CUDA plugin is not installed",
)
CS = np.logspace(-2, 2, 10)


def leave_one_out(X, y):
    return jaxsvm.cross_validate(X, y > 0, CS, folds=np.arange(y.size), metrics=()).decision


def calibrate_a_kernel_of_many_classes(X, y):
    options = {"kernel": "rbf", "scale": "standard", "classes": 3, "probability": True}
    return jaxsvm.fit(X, y.astype(int), CS, **options).predict_proba(X)


def tune_a_linear_regressor(X, y):
    return jaxsvm.tune(X, y, loss="epsilon_insensitive", steps=2).model.predict(X)


def differentiate_a_kernel(X, y):
    def loss(gamma):
        return jaxsvm.fit(X, y > 0, kernel=jaxsvm.kernels.RBF(gamma)).decision_function(X).std()

    return jax.grad(loss)(X.var())


def search_a_large_kernel(X, y):
    return jaxsvm.grid_search(X, y > 0, CS, kernel="rbf", refit=False)


def fit_wide_rows(X, y):
    return jaxsvm.fit(X, y > 0, CS, scale="standard").predict(X)


def fit_sparse_rows(entries, y):
    places = jnp.indices(entries.shape)[0].ravel(), (entries.ravel() * 1e5).astype(int)
    X = BCOO((entries.ravel(), jnp.stack(places, axis=1)), shape=(y.size, 100_000))
    return jaxsvm.fit(X, y > 0, CS).predict(X)


def map_features_and_measure(X, y):
    labels, scores = y > 0, X[:, 0]
    ranked = metrics.roc_auc, metrics.pr_auc, metrics.best_f_threshold, metrics.delong_interval
    return (
        [mapping(0, X, components=64)(X) for mapping in (jaxsvm.nystroem, jaxsvm.fourier_features)],
        [metric(labels, scores) for metric in (*ranked, metrics.log_loss)],
        [metric(labels, scores > 0) for metric in (metrics.f_score, metrics.mcc)],
        [metric(y, scores) for metric in (metrics.r2, metrics.spearman)],
    )


JOBS = {
    leave_one_out: (5000, 100),
    calibrate_a_kernel_of_many_classes: (128, 20),
    tune_a_linear_regressor: (200_000, 50),
    differentiate_a_kernel: (128, 100),
    search_a_large_kernel: (10_000, 100),
    fit_wide_rows: (500, 200_000),
    fit_sparse_rows: (100_000, 30),
    map_features_and_measure: (1_000_000, 10),
}


@pytest.mark.parametrize(
    ("job", "card"), list(product(JOBS, CARDS) if EVERYTHING else zip(JOBS, cycle(CARDS)))
)
def test_a_job_compiles_within_its_budget(job, card):
    shape = JOBS[job]
    with as_if_on(card):
        program = compile_for(card, job, shape, shape[:1])
        # A batch of lanes, a stored K, and the centred X with its row space.
        budget = memory.batch_bytes() + memory.stored_bytes() + 2 * 4 * math.prod(shape)
    assert program.memory_analysis().temp_size_in_bytes <= budget


@pytest.mark.parametrize(("card", "rough"), [("T4", False), ("H100", True)])
def test_only_newer_cards_multiply_in_bfloat16(card, rough):
    with as_if_on(card):
        program = compile_for(card, lambda X: ops.rough_einsum("ni,nj->ij", X, X), (4096, 256))
    assert ("bf16" in program.as_text()) == rough


def test_the_estimate_counts_a_known_program():
    def square_until_small(X, y):
        X = jax.lax.while_loop(lambda X: X[0, 0] > 1e-6, lambda X: ops.einsum("ij,jk->ik", X, X), X)
        X = jax.lax.cond(X[0, 0] < 1, lambda: ops.einsum("ij,kj->ik", X, X), lambda: X)
        return SimpleNamespace(info=FitInfo(X, X, X, X, X))

    def halves(side, _):
        return np.eye(side) / 2, np.zeros(side)

    work = estimate(LargeJob("squares", square_until_small, halves, (512, 512), (8, 8), 0, 0))
    # Five squarings take 1/2 below 1e-6. The host reads six conditions there, and one after.
    assert (work.waits, work.product_flops) == (7, 6 * 2 * 512**3)


def test_thousands_of_small_fits_seldom_make_the_host_wait():
    job = LARGE_JOBS["small"]._replace(small_shape=(100, 200, 20))
    assert estimate(job).waits <= job.waits
