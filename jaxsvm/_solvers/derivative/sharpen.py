"""Carry a certified solution on until it is plain which rows lie exactly on the margin.

A small gap leaves a few rows in doubt, and the derivative depends on every one of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._problem.problem import Problem
from jaxsvm._solvers.interface import Iterate, Request
from jaxsvm._solvers.kernel.active_set import ActiveSet
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.newton import newton_direction

# Most problems settle within 10.
MOST_STEPS = 60
# A point has settled once a step moves β by this share of its size, and changes no row's state.
STILL = 1e-3
# Linear margins also have to be met to this many roundings.
MARGIN_ROUNDINGS = 16
# Conjugate gradients are trusted little here, and the kernel's damping is mostly lifted.
LINEAR_TRUST, KERNEL_TRUST = 1e-2, 100.0


class Point(NamedTuple):
    """`params`, which end with b, and β."""

    params: Array
    dual: Array


class _State(NamedTuple):
    iterate: Iterate
    dual: Array
    running: Array
    steps: Array


def _is_still(problem: Problem, before: Array, after: Array) -> Array:
    same = (problem.is_free(before) == problem.is_free(after)).all(axis=-1)
    return same & (jnp.abs(after - before).max(axis=-1) <= STILL * jnp.abs(after).max(axis=-1))


def _newton_step(problem: LinearProblem, request: Request, state: _State) -> _State:
    iterate, _, running, steps = state
    dual = smoothing.slope(problem, iterate)
    gradient = request.gradient(problem, iterate.params, dual)
    iterate, direction = newton_direction(problem, iterate, dual, gradient, running, LINEAR_TRUST)
    descent = smoothing.descend(problem, iterate, dual, gradient, direction, running)
    after = smoothing.slope(problem, descent.iterate)
    stride = iterate.step_size[:, None] * problem.weight
    unmet = jnp.abs(after - iterate.multiplier) > MARGIN_ROUNDINGS * problem.eps * stride
    settled = _is_still(problem, iterate.multiplier, after) & ~unmet.any(axis=-1)
    settled &= (problem.is_free(dual) == problem.is_free(after)).all(axis=-1)
    iterate, _ = smoothing.update_multiplier(problem, descent, after, running)
    return _State(iterate, ops.select(running, after, state.dual), running & ~settled, steps + 1)


def _kernel_step(problem: KernelProblem, request: Request, state: _State) -> _State:
    now = state.iterate
    anchor = Anchor(now.multiplier, problem.y - now.params - now.residual)
    request = request._replace(steps_left=state.running.astype(jnp.int32), anchor=anchor)
    iterate, dual, _ = ActiveSet(wary=False).advance(problem, now, request)
    # The first step is still damped, and takes its entrants from the solver's last.
    running = state.running & ((state.steps == 0) | ~_is_still(problem, state.dual, dual))
    return _State(iterate, dual, running, state.steps + 1)


def sharpen(
    problem: Problem, iterate: Iterate, anchor: Anchor, usable: Array
) -> tuple[Point, Array]:
    """The `usable` lanes' solution to within rounding, and its residuals."""
    zero = jnp.zeros_like(problem.C)
    request = Request(zero, problem.aim(jnp.zeros((), zero.dtype)), zero + KERNEL_TRUST, anchor)
    step: Callable[[Any, Request, _State], _State] = _kernel_step
    if isinstance(problem, LinearProblem):
        step = _newton_step
        if not isinstance(iterate.memory, smoothing.Memory):
            memory = smoothing.init_memory(problem)
            iterate = iterate._replace(multiplier=anchor.dual, memory=memory)
    else:
        residual = problem.y - iterate.params - anchor.pull
        iterate = iterate._replace(multiplier=anchor.dual, residual=residual)
    end = lax.while_loop(
        lambda state: state.running.any() & (state.steps < MOST_STEPS),
        lambda state: step(problem, request, state),
        _State(iterate, anchor.dual, usable, jnp.int32(0)),
    )
    return Point(end.iterate.params, end.dual), end.iterate.residual
