"""From the user's rewards to `Payoffs`: what is forbidden, and the range of what matters.

A reward sets no scale if it lies in a state that cannot be reached, or is so low that a learner can
tell, without knowing θ, that it never pays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import validation
from mnljax.models.payoffs import Payoffs, Units
from mnljax.precision import constant, on_host
from mnljax.validation import ROUNDING, array_module, is_traced

# An outcome is ruinous if it costs this many times all that an episode can gain by risking it.
_RUINOUS = 10


class Tables(NamedTuple):
    """Each has a leading axis of 1 or H stages. Masked entries hold 0."""

    mask: Any  # [T, S, A, U]
    successors: Any  # [T, S, A, U]
    offsets: Any  # [T, S, A, U]
    rewards: Any  # [T, S, A], −∞ for a forbidden action
    outcome_rewards: Any  # [T, S, A, U] or None


def with_stages(array: Any, rank: int) -> Any:
    """With a first axis of stages, of length 1 if they all agree."""
    if array.ndim == rank:
        return array[None]
    same = not is_traced(array) and all(np.array_equal(x, array[0], equal_nan=True) for x in array)
    return array[:1] if same else array


def checked_rewards(rewards: Any, available: Any, shape: tuple[int, int], horizon: int) -> Any:
    """[T, S, A] rewards, with −∞ for each action that is forbidden, however that was said."""
    rewards = validation.real_array("rewards", rewards, masked=-np.inf)
    rewards = validation.staged("rewards", rewards, "S, A", shape, horizon)
    allowed = ~(rewards < float(jnp.finfo(jnp.result_type(float)).min))
    if available is not None:
        given = validation.staged("available", available, "S, A", shape, horizon)
        fix = "is {:g}; use True or False"
        validation.require("available", (given == 0) | (given == 1), given, fix)
        allowed = allowed & (given == 1)
    xp = array_module(rewards, allowed)
    validation.require_finite("rewards", xp.where(allowed, rewards, 0))
    fix = "leaves this state no action; allow one, such as a self-loop that pays nothing"
    name = "rewards" if available is None else "available"
    validation.require(name, allowed.any(-1), allowed.any(-1), fix)
    return with_stages(xp.where(allowed, rewards, -np.inf), 2)


def in_use(rewards: Any, available: Any, staged: bool) -> Any:
    """[T, S, A], the pairs whose transitions are read. T is 1 unless these are `staged`."""
    allowed = np.ones((1, *rewards.shape[1:]), bool)
    if not is_traced(rewards):
        allowed = rewards > -np.inf
    elif available is not None and not is_traced(available):
        allowed = with_stages(validation.real_array("available", available) == 1, 2)
    return allowed if staged else allowed.any(axis=0, keepdims=True)


def in_play(payoffs: Payoffs) -> Any:
    """[S, A], the pairs that can be met and are not ruinous. All of them, if rewards are traced."""
    if is_traced(payoffs):
        return True
    own, origin, span, safe = map(np.asarray, (payoffs.own, *payoffs.standard[:2], payoffs.safe))
    bearable = (own >= origin - _RUINOUS * span).any(axis=0)
    return bearable.reshape(len(safe), -1) & safe[:, None]


def by_pair(table: Any) -> Any:
    """[T, S, A, ...] as [..., T, N]."""
    flat = table.reshape(len(table), -1, *table.shape[3:])
    return array_module(table).moveaxis(flat, (0, 1), (-2, -1))


def payoffs(tables: Tables, initial: Any, horizon: int, reached: Any = None) -> Payoffs:
    """Without `successors`, [H, S] `reached` says which states can occur at each stage."""
    return _payoffs(tables._replace(offsets=None), initial > 0, np.arange(horizon), reached)


@on_host
def _payoffs(tables: Tables, starts: Any, stages: Any, reached: Any) -> Payoffs:
    xp, horizon, allowed = array_module(tables), len(stages), tables.rewards > -np.inf
    totals, exists = xp.where(allowed, tables.rewards, 0)[..., None], allowed[..., None]
    if tables.outcome_rewards is not None:
        totals, exists = totals + tables.outcome_rewards, exists & tables.mask
    totals = xp.broadcast_to(totals, exists.shape)
    reached = _reached(tables, starts, stages) if reached is None else reached
    reached = reached.any(axis=0, keepdims=True) if len(totals) == 1 else reached
    live = exists & reached[:, :, None, None]

    # What a stage pays whatever happens is a shift, so each is measured from its own top.
    high = xp.where(live, totals, -np.inf).max((1, 2, 3), keepdims=True)
    below = constant(totals - high)
    best = xp.where(exists, below, -np.inf).max(-1, keepdims=True)
    worst = xp.where(allowed, xp.where(exists, below, np.inf).min(-1), -np.inf)
    # The levels that can be had for sure: in any one step, and in every step from the start.
    in_each_state = xp.where(reached, worst.max(-1), 0).min()
    unlisted = tables.successors is None
    by_state = xp.full(len(starts), in_each_state) if unlisted else _assured(tables, worst, stages)
    assured = xp.where(starts, by_state, 0).min()

    def lowest(counts: Any) -> Any:
        return xp.where(live & counts, totals, np.inf).min((1, 2, 3), keepdims=True)

    # Where the top can be had for sure, the next reward down is the only scale that there is.
    step = xp.where(live & (below < 0), below, -np.inf).max()
    step = xp.where(step > -np.inf, -step, 1)
    ruin = assured * (1 + _RUINOUS * horizon)
    costly = best < xp.maximum(assured * (1 + horizon), worst.max(-1)[..., None, None] + assured)
    low = lowest(~costly & (below >= ruin))
    least = lowest(best >= in_each_state * (1 + horizon)).min()
    span, whole = (xp.where(x > 0, x, step) for x in ((high - low).max(), high.max() - least))
    low, least = xp.where((high > low).any(), low, high - span), high.max() - whole
    as_given = (least >= -ROUNDING * whole) & (high.max() <= 1 + ROUNDING)
    as_given |= (xp.where(live, totals, 0).min() >= 0) & (high.max() <= 1)

    anchor = xp.minimum(xp.maximum(low, 0), high)
    nearest = xp.where(exists, abs(totals - anchor), np.inf).argmin(-1)[..., None]
    own = xp.take_along_axis(totals, nearest, -1)
    by_outcome = None
    if tables.outcome_rewards is not None:
        paid = xp.broadcast_to(tables.outcome_rewards, totals.shape)
        by_outcome = by_pair(xp.where(exists, paid - xp.take_along_axis(paid, nearest, -1), 0))

    def units(origin: Any, scale: Any, span: Any) -> Units:
        penalised = ~allowed.all() | (live & (totals < origin - ROUNDING * span)).any()
        return Units((origin - anchor)[:, 0, 0], scale, span, penalised)

    return Payoffs(
        own=by_pair(xp.where(allowed, (own - anchor)[..., 0], -np.inf)),
        by_outcome=by_outcome,
        anchor=anchor[:, 0, 0],
        units=units(xp.where(as_given, 0, least), xp.where(as_given, 1, whole), whole),
        standard=units(low, span, span),
        safe=reached.any(axis=0) & (by_state >= ruin),
    )


def _over_stages(step: Callable, first: Any, stages: Any, repeats: bool) -> Any:
    """[H + 1, ...], `first` and what `step(last, stage)` makes of it, stage by stage."""
    if is_traced(stages):
        rest = jax.lax.scan(lambda last, stage: (step(last, stage),) * 2, first, stages)[1]
        return jnp.concatenate([first[None], rest])
    found = [first]
    for stage in stages:
        settled = repeats and len(found) > 1 and np.array_equal(*found[-2:])
        found.append(found[-1] if settled else step(found[-1], stage))
    return np.stack(found)


def _at(stage: Any, table: Any) -> Any:
    return table[stage % len(table)]


def _reached(tables: Tables, starts: Any, stages: Any) -> Any:
    """[H, S], the states that some policy can be in at each stage."""
    xp, states = array_module(tables), len(starts)
    if tables.successors is None:
        return xp.ones((len(stages), states), bool)
    moves = tables.mask & (tables.rewards > -np.inf)[..., None]
    ends = xp.where(moves, tables.successors, states)
    count = partial(jnp.bincount, length=states) if xp is jnp else np.bincount

    def step(reached: Any, stage: Any) -> Any:
        following = xp.where(reached[:, None, None], _at(stage, ends), states).ravel()
        return count(xp.append(following, np.int32(states)))[:states] > 0

    return _over_stages(step, starts, stages, len(ends) == 1)[:-1]


def _assured(tables: Tables, worst: Any, stages: Any) -> Any:
    """[S], the highest level that a policy can keep every reward above, from each first state."""
    xp = array_module(tables)

    def step(levels: Any, stage: Any) -> Any:
        mask, successors, own = (_at(stage, x) for x in (tables.mask, tables.successors, worst))
        return xp.minimum(own, xp.where(mask, levels[successors], 0).min(-1)).max(-1)

    repeats = len(tables.mask) == len(tables.successors) == len(worst) == 1
    return _over_stages(step, xp.zeros(worst.shape[1]), stages[::-1], repeats)[-1]
