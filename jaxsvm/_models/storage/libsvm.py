"""LIBSVM's model file (Chang and Lin, 2011), which runtimes in many languages can serve.

It lists the support vectors by class, each with a coefficient against every other class. A pair's
score is Σ coefficient · k(x, vector) - rho, and favours the class that is listed first.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsvm import kernels
from jaxsvm._backend.memory import require_room
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_input import as_sparse, centred_sparse
from jaxsvm._data.sparse_pairs import to_csr
from jaxsvm._inputs.checks import whole_number
from jaxsvm._models.model import Model, for_keeping
from jaxsvm._models.storage import PathLike
from jaxsvm._models.storage.atomic import replacing
from jaxsvm._models.storage.fields import KERNELS, SPARSE_SUPPORT, STATUSES, from_fields, to_fields
from jaxsvm._problem.status import Status

KERNEL_TYPES = "polynomial", "rbf", "sigmoid", "precomputed"
CLASSIFIERS, REGRESSORS = ("c_svc", "nu_svc"), ("epsilon_svr", "nu_svr")
# Coefficients that cancel to within this share of their sizes were fitted with an intercept.
ZERO_SUM = 1e-9
# The support vectors whose median becomes the origin.
ORIGIN_ROWS = 15
# Support vectors stay sparse if a dense array would have over this many cells for each entry.
SPARSE_RATIO = 20


class _Machines(NamedTuple):
    """Every pair of classes (i, j) with i < j, in that order. A regressor counts as one pair.

    Attributes:
        dual: (classes - 1, vectors), each vector's coefficient against the other classes in turn.
        owner: (vectors,), its class.
        bias: (pairs,).
        sigmoids: (2, pairs), the slope and the offset of the log-odds, or None.
    """

    dual: np.ndarray
    owner: np.ndarray
    bias: np.ndarray
    sigmoids: np.ndarray | None

    def rivals(self) -> np.ndarray:
        """The other class of each coefficient."""
        slot = np.arange(len(self.dual))[:, None]
        return slot + (slot >= self.owner)

    def pairs(self) -> np.ndarray:
        """The pair of each coefficient."""
        return _pair_number(self.owner, self.rivals(), len(self.dual) + 1)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each pair's sum of values that are laid out as the coefficients."""
        return np.bincount(self.pairs().ravel(), values.ravel(), self.bias.size)

    def across_the_format(self, place: np.ndarray) -> "_Machines":
        """Move each class to a `place`. Scores that favoured the earlier class favour the later.

        It works both ways: scores that favoured the later class then favour the earlier.
        """
        owner, rival = place[self.owner], place[self.rivals()]
        turned = (self.owner < self.rivals()) != (owner < rival)
        dual = np.empty_like(self.dual)
        np.put_along_axis(dual, rival - (rival > owner), np.where(turned, self.dual, -self.dual), 0)
        first, second = place[np.array(np.triu_indices(place.size, 1))]
        source, sign = np.argsort(_pair_number(first, second, place.size)), np.sign(first - second)
        sigmoids = self.sigmoids
        if sigmoids is not None:
            sigmoids = np.stack([sigmoids[0], sigmoids[1] * sign])[:, source]
        return _Machines(dual, owner, (self.bias * sign)[source], sigmoids)


def _pair_number(a: np.ndarray, b: np.ndarray, classes: int) -> np.ndarray:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return low * (2 * classes - low - 3) // 2 + high - 1


def _is_whole(numbers: np.ndarray, least: int) -> bool:
    """Whether numbers are integers from `least` up that fit in 32 bits, as LIBSVM's do."""
    return bool((numbers == numbers.clip(least, 2**31 - 1) // 1).all())


def _kernel_name(model: Model) -> str | None:
    names = (name for name in KERNEL_TYPES if type(model.kernel) is KERNELS[name][0])
    return "linear" if model.kernel is None else next(names, None)


def _unwritable(model: Model) -> Iterator[str]:
    """What a model has and the format has not, each with a remedy."""
    if model.shape:
        yield f"a grid of shape {model.shape}: pick one model, as in grid[0]"
    if model.outputs:
        yield "a model of several labels or targets: fit and write one for each column of y"
    if _kernel_name(model) is None:
        yield f"a {type(model.kernel).__name__} kernel: fit on its matrix with kernel='precomputed'"
    if model.expansion is not None and model.expansion.kernel.own_axes:
        yield "a gamma for each feature: multiply X by its square root, and fit with gamma=1"
    if model.expansion is not None and model.expansion.factor is not None:
        yield "a kernel model's scale=: scale X yourself, before fitting and before serving"
    linear_scores = model.kernel is None and model.sigmoids is None
    if model.multiclass not in (None, "one_vs_one") and not linear_scores:
        yield f"multiclass={model.multiclass!r} with a kernel or probabilities: use 'one_vs_one'"
    if model.labels is not None:
        classes = np.asarray(model.classes)
        if classes.dtype.kind == "U" or not _is_whole(classes.astype(float), -(2**31)):
            yield "labels other than 32-bit integers: fit on the classes' numbers"
    if not np.isfinite(model.bias).all():
        yield "a fit that failed, whose results are NaN"


def _linear_vectors(model: Model, origin: np.ndarray, bias: np.ndarray) -> tuple[Any, _Machines]:
    """Each pair's w as its one vector, and then the origin, which only `load_libsvm` uses."""
    w = np.asarray(model.coef, float).reshape(bias.size, -1)
    first, second = np.triu_indices(model.classes.size if model.multiclass else 2, 1)
    if model.multiclass not in (None, "one_vs_one"):
        # The class with the highest score is the one that wins every duel of their differences.
        w, bias = w[second] - w[first], bias[second] - bias[first]
    dual = np.zeros((second.max(), len(w) + 1))
    dual[first, np.arange(len(w))] = 1
    return np.vstack([w, origin]), _Machines(dual, np.append(second, 0), bias - w @ origin, None)


def _kernel_vectors(model: Model, origin: np.ndarray, bias: np.ndarray) -> tuple[Any, _Machines]:
    expansion: Any = model.expansion
    dual = np.asarray(model.dual_coef, float).reshape(-1, model.dual_coef.shape[-1])
    owner = (dual[0] > 0).astype(int) if expansion.row_class is None else expansion.row_class
    machines = _Machines(dual, owner, bias, None)
    if model.fit_intercept and not model.one_class:
        # Our predictions take Σβ to be zero, where LIBSVM would multiply its rounding by k.
        excess = machines.sums(dual) / np.maximum(machines.sums(abs(dual)), np.finfo(float).tiny)
        machines = machines._replace(dual=dual - abs(dual) * excess[machines.pairs()])
    if isinstance(expansion.rows, SparseRows):
        return centred_sparse(
            to_csr(expansion.rows, np.arange(owner.size)), -origin[None]
        ), machines
    precomputed = isinstance(model.kernel, kernels.Precomputed)
    return expansion.rows if precomputed else expansion.rows + origin, machines


def _lines(model: Model) -> Iterator[str]:
    from scipy.sparse import csr_array

    origin, kernel = np.asarray(model.origin, float).sum(axis=0), _kernel_name(model)
    bias = np.asarray(model.bias if model.exact_bias is None else model.exact_bias, float)
    bias = bias.reshape(model.bias.size, -1).sum(axis=1)
    rows, machines = (_linear_vectors if kernel == "linear" else _kernel_vectors)(
        model, origin, bias
    )
    if model.sigmoids is not None:
        machines = machines._replace(sigmoids=np.array(model.sigmoids, float).reshape(2, -1))
    classes = len(machines.dual) + 1
    # With the largest label first, every score keeps its sign.
    dual, owner, bias, sigmoids = machines.across_the_format(np.arange(classes)[::-1])

    kind = "epsilon_svr" if model.labels is None else "one_class" if model.one_class else "c_svc"
    header: dict[str, Any] = {"svm_type": kind, "kernel_type": kernel}
    for name, value in ({} if model.kernel is None else model.kernel.parameters()).items():
        header[name] = int(value) if name == "degree" else float(value)
    header |= {"nr_class": classes, "total_sv": owner.size, "rho": -bias}
    if kind == "c_svc":
        header["label"] = np.asarray(model.classes).astype(int)[::-1]
        header |= {} if sigmoids is None else {"probA": -sigmoids[0], "probB": -sigmoids[1]}
        header["nr_sv"] = np.bincount(owner, minlength=classes)
    for name, values in header.items():
        yield " ".join(map(str, [name, *np.atleast_1d(values).tolist()]))
    yield "SV"
    rows = as_sparse(csr_array(rows))
    for count, index in enumerate(np.argsort(owner, kind="stable")):
        own = slice(*rows.indptr[index : index + 2])
        entries = dict(zip((rows.indices[own] + 1).tolist(), rows.data[own].tolist(), strict=True))
        if kernel == "precomputed":
            entries = {0: int(entries.get(1, 0)) + 1}
        elif count == 0:
            # Nothing else in the file tells how many features there are.
            entries.setdefault(origin.size, 0)
        listed = (f"{column}:{value}" for column, value in entries.items())
        yield " ".join([*map(str, dual[:, index].tolist()), *listed])


def save_libsvm(model: Model, path: PathLike) -> None:
    """Write a model as LIBSVM's model file. A file that is there stays whole if this fails.

    Args:
        model: One classifier, regressor or one-class model. Column j of X becomes feature j + 1.
        path: Where to write.

    Raises:
        ValueError: For what the format cannot hold, such as text labels or a Laplacian kernel.

    Example:
        >>> import jaxsvm, tempfile
        >>> model = jaxsvm.fit([[0.0], [1.0], [3.0]], [4, 4, 7], kernel="rbf", C=10)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_libsvm(model, f"{folder}/svm.model")
        ...     print(Path(folder, "svm.model").read_text().splitlines()[:2])
        ['svm_type c_svc', 'kernel_type rbf']
    """
    # This refuses what no file holds, such as a traced model or a kernel that is code.
    to_fields(model)
    if cause := next(_unwritable(model), None):
        raise ValueError(f"LIBSVM's model file cannot hold {cause}")
    with replacing(Path(path)) as file:
        file.writelines(f"{line}\n".encode() for line in _lines(for_keeping(model)))


class _Header(dict[str, list[str]]):
    def __missing__(self, name: str) -> list[str]:
        raise ValueError(f"it has no {name}")

    def word(self, name: str, options: tuple[str, ...]) -> str:
        if (word := " ".join(self[name])) not in options:
            raise ValueError(f"its {name} is {word!r}, and not one of {', '.join(options)}")
        return word

    def numbers(self, name: str, count: int, dtype: type = float) -> np.ndarray:
        numbers: np.ndarray = np.array(self[name], dtype)
        if numbers.size != count or not np.isfinite(numbers).all():
            raise ValueError(f"its {name} should have {count} finite numbers")
        return numbers


def _read_vectors(lines: list[str], slots: int) -> tuple[np.ndarray, Any]:
    """The coefficients (slots, vectors), and the vectors as a sparse matrix from index 0."""
    from scipy.sparse import csr_array

    dual, entries = np.zeros((slots, len(lines))), [np.zeros((0, 2))]
    for row, line in enumerate(lines):
        numbers = np.array(line.replace(":", " ").split(), float)
        if numbers.size != slots + 2 * line.count(":") or not np.isfinite(numbers).all():
            raise ValueError(f"vector {row + 1} is not {slots} numbers and then index:value pairs")
        dual[:, row] = numbers[:slots]
        entries.append(numbers[slots:].reshape(-1, 2))
    index, values = np.concatenate(entries).T
    if not _is_whole(index, 0):
        raise ValueError("a feature's index is not a whole number from 0 up")
    parts = values, index.astype(int), np.cumsum([*map(len, entries)])
    return dual, csr_array(parts, (len(lines), int(index.max(initial=1)) + 1))


def _read_machines(header: _Header, lines: list[str], classifies: bool) -> tuple[Any, ...]:
    """The machines in our order of the classes, the labels of a classifier, and the vectors."""
    (classes,), (count,) = (header.numbers(name, 1, int) for name in ("nr_class", "total_sv"))
    if classes < 2 or (classes > 2 and not classifies):
        raise ValueError(f"its nr_class is {classes}")
    if len(lines) != count:
        raise ValueError(f"it has {len(lines)} of its {count} support vectors")
    pairs = classes * (classes - 1) // 2
    bias, sigmoids = -header.numbers("rho", pairs), None
    labels, sizes = np.array([1, -1]), np.array([count, 0])
    if classifies:
        labels, sizes = (header.numbers(name, classes, int) for name in ("label", "nr_sv"))
        if sizes.min() < 0 or sizes.sum() != count or np.unique(labels).size < classes:
            raise ValueError("its nr_sv does not sum to its total_sv, or it repeats a label")
        if "probA" in header:
            sigmoids = -np.stack([header.numbers(name, pairs) for name in ("probA", "probB")])
    # A model with no vectors gets one that adds nothing.
    sizes[0] += not lines
    dual, vectors = _read_vectors(lines or ["0 " * (classes - 1)], classes - 1)
    machines = _Machines(dual, np.repeat(np.arange(classes), sizes), bias, sigmoids)
    return machines.across_the_format(labels.argsort().argsort()), np.sort(labels), vectors


def _as_rows(vectors: Any, kernel: str, features: int | None) -> tuple[Any, int]:
    """The vectors with a column for each feature, or their numbers as rows, and X's width."""
    if kernel == "precomputed":
        vectors = vectors[:, :1].toarray().clip(min=1) - 1
        width = int(vectors.max()) + 1
    else:
        vectors = vectors if 0 in vectors.indices else vectors[:, 1:]
        width = vectors.shape[1]
    if features is not None and features < width:
        raise ValueError(f"it has {width} features, and features={features} was passed")
    if features and kernel != "precomputed":
        vectors.resize(vectors.shape[0], features)
    return vectors, features or width


def _support_fields(
    header: _Header, kernel: str, vectors: Any, origin: np.ndarray
) -> dict[str, Any]:
    fields = {name: header.numbers(name, 1).reshape(()) for name in KERNELS[kernel][1]}
    if fields.get("degree", 1) not in range(1, 2**kernels.DEGREE_BITS):
        raise ValueError(f"its degree is not from 1 to {2**kernels.DEGREE_BITS - 1}")
    if kernel == "precomputed":
        return {"support_vectors": vectors}
    rows = centred_sparse(vectors, origin[None])
    if rows.shape[0] * rows.shape[1] <= SPARSE_RATIO * max(rows.nnz, rows.shape[0]):
        return fields | {"support_vectors": rows.toarray()}
    return fields | dict(zip(SPARSE_SUPPORT, (rows.data, rows.indices, rows.indptr), strict=True))


def _read_model(text: str, features: int | None) -> Model:
    from scipy.sparse import csr_array

    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if "SV" not in lines or not text.endswith("\n"):
        raise ValueError("it is cut short, or is another kind of file")
    start = lines.index("SV")
    header = _Header({name: values for name, *values in map(str.split, lines[:start])})
    kind = header.word("svm_type", (*CLASSIFIERS, *REGRESSORS, "one_class"))
    kernel = header.word("kernel_type", ("linear", *KERNEL_TYPES))
    machines, labels, vectors = _read_machines(header, lines[start + 1 :], kind in CLASSIFIERS)
    dual, owner, bias, sigmoids = machines
    vectors, width = _as_rows(vectors, kernel, features)
    dense_rows = ORIGIN_ROWS + bias.size * (kernel == "linear")
    require_room(
        f"A model of {width:,} features", 16.0 * dense_rows * width, "serve it with LIBSVM"
    )

    zero_sum = (abs(machines.sums(dual)) <= ZERO_SUM * machines.sums(abs(dual))).all()
    has_intercept = bool(zero_sum) or kind == "one_class"
    # Scores keep their digits in float32 if they are taken from amid the data. A linear model's
    # vectors are rows of the data if they come from a dual solution, or add nothing.
    origin, amid = np.zeros(width), np.flatnonzero(has_intercept | ~dual.any(axis=0))
    amid = np.arange(owner.size) if kernel == "rbf" else amid
    if kernel in ("rbf", "linear") and amid.size:
        origin = np.median(vectors[amid[:: -(-amid.size // ORIGIN_ROWS)]].toarray(), axis=0)

    by_machine = {"bias": bias, "objective": bias * np.nan, "gap": np.full(bias.size, np.inf)}
    by_machine["steps"] = np.zeros(bias.size, int)
    by_machine["status"] = np.full(bias.size, STATUSES.index(Status.NO_PROOF))
    if sigmoids is not None:
        by_machine |= {"sigmoid_slope": sigmoids[0], "sigmoid_offset": sigmoids[1]}
    arrays = {"origin": origin, "epsilon": np.array(np.nan), "support_classes": owner}
    if kernel == "linear":
        places = machines.pairs().ravel(), np.tile(np.arange(owner.size), len(dual))
        w = (csr_array((dual.ravel(), places), (bias.size, owner.size)) @ vectors).toarray()
        by_machine |= {"weights": w, "bias": bias + w @ origin}
    else:
        by_machine |= {"support_weights": dual, "weight_norm": bias * np.nan}
        arrays |= _support_fields(header, kernel, vectors, origin)
    many = labels.size > 2
    arrays |= {name: values if many else values[0, ...] for name, values in by_machine.items()}
    task = "regression" if kind in REGRESSORS else "one_vs_one" if many else "binary"
    manifest = {"task": task, "grid": [], "kernel": kernel, "one_class": kind == "one_class"}
    manifest["no_intercept"] = not (has_intercept or kernel == "linear")
    return from_fields(manifest | {"classes": labels.tolist(), "class_type": "int32"}, arrays)


def load_libsvm(path: PathLike, *, features: int | None = None) -> Model:
    """Read LIBSVM's model file, of any `svm_type` and `kernel_type`.

    The file holds no proof of its fit, so `info.status` is `NO_PROOF` and the gap is infinite.

    Args:
        path: What `svm-train` or `save_libsvm` wrote.
        features: How many columns X will have. By default, up to the last that the file mentions.

    Raises:
        ValueError: For a file that is cut short, damaged, or no model at all.

    Example:
        >>> import jaxsvm, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_libsvm(jaxsvm.fit([[0.0], [3.0]], [4, 7]), f"{folder}/svm.model")
        ...     load_libsvm(f"{folder}/svm.model").predict([[1.0], [2.0]]).tolist()
        [4, 7]
    """
    features = None if features is None else whole_number("features", features, 1)
    try:
        return _read_model(Path(path).read_text("ascii"), features)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} cannot be read as a LIBSVM model: {error}") from None
