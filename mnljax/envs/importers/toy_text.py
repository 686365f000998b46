"""Gymnasium environments that publish their transition table."""

from collections import defaultdict
from typing import Any

import numpy as np

from mnljax import extras, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.assembly import assemble, initial_distribution
from mnljax.envs.importers.playtest import Table, is_stock, require_faithful
from mnljax.envs.importers.rewards import checked_rewards
from mnljax.envs.importers.tabular import listed_parts


def from_gymnasium(
    env: Any, horizon: int | None = None, *, bound: Any = None, initial_state: Any = None
) -> FiniteEnv:
    """A Gymnasium environment with a table `P`, such as FrozenLake, CliffWalking or Taxi.

    States and actions keep their numbers. Termination leads to a state that is never left and pays
    nothing: the terminal state itself, or one extra last state if play can also go on from there.
    Entries that agree in next state and reward become one outcome, with the features of
    `from_tabular`. If `step` or `reset` is not Gymnasium's own, the environment is first played,
    and refused if it departs from its table.

    Args:
        env: the environment, or its id for `gymnasium.make`.
        horizon: H; by default the environment's time limit.
        initial_state: a state or a distribution; by default its `initial_state_distrib`.
    """
    gymnasium = extras.module("gymnasium")
    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"env is {env!r}: {error}") from None
    inner, limits = _unwrapped(gymnasium, env)
    given = horizon is not None
    if horizon is None and (horizon := min(limits, default=None)) is None:
        raise ValueError("this environment has no time limit; pass horizon")
    own_start = initial_state is None
    if own_start and (initial_state := getattr(inner, "initial_state_distrib", None)) is None:
        raise ValueError("this environment has no initial_state_distrib; pass initial_state")
    states, actions = int(inner.observation_space.n), int(inner.action_space.n)
    initial = initial_distribution(initial_state, states)
    merged = _merged(inner.P, states, actions)
    start, steps = initial if own_start else None, validation.horizon(horizon)
    require_faithful(inner, merged, start, steps, replaces_limit=given)
    table, size = _with_absorbing_ends(merged, initial, actions)

    listed = np.zeros((3, 1, size, actions, max(map(len, table.values()))))
    for (state, action), outcomes in table.items():
        for u, ((following, reward, _), probability) in enumerate(sorted(outcomes.items())):
            listed[:, 0, state, action, u] = probability, following, reward
    probabilities, successors, paid = listed
    validation.require_distributions("P", probabilities[0])
    mask, allowed = probabilities > 0, ~(paid == -np.inf).any(-1)
    paid = np.where(allowed[..., None], paid, 0)
    validation.require_finite("the rewards of P", paid[0])
    horizon, initial = validation.horizon(horizon), np.pad(initial, (0, size - states))
    rewards = checked_rewards(paid[0, ..., 0], allowed[0], (size, actions), horizon)
    blocks, tables, theta = listed_parts(probabilities, successors, mask, rewards)
    extra = (paid - paid[..., :1]) * mask
    tables = tables._replace(outcome_rewards=extra if extra.any() else None)
    return assemble(blocks, tables, theta[0], horizon, bound, initial)


def _unwrapped(gymnasium: Any, env: Any) -> tuple[Any, list[int]]:
    """The environment under its wrappers, if its table is the whole story, and its time limits."""
    if not isinstance(env, gymnasium.Env):
        raise ValueError(
            f"env is a {type(env).__name__}; pass one Gymnasium environment, or its id"
        )
    inner, spaces = env.unwrapped, (env.unwrapped.observation_space, env.unwrapped.action_space)
    if not hasattr(inner, "P") or not all(isinstance(x, gymnasium.spaces.Discrete) for x in spaces):
        raise ValueError(
            f"{type(inner).__name__} has no transition table (P, over discrete states and "
            "actions) to import; describe it with model_from_arrays, and use plan and update"
        )
    if getattr(inner, "fickle_passenger", False):
        raise ValueError("Taxi's table leaves out the fickle passenger; turn that option off")
    wrappers = gymnasium.wrappers
    harmless = (
        *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker),
        *(wrappers.RecordEpisodeStatistics, wrappers.RecordVideo),
        *(wrappers.RenderCollection, wrappers.HumanRendering),
    )
    limits = []
    while env is not inner:
        if not (isinstance(env, harmless) and is_stock(env)):
            raise ValueError(
                f"the wrapper {type(env).__name__} may change what the table says; "
                "pass env.unwrapped to import the environment without it"
            )
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)  # `spec` lacks it without `gymnasium.make`
        env = env.env
    return inner, limits


def _merged(entries: Any, states: int, actions: int) -> Table:
    table: Table = defaultdict(lambda: defaultdict(float))
    for state, action in np.ndindex(states, actions):
        merged = table[state, action]
        try:
            for probability, following, reward, terminated in entries[state][action]:
                if probability:
                    merged[range(states).index(following), float(reward), bool(terminated)] += (
                        probability
                    )
        except LookupError, TypeError, ValueError:
            raise ValueError(
                f"P[{state}][{action}] must list (probability, next state, reward, terminated), "
                f"with states from 0 to {states - 1}"
            ) from None
    return table


def _with_absorbing_ends(table: Table, initial: np.ndarray, actions: int) -> tuple[Table, int]:
    """The table in which no episode ends early, and its number of states."""
    live = set(frontier := np.flatnonzero(initial).tolist())
    while frontier:
        state = frontier.pop()
        onward = {s for a in range(actions) for s, _, ends in table[state, a] if not ends} - live
        live |= onward
        frontier += onward
    terminal = {s for (state, _), x in table.items() if state in live for s, _, ends in x if ends}
    extra = [len(initial)] if terminal & live else []
    endless: Table = {pair: defaultdict(float) for pair in table}
    for pair, outcomes in table.items():
        for (following, reward, ends), probability in outcomes.items():
            moved = extra[0] if extra and ends and following in live else following
            endless[pair][moved, reward, False] += probability
    for state in [*terminal - live, *extra]:
        endless |= {(state, action): {(state, 0.0, False): 1.0} for action in range(actions)}
    return endless, len(initial) + len(extra)
