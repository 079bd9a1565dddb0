"""Run by `test_sharding.py`, twice at once: each process holds half of the rows."""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from sklearn.metrics import roc_auc_score

import jaxsvm
from tests.reference import assert_certified, noisy


def main(address, rank):
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    mesh, (X, y) = jax.make_mesh((2,), ("hosts",)), noisy(600)
    sharding, own = NamedSharding(mesh, PartitionSpec("hosts")), slice(300 * rank, 300 * rank + 300)
    rows, labels = (jax.make_array_from_process_local_data(sharding, a[own]) for a in (X, y))
    assert not rows.is_fully_addressable

    model = jaxsvm.fit(rows, labels)
    assert_certified(model, X, y, 1)
    area = jaxsvm.metrics.roc_auc(labels, model.decision_function(rows))
    np.testing.assert_allclose(area, roc_auc_score(y, X @ np.asarray(model.coef)), atol=1e-5)
    for C, model in zip([0.1, 1, 10], jaxsvm.fit(X, y, [0.1, 1, 10], mesh=mesh), strict=True):
        assert_certified(model, X, y, C)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
