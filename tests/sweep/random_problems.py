"""Awkward problems, drawn from a seed in the shapes for which one program is compiled."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jaxsvm._backend.xla import FEWEST_ROWS


class Combination(NamedTuple):
    """What a fit is compiled for.

    Attributes:
        kernel: A name that `fit` takes, or "custom".
        loss: As `fit` takes it, and so are the next four.
        classes: How many, unless the loss regresses.
        storage: "dense", or "sparse": SciPy's CSR, and BCOO under a transformation.
        dtype: "float32", "float64", or "narrowed" for a float64 X in a float32 fit.
        transformation: "plain", "jit" or "vmap".
        shape: The most rows, and the features.
        path: How many values of C each call fits.
        form: "plain", "no_intercept", "nu" or "one_class".
    """

    kernel: str
    loss: str
    solver: str = "auto"
    scale: str | None = None
    class_weight: str | None = None
    multiclass: str = "one_vs_one"
    classes: int = 2
    storage: str = "dense"
    dtype: str = "float32"
    transformation: str = "plain"
    shape: tuple[int, int] = (32, 6)
    path: int = 1
    form: str = "plain"

    @property
    def finds_margin(self):
        """Whether ν takes the place of C. A regression's takes that of epsilon."""
        return self.form in ("nu", "one_class") and not self.regresses

    @property
    def has_intercept(self):
        return self.form in ("plain", "nu")

    @property
    def regresses(self):
        return "epsilon" in self.loss

    @property
    def name(self):
        defaults = self._field_defaults
        chosen = {key: value for key, value in self._asdict().items() if value != defaults.get(key)}
        forms = {"classes": "{}_classes", "shape": "{0[0]}x{0[1]}", "path": "{}_Cs"}
        return "-".join(forms.get(key, "{}").format(value) for key, value in chosen.items())


class Problem(NamedTuple):
    """The arrays of one call. `parameters` are the kernel's, and `C` or `epsilon` may hold ν."""

    X: Any
    y: Any
    C: Any
    weight: Any
    epsilon: Any
    parameters: dict


def sparse_pattern(shape):
    """Where a sparse X may have entries. It is fixed, because their number shapes the program."""
    rows, features = shape
    popularity = np.geomspace(0.15, 0.005, features)
    return np.tile(np.random.default_rng(0).random((rows // 2, features)) < popularity, (2, 1))


def _features(random, shape):
    """Columns of about unit size, which may be tied, heavy-tailed, collinear or repeated."""
    rows, features = shape
    X = random.normal(size=shape)
    kinds = [X, X, np.round(X), 1.0 * (X > 0.5), X**3 / 3, X[:, :1] + X / 100]
    X = kinds[random.integers(len(kinds))]
    if random.random() < 0.25:
        X = X[np.arange(rows) % random.choice([2, rows // 8, rows // 4, rows // 2])]
    if random.random() < 0.25:
        X = X[:, random.integers(features, size=features)]
    # The others are constant.
    varying = random.choice([1, random.integers(1, features + 1), features, features])
    return X * (np.arange(features) < varying)


def _in_raw_units(random, X, combination):
    """The same columns at other scales and offsets, as far as the kernel leaves any digits."""
    features, scaled = X.shape[1], combination.scale is not None
    # A polynomial's values grow as a power of an offset, and only a scaling takes that out.
    shifted = combination.storage == "dense" and (scaled or combination.kernel != "poly")
    shifted &= combination.has_intercept or combination.kernel != "linear"
    decades = 12 if scaled else 3
    unit = 10 ** random.uniform(-decades, decades, random.choice([1, features]))
    unit = unit if random.random() < 0.5 else 1
    farthest = 5 if combination.dtype == "float32" else 9
    offset = random.choice([-1, 1], features) * 10 ** random.uniform(0, farthest, features)
    return (X + offset * (shifted and random.random() < 0.4)) * unit


def _targets(random, X, count, combination):
    """Labels or numbers, from clean to nearly pure noise. Each class is in the first `count`."""
    signal = X @ random.normal(size=X.shape[1])
    signal /= signal.std() or 1
    if random.random() < 0.5:
        signal = np.sin(2 * signal)
    signal += random.choice([0, 0.05, 0.5, 5]) * random.normal(size=len(X))
    if combination.regresses:
        signal = [signal, signal, np.round(signal), signal**3][random.integers(4)]
        return (
            signal + random.choice([0, 0, 1000 if combination.has_intercept else 3])
        ) * 10.0 ** random.integers(-2, 4)
    shares = random.dirichlet(np.full(combination.classes, random.choice([0.3, 10])))
    sizes = 1 + random.multinomial(count - combination.classes, shares)
    y = random.integers(combination.classes, size=len(X))
    y[np.argsort(signal[:count], kind="stable")] = np.repeat(np.arange(sizes.size), sizes)
    return y


def _weights(random, rows):
    kinds = [1, 1, random.integers(1, 6, rows), random.lognormal(0, 2, rows)]
    return kinds[random.integers(len(kinds))] * np.ones(rows)


def scaled_features(X, weight, scale):
    """X as the kernel sees it, and what each column was divided by: 0 if it is constant."""
    least, most = X[weight > 0].min(axis=0), X[weight > 0].max(axis=0)
    if scale is None:
        return X, np.ones(X.shape[1])
    X, reach = X - least, most - least
    centre = reach / 2 if scale == "minmax" else np.average(X, 0, weight)
    spread = reach / 2 if scale == "minmax" else np.average((X - centre) ** 2, 0, weight) ** 0.5
    return (X - centre) / np.where(reach > 0, spread, np.inf), spread


def _parameters(random, X, weight, combination):
    """Gamma is within a factor of 30 of the usual choice, or for a polynomial at most that."""
    if combination.kernel in ("linear", "precomputed"):
        return {}
    rows = scaled_features(X, weight, combination.scale)[0][weight > 0]
    if combination.kernel == "poly":
        gamma = 10 ** random.uniform(-1.5, 0) / ((rows**2).sum(axis=1).mean() or 1)
        return {"gamma": gamma, "coef0": random.choice([0, 1.0]), "degree": random.integers(1, 4)}
    metric = "cityblock" if combination.kernel == "laplacian" else "sqeuclidean"
    return {"gamma": 10 ** random.uniform(-1.5, 1.5) / (cdist(rows, rows, metric).mean() or 1)}


def _nus(random, count):
    """Shares of the largest feasible ν, from the smallest to that very one."""
    kinds = [np.ones(count), np.full(count, 0.5), 10 ** random.uniform(-3, 0, count)]
    return np.choose(random.integers(6, size=count), [*kinds, *random.uniform(0.05, 1, (3, count))])


def _largest_nu(y, weight, combination):
    totals = np.bincount(y, weight)
    if combination.form == "one_class" or combination.class_weight:
        return 1
    return 2 * totals.min() / (totals.min() + totals.max())


def draw(combination, seed):
    """One problem. Rows that the program's shape needs, and the problem does not, weigh nothing."""
    random = np.random.default_rng([seed, zlib.crc32(combination.name.encode())])
    rows, sparse = combination.shape[0], combination.storage == "sparse"
    # A column that is mostly full among a few rows would be centred, and change a sparse X's size.
    fewest = rows // 2 if sparse else combination.classes
    count = random.choice([fewest, *random.integers(fewest, rows + 1, 7)])

    X = _features(random, combination.shape) * (sparse_pattern(combination.shape) if sparse else 1)
    y = _targets(random, X, count, combination)
    weight = _weights(random, rows) * (np.arange(rows) < count)
    if combination.form == "one_class" and combination.kernel == "linear":
        X = abs(X) if sparse else X + random.choice([0, 1, 3, 30])
    if combination.kernel != "precomputed":
        X = _in_raw_units(random, X, combination)
    else:
        X = X @ X.T / ((X**2).sum(axis=1).mean() or 1)
    if not sparse and combination.kernel != "precomputed":
        if combination.transformation == "plain":
            rows = count if rows == FEWEST_ROWS else max(count, rows // 2 + 1)
        order = np.argsort(y[:rows]) if random.random() < 0.3 else random.permutation(rows)
        X, y, weight = X[order], y[order], weight[order]

    given = np.float64 if combination.dtype == "float64" else np.float32
    X = X if combination.dtype == "narrowed" else given(X)
    y, weight = given(y) if combination.regresses else y, given(weight)
    epsilon = None
    if combination.regresses:
        epsilon = given(random.choice([0, 0.1, 0.01 * y.std(), 0.5 * y.std()]))
    C = given(np.clip(10 ** random.uniform(-3.5, 3.5, combination.path), 1e-3, 1e3))
    if combination.finds_margin:
        C = given(_nus(random, combination.path) * _largest_nu(y, weight, combination))
    elif combination.form == "nu":
        epsilon = given(_nus(random, 1)[0])
    parameters = _parameters(random, X.astype(float), weight, combination)
    return Problem(X, y, C, weight, epsilon, {key: given(v) for key, v in parameters.items()})
