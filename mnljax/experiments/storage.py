"""Writing result files without losing any."""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory


def prepare_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Create the folder, and fail now if the files could not or must not be written later."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file; pass a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path in (folder / name for name in names):
        if path.exists() and not overwrite:
            raise ValueError(f"{path} already exists; pass another --out, or --overwrite")
    TemporaryDirectory(dir=folder).cleanup()


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Write beside `path` and then rename, so that a failure leaves an earlier file as it was."""
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, path.name)
        write(partial)
        partial.replace(path)
