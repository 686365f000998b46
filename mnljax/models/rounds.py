"""A bandit's rounds from outside, checked against its model."""

from typing import Any

import jax
import numpy as np

from mnljax import validation
from mnljax.kernels.shelves import EMPTY
from mnljax.models.bandit import BanditModel, Round
from mnljax.models.columns import numbers
from mnljax.models.trajectory import Trajectory
from mnljax.validation import require


def checked_choices(model: BanditModel, name: str, given: Any, leading: int, size: int) -> Any:
    """Choices among `size` items, after some `leading` axes. Short shelves are filled up."""
    is_ragged = getattr(given, "dtype", object) == object  # noqa: E721
    if model.prices is not None and leading and is_ragged:
        given = [np.ravel(row).tolist() for row in given]
        longest = max(map(len, given), default=0)
        given = [row + [EMPTY] * (longest - len(row)) for row in given]
    choices = validation.real_array(name, given)
    if model.items is None:
        wanted = (*choices.shape[:leading], model.dim)
        choices = validation.shaped(name, choices, wanted, "n, " * leading + "d")
        lengths = (choices**2).sum(-1) ** 0.5
        require(name, lengths <= 1 + validation.ROUNDING, lengths, "has length {:g}, more than 1")
        return choices
    is_shelf = model.prices is not None
    if choices.ndim != leading + is_shelf or (is_shelf and choices.shape[-1] > model.shelf):
        each = f"a list of at most {model.shelf} items" if is_shelf else "one arm's index"
        raise ValueError(f"{name} has shape {choices.shape}; pass {each}{' a round' * leading}")
    fix = f"is {{:g}}; use a whole number from 0 to {size - 1}" + ", or -1 for none" * is_shelf
    require(name, (choices >= -is_shelf) & (choices < size) & (choices % 1 == 0), choices, fix)
    xp = validation.array_module(choices)
    if is_shelf:
        ordered = xp.sort(choices, axis=-1)
        distinct = (ordered[..., 1:] != ordered[..., :-1]) | (ordered[..., 1:] == EMPTY)
        repeated = xp.where(distinct, EMPTY, ordered[..., 1:]).max(-1, initial=EMPTY)
        require(name, distinct.all(-1), repeated, "shows item {:g} twice")
        more = [(0, 0)] * leading + [(0, model.shelf - choices.shape[-1])]
        choices = xp.pad(choices, more, constant_values=EMPTY)
    return choices.astype(np.int32)


def checked_rounds(model: BanditModel, played: Trajectory, one: bool) -> Round:
    """Its `states` may hold each round's [N, d] items, where those are not the model's."""
    shown = getattr(played, "shown", None)
    if validation.is_traced(played, model.items):
        if shown is None and one and played.states is None:
            shown = model.shown(jax.numpy.asarray(played.actions))
        if shown is None or played.outcomes is None:
            raise ValueError("traced rounds need their outcomes and features; call logged first")
        return Round(None, played.actions, played.outcomes, played.rewards, shown=shown)

    leading = int(not one)
    items = None if played.states is None else validation.real_array("states", played.states)
    size = 2**31 if shown is not None else model.size if items is None else items.shape[-2:][0]
    actions = checked_choices(model, "actions", played.actions, leading, size)
    rounds = actions.shape[:leading]
    if 0 in rounds:
        raise ValueError("actions is empty; pass at least one round")
    outcomes = _checked_outcomes(model, played, actions, rounds)
    if shown is None:
        shown = _shown(model, items, actions, rounds)
    shown = validation.shaped("shown", shown, (*rounds, model.shelf, model.dim))
    return Round(None, actions, outcomes, None, shown=shown)


def _checked_outcomes(model: BanditModel, played: Any, actions: Any, rounds: tuple) -> np.ndarray:
    is_arm = model.prices is None
    name = "rewards" if is_arm and played.outcomes is None else "outcomes"
    if (outcomes := numbers(name, getattr(played, name))) is None:
        raise ValueError("pass outcomes, to say what happened")
    if outcomes.shape != rounds:
        raise ValueError(f"{name} has shape {outcomes.shape}; to match actions, pass {rounds}")
    if is_arm:
        require(name, (outcomes == 0) | (outcomes == 1), outcomes, "is {:g}; use 1 or 0")
        if played.rewards is not None:
            paid = numbers("rewards", played.rewards)
            require("rewards", paid == outcomes, paid, "is {:g}, but an arm pays its outcome")
    else:
        possible = (outcomes == EMPTY) | (actions == outcomes[..., None]).any(-1)
        fix = "is {:g}, which was not on the shelf; give the item that was bought, or -1 for none"
        require("outcomes", possible, outcomes, fix)
    return outcomes.astype(np.int32)


def _shown(model: BanditModel, items: Any, actions: np.ndarray, rounds: tuple) -> np.ndarray:
    if model.items is None:
        return actions[..., None, :]
    if items is None and rounds and "features" in model.changes:
        raise ValueError("this bandit's items change; pass each round's as states, [n, N, d]")
    if items is not None and (items.shape[:-2], items.shape[-1:]) != (rounds, (model.dim,)):
        raise ValueError(
            f"states has shape {items.shape}; pass None, or each round's items as "
            f"[{'n, ' * len(rounds)}N, {model.dim}]"
        )
    places = actions.reshape(*rounds, -1)
    if items is None:
        own = np.asarray(model.items).T[places]
    else:
        own = np.take_along_axis(items, places[..., None], axis=-2)
    return np.where(places[..., None] == EMPTY, 0, own)
