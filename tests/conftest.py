import os
from unittest import mock

import jax
import matplotlib
import pytest
from hypothesis import settings

from mnljax import memory

# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Compiling is most of the tests' time, and these flags halve it. Subprocesses keep the defaults.
if jax.__version_info__ < (0, 11):
    quick = " --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
    with mock.patch.dict(os.environ, XLA_FLAGS=os.environ.get("XLA_FLAGS", "") + quick):
        jax.jit(abs)(1)

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def room_for_programs():
    memory.make_room_for_programs()


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever XLA compiles a program."""
    monkeypatch.setattr("mnljax.experiments.retracing.MOST_GENERATIONS", 10**9)
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="session")
def private_program_cache(tmp_path_factory):
    """Commands that the tests start keep their compiled programs here, not in the user's cache."""
    with mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=str(tmp_path_factory.mktemp("jax"))):
        yield
