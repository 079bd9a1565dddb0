"""How a job's lanes are solved: on which backend, on X or on its Gram matrix, and by what."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import is_mapped, is_traced
from jaxsvm._backend.choice import ops
from jaxsvm._backend.compiling import choose_backend, may_use_numpy
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.shards import WHOLE, Whole
from jaxsvm._backend.xla import Backend
from jaxsvm._fit.terms import Settings
from jaxsvm._fit.workload import Cut, Workload
from jaxsvm._models.multiclass import SHORT_PAIR
from jaxsvm._problem.form import Form
from jaxsvm._solvers.choice import choose_solver
from jaxsvm._solvers.interface import Solver
from jaxsvm._solvers.kernel.ascent import Ascent

# From this many machines on they share their steps, which NumPy does with nothing to compile.
MANY_MACHINES = 10
# Pairs of up to this many rows have their whole matrices cut out if X is linear.
LINEAR_BLOCK_ROWS = 64
# With fewer features, few support vectors are free and XXᵀ is badly conditioned.
LINEAR_ASCENT_FEATURES = 128
# Along more values of C, Newton's method gains more from starting at the last one than ascent does.
MOST_SHARED_STEPS = 6
# On a CPU the active set is the quicker on most real data. Ascent is tried where K is this even,
# and enough fits of enough rows repay storing it. See `evenness`.
EVEN_KERNEL, ASCENT_FITS, ASCENT_CELLS = 0.7, 10, 2**15
# NumPy also gains by it on many short lanes, for each of which an active set calls LAPACK.
MANY_LANES, SHORT_LANE = 100, 512
# What NumPy's ascent on sparse rows loses against compiled sweeps, on each row of a fit.
ASCENT_ROW_SECONDS = 8e-7
# The most steps on XXᵀ. A lane that needs more is limited by its rounding.
GRAM_STEPS = 500
# The steps in which ascent has to halve its gap: usually, and when it has been asked for by name.
PACE, PATIENT_PACE = 12.0, 60.0


class Plan(NamedTuple):
    """What the program is compiled for.

    Attributes:
        solver: The method.
        form: The kind of problem.
        shards: How the rows are spread over devices.
        wide: Whether X is solved in the space that its rows span.
        stores: Whether K is kept in memory.
        width: The most lanes that take their steps together.
        fallback_width: The same for the lanes that `on_gram` leaves.
        keep: The fields of `Fits` that the caller wants.
        on_gram: The method that a linear model tries first, on XXᵀ, or None.
    """

    solver: Solver
    form: Form
    shards: Whole
    wide: bool
    stores: bool
    width: int
    fallback_width: int
    keep: tuple[str, ...]
    on_gram: Ascent | None

    @property
    def stacks(self) -> bool:
        """Whether lanes of different matrices can step together, in a program that NumPy runs."""
        return not (ops.compiled or self.on_gram or isinstance(self.solver, Ascent))


class Route(NamedTuple):
    """The choices that come before the lanes are cut into batches.

    Attributes:
        backend: Where they run.
        ascends: Whether they start by projected ascent, on K or on XXᵀ.
        tiled: Whether pairs of classes share their steps, each on its own rows.
    """

    backend: Backend
    ascends: bool
    tiled: bool = False


def _can_tile(work: Workload, scaled: bool) -> bool:
    if work.sparse and work.kernel is None:
        return not scaled and work.bundle == 1
    if scaled and work.bundle > 1:
        return False
    if work.kernel is None:
        return work.pair_rows <= LINEAR_BLOCK_ROWS or work.columns > LINEAR_ASCENT_FEATURES
    return work.pair_rows <= SHORT_PAIR and bool(np.all(work.kernel.is_semidefinite()))


def choose_route(
    arrays: Any, work: Workload, settings: Settings, restarts: bool, evenness: Iterable[float]
) -> Route:
    """The route for these arrays.

    A solve that `restarts` hands its solver's state on. The `evenness` of each kernel is worked out
    only if it is read.
    """
    kernel, name, scaled = work.kernel, settings.solver, settings.scale is not None
    needs_jax = name == "primal" or settings.optimizer is not None or settings.mesh is not None
    portable = settings.shards is WHOLE and not (needs_jax or (kernel and kernel.needs_jax))
    usual = name == "auto" and settings.optimizer is None
    able = settings.form.is_plain and settings.shards is WHOLE and not restarts
    many = able and usual and work.machines >= MANY_MACHINES and portable and may_use_numpy(arrays)
    if many and work.pair_rows and _can_tile(work, scaled):
        return Route(NUMPY, True, True)
    shares_X = many and kernel is None and not (work.pair_rows or scaled or work.wide)
    suits_ascent = work.columns > LINEAR_ASCENT_FEATURES and work.steps <= MOST_SHARED_STEPS
    if shares_X and not work.sparse and suits_ascent:
        return Route(NUMPY, True)
    program = work._replace(kernel=None), type(kernel), settings
    saving = work.saving()
    if shares_X and work.sparse:
        saving = ASCENT_ROW_SECONDS * work.fit_count * work.rows
    backend = choose_backend(arrays, program, saving, work.compiling(), portable=portable)
    if kernel is None:
        # A compiler would take longer over a second method than that saves a few fits.
        repays = work.fit_count >= ASCENT_FITS or backend.wide or not backend.compiled
        mapped = (is_mapped(leaf) for leaf in jax.tree.leaves(arrays) if is_traced(leaf))
        on_gram = work.wide and (repays or any(mapped))
        on_gram = on_gram or (shares_X and work.sparse and not backend.compiled)
        return Route(backend, able and usual and on_gram and (work.sparse or work.can_store()))
    if not (able and work.can_store() and (usual or name == "dual")):
        return Route(backend, False)
    if name == "dual" or backend.wide:
        return Route(backend, True)
    if not backend.compiled and work.lanes >= MANY_LANES and work.rows <= SHORT_LANE:
        return Route(backend, True)
    fits = work.lanes * work.steps
    large = fits >= ASCENT_FITS and fits * work.rows >= ASCENT_CELLS and not work.pair_rows
    readable = portable and not is_traced(arrays)
    return Route(backend, large and readable and any(even >= EVEN_KERNEL for even in evenness))


def make_plan(
    route: Route, work: Workload, settings: Settings, cut: Cut, keep: tuple[str, ...]
) -> Plan:
    """The plan for batches of this shape."""
    backend, linear, on_gram = route.backend, work.kernel is None, None
    rank = min(work.rows, work.columns - 1)
    width, side_by_side = cut.width, cut.matrices if backend.wide else 1
    plain_width = min(max(work.width(backend, ascends=False) // side_by_side, 1), width)
    terms = settings.solver, settings.optimizer, settings.form.nu
    solver = choose_solver(backend, *terms, linear=linear, sparse=work.sparse, rank=rank)
    if route.ascends and linear:
        # What a shared X leaves goes to Newton's method, which suits it better than an active set.
        pace, finishing = (PACE, plain_width) if route.tiled else (2 * PACE, 0)
        on_gram = Ascent(pace, finishing, default_max_steps=GRAM_STEPS)
    elif route.ascends:
        named = settings.solver == "dual"
        weighs_cost = not (named or backend.wide or route.tiled)
        solver = Ascent(PATIENT_PACE if named else PACE, plain_width, weighs_cost)
    stores = not linear and (route.ascends or work.stores(backend))
    widths = width, plain_width
    return Plan(solver, settings.form, settings.shards, work.wide, stores, *widths, keep, on_gram)
