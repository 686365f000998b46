"""Compiled programs, kept on disk from one process to the next."""

from pathlib import Path

import jax

_MOST_BYTES = 2**30


def keep_compiled(folder: str | Path | None = None) -> None:
    """Keep every program that this process compiles, so that the next one need not compile it.

    This turns on JAX's persistent cache, so call it before anything is compiled. The folder is by
    default JAX's own if one is set, or else mnljax's in the user's cache, which stays under 1 GiB.
    """
    from platformdirs import user_cache_dir

    if folder is None and not jax.config.values["jax_compilation_cache_dir"]:
        folder = user_cache_dir("mnljax")
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    if folder is not None:
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
