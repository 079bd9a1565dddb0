"""A model as the named fields of the saved format, and back. docs/files.md defines them.

Saved files outlive the code, so every name and number here is frozen, whatever the classes of the
package come to call things. A change of meaning needs a new format.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsvm import kernels
from jaxsvm._backend.arrays import is_traced, to_device
from jaxsvm._backend.float_pairs import to_pair
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_input import as_sparse, centred_sparse, in_chunks
from jaxsvm._data.sparse_kernel import takes_sparse
from jaxsvm._data.sparse_pairs import to_csr
from jaxsvm._inputs.labels import Labels
from jaxsvm._models.calibration import Sigmoids
from jaxsvm._models.model import Model, for_keeping, with_intercept_offset
from jaxsvm._models.prediction import Expansion
from jaxsvm._models.storage.archive import Fields
from jaxsvm._problem.status import FitInfo, Status

KERNELS: dict[str, tuple[type[kernels.Kernel], tuple[str, ...]]] = {
    "rbf": (kernels.RBF, ("gamma",)),
    "laplacian": (kernels.Laplacian, ("gamma",)),
    "polynomial": (kernels.Polynomial, ("gamma", "coef0", "degree")),
    "sigmoid": (kernels.Sigmoid, ("gamma", "coef0")),
    "precomputed": (kernels.Precomputed, ()),
}
STATUSES = (
    Status.CONVERGED,
    Status.STEP_LIMIT,
    Status.PRECISION_LIMIT,
    Status.NOT_SEPARABLE,
    Status.INVALID_INPUT,
    Status.INDEFINITE_KERNEL,
    Status.KERNEL_OVERFLOW,
    Status.NO_PROOF,
)
# A narrowed model's scores may move by this share of their spread, on this many rows.
NARROWING_ERROR, COMPARED_ROWS = 1e-3, 64
# Above this b, float32 would round a linear regressor's predictions by more than 0.001.
MOST_NARROWED_BIAS = 2**14
SPARSE_SUPPORT = ("support_values", "support_columns", "support_starts")
TASKS = ("regression", "binary", "one_vs_one", "one_vs_rest")
CLASS_TYPES: tuple[str, ...] = ("str", "bool", "float16", "float32", "float64")
CLASS_TYPES += tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))


def _describe_classes(labels: Labels) -> dict[str, Any]:
    classes = np.asarray(labels.classes)
    name = "str" if classes.dtype.kind == "U" else classes.dtype.name
    if name not in CLASS_TYPES:
        raise ValueError(f"Labels of type {name} cannot be saved: fit on numbers or on text")
    return {"classes": classes.tolist(), "class_type": name}


def _kernel_fields(model: Model, expansion: Expansion) -> Fields:
    kernel = expansion.kernel
    name = next((name for name, (kind, _) in KERNELS.items() if type(kernel) is kind), None)
    if name is None:
        raise ValueError(
            "A kernel of your own is code, which a model file never holds: fit on its matrix with "
            "kernel='precomputed', and save that model"
        )
    arrays = {parameter: getattr(kernel, parameter) for parameter in KERNELS[name][1]}
    manifest = {"kernel": name, "gamma_per_feature": bool(kernel.own_axes)}
    if isinstance(expansion.rows, SparseRows):
        X, manifest["format"] = to_csr(expansion.rows, np.arange(expansion.rows.shape[0])), 2
        parts = X.data, X.indices.astype(np.int32), X.indptr.astype(np.int64)
        arrays |= dict(zip(SPARSE_SUPPORT, parts, strict=True))
    else:
        arrays["support_vectors"] = expansion.rows
    arrays |= {
        "support_weights": model.dual_coef,
        "support_classes": expansion.row_class,
        "scale_shift": expansion.shift,
        "scale_factor": expansion.factor,
        "weight_norm": model.kernel_norm,
    }
    return manifest, arrays


def to_fields(model: Model) -> Fields:
    """The manifest and the arrays that stand for a model."""
    if not isinstance(model, Model):
        hint = ": pass its .model" if isinstance(getattr(model, "model", None), Model) else ""
        raise TypeError(f"Only a Model can be saved, not a {type(model).__name__}{hint}")
    if is_traced(model):
        raise TypeError("A traced model has no values yet: save it outside the transformation")
    if model.is_stacked:
        raise ValueError("Models that vmap stacked share no data: save each model[i] by itself")
    model = for_keeping(model)
    task = model.multiclass or ("regression" if model.labels is None else "binary")
    info, joint = model.machine_info, task == "crammer_singer"
    if joint:
        # It predicts as one against the rest does. Its one proof is shared out over the classes.
        task, first = "one_vs_rest", np.arange(model.bias.shape[-1]) == 0
        info = jax.tree.map(lambda leaf: leaf.repeat(first.size, -1), info)
        info = info._replace(objective=np.where(first, info.objective, 0), steps=info.steps * first)
    manifest = {"format": 1, "task": task, "grid": list(model.shape), "kernel": "linear"}
    if model.labels is not None:
        manifest |= _describe_classes(model.labels)
    flags = {"joint": joint, "one_class": model.one_class, "no_intercept": not model.fit_intercept}
    manifest |= {name: True for name, is_set in flags.items() if is_set}
    arrays: dict[str, Any] = {
        "origin": model.origin.astype(np.float64).sum(axis=0),
        "weights": model.coef,
        "bias": model.bias,
        "epsilon": model.epsilon,
        "objective": info.objective,
        "gap": info.gap,
        "steps": info.steps,
        "status": (info.status[..., None] == np.array(STATUSES)).argmax(axis=-1).astype(np.int32),
    }
    # These change predictions, so a release that does not know them has to refuse the file.
    if model.feature_names is not None:
        manifest |= {"format": 2, "feature_names": list(model.feature_names)}
    if model.outputs:
        manifest |= {"format": 2, "outputs": model.outputs}
    if model.expansion is not None and (model.one_class or not model.fit_intercept):
        manifest["format"] = 2
    if (info.status == Status.NO_PROOF).any():
        manifest["format"] = 2
    if model.weighs_classes:
        manifest |= {"format": 2, "weighs_classes": True}
    if model.exact_bias is not None:
        manifest["format"], arrays["exact_bias"] = 2, model.exact_bias.astype(np.float64).sum(-1)
    if model.sigmoids is not None:
        arrays |= {"sigmoid_slope": model.sigmoids.slope, "sigmoid_offset": model.sigmoids.offset}
    if model.expansion is not None:
        described, more = _kernel_fields(model, model.expansion)
        manifest, arrays = manifest | described, arrays | more
    return manifest, {name: np.asarray(a) for name, a in arrays.items() if a is not None}


class _Reader:
    """Hands out arrays once they are checked, since JAX would clip or broadcast a wrong one."""

    def __init__(self, arrays: dict[str, np.ndarray], grid: tuple[int, ...]) -> None:
        self.arrays, self.grid = arrays, grid
        wide = "bias" in arrays and arrays["bias"].dtype.itemsize > 4
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))

    def stored(self, name: str, kind: str, *shape: int | None) -> np.ndarray:
        """An array as it was saved. None stands for any length but zero."""
        if name not in self.arrays:
            raise ValueError(f"it has no {name}")
        array = self.arrays[name]
        fits = array.size and array.ndim == len(shape) and array.dtype.kind == kind
        if not (
            fits and all(size in (None, n) for size, n in zip(shape, array.shape, strict=True))
        ):
            raise ValueError(f"its {name}, {array.dtype} of shape {array.shape}, does not fit")
        return array

    def numbers(self, name: str, *shape: int | None) -> Any:
        return self.stored(name, "f", *shape).astype(self.dtype)

    def indices(self, name: str, count: int, *shape: int) -> Any:
        array = self.stored(name, "i", *shape)
        if array.min() < 0 or array.max() >= count:
            raise ValueError(f"its {name} is out of range")
        return array.astype(np.int32)

    def parameter(self, name: str, *own: int, broadcast: Sequence[int] = ()) -> Any:
        """Numbers that broadcast against the grid, and against any further axes."""
        shape = (*self.grid, *broadcast)
        array = self.numbers(name, *(None for _ in shape), *own)
        if any(n not in (1, size) for size, n in zip(shape, array.shape, strict=False)):
            raise ValueError(f"its {name}, of shape {array.shape}, does not fit")
        return array


def _read_classes(manifest: dict[str, Any]) -> Labels:
    listed, name = manifest.get("classes"), manifest.get("class_type")
    try:
        classes = np.array(listed, name) if name in CLASS_TYPES else np.zeros(0)
    except (TypeError, ValueError, OverflowError):
        classes = np.zeros(0)
    counted = classes.size == 2 if manifest["task"] == "binary" else classes.size > 2
    if not (counted and np.array_equal(np.unique(classes), classes)):
        raise ValueError("its classes do not fit its task, or are out of order")
    return Labels.of(classes)


def _read_sparse_rows(read: _Reader, features: int) -> Any:
    from scipy.sparse import csr_array

    starts = read.stored("support_starts", "i", None)
    entries = np.zeros(0), np.zeros(0, int)
    if count := int(starts[-1]):
        entries = (
            read.numbers("support_values", count),
            read.indices("support_columns", features, count),
        )
    if starts.size < 2 or starts[0] or (np.diff(starts) < 0).any():
        raise ValueError("its support_starts are out of order")
    X = as_sparse(csr_array((*entries, starts), (starts.size - 1, features)))
    return in_chunks(X, X.shape[0], read.dtype)


def _read_expansion(manifest: dict[str, Any], read: _Reader, features: int, classes: int) -> Any:
    kind, names = KERNELS[manifest["kernel"]]
    per_feature = kind.stationary and manifest.get("gamma_per_feature")
    values = {name: read.parameter(name, *[features] * bool(per_feature)) for name in names}
    kernel = kind(**values, **({"per_feature": True} if per_feature else {}))
    if "support_starts" in read.arrays and takes_sparse(kernel):
        rows = _read_sparse_rows(read, features)
    else:
        rows = read.numbers("support_vectors", None, 1 if kind is kernels.Precomputed else features)
    row_class = shift = factor = None
    if manifest["task"] == "one_vs_one":
        row_class = read.indices("support_classes", classes, rows.shape[0])
    if read.arrays.keys() & {"scale_shift", "scale_factor"}:
        shift, factor = (read.numbers(name, features) for name in ("scale_shift", "scale_factor"))
    return Expansion(kernel=kernel, rows=rows, row_class=row_class, shift=shift, factor=factor)


def _read_model(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    task, grid = manifest.get("task"), manifest.get("grid")
    if task not in TASKS or manifest.get("kernel") not in ("linear", *KERNELS):
        raise ValueError("its task or its kernel is unknown")
    if not (isinstance(grid, list) and all(type(size) is int for size in grid)):
        raise ValueError("its grid is no list of lengths")
    labels = None if task == "regression" else _read_classes(manifest)
    k = 0 if labels is None else labels.values.size
    outputs = manifest.get("outputs", 0)
    if type(outputs) is not int or outputs < 0 or (outputs and k > 2):
        raise ValueError("its outputs do not fit its task")
    columns = [outputs] * bool(outputs)
    machines = (*grid, *{"one_vs_one": [k * (k - 1) // 2], "one_vs_rest": [k]}.get(task, columns))
    slots = (*grid, *{"one_vs_one": [k - 1], "one_vs_rest": [k]}.get(task, columns))

    read = _Reader(arrays, tuple(grid))
    origin, bias = read.stored("origin", "f", None), read.numbers("bias", *machines)
    status = np.array(STATUSES, np.int32)[read.indices("status", len(STATUSES), *machines)]
    info = FitInfo(
        objective=read.numbers("objective", *machines),
        gap=read.numbers("gap", *machines),
        converged=status == Status.CONVERGED,
        status=status,
        steps=read.indices("steps", 2**31, *machines),
    )
    if task == "one_vs_rest" and manifest.get("joint") is True:
        task, info = "crammer_singer", jax.tree.map(lambda leaf: leaf[..., :1], info)
    coef = expansion = norm = sigmoids = None
    if manifest["kernel"] == "linear":
        coef = read.numbers("weights", *machines, origin.size)
        dual: Any = np.zeros((*slots, 0), read.dtype)
    else:
        expansion = _read_expansion(manifest, read, origin.size, k)
        dual = read.numbers("support_weights", *slots, expansion.rows.shape[0])
        norm = read.numbers("weight_norm", *machines)
    if arrays.keys() & {"sigmoid_slope", "sigmoid_offset"}:
        slope, offset = (read.numbers(n, *machines) for n in ("sigmoid_slope", "sigmoid_offset"))
        sigmoids = Sigmoids(slope=slope, offset=offset)
    names = manifest.get("feature_names")
    listed = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if names is not None and not (listed and len(names) == origin.size):
        raise ValueError("its feature_names do not fit")
    model = Model(
        coef=coef,
        bias=bias,
        dual_coef=dual,
        machine_info=info,
        origin=to_device(np.stack(to_pair(origin, read.dtype))),
        labels=labels,
        expansion=expansion,
        kernel_norm=norm,
        sigmoids=sigmoids,
        epsilon=read.parameter("epsilon", broadcast=columns) if labels is None else None,
        multiclass=task if k > 2 else None,
        feature_names=None if names is None else tuple(names),
        weighs_classes=sigmoids is not None and manifest.get("weighs_classes") is True,
        one_class=task == "binary" and manifest.get("one_class") is True,
        fit_intercept=manifest.get("no_intercept") is not True,
        outputs=outputs,
    )
    if "exact_bias" in arrays and labels is None:
        exact = read.stored("exact_bias", "f", *machines)
        model = with_intercept_offset(replace(model, bias=np.zeros_like(bias)), exact, far=True)
    return jax.tree.map(to_device, model)


def _survives_narrowing(wide: Model, narrow: Model) -> bool:
    """Whether float32 gives a float64 model's scores."""
    origin = np.asarray(wide.origin).sum(axis=0)
    if wide.expansion is None:
        return wide.labels is not None or bool(np.abs(wide.bias).max() < MOST_NARROWED_BIAS)
    if isinstance(wide.kernel, kernels.Precomputed):
        return False
    rows, count = wide.expansion.rows, wide.dual_coef.shape[-1]
    chosen = np.arange(0, count, -(-count // COMPARED_ROWS))
    if isinstance(rows, SparseRows):
        rows = centred_sparse(to_csr(rows, chosen), -origin[None])
    else:
        rows = rows[chosen] + origin
    try:
        with jax.enable_x64(True):
            exact = np.asarray(wide.machine_scores(rows))
        error = np.abs(np.asarray(narrow.machine_scores(rows)) - exact)
    except ValueError:
        return False
    return not (error > NARROWING_ERROR * np.nan_to_num(exact).std()).any()


def from_fields(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    """The model that a manifest and its arrays stand for.

    Where JAX has float64 turned off, a float64 model is narrowed unless that would change it.
    """
    with np.errstate(over="ignore"):
        model = _read_model(manifest, arrays)
    if model.bias.dtype.itemsize >= arrays["bias"].dtype.itemsize:
        return model
    with jax.enable_x64(True):
        wide = jax.tree.map(np.asarray, _read_model(manifest, arrays))
    return model if _survives_narrowing(wide, model) else wide
