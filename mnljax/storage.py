"""Files that are either whole or absent, and arrays in them. Nothing is pickled."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from mnljax.pytree import host_array, is_key

PARTIAL = ".mnljax-*.partial"


class DamagedError(ValueError):
    pass


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and then rename, so that a kill or a full disk leaves it as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}; earlier files are whole") from error
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | memoryview) -> None:
    with _replacing(path) as file:
        file.write(content)


def write_arrays(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    with _replacing(path) as file:
        np.savez(file, allow_pickle=False, header=json.dumps([header, list(arrays)]), **arrays)


def read_npz(path: Path, wanted: Callable[[str], bool] = bool) -> dict[str, np.ndarray]:
    """Each member is read whole, so that its checksum is tested before it is parsed."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy"): name for name in archive.namelist()}
            members = {name: archive.read(member) for name, member in names.items() if wanted(name)}
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(str(error)) from None
    return {name: np.lib.format.read_array(io.BytesIO(data)) for name, data in members.items()}


def read_arrays(
    path: Path, wanted: Callable[[str], bool] = bool
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and the arrays whose names are `wanted`: by default all."""
    try:
        arrays = read_npz(path, lambda name: name == "header" or wanted(name))
        header, names = json.loads(arrays["header"].item())
        return header, {name: arrays[name] for name in names if wanted(name)}
    except (ValueError, KeyError) as error:
        raise DamagedError(f"the checkpoint {path} is damaged ({error})") from None


def flatten(tree: Any) -> dict[str, np.ndarray]:
    """A pytree's leaves on the host. They are numbered, so that its fields may be renamed."""
    return {f"leaf.{number}": host_array(x) for number, x in enumerate(jax.tree.leaves(tree))}


def unflatten(arrays: Mapping[str, Any], like: Any) -> Any:
    """The inverse of `flatten`, for a pytree of the structure of `like`."""
    leaves, structure = jax.tree.flatten(like)
    stored = (arrays[f"leaf.{number}"] for number in range(len(leaves)))
    restored = (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key(leaf) else array
        for array, leaf in zip(stored, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, restored)
