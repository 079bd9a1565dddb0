"""The data sets, as every contestant is given them."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from jaxsvm._data.dataset import as_dense_matrix
from jaxsvm.cli._readers import read_example, read_file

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
    rows: int | None = None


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
FOR_KERNELS = {
    "svmguide1": PublicSet("svmguide1.gz"),
    "mnist_digits": PUBLIC["mnist_5k"],
    "letter": PublicSet("letter.dat.gz"),
    "cpusmall": PublicSet("cpusmall.gz"),
    # On these samples the peers finish a grid within a minute.
    "magic_10k": PUBLIC["magic"]._replace(rows=10_000),
    "a9a_4k": PUBLIC["a9a"]._replace(rows=4000),
    "higgs_4k": PUBLIC["higgs"]._replace(rows=4000),
    "letter_8k": PublicSet("letter.dat.gz", rows=8000),
    "cpusmall_4k": PublicSet("cpusmall.gz", rows=4000),
}
DEBIAN_ROWS = 16_000
GENERATED = {"generated_500k": (500_000, 50), "generated_50k": (50_000, 50)}


def generate(rows: int, features: int) -> Data:
    """Gaussian rows, labelled by a plane through noise that flips about a fifth of them."""
    random = np.random.default_rng(0)
    w = random.normal(size=features)
    X = random.normal(size=(rows, features))
    return X, X @ w / np.linalg.norm(w) + 0.7 * random.normal(size=rows) > 0


def small_problems(count: int) -> Data:
    """Separate problems of 200 rows and 20 features, stacked."""
    random = np.random.default_rng(0)
    X, w = random.normal(size=(count, 200, 20)), random.normal(size=(count, 20, 1))
    y = (X @ w)[..., 0] / 20**0.5 + 0.7 * random.normal(size=(count, 200)) > 0
    return X.astype(np.float32), y


def generate_text(rows: int, words: int, entries: int) -> tuple[Any, np.ndarray]:
    """Sparse rows of length 1, whose words follow Zipf's law, labelled by a plane through noise."""
    random = np.random.default_rng(0)
    frequency = 1 / (30 + np.arange(words))
    column = random.choice(words, entries, p=frequency / frequency.sum()).astype(np.int32)
    places = random.integers(rows, size=entries, dtype=np.int32), column
    X = normalize(sp.csr_array((random.exponential(size=entries).astype(np.float32), places)))
    score = X @ random.normal(size=X.shape[1])
    return X, score + 0.5 * random.normal(size=rows) > np.median(score)


def load(name: str, folder: Path | None) -> Data:
    """X in float32, and y as class numbers, or as floats to regress on."""
    if name in GENERATED:
        X, y = generate(*GENERATED[name])
    elif name == "breast_cancer":
        X, y = read_example()[:2]
        X = standardised(X)
    elif folder is None:
        raise ValueError(f"{name} is a public data set: name its folder with --data")
    else:
        source = (PUBLIC | FOR_KERNELS)[name]
        X, y = read_file(folder / source.file, source.label, source.drop)[:2]
        X = source.prepare(as_dense_matrix(X))
        y = y % 2 if name == "mnist_5k" else y
        if source.rows:
            chosen = np.random.default_rng(0).permutation(len(y))[: source.rows]
            X, y = X[chosen], y[chosen]
    y = y.astype(np.float64) if "cpusmall" in name else np.unique(y, return_inverse=True)[1]
    return np.ascontiguousarray(X, np.float32), y


def debian_table(folder: Path) -> Any:
    """The summaries, tags and sections of the Debian packages that are for training."""
    import pandas as pd

    path = folder / "debian_sections.tsv.gz"
    return pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)[:DEBIAN_ROWS]


def debian(name: str, folder: Path) -> tuple[Any, np.ndarray]:
    """Their sections, with the embeddings of debian_minilm or the TF-IDF of words and pairs."""
    if name == "debian_minilm":
        arrays = np.load(folder / "debian_minilm.npz")
        return arrays["X"][:DEBIAN_ROWS] / np.float32(400), arrays["y"][:DEBIAN_ROWS]
    table = debian_table(folder)
    X = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(table.summary)
    return X, table.section.to_numpy(str)
