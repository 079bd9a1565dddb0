"""Which problem of the SVM family a job solves."""

from typing import Any, NamedTuple


class Form(NamedTuple):
    """The static choices that tell one kind of SVM from another.

    Attributes:
        loss: The class of the loss.
        penalty: "l2" for ½‖w‖², or "l1" for ‖w‖₁.
        intercept: Whether b is fitted, or else zero.
        nu: Whether ν takes the place of a classifier's C, or of a regressor's ε.
        one_class: Whether it is the one-class SVM, which always has a ν.
        joint: Whether one problem holds all the classes, as Crammer and Singer's does.
        classes: Their number if it does, or else 0.
        weigh_rest: Whether class weights also count among the rest that a class is set against.
        mirrored: Whether it is Crammer and Singer's problem for two classes. Their weights are w/2
            and -w/2, so it is solved as the hinge at 2C, and has half of that objective.
    """

    loss: Any
    penalty: str = "l2"
    intercept: bool = True
    nu: bool = False
    one_class: bool = False
    joint: bool = False
    classes: int = 0
    weigh_rest: bool = True
    mirrored: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it has the L2 penalty and a free b, with Σβ = 0 as the dual's only equality."""
        return self == Form(self.loss, weigh_rest=self.weigh_rest, mirrored=self.mirrored)
