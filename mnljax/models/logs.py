"""Transitions from outside: checked against a model, row by row, and arranged into episodes."""

import dataclasses
from typing import Any

import jax
import numpy as np

from mnljax import validation
from mnljax.models.bandit import BanditModel
from mnljax.models.columns import LABELLED, Rows, numbers, read_log
from mnljax.models.kinds import Model, continues, require_model
from mnljax.models.labels import labels_of
from mnljax.models.rounds import checked_rounds
from mnljax.models.trajectory import Trajectory
from mnljax.precision import on_device

# The fields of a model that a check reads. Others, such as the features, may be traced.
_READ = "offsets", "successors", "payoffs", "state_cost", "action_cost"


def logged(
    model: Model,
    states: Any,
    actions: Any,
    next_states: Any = None,
    *,
    outcomes: Any = None,
    rewards: Any = None,
    stages: Any = None,
    ordered: bool = False,
) -> Trajectory:
    """Logged transitions as a batch of episodes, for `fit`, `replay` and `warm_start`.

    Pass columns of n rows, or [K, L] arrays of K episodes with L ≤ H steps. In episodes, `states`
    may have one more step in place of `next_states`. A linear system's states and actions have a
    last axis of coordinates. Bad values are refused with their row, counted from 0.

    If the model has labels, states and actions are given by them.
    With no resets, a path of any length is such an episode.
    For a bandit, `states` is None or each round's [n, N, d] items (docs/bandits.md).

    Args:
        outcomes: the index of the outcome that occurred, if `next_states` do not tell.
        rewards: needed if they are unknown, or to tell apart outcomes that lead to one state.
            Where the model knows them, they must agree with it.
        stages: for rows, each one's step in its episode, from 0. Needed if the stages differ.
        ordered: whether rows are in the order in which they happened, and are to stay so. If not
            they are shuffled, with a fixed seed: an online estimator is misled by sorted rows.
    """
    require_model(model)
    if isinstance(model, BanditModel):
        rounds = checked_rounds(model, Trajectory(states, actions, outcomes, rewards), one=False)
        order = np.random.default_rng(0).permutation(len(rounds.actions))
        return (
            rounds
            if validation.flag("ordered", ordered)
            else jax.tree.map(lambda x: x[order], rounds)
        )
    columns = Rows(stages, states, actions, outcomes, next_states, rewards)
    columns = Rows(**_numbered(model, columns._asdict()))
    columns = _as_rows(columns) if continues(model) else columns
    with jax.ensure_compile_time_eval():
        log = read_log(model, columns)
        rows = model.completed(log)
    if not (len(log.shape) == 2 or validation.flag("ordered", ordered)):
        order = np.random.default_rng(0).permutation(len(rows.stages))
        rows = Rows(*(column[order] for column in rows))
    return _episodes(model, rows)


def _numbered(model: Model, columns: dict[str, Any]) -> dict[str, Any]:
    labels = labels_of(model)
    return columns | {x: labels.numbered(kind, x, columns[x]) for x, kind in LABELLED.items()}


def _as_rows(given: Rows) -> Rows:
    """Paths of any length, where a step is an episode."""
    paths = Rows(*map(numbers, given._fields, given))
    if paths.states is None or paths.actions is None or not paths.actions.ndim:
        return given
    *count, steps = paths.actions.shape
    if paths.next_states is None and paths.states.shape == (*count, steps + 1):
        paths = paths._replace(states=paths.states[..., :-1], next_states=paths.states[..., 1:])
    return jax.tree.map(lambda x: x.ravel() if x.shape == (*count, steps) else x, paths)


def checked_episodes(model: Model, episodes: Any, one: bool = False) -> Trajectory:
    """A user's `Trajectory`, of `one` episode or a batch, checked and completed if not traced."""
    require_model(model)
    if not isinstance(episodes, Trajectory):
        raise ValueError(
            f"got a {type(episodes).__name__}; pass a mnljax.Trajectory, as from rollout or logged"
        )
    if isinstance(model, BanditModel):
        return checked_rounds(model, episodes, one)
    if validation.is_traced(episodes, [vars(model).get(name) for name in _READ]):
        if episodes.outcomes is None:
            raise ValueError("a traced trajectory or model needs outcomes; call logged beforehand")
        if episodes.rewards is None and model.unknown_rewards:
            raise ValueError("this model's rewards must be learnt; give the trajectory its rewards")
        return episodes
    names = [field.name for field in dataclasses.fields(episodes) if field.repr]
    given = {name: getattr(episodes, name) for name in names}
    for name, kind in LABELLED.items():
        if isinstance(given[name], np.ndarray) and kind in labels_of(model).resemble_indices:
            raise ValueError(
                f"{name} is a NumPy array, and this model's {kind} are labelled by numbers, so it "
                "could mean either; pass a list of labels, or a JAX array of indices"
            )
    given = {name: numbers(name, x) for name, x in _numbered(model, given).items()}
    if one != (given["actions"].ndim == 1 + bool(model.step_shapes)):
        wanted = "one episode; for a batch, use replay" if one else "a batch of episodes"
        raise ValueError(f"actions has shape {given['actions'].shape}; pass {wanted}")
    if continues(model) and given["actions"].shape[-1] > 1:
        raise ValueError("with no resets an episode is one step; give a path to logged and replay")
    given = jax.tree.map(lambda column: column[None] if one else column, given)
    observed = given.pop("observed")
    if given["next_states"] is not None:
        given["states"] = given["states"][:, : given["actions"].shape[1]]
    with jax.ensure_compile_time_eval():
        rows = model.completed(read_log(model, Rows(None, **given), observed))
        whole = _episodes(model, rows, observed)
        return jax.tree.map(lambda column: column[0], whole) if one else whole


def _episodes(model: Any, rows: Rows, kept: np.ndarray | None = None) -> Trajectory:
    """The k-th row of each stage goes to episode k, or else to the [K, L] steps that are `kept`."""
    if kept is None:
        sizes = np.bincount(rows.stages, minlength=model.horizon)
        order, count = np.argsort(rows.stages, kind="stable"), int(sizes.max())
        episode = np.empty_like(order)
        episode[order] = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    else:
        episode, count = np.nonzero(kept)[0], len(kept)

    def arranged(column: np.ndarray) -> np.ndarray:
        table = np.zeros((count, model.horizon, *column.shape[1:]), column.dtype)
        table[episode, rows.stages] = column
        return table

    steps, observed = Rows(*map(arranged, rows)), arranged(np.ones(len(episode), bool))
    states = np.concatenate([steps.states, steps.next_states[:, -1:]], axis=1)
    whole = observed.all() and np.array_equal(states[:, 1:], steps.next_states)
    pieces = () if whole else (observed, steps.next_states)
    found = Trajectory(states, steps.actions, steps.outcomes, steps.rewards, *pieces)
    return on_device(found) if labels_of(model).resemble_indices else found
