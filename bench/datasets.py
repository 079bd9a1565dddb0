"""The data sets, as every contestant is given them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsvm.cli.readers import read_example, read_file

Data = tuple[np.ndarray, np.ndarray]


def standardised(X: np.ndarray) -> np.ndarray:
    """Unit variance, without which no peer converges on most sets."""
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)


class PublicSet(NamedTuple):
    """How to read a file of the folder named by --data."""

    file: str
    prepare: Callable[[np.ndarray], np.ndarray] = standardised
    label: str | None = None
    drop: tuple[str, ...] = ()


PUBLIC = {
    "a9a": PublicSet("a9a.gz", np.asarray),
    "w8a": PublicSet("w8a.gz", np.asarray),
    "magic": PublicSet("magic.dat.gz"),
    "higgs": PublicSet("higgs_7k.train.tsv.gz", label="1"),
    "spambase": PublicSet("spambase.dat.gz"),
    "shuttle": PublicSet("shuttle.csv.gz"),
    "credit_default": PublicSet("credit_default.csv.gz", drop=("ID",)),
    "skin_nonskin": PublicSet("skin_nonskin.csv.gz"),
    "mnist_5k": PublicSet("mnist_5k.csv.gz", lambda X: X / 255),
}
GENERATED = {"generated_500k": (500_000, 50), "generated_50k": (50_000, 50)}


def generate(rows: int, features: int) -> Data:
    """Gaussian rows, labelled by a plane through noise that flips about a fifth of them."""
    random = np.random.default_rng(0)
    w = random.normal(size=features)
    X = random.normal(size=(rows, features))
    return X, X @ w / np.linalg.norm(w) + 0.7 * random.normal(size=rows) > 0


def load(name: str, folder: Path | None) -> Data:
    """X in float32, and y as class numbers."""
    if name in GENERATED:
        X, y = generate(*GENERATED[name])
    elif name == "breast_cancer":
        X, y = read_example()[:2]
        X = standardised(X)
    elif folder is None:
        raise ValueError(f"{name} is a public data set: name its folder with --data")
    else:
        source = PUBLIC[name]
        X, y = read_file(folder / source.file, source.label, source.drop)[:2]
        X = source.prepare(X)
        y = y % 2 if name == "mnist_5k" else y
    return np.ascontiguousarray(X, np.float32), np.unique(y, return_inverse=True)[1]
