"""An identity that refuses to be differentiated.

JAX drops custom rules from loops that it has differentiated once, so a second derivative of a fit
would silently lack some of its terms. A primitive survives that.
"""

from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")


def _refuse(*_: Any) -> None:
    raise NotImplementedError("A fit has first derivatives only: it cannot be differentiated twice")


_identity = Primitive("first_order_only")
_identity.def_impl(lambda value: value)
_identity.def_abstract_eval(lambda shape: shape)
mlir.register_lowering(_identity, lambda _, value: [value])
batching.defvectorized(_identity)
ad.primitive_jvps[_identity] = _refuse


def first_order_only(tree: T) -> T:
    """The same pytree."""
    return jax.tree.map(_identity.bind, tree)
