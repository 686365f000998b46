"""A sweep's results as a labelled dataset."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array

from mnljax.agents import Agent
from mnljax.envs import Env
from mnljax.simulation import optimal_value

FORMAT_VERSION = 1
RUNS = ("agent", "instance", "seed")


def dataset(
    envs: Sequence[Env],
    agents: Mapping[str, Agent],
    seeds: np.ndarray,
    tables: Mapping[str, np.ndarray],
    key: Array,
    device: Any,
) -> xr.Dataset:
    """Label [agent, instance, seed, episode] tables, and record what produced them."""
    regret = tables["regret"]
    episodes = regret.shape[-1]
    failed = _mark_failures(regret, list(agents))
    facts = jax.device_get([_facts(env) for env in envs])
    names = dict.fromkeys(name for one in facts for name in one)
    return xr.Dataset(
        {
            **{name: ((*RUNS, "episode"), table) for name, table in tables.items()},
            "cumulative_regret": ((*RUNS, "episode"), regret.cumsum(-1, dtype=np.float64)),
            "failed": (RUNS, failed),
            **{name: ("instance", [one.get(name, np.nan) for one in facts]) for name in names},
            **_constants_table(envs, agents, episodes),
            "definition": ("agent", [repr(agent) for agent in agents.values()]),
        },
        coords={
            "agent": list(agents),
            "instance": np.arange(len(envs)),
            "seed": seeds.astype(np.int64),
            "episode": np.arange(1, episodes + 1),
        },
        attrs={
            "format_version": FORMAT_VERSION,
            "mnljax_version": version("mnljax"),
            "jax_version": jax.__version__,
            "device": device.device_kind,
            "precision": regret.dtype.name,
            "key": np.asarray(jax.random.key_data(key)),
        },
    )


def _mark_failures(regret: np.ndarray, labels: list[str]) -> np.ndarray:
    """Make regret infinite from a run's first non-finite episode on: xarray's means skip NaN."""
    failed = ~np.isfinite(regret).all(axis=-1)
    for run in map(tuple, np.argwhere(failed)):
        regret[run][np.isfinite(regret[run]).argmin() :] = np.inf
    for label, runs in zip(labels, failed, strict=True):
        if runs.any():
            warnings.warn(
                f"{runs.sum()} of {runs.size} runs of {label!r} turned non-finite; their regret is "
                "recorded as infinite, and results['failed'] says which",
                RuntimeWarning,
                stacklevel=4,
            )
    return failed


@jax.jit
def _facts(env: Env) -> dict[str, Any]:
    return {"optimal_value": optimal_value(env), "bound": env.bound} | env.model.facts()


@jax.jit
def _constants(agent: Agent, env: Env, episode: int) -> dict[str, Array]:
    return agent.constants(env.model, episode)


def _constants_table(
    envs: Sequence[Env], agents: Mapping[str, Agent], episodes: int
) -> dict[str, Any]:
    """Each constant at the last episode; NaN for an agent that does not have it."""
    table: dict[str, np.ndarray] = {}
    for row, agent in enumerate(agents.values()):
        for column, env in enumerate(envs):
            for name, value in _constants(agent, env, episodes).items():
                values = table.setdefault(name, np.full((len(agents), len(envs)), np.nan))
                values[row, column] = value
    return {name: (RUNS[:2], values) for name, values in table.items()}
