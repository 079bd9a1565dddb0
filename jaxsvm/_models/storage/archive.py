"""The container: a zip file of a JSON manifest and NumPy arrays, each with its checksum."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxsvm._backend.memory import require_room
from jaxsvm._models.storage.atomic import replacing

FORMAT, MANIFEST = 2, "jaxsvm.json"
# A zip file names its first member this far in, so a model is known even when its end is lost.
FIRST_NAME_AT = 30
# How the zip, JSON and NumPy readers report bytes that make no sense to them.
UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError

Fields = tuple[dict[str, Any], dict[str, np.ndarray]]


def pack(file: IO[bytes], manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write the members with no dates, so that the same model gives the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def write_archive(path: Path, manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Replace a file whole, or not at all."""
    with replacing(path) as file:
        pack(file, manifest, arrays)


def _read_members(archive: zipfile.ZipFile) -> Fields:
    size = sum(member.file_size for member in archive.infolist())
    require_room("The model", size, "load it where there is more memory")
    manifest = json.loads(archive.read(MANIFEST))
    if not (isinstance(manifest, dict) and type(manifest.get("format")) is int):
        raise ValueError("it names no format")
    if manifest["format"] > FORMAT:
        return manifest, {}
    # Reading a member whole checks its checksum before NumPy trusts its header.
    return manifest, {
        name.removesuffix(".npy"): np.lib.format.read_array(
            io.BytesIO(archive.read(name)), allow_pickle=False
        )
        for name in archive.namelist()
        if name.endswith(".npy")
    }


def read_archive(path: Path) -> Fields:
    """The manifest and the arrays of a file whose format this release knows."""
    with path.open("rb") as file:
        return unpack(file, path)


def unpack(file: IO[bytes], path: object) -> Fields:
    """The same for an open file, which errors call by its `path`."""
    start = file.read(FIRST_NAME_AT + len(MANIFEST))
    ours = start.endswith(MANIFEST.encode())
    try:
        with zipfile.ZipFile(file) as archive:
            if ours := MANIFEST in archive.namelist():
                manifest, arrays = _read_members(archive)
    except UNREADABLE as error:
        if ours:
            raise ValueError(f"{path} is cut short or damaged: {error}") from None
    if not ours:
        raise ValueError(f"{path} is {'not a jaxsvm model' if start else 'empty'}")
    if manifest["format"] > FORMAT:
        raise ValueError(
            f"{path} is of format {manifest['format']}, and this release reads up to format "
            f"{FORMAT}: upgrade jaxsvm"
        )
    return manifest, arrays
