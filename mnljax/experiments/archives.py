"""Arrays that a user saved with `numpy.savez`, read within a limit."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mnljax import memory
from mnljax.experiments.toml import Document, Place

MOST_ARRAY_BYTES = 2 * 10**9

_LONGEST_HEADER = 2**14
_UNREADABLE = (
    *(ValueError, OSError, EOFError, RuntimeError),
    *(SyntaxError, TokenError, zipfile.BadZipFile, zlib.error),
)


def read_arrays(document: Document, place: Place, file: Any) -> dict[str, Any]:
    path = document.path.parent / Path(str(file)).expanduser()
    try:
        with zipfile.ZipFile(path) as archive:
            members = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}
            size = sum(_unpacked_bytes(archive, member) for member in members.values())
            if size > MOST_ARRAY_BYTES:
                raise ValueError(
                    f"in float64 they take {size / 1e9:,.1f} GB, and the limit is "
                    f"{MOST_ARRAY_BYTES / 1e9:g} GB; build so large a problem in Python"
                )
            memory.require("they", 2 * size, "use a smaller problem")
            return {name: _array(archive, member) for name, member in members.items()}
    except _UNREADABLE as error:
        message = f"cannot read {path} as arrays saved by numpy.savez: {error}"
        raise document.error((*place, "file"), message) from None


def _unpacked_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """From its header alone, which NumPy would trust with an allocation."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed in another way")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_LONGEST_HEADER))
    old = npy.read_magic(start) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(start)
    if dtype.hasobject:
        raise ValueError(f"{member.filename} holds Python objects")
    if start.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError(f"{member.filename} does not hold the {shape} array that it declares")
    return math.prod(shape) * max(dtype.itemsize, 8)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """NumPy reads in pieces, so no more is unpacked than was declared."""
    with archive.open(member) as file:
        return npy.read_array(file)
