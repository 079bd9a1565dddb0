"""An identity that refuses to be differentiated, for fits that have no second derivative."""

from typing import Any, NoReturn, TypeVar

import jax

from jaxsvm._backend.lasting_rule import with_rule

T = TypeVar("T")


def _refuse(*_: Any) -> NoReturn:
    raise NotImplementedError("A fit whose rows are spread over devices has first derivatives only")


def first_order_only(tree: T) -> T:
    """The same pytree."""
    return jax.tree.map(lambda leaf: with_rule(_refuse, leaf, leaf), tree)
