"""What the code that is being traced will be compiled for."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import jax


class Target(NamedTuple):
    """Code is right for every target, and only fastest on its own."""

    gpu: bool = False
    wide: bool = False  # whether runs will advance side by side
    whole: bool = False  # whether it is part of a program that will be streamlined as a whole


# JAX keeps the traces that were made under different values of these apart.
_target, _gpu_form = jax.make_user_context(Target()), jax.make_user_context(False)


def target() -> Target:
    return _target.value


def targeting(chosen: Target) -> AbstractContextManager:
    return _target(chosen)


def gpu_form() -> AbstractContextManager:
    """Within it, runs and sweeps compile as they do for a GPU, on whatever device there is."""
    return _gpu_form(True)


def takes_gpu_form(platform: str) -> bool:
    return platform != "cpu" or _gpu_form.value
