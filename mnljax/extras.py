"""Libraries that are installed only on request."""

import importlib
from types import ModuleType


def module(name: str) -> ModuleType:
    """The library behind the extra of this name, or an `ImportError` that says how to get it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this needs {name}; in your clone of mnljax, run: pip install ".[{name}]"'
        ) from error
