import gc
import os
from collections import defaultdict
from itertools import count, groupby
from unittest import mock

import jax
import matplotlib
import pytest
from hypothesis import settings

# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Compiling is most of the tests' time, and this flag halves it. See `as_users_compile`.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"

from mnljax.backend import caching, devices

jax.config.update("jax_traceback_in_locations_limit", 0)  # which also saves some compiling
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


# Something of every layer, for under two minutes on two cores.
QUICK = {
    *("likelihood", "intervals", "omd_and_bonus", "lanes", "importers", "forbidden", "family"),
    *("ucrl_mnl_ol", "parts", "theory_cho", "saving", "logged", "fit", "optimizer", "summary"),
    *("files", "results", "limits", "version1", "progress", "booleans", "real_array"),
}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case of every test")
    parser.addoption("--quick", action="store_true", help="run only the files in QUICK")


def pytest_ignore_collect(collection_path, config):
    is_test = collection_path.name.startswith("test_") and collection_path.suffix == ".py"
    name = collection_path.stem.removeprefix("test_")
    return (config.getoption("quick") and is_test and name not in QUICK) or None


def pytest_collection_modifyitems(config, items):
    def is_usual(item):
        mark = item.get_closest_marker("usually")
        if mark and "every" in mark.kwargs:
            return next(met[item.function]) % mark.kwargs["every"] == 0
        return mark is None or (bool(mark.args) and item.callspec.id in mark.args)

    met = defaultdict(count)
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") in QUICK)  # they end evenly
    marked = [item for item in items if getattr(item.get_closest_marker("usually"), "args", ())]
    for _, cases in groupby(marked, lambda item: item.function):
        first, *_ = cases = list(cases)
        missing = {*first.get_closest_marker("usually").args} - {x.callspec.id for x in cases}
        assert not missing or config.args_source is config.ArgsSource.ARGS, (first.nodeid, missing)
    if not config.getoption("exhaustive"):
        usual = {item: is_usual(item) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if not usual[item]])
        items[:] = filter(usual.get, items)


@pytest.fixture(autouse=True)
def room_for_programs():
    gc.unfreeze()
    caching.make_room_for_programs()
    gc.freeze()  # JAX's caches hold millions of objects, which every collection would visit


@pytest.fixture
def as_users_compile():
    """Sweeps are optimised in full, which also repays itself where they play many episodes."""
    with mock.patch.dict(devices.SWEEP_OPTIONS, xla_backend_optimization_level=2):
        yield


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever XLA compiles a program."""
    monkeypatch.setattr("mnljax.backend.retracing.MOST_GENERATIONS", 10**9)
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="session")
def private_program_cache(tmp_path_factory, worker_id):
    """The tests share their compiled programs, and leave none in the user's cache."""
    shared = tmp_path_factory.getbasetemp().parent if worker_id != "master" else None
    folder = str((shared or tmp_path_factory.getbasetemp()) / "programs")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=folder):
        yield
