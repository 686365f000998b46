"""An environment from a plain Python function that describes one step."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import jax.numpy as jnp
import numpy as np

from mnljax import validation
from mnljax.envs.importers.arrays import labelled_problem
from mnljax.envs.importers.outcomes import Explorer, Outcome
from mnljax.envs.norms import require_theta_or_bound
from mnljax.models.labels import Labels, Names, named_theta

MOST_ACTIONS = 10**6


def from_function(
    outcomes: Callable[[Any, Any], Iterable[Outcome]],
    initial_state: Any,
    actions: Iterable[Hashable],
    theta: Any,
    horizon: int,
    bound: Any = None,
) -> Any:
    """An MDP of the states that `outcomes` can reach within the horizon, with your own labels.

    Args:
        outcomes: plain Python, called once for each state and action. It returns a list of
            `Outcome`, or an empty list to forbid the action.
        initial_state: any hashable value, or a dict of such states' probabilities.
        actions: a list of hashable values.
        theta: [d] or [H, d]; or by name, as a dict or a `Fit`. With None you get the model alone,
            for live use and logs, and give `bound`.
        bound: as in `from_arrays`.

    >>> def toss(heads, action):
    ...     return [Outcome(heads, 0), Outcome(heads + 1, [1], reward=1)]
    >>> from_function(toss, 0, ["toss"], theta=[0.5], horizon=3).model.labels.states
    (0, 1, 2, 3)
    """
    if not callable(outcomes):
        raise ValueError(f"outcomes is {outcomes!r}; pass a function of a state and an action")
    require_theta_or_bound(theta, bound)
    horizon, (names, theta) = validation.horizon(horizon), named_theta(theta)
    starts, actions = _checked_starts(initial_state), _checked_actions(actions)
    return _built(outcomes, starts, actions, names, theta, bound, horizon)


def _built(
    outcomes: Callable,
    starts: Mapping[Hashable, float],
    actions: Names,
    names: Names | None,
    theta: Any,
    bound: Any,
    horizon: int | None = None,
) -> Any:
    dim = None
    if theta is not None:
        theta = validation.real_array("theta", theta)
        dim = max(theta.shape[-1], 1) if theta.ndim else 1
        validation.require_finite(
            "theta", validation.staged("theta", theta, "d", (dim,), horizon or 1)
        )
    found = Explorer(outcomes, actions, names, dim)
    found.explore(starts, horizon or math.inf)

    order = _order(found.states)
    numbers, initial = np.argsort(order), np.zeros(len(order))
    initial[numbers[: len(starts)]] = list(starts.values())
    names, unexplored = tuple(found.columns) or None, numbers[found.explored :]
    labels = Labels(
        tuple(found.states[x] for x in order),
        actions,
        names,
        tuple(sorted(unexplored.tolist())),
        partial(_built, outcomes, starts, actions, names) if len(unexplored) else None,
    )
    given = {"theta": theta, "horizon": horizon or 1, "bound": bound, "initial_state": initial}
    return labelled_problem(labels, **_tables(found, numbers), **given)


def _checked_starts(given: Any) -> dict[Hashable, float]:
    if not isinstance(given, Mapping) or isinstance(given, Hashable):
        _require_hashable("initial_state", given)
        return {given: 1.0}
    shares = validation.shaped("initial_state", list(given.values()), (len(given),))
    validation.require_distributions("initial_state", shares)
    return dict(zip(given, shares.tolist(), strict=True))


def _checked_actions(given: Any) -> Names:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise ValueError(f"actions is {given!r}; pass a list of them, such as range(3) or ['wait']")
    actions = tuple(islice(given.tolist() if hasattr(given, "tolist") else given, MOST_ACTIONS + 1))
    validation.count("the number of actions", len(actions), most=MOST_ACTIONS)
    _require_hashable("actions", actions)
    for action, times in Counter(actions).most_common(1):
        if times > 1:
            raise ValueError(f"actions has {action!r} {times} times; list each once")
    return actions


def _require_hashable(name: str, value: Any) -> None:
    try:
        hash(value)
    except TypeError as error:
        raise ValueError(f"{name} cannot be hashed ({error}); use a tuple or a frozenset") from None


def _order(states: list[Any]) -> list[int]:
    """Sorted if they can be, so that the states 0, 1, 2, ... keep their numbers."""
    with suppress(TypeError):
        return sorted(range(len(states)), key=states.__getitem__)
    return list(range(len(states)))


def _tables(found: Explorer, numbers: np.ndarray) -> dict[str, Any]:
    """The arguments of `from_arrays`, with the k-th state that was found at `numbers[k]`."""
    actions, dim = len(found.actions), found.dim or len(found.columns) or 1
    sizes, lengths = np.asarray(found.sizes), np.asarray(found.lengths)
    features = np.zeros((len(lengths), dim))
    features[np.arange(dim) < lengths[:, None]] = found.features
    rewards, offsets = np.asarray(found.rewards), np.asarray(found.offsets)
    for name, values in ("features", features), ("reward", rewards), ("offset", offsets):
        for at in np.argwhere(~(abs(values) <= jnp.finfo(jnp.result_type(float)).max))[:1]:
            found.refuse(int(at[0]), f"gives {values[*at]} in its {name}; use a finite number")

    pairs, starts = np.arange(len(sizes)).repeat(sizes), (sizes.cumsum() - sizes).repeat(sizes)
    cells = numbers[pairs // actions], pairs % actions, np.arange(len(pairs)) - starts

    def table(values: np.ndarray) -> np.ndarray:
        shape = len(numbers), actions, found.widest, *values.shape[1:]
        (whole := np.zeros(shape, values.dtype))[cells] = values
        return whole

    mask, successors = table(np.ones(len(pairs), bool)), table(numbers[found.successors])
    # No episode acts in an unexplored state, but every state needs an action.
    ends = numbers[found.explored :]
    mask[ends, 0, 0], successors[ends, 0, 0] = True, ends
    paid, by_outcome = table(rewards), (rewards != rewards[starts]).any()
    return {
        "features": table(features),
        "successors": successors,
        "rewards": 0 * paid[..., 0] if by_outcome else paid[..., 0],
        "outcome_rewards": paid if by_outcome else None,
        "offsets": table(offsets),
        "mask": mask,
        "available": mask[..., 0],
    }
