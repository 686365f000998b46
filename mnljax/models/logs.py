"""Transitions from outside: checked against a model, row by row, and arranged into episodes."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np

from mnljax import validation
from mnljax.models.columns import Refuse, Rows, flat_rows, numbers
from mnljax.models.factored import FactoredModel
from mnljax.models.linear_gaussian import LinearGaussianModel
from mnljax.models.logit import LogitModel, cell
from mnljax.models.trajectory import Trajectory

Model = LogitModel | LinearGaussianModel

# The fields of a model that a check reads. Others, such as the features, may be traced.
_READ = "offsets", "successors", "payoffs", "state_cost", "action_cost"
_costs = jax.jit(jax.vmap(LinearGaussianModel.cost, (None, 0, 0)))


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

    Args:
        outcomes: the index of the outcome that occurred, if `next_states` do not tell.
        rewards: only needed to tell apart outcomes that lead to one state. Rewards are known.
        stages: for rows, each one's step in its episode, from 0. Needed if the stages differ.
        ordered: whether rows are in the order in which they happened, and are to stay so. If not
            they are shuffled, with a fixed seed: an online estimator is misled by sorted rows.
    """
    require_model(model)
    columns = Rows(stages, states, actions, outcomes, next_states, rewards)
    with jax.ensure_compile_time_eval():
        rows, refuse, by_episode = flat_rows(model, columns)
        rows = _checked(model, rows, refuse)
    if not (by_episode or validation.flag("ordered", ordered)):
        order = np.random.default_rng(0).permutation(len(rows.stages))
        rows = Rows(*(column[order] for column in rows))
    return _episodes(model, rows)


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model is a {type(model).__name__}; pass a model, such as env.model")


def checked_episodes(model: Model, episodes: Any, one: bool = False) -> Trajectory:
    """A user's `Trajectory`, of `one` episode or a batch, checked and completed if not traced."""
    require_model(model)
    if not isinstance(episodes, Trajectory):
        raise ValueError(
            f"got a {type(episodes).__name__}; pass a mnljax.Trajectory, as from rollout or logged"
        )
    if validation.is_traced(episodes, [vars(model).get(name) for name in _READ]):
        if episodes.outcomes is None:
            raise ValueError("a traced trajectory or model needs outcomes; call logged beforehand")
        return episodes
    linear = isinstance(model, LinearGaussianModel)
    names = [field.name for field in dataclasses.fields(episodes) if field.repr]
    given = {name: numbers(name, getattr(episodes, name)) for name in names}
    if one != (given["actions"].ndim == 1 + linear):
        wanted = "one episode; for a batch, use replay" if one else "a batch of episodes"
        raise ValueError(f"actions has shape {given['actions'].shape}; pass {wanted}")
    given = jax.tree.map(lambda column: column[None] if one else column, given)
    observed = given.pop("observed")
    if given["next_states"] is not None:
        given["states"] = given["states"][:, : given["actions"].shape[1]]
    with jax.ensure_compile_time_eval():
        rows, refuse, _ = flat_rows(model, Rows(None, **given), observed)
        whole = _episodes(model, _checked(model, rows, refuse), observed)
    return jax.tree.map(lambda column: column[0], whole) if one else whole


def _checked(model: Model, rows: Rows, refuse: Refuse) -> Rows:
    """With every column filled in, and indices as integers."""

    def index(name: str, stop: int) -> Any:
        column = getattr(rows, name)
        if column is None:
            return None
        valid = (column >= 0) & (column < stop) & (column % 1 == 0)
        refuse(valid, lambda i: f"{name} is {column[i]:g}; use a whole number from 0 to {stop - 1}")
        return column.astype(np.int32)

    stages = index("stages", model.horizon)
    if stages is None:
        if not model.stationary:
            raise ValueError("this model's stages differ; pass stages, the step of each row")
        stages = np.arange(len(rows.states)) % model.horizon
    if isinstance(model, LinearGaussianModel):
        paid = -np.asarray(_costs(model, rows.states, rows.actions))
        return rows._replace(stages=stages, outcomes=rows.next_states, rewards=paid)

    factored = isinstance(model, FactoredModel)
    rows = Rows(
        stages,
        index("states", model.states),
        index("actions", model.actions),
        index("outcomes", model.states if factored else model.outcomes),
        index("next_states", model.states),
        rows.rewards,
    )
    on_host = jax.tree.map(lambda x: x if validation.is_traced(x) else np.asarray(x), model)
    return _with_outcomes(on_host, rows, refuse)


def _with_outcomes(model: Any, rows: Rows, refuse: Refuse) -> Rows:
    pairs = rows.states * model.actions + rows.actions
    at = partial(cell, stages=rows.stages, pairs=pairs)
    span = model.payoffs.standard.span
    refuse(
        at(model.payoffs.own) > -np.inf,
        lambda i: (
            f"the model forbids action {rows.actions[i]} in state {rows.states[i]}; "
            "correct the row, or make that action available"
        ),
    )

    def impossible(i: int) -> str:
        told = (("outcome", rows.outcomes), ("next state", rows.next_states))
        result = " with ".join(f"{name} {column[i]}" for name, column in told if column is not None)
        return (
            f"the model calls {result} impossible after action {rows.actions[i]} in state "
            f"{rows.states[i]}; correct the row, or give the model that outcome"
        )

    if isinstance(model, FactoredModel):
        outcomes = following = rows.next_states if rows.outcomes is None else rows.outcomes
        offsets = at(model.offsets, pairs=np.asarray(model.choices(rows.states, rows.actions)))
        fell = np.take_along_axis(offsets, np.asarray(model.chosen(outcomes))[None], 0)[0]
        agree = True if rows.next_states is None else rows.next_states == outcomes
        refuse((fell > -np.inf).all(axis=0) & agree, impossible)
    else:
        fitting, successors = at(model.offsets) > -np.inf, at(model.successors)
        labels = np.arange(model.outcomes)[:, None]
        for own, column in (labels, rows.outcomes), (successors, rows.next_states):
            fitting &= True if column is None else own == column
        refuse(fitting.any(axis=0), impossible)
        if rows.outcomes is None and rows.rewards is not None:
            paid = [model.payoffs.earned(at, np.full_like(pairs, u)) for u in range(model.outcomes)]
            error = np.where(fitting, abs(np.array(paid) - rows.rewards), np.inf)
            # Rewards may be logged to a few digits, or be noisy where they decide nothing.
            close = error.min(axis=0) <= 0.01 * span
            refuse(
                close | (fitting.sum(axis=0) == 1),
                lambda i: (
                    f"rewards is {rows.rewards[i]:g}, but the outcomes that fit pay "
                    f"{np.array(paid)[fitting[:, i], i].round(6).tolist()}; pass outcomes"
                ),
            )
            fitting = error <= error.min(axis=0) + validation.ROUNDING * span
        refuse(
            fitting.sum(axis=0) == 1,
            lambda i: (
                f"outcomes {np.flatnonzero(fitting[:, i]).tolist()} all lead to state "
                f"{rows.next_states[i]}; pass outcomes, or rewards that tell them apart"
            ),
        )
        outcomes = fitting.argmax(axis=0).astype(np.int32)
        following = successors[outcomes, np.arange(len(outcomes))]
    return rows._replace(
        outcomes=outcomes, next_states=following, rewards=model.payoffs.earned(at, outcomes)
    )


def _episodes(model: Model, rows: Rows, kept: np.ndarray | None = None) -> Trajectory:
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
    return Trajectory(states, steps.actions, steps.outcomes, steps.rewards, *pieces)
