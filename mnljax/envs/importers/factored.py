"""Factored MDPs from each factor's own table."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.assembly import assemble
from mnljax.envs.importers.rewards import checked_rewards
from mnljax.envs.importers.tabular import from_tabular, tabular_parts
from mnljax.models import FactoredModel
from mnljax.models.factored import Structure

# The most numbers in one run's Q-values and partial sums, or in a table of joint transitions.
MOST_NUMBERS = 2**26


def from_factored(
    transitions: Sequence[Any],
    parents: Sequence[Sequence[int]],
    rewards: Any,
    horizon: int,
    *,
    local_actions: Any = None,
    available: Any = None,
    bound: Any = None,
    initial_state: Any = 0,
) -> FiniteEnv:
    """An MDP whose state has F factors that move independently, given the last state and action.

    Learners know the parents and which values can follow, but not their probabilities. States are
    numbered as by `numpy.ravel_multi_index`.

    Args:
        transitions: for each factor, [its parents' values..., its actions, its next value].
        parents: for each factor, the factors that it depends on, in the order of those axes.
        rewards: [S, A], or [each factor's value..., A], of any scale. −∞ forbids an action.
        available: shaped like `rewards`, false for the actions that are forbidden.
        horizon, bound, initial_state: as in `from_arrays`.
        local_actions: [F, A], the entry of each factor's action axis that each action selects. By
            default every factor has all A actions.
    """
    horizon = validation.horizon(horizon)
    tables = [validation.real_array(f"transitions[{i}]", x) for i, x in enumerate(transitions)]
    structure = _checked_structure(tables, parents, local_actions)
    require_plannable(structure, horizon)
    states, actions = math.prod(structure.sizes), len(structure.local_actions[0])

    def by_state(name: str, table: Any, masked: float) -> Any:
        table = validation.real_array(name, table, masked=masked)
        return (
            table.reshape(states, actions) if table.shape == (*structure.sizes, actions) else table
        )

    available = None if available is None else by_state("available", available, 0)
    rewards = by_state("rewards", rewards, -np.inf)
    rewards = checked_rewards(rewards, available, (states, actions), horizon)

    # The factors' own pairs, one under another, are a tabular problem.
    xp, widest = validation.array_module(tables), max(structure.sizes)
    rows = [xp.pad(x.reshape(-1, x.shape[-1]), [(0, 0), (0, widest - x.shape[-1])]) for x in tables]
    stacked = xp.concatenate(rows)[:, None]
    exists = np.arange(widest) < np.repeat(structure.sizes, list(map(len, rows)))[:, None, None]
    reachable = exists if validation.is_traced(stacked) else stacked > 0
    blocks, parts, theta = tabular_parts(stacked, reachable, rewards, compact=False)
    kind = partial(FactoredModel, structure=structure)
    parts = parts._replace(successors=None)
    return assemble(blocks, parts, theta, horizon, bound, initial_state, kind=kind)


def _checked_structure(tables: list[Any], parents: Any, local_actions: Any) -> Structure:
    factors = len(tables)
    if not factors or not isinstance(parents, Collection) or len(parents) != factors:
        raise ValueError(
            f"transitions has {factors} factors, and parents is {parents!r}; "
            "pass at least one factor, and a list of parents for each"
        )
    parents = [
        validation.indices(f"parents[{i}]", own, factors).ravel() for i, own in enumerate(parents)
    ]
    for i, (table, own) in enumerate(zip(tables, parents, strict=True)):
        if len(set(own)) < len(own):
            raise ValueError(f"parents[{i}] is {own.tolist()}; list each parent once")
        if table.ndim != len(own) + 2 or not table.size:
            raise ValueError(
                f"transitions[{i}] has shape {table.shape}; pass an axis for each of its "
                f"{len(own)} parents, one for the action and one for its next value"
            )
    if local_actions is None:
        local_actions = [range(tables[0].shape[-2])] * factors
    local = validation.indices(
        "local_actions", local_actions, max(table.shape[-2] for table in tables)
    )
    if local.ndim != 2 or len(local) != factors or not local.size:
        raise ValueError(f"local_actions has shape {local.shape}; pass [F, A] with F = {factors}")
    sizes = tuple(table.shape[-1] for table in tables)
    nested = (tuple(tuple(row.tolist()) for row in rows) for rows in (parents, local))
    structure = Structure(sizes, *nested)
    for i, table in enumerate(tables):
        shape, axes = (*structure.table_shape(i), sizes[i]), "parents' values, actions, next value"
        validation.shaped(f"transitions[{i}]", table, shape, axes)
        validation.require_distributions(f"transitions[{i}]", table)
    return structure


def require_plannable(structure: Structure, horizon: int) -> None:
    """Refuse before anything the size of the joint state space is built."""
    states = math.prod(structure.sizes)
    numbers = horizon * states * len(structure.local_actions[0])
    if numbers > MOST_NUMBERS or numbers + sum(structure.elimination().values()) > MOST_NUMBERS:
        raise ValueError(
            f"the {len(structure.sizes)} factors have about 10^{math.log10(states):.1f} joint "
            f"states, too many to plan in: exact planning would hold over {MOST_NUMBERS:,} "
            "numbers a run; use fewer factors, fewer parents or a shorter horizon"
        )


def sysadmin(machines: int = 6, horizon: int = 10, *, bound: Any = None) -> FiniteEnv:
    """A ring of machines, each down (0) or running (1), that all start running.

    Action i reboots machine i, and the last action does nothing. A rebooted machine runs. A
    running one keeps running with probability 0.95, or 0.7 if the one before it is down. One that
    is down recovers with 0.1. The reward is the number running, less 0.75 for a reboot.
    """
    machines = validation.count("machines", machines, least=2, most=10**5)
    horizon = validation.horizon(horizon)
    if machines > math.log2(MOST_NUMBERS):
        require_plannable(Structure((2,) * machines, (), ((0,),)), horizon)
    running = np.ones((2, 2, 2))  # [the machine before, this one, rebooted]
    running[..., 0] = [[0.1, 0.7], [0.1, 0.95]]
    parents = tuple(((i - 1) % machines, i) for i in range(machines))
    rebooted = np.eye(machines, machines + 1, dtype=int)
    require_plannable(Structure((2,) * machines, parents, tuple(map(tuple, rebooted))), horizon)
    rewards = np.bitwise_count(np.arange(2**machines))[:, None] - 0.75 * rebooted.sum(axis=0)
    return from_factored(
        [np.stack([1 - running, running], axis=-1)] * machines,
        parents,
        rewards,
        horizon,
        local_actions=rebooted,
        bound=bound,
        initial_state=2**machines - 1,
    )


def flattened(env: FiniteEnv) -> FiniteEnv:
    """A factored MDP as a tabular one over its joint states, for agents that know no factors."""
    model = env.model
    if not isinstance(model, FactoredModel):
        raise ValueError(f"env is {model.kind}; pass a factored environment")
    states, actions = model.states, model.actions
    if states**3 * actions > MOST_NUMBERS:  # one-hot features are S × S for each pair
        raise ValueError(
            f"env has {states:,} joint states, too many to flatten: its features would hold over "
            f"{MOST_NUMBERS:,} numbers; use fewer factors"
        )
    probabilities = model.probabilities(env.parameter)[:, 0]
    transitions = jax.vmap(model.expected, (None, 0), -1)(probabilities, jnp.eye(states))
    own, anchor = model.payoffs.own, model.payoffs.anchor
    rewards = validation.real_array("rewards", own) + validation.real_array("rewards", anchor)
    rewards = rewards.reshape(-1, states, actions)
    return from_tabular(
        transitions.reshape(states, actions, states),
        rewards[0] if len(rewards) == 1 else rewards,
        model.horizon,
        initial_state=model.initial,
    )
