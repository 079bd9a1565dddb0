"""The form in which a job holds X, dense or sparse, and which devices do what."""

from typing import Any, NamedTuple

from jax.sharding import AbstractMesh, Mesh

from jaxsvm._backend.arrays import as_array, is_traced
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._backend.shards import WHOLE, RowShards, Whole, row_axes
from jaxsvm._backend.xla import CPU, padded_rows
from jaxsvm._data.sparse_input import is_better_dense, is_sparse, to_dense
from jaxsvm._data.sparse_kernel import takes_sparse
from jaxsvm._inputs.checks import choose
from jaxsvm.kernels import Kernel


class Placement(NamedTuple):
    """X, how its rows are spread, and the mesh that the lanes are spread over, if any."""

    X: Any
    shards: Whole
    lane_mesh: Any


def choose_placement(
    X: Any, mesh: Any, shard: str, *, kernel: Kernel | None, solver: str, one_C: bool
) -> Placement:
    """Rows that are spread already stay so, unless a kernel needs them all on every device."""
    choose("shard", shard, ("lanes", "rows"))
    is_mesh = isinstance(mesh, Mesh | AbstractMesh)
    if not (is_mesh or (mesh is None and shard == "lanes")):
        raise ValueError("mesh must be a jax.sharding.Mesh, such as jax.make_mesh((4,), ('x',))")
    by_rows, linear = shard == "rows", kernel is None
    if by_rows and not linear:
        raise ValueError("A kernel needs every row on every device: use shard='lanes'")
    if is_sparse(X):
        swept_once = linear and one_C and solver == "auto" and compiled_backend() is CPU
        quicker = is_better_dense(X, swept_once)
        if linear:
            able = not by_rows and solver not in ("primal", "dual")
            remedy = "use solver='auto' and shard='lanes', which keep it sparse"
        else:
            able = takes_sparse(kernel) and not is_traced(X)
            remedy = "a built-in kernel with one gamma keeps it sparse, unless X is traced"
        if able and not quicker:
            return Placement(X, WHOLE, mesh)
        X = to_dense(X, remedy)

    found, rows = row_axes(X), X.shape[0]
    if found and linear and (mesh is None or by_rows):
        return Placement(X, RowShards.of(*found, rows, padded_rows(rows)), None)
    if by_rows:
        each = padded_rows(-(-rows // mesh.size))
        return Placement(X, RowShards(mesh, tuple(mesh.axis_names), each, padded_rows(rows)), None)
    return Placement(as_array(X), WHOLE, found[0] if found and mesh is None else mesh)
