"""Policies and episodes in the user's own words, and back."""

import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax import validation
from mnljax.models import FiniteModel, LogitModel, Trajectory
from mnljax.models.kinds import continues
from mnljax.models.logs import checked_episodes

if TYPE_CHECKING:
    import pandas as pd

_POLICY_COLUMNS = "stage", "state", "action", "probability"


def labelled(problem: Any, given: Any) -> "pd.DataFrame":
    """A policy or a `Trajectory` as a table, with the labels of an environment or a model.

    A policy has a row for each `stage`, `state` and `action` that has a `probability`, in the
    states that can occur then. Episodes have a row for each step, which `logged` reads back.
    """
    import pandas as pd

    model = finite_model(problem)
    if isinstance(given, Trajectory):
        columns = _steps(model, given)
    else:
        policy = checked_policy(model, given)
        cells = np.nonzero(policy * possible_states(model)[..., None])
        columns = dict(zip(_POLICY_COLUMNS, (*cells, policy[cells]), strict=True))
    for name in {"state", "action", "next_state"} & columns.keys():
        own = names_of(model, "actions" if name == "action" else "states")
        named = pd.Series(np.fromiter(own, object, len(own))[columns[name]], dtype=object)
        columns[name] = named.infer_objects() if len(set(map(type, own))) == 1 else named
    return pd.DataFrame(columns)


def finite_model(problem: Any) -> LogitModel:
    model = getattr(problem, "model", problem)
    if not isinstance(model, LogitModel):
        raise ValueError("pass an environment or a model with finite states first")
    return model


def names_of(model: LogitModel, kind: str) -> Sequence[Hashable]:
    """Of its "states" or "actions". Without labels they are numbers."""
    return getattr(model.labels, kind) or range(getattr(model, kind))


def possible_states(model: LogitModel) -> np.ndarray:
    """[H, S], true where some policy can be."""
    if continues(model) or not isinstance(model, FiniteModel):
        return np.ones((model.horizon, model.states), bool)
    allowed = np.asarray(model.available)
    return _walked(model, lambda stage, states: allowed[stage % len(allowed), states])


def checked_policy(model: LogitModel, policy: Any) -> Any:
    """A user's policy as an [H, S, A] array, or a `ValueError`."""
    if (
        callable(policy)
        or isinstance(policy, Mapping)
        or "action" in getattr(policy, "columns", ())
    ):
        policy = _tabulated(model, policy if callable(policy) else _looking_up(model, policy))
    policy = validation.real_array("policy", policy)
    shape = model.horizon, model.states, model.actions
    policy = policy[None] if continues(model) and policy.shape == shape[1:] else policy
    if policy.shape != shape:
        raise ValueError(
            f"policy has shape {policy.shape}; pass action probabilities of shape "
            f"[H, S, A] = {shape}"
        )
    validation.require_distributions("policy", policy)
    own = validation.real_array("rewards", model.payoffs.own).reshape(-1, *shape[1:])
    fix = "is {:g}, but that action is forbidden; see model.available"
    validation.require("policy", (policy == 0) | (own > -np.inf), policy, fix)
    return policy


def _steps(model: LogitModel, given: Trajectory) -> dict[str, Any]:
    is_one = not len(given.actions) or not isinstance(given.actions[0], list | np.ndarray)
    steps = checked_episodes(model, given, one=getattr(given.actions, "ndim", 2 - is_one) == 1)
    following = steps.states[..., 1:] if steps.next_states is None else steps.next_states
    tables = {
        "state": steps.states[..., :-1],
        "action": steps.actions,
        "outcome": steps.outcomes,
        "next_state": following,
        "reward": steps.rewards,
    }
    observed = np.ones(steps.actions.shape) if steps.observed is None else steps.observed
    episode, stage = kept = np.nonzero(np.atleast_2d(observed))
    return {"episode": episode, "stage": stage} | {
        k: np.atleast_2d(x)[kept] for k, x in tables.items()
    }


def _walked(model: FiniteModel, act: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """[H, S], the states that are met when `act(stage, states)` gives their [n, A] weights."""
    following, met = model.next_states, np.zeros((model.horizon + 1, model.states + 1), bool)
    met[0, :-1] = np.asarray(model.initial) > 0
    for stage in range(model.horizon):
        states = np.flatnonzero(met[stage, :-1])
        met[stage + 1, following[stage % len(following), states][act(stage, states) > 0]] = True
    return met[:-1, :-1]


def _tabulated(model: LogitModel, rule: Callable[[int, Hashable], Any]) -> np.ndarray:
    """The rule is asked only about the states that it can meet. Elsewhere play is even."""
    allowed = np.broadcast_to(model.available, (model.horizon, model.states, model.actions))
    policy, labels = allowed / allowed.sum(-1, keepdims=True), names_of(model, "states")
    places = {action: place for place, action in enumerate(names_of(model, "actions"))}

    def act(stage: int, states: np.ndarray) -> np.ndarray:
        policy[stage, states] = 0
        for state in states.tolist():
            chosen = rule(stage, labels[state])
            for action, share in chosen.items() if isinstance(chosen, Mapping) else [(chosen, 1)]:
                place = places.get(action) if isinstance(action, Hashable) else None
                if place is None or (share and not allowed[stage, state, place]):
                    why = (
                        f"none of {reprlib.repr(list(places))}"
                        if place is None
                        else "forbidden there"
                    )
                    raise ValueError(
                        f"policy plays {action!r} in state {labels[state]!r}, which is {why}"
                    )
                policy[stage, state, place] = share
        return policy[stage, states]

    if continues(model) or not isinstance(model, FiniteModel):
        for stage in range(model.horizon):
            act(stage, np.arange(model.states))
    else:
        _walked(model, act)
    return policy


def _looking_up(model: LogitModel, policy: Any) -> Callable[[int, Hashable], Any]:
    """For a dict from states to actions, or a table like that of `labelled`."""
    if isinstance(policy, Mapping):
        return partial(_entry, [policy])
    if "state" not in policy:
        raise ValueError("policy has no column 'state'; pass a table like that of mnljax.labelled")
    by_stage: list[dict] = [{} for _ in range(model.horizon if "stage" in policy else 1)]
    stages = validation.indices("stage", np.asarray(policy.get("stage", 0)), len(by_stage))
    states, actions = (
        validation.indices(
            name, model.labels.numbered(kind, name, policy[name]), getattr(model, kind)
        )
        for name, kind in (("state", "states"), ("action", "actions"))
    )
    labels, names = names_of(model, "states"), names_of(model, "actions")
    for stage, state, action, share in np.broadcast(
        stages, states, actions, policy.get("probability", 1)
    ):
        by_stage[stage].setdefault(labels[state], {})[names[action]] = share
    return partial(_entry, by_stage)


def _entry(by_stage: Sequence[Mapping], stage: int, state: Hashable) -> Any:
    try:
        return by_stage[stage % len(by_stage)][state]
    except KeyError:
        raise ValueError(f"policy has no action for state {state!r} at stage {stage}") from None
