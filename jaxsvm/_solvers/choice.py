"""Which solver a user's words ask for."""

from typing import Any

from jaxsvm._backend.xla import Backend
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


def check_solver(name: str, optimizer: Any, X: Any, *, linear: bool, whole: bool) -> None:
    """Refuse a solver that cannot take X, whose rows are `whole` on each device or spread."""
    choose("solver", name, SOLVERS)
    if not linear and (name == "primal" or optimizer is not None):
        raise ValueError("The primal solver and its optimizer are for kernel='linear'")
    if linear and not is_sparse(X) and (min(X.shape) if whole else X.shape[1]) > MOST_RANK:
        side = "one side of a dense X" if whole else "the features of a sharded X"
        raise ValueError(f"X is {X.shape[0]} x {X.shape[1]}: {side} must be at most {MOST_RANK}")
    if optimizer is not None and name not in ("auto", "primal"):
        raise ValueError(f"optimizer is for solver='primal', not {name!r}")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError("optimizer must be an optax optimiser, such as optax.adam(0.1)")


def choose_solver(
    backend: Backend, name: str, optimizer: Any, nu: bool, *, linear: bool, sparse: bool, rank: int
) -> Solver:
    """The solver that a checked name stands for. `rank` is the side of Newton's systems."""
    # Coordinate ascent's scalar loops, and optax, need a compiler and gain nothing on a GPU.
    on_cpu = backend.compiled and not backend.wide
    if not linear:
        return ActiveSet()
    if nu and (name not in ("auto", "newton") or optimizer is not None):
        raise ValueError("A linear model with nu has only solver='newton', and no optimizer")
    if nu:
        return Newton()
    if sparse:
        return Coordinate() if name == "auto" and on_cpu else Newton()
    if (
        name == "primal"
        or optimizer is not None
        or (name == "auto" and on_cpu and rank >= PRIMAL_RANK)
    ):
        return Primal(optimizer)
    return Dual() if name == "dual" else Newton()
