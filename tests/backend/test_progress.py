import threading

import jax
import pytest

import jaxsvm
from jaxsvm import kernels
from tests.kernel_reference import blobs

X, y = blobs()
OPTIONS = {"kernel": kernels.RBF(0.3)}


def test_a_function_is_told_of_every_fit_in_the_calling_thread():
    X, y = blobs((3000, 2500, 2000, 1500), spread=0.5)
    calls = []

    def record(done, total):
        calls.append((done, total, threading.current_thread()))

    jaxsvm.grid_search(X, y, 1.0, folds=2, progress=record, **OPTIONS)
    done, totals, threads = zip(*calls, strict=True)
    # Six pairs of classes, on two folds and on all the rows.
    assert (done[0], done[-1], set(totals)) == (0, 18, {18})
    assert sorted(done) == list(done)
    assert len(set(done)) > 3
    assert set(threads) == {threading.current_thread()}


def test_true_draws_a_bar_and_the_default_nothing(capsys):
    jaxsvm.cross_validate(X, y, folds=2, progress=True, **OPTIONS)
    output = capsys.readouterr()
    assert f"[{'#' * 24}] 12 of 12 fits" in output.err
    assert not output.out
    jaxsvm.fit(X, y, **OPTIONS)
    assert not capsys.readouterr().err


def test_the_function_can_stop_the_work():
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxsvm.fit(X, y, progress=stop, **OPTIONS)
    assert jaxsvm.fit(X, y, **OPTIONS).info.converged


def test_a_trace_reports_nothing():
    calls = []
    jax.eval_shape(lambda X: jaxsvm.fit(X, y > 1, progress=lambda *call: calls.append(call)), X)
    assert not calls


def test_anything_else_is_refused():
    with pytest.raises(ValueError, match="progress must be"):
        jaxsvm.fit(X, y, progress="yes")
