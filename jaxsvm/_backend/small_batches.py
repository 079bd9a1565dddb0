"""Under `vmap` on a CPU, solve problems that have data of their own a few at a time.

Their data then stay in cache for all their steps, and each waits only for the slowest of the few.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from jaxsvm._backend.arrays import even_groups
from jaxsvm._backend.choice import ops

T = TypeVar("T")

# The numbers in the data of one group of problems. They and their work fit in a core's cache.
GROUP_CELLS = 2**16


def in_small_batches(function: Callable[..., T], data: Any, *arguments: Any) -> T:
    """`function(*arguments)`, which has no derivative. `data` is its X or K, and sets the size."""
    if ops.wide or not ops.compiled:
        return function(*arguments)
    traced = jax.jit(lambda _, arguments: function(*arguments))
    call = jax.custom_batching.custom_vmap(traced)

    @call.def_vmap
    def map_in_groups(count: int, mapped: list[Any], *given: Any) -> tuple[T, Any]:
        together = jax.vmap(traced, tuple(jax.tree.map(lambda own: 0 if own else None, mapped)))
        sizes = zip(jax.tree.leaves(given[0]), jax.tree.leaves(mapped[0]), strict=True)
        cells, own = max((leaf.size // (count if own else 1), own) for leaf, own in sizes)
        # Problems that share their data do better all together, in matrix products.
        groups, size = even_groups(count, max(GROUP_CELLS // cells, 1) if own else count)

        def solve_group(index: Any) -> T:
            return together(*jax.tree.map(lambda own, x: x[index] if own else x, mapped, [*given]))

        if groups == 1:
            found = together(*given)
        else:
            index = np.minimum(np.arange(groups * size), count - 1).reshape(groups, size)
            found = lax.map(solve_group, index)
            found = jax.tree.map(lambda x: x.reshape(index.size, *x.shape[2:])[:count], found)
        return found, jax.tree.map(lambda _: True, found)

    return call(data, arguments)
