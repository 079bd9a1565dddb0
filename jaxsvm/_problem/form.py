"""Which problem of the SVM family a job solves."""

from typing import Any, NamedTuple


class Form(NamedTuple):
    """The static choices that tell one kind of SVM from another.

    Attributes:
        loss: The class of the loss.
    """

    loss: Any

    @property
    def is_plain(self) -> bool:
        """Whether it has the L2 penalty and a free b, with Σβ = 0 as the dual's only equality."""
        return self == Form(self.loss)
