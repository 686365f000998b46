"""Files that are either whole or absent, and arrays in them. Nothing is pickled."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

PARTIAL = ".mnljax-*.partial"
_RECOMPUTE = "delete that one file, and the same command will compute what it held again"


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """Write beside `path` and then rename, so that a kill or a full disk leaves it as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}; earlier files are whole") from error
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, header=json.dumps([header, list(arrays)]), **arrays)
    write_whole(path, content.getbuffer())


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
    path: Path, wanted: Callable[[str], bool] = bool, fix: str = _RECOMPUTE
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and the arrays whose names are `wanted`: by default all."""
    try:
        arrays = read_npz(path, lambda name: name == "header" or wanted(name))
        header, names = json.loads(arrays["header"].item())
        return header, {name: arrays[name] for name in names if wanted(name)}
    except (ValueError, KeyError) as error:
        raise ValueError(f"the checkpoint {path} is damaged ({error}); {fix}") from None


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def host_array(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def flatten(tree: Any) -> dict[str, np.ndarray]:
    """A pytree's leaves on the host, by path."""
    return {
        f"leaf{jax.tree_util.keystr(path)}": host_array(x)
        for path, x in jax.tree.leaves_with_path(tree)
    }


def unflatten(arrays: Mapping[str, Any], like: Any) -> Any:
    """The inverse of `flatten`, for a pytree of the structure, shapes and dtypes of `like`."""
    expected = flatten(like)
    if {n: (x.shape, x.dtype) for n, x in expected.items()} != {
        n: (x.shape, x.dtype) for n, x in arrays.items() if n.startswith("leaf")
    }:
        raise ValueError("the agent's state has another form than the saved one")
    leaves, structure = jax.tree.flatten(like)
    restored = (
        jax.random.wrap_key_data(arrays[name], impl=jax.random.key_impl(leaf))
        if _is_key(leaf)
        else jax.device_put(arrays[name])
        for name, leaf in zip(expected, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, restored)
