"""Five large jobs for a GPU, with their targets on an H100. Each can be shrunk to suit a CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxsvm
from bench import datasets

LINEAR_C, KERNEL_C = np.logspace(-3, 2, 10), np.logspace(-3, 3, 50)
ROWS_PER_CLASS = 1280


class LargeJob(NamedTuple):
    """A call on generated data.

    Attributes:
        name: What it does.
        call: Takes X and y, both in float32, and gives a result that has an `info`.
        generate: Gives X and y for a shape of X.
        shape: That of X.
        small_shape: One that a CPU solves in seconds.
        seconds: The target for a warm call.
        waits: The target for the times that the host waits for the device.
    """

    name: str
    call: Callable[[Any, Any], Any]
    generate: Callable[..., Any]
    shape: tuple[int, ...]
    small_shape: tuple[int, ...]
    seconds: float
    waits: int

    @property
    def has_kernel(self) -> bool:
        """Whether its memory grows with the square of the rows."""
        return self.name.startswith("RBF")

    def title(self, shape: tuple[int, ...]) -> str:
        """The name, and a shape of X."""
        return f"{self.name} ({' x '.join(f'{size:,}' for size in shape)})"

    def data(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        """X and y."""
        return [np.asarray(array, np.float32) for array in self.generate(*shape)]


def _raw_features(rows: int, features: int) -> datasets.Data:
    X, y = datasets.generate(rows, features)
    return (X + 3) * np.logspace(-1, 2, features), y


def _embeddings(rows: int, features: int) -> datasets.Data:
    """Rows of length about 1, in classes that overlap a little."""
    random, y = np.random.default_rng(0), np.arange(rows) // ROWS_PER_CLASS
    X = random.standard_normal((rows, features), np.float32)
    X += (4 / features**0.5 * random.standard_normal((y[-1] + 1, features), np.float32))[y]
    return X / features**0.5, y


def _linear_grid(X: Any, y: Any) -> Any:
    return jaxsvm.cross_validate(X, y > 0, LINEAR_C)


def _kernel_grid(X: Any, y: Any) -> Any:
    kernel = jaxsvm.kernels.RBF(1 / X.shape[1])
    return jaxsvm.cross_validate(X, y > 0, KERNEL_C, kernel=kernel, folds=10)


def _gamma_grid(X: Any, y: Any) -> Any:
    kernel = jaxsvm.kernels.RBF(np.logspace(-2, 1, 10) / X.shape[1])
    return jaxsvm.cross_validate(X, y > 0, np.logspace(-2, 3, 10), kernel=kernel, scale="standard")


def _against_the_rest(X: Any, y: Any) -> Any:
    return jaxsvm.fit(X, y.astype(int), classes=len(X) // ROWS_PER_CLASS, multiclass="one_vs_rest")


@jax.jit
def _small_fits(X: Any, y: Any) -> Any:
    return jax.vmap(jaxsvm.fit)(X, y > 0)


_LINEAR: Any = (1_000_000, 256), (62_500, 16), 0.3, 150
JOBS = {
    "linear": LargeJob("linear, 10 C x 5 folds", _linear_grid, datasets.generate, *_LINEAR),
    "raw": LargeJob("the same on raw features", _linear_grid, _raw_features, *_LINEAR),
    "rbf": LargeJob(
        "RBF, 50 C x 10 folds", _kernel_grid, datasets.generate, (10_000, 1000), (1250, 125), 3, 200
    ),
    "gammas": LargeJob(
        "RBF, scaled, 10 C x 10 gamma x 5 folds",
        _gamma_grid,
        datasets.generate,
        (5000, 50),
        (625, 50),
        5,
        1000,
    ),
    "classes": LargeJob(
        "one against the rest, 1,280 rows in each class",
        _against_the_rest,
        _embeddings,
        (1000 * ROWS_PER_CLASS, 768),
        (48 * ROWS_PER_CLASS, 48),
        20,
        2000,
    ),
    "small": LargeJob(
        "separate fits under vmap",
        _small_fits,
        lambda count, *_: datasets.small_problems(count),
        (10_000, 200, 20),
        (1000, 200, 20),
        0.05,
        150,
    ),
}
