"""What the driver and a solver pass to each other. Every array leads with the lane axis."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.linear import LinearProblem


class Iterate(NamedTuple):
    """The state that every solver has.

    Attributes:
        params: What the model has besides β. The last is b.
        residual: (lanes, n), y - f.
        multiplier: (lanes, n), the dual point from which the next ascent step starts.
        step_size: (lanes,), the length of that step.
        memory: Whatever else the solver keeps.
        tube: (lanes,), the width of the tube if the problem has a ν, or else None.
    """

    params: Array
    residual: Array
    multiplier: Array
    step_size: Array
    memory: Any
    tube: Any = None


class Request(NamedTuple):
    """The driver's terms for one block of steps.

    Attributes:
        steps_left: (lanes,), zero for a lane that has finished.
        aim: The gap at which a solver may end the block early.
        trust: (lanes,), 1 while the gap narrows, and less while it does not. A solver scales its
            shortcuts by it.
        anchor: The last dual point checked.
    """

    steps_left: Array
    aim: Aim
    trust: Array
    anchor: Anchor

    def gradient(self, problem: LinearProblem, params: Array, dual: Array) -> Array:
        """The gradient of the Lagrangian in (w, b): penalty·w - Xᵀβ, and -Σβ."""
        at_anchor = problem.penalty.gradient(params) - self.anchor.pull
        return at_anchor - problem.features.pull(dual - self.anchor.dual)


class Proposal(NamedTuple):
    """The outcome of a block: the new state, a point of the dual's box, and the steps taken."""

    iterate: Iterate
    dual: Array
    steps: Array


class Solver(Protocol):
    """A method that improves an iterate. It is hashable, and knows nothing of stopping."""

    @property
    def default_max_steps(self) -> int:
        """Several times what the hardest problems that converge need."""

    @property
    def patience(self) -> int:
        """Blocks without progress before rounding is blamed, where it could explain the gap."""

    def start(self, problem: Any) -> tuple[Iterate, Anchor]:
        """The state for a cold start."""

    def resume(
        self, problem: Any, iterate: Iterate, anchor: Anchor, growth: Array
    ) -> tuple[Iterate, Anchor]:
        """The state for a start from a nearby C, whose β is expected to grow by `growth`."""

    def advance(self, problem: Any, iterate: Iterate, request: Request) -> Proposal:
        """Take one block of steps."""
