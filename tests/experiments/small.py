"""A sweep that traces and compiles quickly, and whose every number depends on the run's history."""

from contextlib import contextmanager, suppress
from itertools import count
from unittest import mock

import jax
import jax.numpy as jnp
import xarray as xr

import mnljax as mj
from mnljax.experiments import tiles, workers
from tests.oracles.problem import random_problem

ENVS = [mj.envs.from_arrays(**random_problem(seed).arguments) for seed in range(3)]


class Wanderer(mj.agents.Agent):
    """Its state holds a key, an integer and a dict."""

    heat: float = 1.0

    def init(self, model):
        return {"key": jax.random.key(1), "steps": 0}

    def scale(self):
        return self.heat

    def plan(self, key, model, state):
        q = jax.random.uniform(state["key"], (model.horizon, model.states, model.actions))
        return mj.Plan(q, jax.nn.softmax(self.scale() * q))

    def update(self, model, state, trajectory):
        key = jax.random.fold_in(state["key"], jnp.sum(trajectory.states))
        return {"key": key, "steps": state["steps"] + 1}

    def constants(self, model, episode=1):
        return {"heat": self.scale()}


AGENTS = {"a": Wanderer(), "b": Wanderer(3.0)}
SMALL = {
    "envs": ENVS[:2],
    "agents": AGENTS,
    "seeds": 6,
    "episodes": 125,
    "digits": 2,
    "batch_size": 4,
}


def sweep(out=None, **changes):
    return mj.sweep(**SMALL | changes, out=out)


def assert_same(first, second):
    """In all but the time that they took."""
    xr.testing.assert_identical(*(x.drop_vars("seconds") for x in (first, second)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tile_files(out):
    return sorted(out.glob("mnljax-checkpoints/v2/runs/*.npz"))


class Killed(BaseException):
    pass


@contextmanager
def killed_after(chunks):
    """Sweeps save after every episode, and die once they have played this many."""
    play, begun = tiles.chunks, count()

    def dying(*arguments, **named):
        for chunk in play(*arguments, **named):
            if next(begun) >= chunks:
                raise Killed
            yield chunk

    with (
        mock.patch.multiple(tiles, chunks=dying, CHUNK_SECONDS=0),
        mock.patch.object(workers, "CHECKPOINT_SECONDS", 0),
        suppress(Killed),
    ):
        yield
