"""Save a model as one file of numbers and JSON, and load it on any device."""

import io
import os
from pathlib import Path
from typing import Any

from jaxsvm._models.model import Model
from jaxsvm._models.storage.archive import pack, read_archive, unpack, write_archive
from jaxsvm._models.storage.fields import from_fields, to_fields

PathLike = str | os.PathLike[str]


def save_with_input(model: Model, path: PathLike, description: Any) -> None:
    """`save`, with JSON values that say how a data file becomes the model's X."""
    manifest, arrays = to_fields(model)
    write_archive(Path(path), manifest | {"input": description}, arrays)


def load_with_input(path: PathLike) -> tuple[Model, Any]:
    """`load`, with the description that was saved, or None."""
    manifest, arrays = read_archive(Path(path))
    try:
        return from_fields(manifest, arrays), manifest.get("input")
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def to_bytes(model: Model) -> bytes:
    """What `save` would write."""
    pack(file := io.BytesIO(), *to_fields(model))
    return file.getvalue()


def from_bytes(saved: bytes) -> Model:
    """What `load` would read."""
    return from_fields(*unpack(io.BytesIO(saved), "The pickled model"))


def save(model: Model, path: PathLike) -> None:
    """Write a model, or a grid of them. A file that is there already stays whole if this fails.

    Only what prediction needs is kept, with the proof in `info`. A loaded linear model's
    `dual_coef` is empty, and a kernel model's covers its support vectors alone.

    Args:
        model: What `fit`, `fit_one_class` or a search's `.model` gave.
        path: The file.

    Raises:
        TypeError: For anything but a concrete `Model`.
        ValueError: For a kernel of your own, labels that are neither numbers nor text, or models
            that `vmap` stacked.

    Example:
        >>> import jaxsvm, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(jaxsvm.fit([[0.0], [2.0]], ["no", "yes"]), f"{folder}/model.jaxsvm")
    """
    save_with_input(model, path, None)


def load(path: PathLike) -> Model:
    """Read what `save` or `jaxsvm train` wrote, onto the default device. No code in it is run.

    Unless JAX has float64 enabled, a float64 model is narrowed to float32. One that this would
    change stays as it is, in NumPy arrays.

    Args:
        path: The file.

    Raises:
        ValueError: For a file that is cut short, damaged, of a newer format, or no model at all.

    Example:
        >>> import jaxsvm, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(jaxsvm.fit([[0.0], [2.0]], ["no", "yes"]), f"{folder}/model.jaxsvm")
        ...     print(load(f"{folder}/model.jaxsvm").predict([[3.0]]))
        ['yes']
    """
    return load_with_input(path)[0]
