"""An error in the user's code, without the frames of mnljax and JAX that lie around it."""

import site
import sysconfig
import traceback
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import CodeType, TracebackType
from typing import Any

import jax


def users_frames(error: BaseException) -> TracebackType | None:
    """The part of its traceback that is in no installed library."""
    kept = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_users(frame.f_code):
            # An instruction of −1 makes Python go by the line.
            kept = TracebackType(kept, frame, -1, line)
    return kept


def wants_all_frames() -> bool:
    return jax.config.values["jax_traceback_filtering"] == "off"


def users_stack(error: BaseException | None) -> list[str]:
    """The user's frames as text, from this error or from the one that it was raised for."""
    while error and not users_frames(error):
        error = error.__cause__ or error.__context__
    if error is None:
        return []
    return ["Traceback (your code only):\n", *traceback.format_tb(users_frames(error))]


def with_users_frames_only[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """An error that never passed through the user's code keeps its whole traceback."""

    @wraps(function)
    def trimmed(*arguments: Any, **named: Any) -> Result:
        try:
            return function(*arguments, **named)
        except Exception as error:
            if not wants_all_frames() and (frames := users_frames(error)):
                error.__traceback__ = frames
            raise

    return trimmed


@cache
def is_installed(file: str) -> bool:
    """Whether it belongs to Python or to an installed library."""
    homes = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(map(Path(file).is_relative_to, homes))


def _is_users(code: CodeType) -> bool:
    file = code.co_filename
    generated = file.startswith("<frozen") or code.co_qualname.startswith("__create_fn__")
    return not (generated or is_installed(file) or Path(file).is_relative_to(Path(__file__).parent))
