"""Which solver a user's words ask for."""

from typing import Any

from jaxsvm._backend.choice import ops
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._inputs.checks import choose
from jaxsvm._solvers.interface import Solver
from jaxsvm._solvers.kernel.active_set import ActiveSet
from jaxsvm._solvers.linear.coordinate import Coordinate
from jaxsvm._solvers.linear.dual import Dual
from jaxsvm._solvers.linear.newton import Newton
from jaxsvm._solvers.linear.primal import Primal

SOLVERS = ("auto", "newton", "primal", "dual")
# The linear solvers factor a square matrix of this side, the smaller of the rows and the features.
MOST_RANK = 20_000
# From this side on, a factorisation costs so much that gradient steps between them pay.
PRIMAL_RANK = 512


def sweeps_sparse_rows(name: str) -> bool:
    """Whether a sparse X gets coordinate ascent, whose scalar loops suit only a CPU."""
    return name == "auto" and not ops.wide


def choose_solver(name: str, optimizer: Any, X: Any, *, linear: bool, whole: bool) -> Solver:
    """The solver for X, whose rows are `whole` on each device or spread over several."""
    choose("solver", name, SOLVERS)
    if not linear:
        if name == "primal" or optimizer is not None:
            raise ValueError("The primal solver and its optimizer are for kernel='linear'")
        return ActiveSet()
    if is_sparse(X):
        return Coordinate() if sweeps_sparse_rows(name) else Newton()
    rank = min(X.shape) if whole else X.shape[1]
    if rank > MOST_RANK:
        side = "one side of a dense X" if whole else "the features of a sharded X"
        raise ValueError(f"X is {X.shape[0]} x {X.shape[1]}: {side} must be at most {MOST_RANK}")
    if optimizer is not None:
        if name not in ("auto", "primal"):
            raise ValueError(f"optimizer is for solver='primal', not {name!r}")
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError("optimizer must be an optax optimiser, such as optax.adam(0.1)")
        return Primal(optimizer)
    if name == "auto":
        large = rank >= PRIMAL_RANK and not ops.wide
        name = "primal" if large else "newton"
    solvers: dict[str, Solver] = {"newton": Newton(), "primal": Primal(), "dual": Dual()}
    return solvers[name]
