import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import jaxsvm
from jaxsvm._backend import devices, memory
from tests.reference import noisy

X, y = noisy()
LABELS = np.arange(10**6) % 2


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: jaxsvm.fit(np.broadcast_to(1.0, (10**6, 10**4)), LABELS), "fit_batches"),
        (lambda: jaxsvm.fit(sp.eye_array(10**6), LABELS, kernel="rbf"), "keep it sparse"),
        (lambda: jaxsvm.fit(LABELS[:, None], LABELS, np.arange(1, 10**4)), "split the grid"),
        (lambda: jaxsvm.fourier_features(0, X, components=10**4)(X[LABELS]), "fewer components"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_allocates(monkeypatch, call, remedy):
    monkeypatch.setattr(devices, "host_bytes", lambda: 8e9)
    tracemalloc.start()
    with pytest.raises(MemoryError, match=rf"needs [\d,.]+ GB, and there are 8.0 GB: .*{remedy}"):
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


def test_batches_follow_an_accelerators_free_memory(monkeypatch):
    monkeypatch.setattr(memory, "_device_bytes", lambda: (80 * 2**30, 60 * 2**30))
    assert (memory.batch_bytes(), memory.stored_bytes()) == (8 * 2**30, 10 * 2**30)
