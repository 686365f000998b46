"""From an episodic environment to one with no resets."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.hidden_rewards import blank_payoffs
from mnljax.envs.importers.frames import rewhitened
from mnljax.envs.importers.rewards import Tables, in_play, payoffs
from mnljax.envs.long_run import ContinuingEnv, tables_of
from mnljax.envs.misspecification import Misspecified, truth_of
from mnljax.envs.varying import Changing
from mnljax.models import FiniteModel, LogitModel
from mnljax.planning.long_run import LongRun
from mnljax.precision import on_device
from mnljax.validation import is_traced, real_array

MOST_STATES, MOST_FACTORED_STATES = 2**18, 2**11
_STAGES = 100  # stands in for the horizon in telling which penalties are ruinous


def continuing(env: Any, discount: Any = None) -> Any:
    """`env` with no resets: an episode is one step, from where the last one ended.

    Its tables must be the same at every stage, and its horizon is ignored. Given a model, you get
    that model, for live use.

    Args:
        discount: between 0 and 1. With None, a policy's value is its average reward, or gain.
    """
    if isinstance(env, Changing):
        raise ValueError("this environment changes between episodes; continuing needs a fixed one")
    model, truth = getattr(env, "model", env), truth_of(env)
    if not isinstance(model, LogitModel) or not (env is model or isinstance(truth, FiniteEnv)):
        raise ValueError("continuing takes an environment or a model with finite states")
    if model.labels.unexplored:
        return continuing(_explored(env, model), discount)
    most = MOST_FACTORED_STATES if model.successors is None else MOST_STATES
    validation.count("the number of states", model.states, most=most)
    leak = None if discount is None else on_device(1 - _checked_discount(discount))
    if env is model:
        return _converted(Misspecified(model, truth, None), leak).model
    solved = ContinuingEnv.solved(_converted(truth, leak))
    if env is truth:
        return solved
    renumbered = _one_stage("the numbers of the outcomes", env.renumbered)
    return _converted(env, leak).replace(truth=solved, renumbered=renumbered)


def _explored(env: Any, model: LogitModel) -> Any:
    """With the states that `from_function` did not reach within its horizon."""
    if model.labels.explore_all is None or model.unknown_rewards or env is not truth_of(env):
        raise ValueError(
            "from_function left out the states beyond its horizon, and this was made from its "
            "result; apply continuing directly to that result, and the rest afterwards"
        )
    if env is model:
        return model.labels.explore_all(None, model.bound / model.feature_scale)
    _one_stage("θ and the transitions", env.parameter, -1)
    return model.labels.explore_all(env.theta if model.shared else env.theta[0], env.bound)


def _checked_discount(given: Any) -> Any:
    discount = real_array("discount", given)
    if discount.ndim or not (is_traced(discount) or 0 < discount < 1):
        raise ValueError(
            f"discount is {given!r}; pass a number strictly between 0 and 1, or None for the "
            "average reward"
        )
    return discount


def _one_stage(what: str, table: Any, axis: int = -2) -> Any:
    if table is None or table.shape[axis] == 1:
        return table
    if is_traced(table):
        raise ValueError(f"{what} are given by stage; with no resets, give one table for all")
    table = np.asarray(table)
    first = table.take([0], axis)
    if differ := np.moveaxis(table != first, axis, 0).nonzero()[0][:1].tolist():
        raise ValueError(
            f"{what} differ by stage, as at stages 0 and {differ[0]}; with no resets there are no "
            "stages, so give one table for all, or make the stage part of the state"
        )
    return on_device(first)


def _converted(env: Any, leak: Any) -> Any:
    """With one stage. What the horizon had a say in is worked out again."""
    old = env.model
    model = _without_stages(old).replace(criterion=LongRun(leak, jnp.ones(old.states, bool)))
    if not is_traced(model.offsets, model.successors, model.payoffs, model.initial):
        with jax.ensure_compile_time_eval():
            model = model.replace(criterion=LongRun(leak, on_device(_reached(model))))
    theta = _one_stage("θ and the transitions", env.parameter, -1)
    lost = None if env.parameter_lost is None else env.parameter_lost[..., :1]
    model = model.replace(payoffs=_payoffs(model))
    env = env.replace(model=model, parameter=theta, parameter_lost=lost)
    if is_traced(model.features, model.payoffs, old.payoffs) or model.successors is None:
        return env
    played = in_play(model.payoffs)
    return env if np.array_equal(played, in_play(old.payoffs)) else rewhitened(env, played)


def _without_stages(model: LogitModel) -> Any:
    names = {"features": "features", "offsets": "offsets", "successors": "successors"}
    names |= {"block": "features", "reference": "features"}
    fields = {name: _one_stage(f"the {what}", getattr(model, name)) for name, what in names.items()}
    fields |= {name: getattr(model, name)[..., :1, :] for name in ("origins", "restraint")}
    paid, told = model.payoffs, model.unknown_rewards
    own = {x: _one_stage("the rewards", getattr(paid, x)) for x in ("own", "by_outcome", "anchor")}
    if told:
        told = told.replace(features=_one_stage("the rewards' features", told.features), stages=1)
    family = model.family and model.family.replace(gram=model.family.gram[..., :1, :])
    paid = paid.replace(**own, unknown=told)
    return model.replace(**fields, payoffs=paid, family=family, horizon=1, shared=True)


def _reached(model: Any) -> np.ndarray:
    even = model.mask / model.mask.sum(axis=0)
    shape = model.replace(features=None, basis=None, bound=0.0, criterion=LongRun(None, None))
    return jax.tree.map(np.asarray, tables_of(shape, even)).mdp.reached()


def _payoffs(model: Any) -> Any:
    """With the range of the rewards that can be met in any number of steps."""
    paid, reached = model.payoffs, model.criterion.reached
    own = real_array("rewards", paid.own) + real_array("rewards", paid.anchor)
    if told := model.unknown_rewards:
        return blank_payoffs(model, own > -np.inf, told)
    tables = Tables(None, None, None, own.reshape(1, model.states, model.actions), None)
    if isinstance(model, FiniteModel):
        following, extra = model.next_states, paid.by_outcome
        tables = tables._replace(
            mask=following >= 0,
            successors=following * (following >= 0),
            outcome_rewards=None if extra is None else model.by_state(real_array("rewards", extra)),
        )
    found = payoffs(tables, real_array("initial", model.initial), _STAGES, reached[None])
    return on_device(found).replace(true=paid.true)
