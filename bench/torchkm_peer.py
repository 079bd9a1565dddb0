"""TorchKM's cross-validated RBF path, at ever stricter settings. It runs in a child process."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.measure import TimeLimit, timed

# The first is the one that its documentation shows. The last refits each fold exactly.
SETTINGS = (
    {"eps": 1e-5},
    {"eps": 1e-8, "KKTeps": 1e-6, "KKTeps2": 1e-6},
    {"eps": 1e-8, "KKTeps": 1e-6, "KKTeps2": 1e-6, "is_exact": 1},
)


def paths(
    X: np.ndarray, y: np.ndarray, Cs: np.ndarray, gamma: float, folds: np.ndarray, cap: float
) -> Iterator[Any]:
    """For each setting, yield it, its seconds and its out-of-fold scores (C, n)."""
    import torch
    from torchkm import rbf_kernel
    from torchkm.cvksvm import cvksvm

    warnings.simplefilter("ignore")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # It minimises the mean hinge plus lambda·‖w‖², and its kernel is exp(-2·sigma·distance²).
    rows, signs, penalties, numbers = (
        torch.tensor(values, device=device)
        for values in (X, np.where(y > 0, 1.0, -1.0), 1 / (2 * len(X) * Cs), folds + 1)
    )
    # The first factorisation in a process also starts the device's libraries.
    torch.linalg.eigh(rbf_kernel(rows[:100], gamma / 2).double())

    def solve(setting: dict[str, Any]) -> np.ndarray:
        terms = rbf_kernel(rows, gamma / 2), signs, len(Cs), penalties, numbers, folds.max() + 1
        model = cvksvm(*terms, maxit=1_000_000, gamma=1e-8, device=device, **setting)
        with contextlib.redirect_stdout(None):
            model.fit()
        return model.pred.T.cpu().numpy()

    for setting in SETTINGS:
        yield TimeLimit(cap)
        yield setting, *timed(lambda setting=setting: solve(setting))
