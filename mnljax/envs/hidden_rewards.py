"""Environments whose rewards must be learnt."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.frames import rewhitened
from mnljax.envs.importers.rewards import Tables, by_pair, in_play, payoffs, with_stages
from mnljax.envs.misspecification import Misspecified, dynamics_of, truth_of
from mnljax.envs.varying import Changing
from mnljax.models import FiniteModel, LogitModel
from mnljax.models.kinds import continues
from mnljax.models.payoffs import Payoffs, Units
from mnljax.models.unknown_rewards import UnknownRewards
from mnljax.precision import on_device
from mnljax.validation import array_module, is_traced, real_array

_MOST_FEATURES = 256
_COARSEST_ROUNDING = 1e-3  # of a reward, as a share of the range


def unknown_rewards(
    env: Any,
    noise: Any = "bernoulli",
    features: Any = None,
    reward_range: Sequence[Any] = (0, 1),
    *,
    by_stage: bool | None = None,
) -> Any:
    """`env`, whose learners see only noisy rewards. Given a model, that model, for live use.

    Each pair's mean must be learnt. Learners still know which actions are forbidden.

    Args:
        noise: "bernoulli" pays one end of the range or the other. A number, 0 included, is the
            standard deviation of normal noise.
        features: [S, A, n] or [H, S, A, n]. The means must be linear in them and a constant.
        reward_range: the least and the greatest that a mean may be, as learners are told.
        by_stage: whether learners take the means to differ by stage; by default if they do.
    """
    if isinstance(env, Changing):
        options = {"features": features, "reward_range": reward_range, "by_stage": by_stage}
        return env.mapped(partial(unknown_rewards, noise=noise, **options))
    model, truth = getattr(env, "model", env), truth_of(env)
    if not isinstance(model, LogitModel) or not (env is model or isinstance(truth, FiniteEnv)):
        raise ValueError("unknown_rewards takes an environment or a model with finite states")
    if model.unknown_rewards:
        raise ValueError("this environment's rewards are unknown already")

    true = model if env is model else truth.model
    low, span = _checked_range(reward_range)
    noise, scatter = _checked_noise(noise, span, varies=true.payoffs.by_outcome is not None)
    allowed = with_stages(_host(model.payoffs.own) > -np.inf, 1)
    stages = _stages(true, by_stage)
    if features is not None:
        features = _orthonormal(features, model, allowed, by_stage=stages > 1 and bool(by_stage))
        stages = features.shape[1]
    told = on_device(UnknownRewards(low, span, noise, scatter, features, stages))
    blank = model.replace(payoffs=blank_payoffs(model, allowed, told))
    if env is model:
        return blank
    if not is_traced(truth, told):
        _require_true(truth, told)
    hidden = Misspecified(
        blank, truth, getattr(env, "renumbered", None), env.parameter, env.parameter_lost
    )
    played = in_play(blank.payoffs)
    # The features were whitened without any ruinous pairs, which would give those away.
    if is_traced(model.features) or is_traced(model.payoffs) or model.successors is None:
        return hidden
    same = np.array_equal(played, in_play(model.payoffs))
    return hidden if same else rewhitened(hidden, played)


def _host(table: Any) -> Any:
    return real_array("rewards", table)


def _checked_range(given: Any) -> tuple[Any, Any]:
    low, high = validation.shaped("reward_range", given, (2,), "least, greatest")
    if is_traced(low):
        return low, high - low
    if not low < high:
        raise ValueError(f"reward_range is ({low:g}, {high:g}); put the lesser end first")
    if jnp.finfo(jnp.result_type(float)).eps * abs(low) > _COARSEST_ROUNDING * (high - low):
        raise ValueError(
            f"reward_range is ({low:.10g}, {high:.10g}), and rounding would hide differences "
            "within it; take a constant off the rewards"
        )
    return low, high - low


def _checked_noise(noise: Any, span: Any, varies: bool) -> tuple[Any, Any]:
    """With the scatter of shares. A reward that `varies` with the outcome may have any in range."""
    if isinstance(noise, str):
        if noise.strip().casefold() != "bernoulli":
            raise ValueError(f"noise is {noise!r}; pass 'bernoulli', or a standard deviation")
        return None, 0.5
    noise = validation.number("noise", noise, zero=True)
    return noise, ((noise / span) ** 2 + varies / 4) ** 0.5


def _stages(true: LogitModel, by_stage: bool | None) -> int:
    paid = true.payoffs
    differ = len(with_stages(_host(paid.own) + _host(paid.anchor), 1)) > 1
    if paid.by_outcome is not None:
        differ |= paid.by_outcome.shape[1] > 1 or true.count_shape[1] > 1
    chosen = differ if by_stage is None else validation.flag("by_stage", by_stage)
    return true.horizon if chosen else 1


def _orthonormal(features: Any, model: LogitModel, allowed: Any, by_stage: bool) -> Any:
    """[n, T, N] with the span of these features and a constant, and mean squares of 1."""
    features = real_array("features", features)
    shape = model.states, model.actions, *(max(size, 1) for size in features.shape[-1:])
    features = with_stages(
        validation.staged("features", features, "S, A, n", shape, model.horizon), 3
    )
    if by_stage and len(features) == 1:
        raise ValueError("by_stage cannot go with these features; give each stage its own")
    if shape[-1] > _MOST_FEATURES:
        raise ValueError(f"features has {shape[-1]} columns; pass at most {_MOST_FEATURES}")
    xp = array_module(features)
    used = xp.isfinite(features).all(-1) if is_traced(allowed) else allowed.reshape(-1, *shape[:2])
    used = (used if len(features) > 1 else used.any(axis=0))[..., None] & xp.ones(
        features.shape, bool
    )
    validation.require_finite("features", features := xp.where(used, features, 0))
    rows, used = features.reshape(-1, shape[-1]), used.reshape(-1, shape[-1])[:, :1]
    sizes = xp.linalg.norm(rows, axis=0)
    centred = (rows - rows.sum(axis=0) / used.sum()) * used / xp.where(sizes > 0, sizes, 1)
    axes, lengths, _ = xp.linalg.svd(centred, full_matrices=False)
    varies = lengths > 1e3 * np.finfo(centred.dtype).eps ** (1 if xp is jnp else 0.8)
    axes = axes * varies if xp is jnp else axes[:, varies]
    columns = xp.concatenate([1.0 * used, axes * used.sum() ** 0.5], axis=1)
    return by_pair(columns.reshape(len(features), *shape[:2], -1))


def blank_payoffs(model: Any, allowed: Any, told: UnknownRewards) -> Payoffs:
    """Payoffs that follow from the forbidden actions and the range alone."""
    xp = array_module(allowed)
    own, safe = xp.where(allowed, 0.0, -np.inf), xp.ones(model.states, bool)
    if continues(model):
        safe = model.criterion.reached
    elif isinstance(model, FiniteModel):
        following = model.next_states
        rewards = own.reshape(-1, model.states, model.actions)
        tables = Tables(following >= 0, following * (following >= 0), None, rewards, None)
        safe = payoffs(tables, real_array("initial", model.initial), model.horizon).safe
    units = Units(xp.zeros((1, 1)), told.span, told.span, ~allowed.all())
    return on_device(Payoffs(own, None, told.low.reshape(1, 1), units, units, safe, told))


def _require_true(truth: FiniteEnv, told: UnknownRewards) -> None:
    """What learners are told must hold."""
    model, told = truth.model, jax.tree.map(np.asarray, told)
    paid = _host(model.payoffs.own) + _host(model.payoffs.anchor)
    extra = (
        np.zeros_like(paid[None])
        if model.payoffs.by_outcome is None
        else _host(model.payoffs.by_outcome)
    )

    def require(valid: Any, values: Any, fix: str) -> None:
        valid, values = np.broadcast_arrays(valid | (paid == -np.inf), values)
        shape = *(len(valid),) * (len(valid) > 1), model.states, model.actions
        validation.require("rewards", valid.reshape(shape), values.reshape(shape), fix)

    kind = "Bernoulli rewards cannot have that mean" if told.noise is None else "that is no mean"
    fix = f"is {{:g}}, and {kind} within the reward_range ({told.low:g}, {told.low + told.span:g})"
    for each in paid + np.nan_to_num(extra):
        require(told.holds(told.shares(each)), each, fix + "; pass a range that holds all rewards")
    if len(extra) > 1:
        paid = paid + (_host(dynamics_of(truth).probabilities) * extra).sum(axis=0)
    shares = told.shares(paid)
    if told.features is None:
        if told.stages < len(shares):
            first = np.where(shares > -np.inf, shares, np.inf).min(axis=0)
            same = abs(np.nan_to_num(shares) - first) <= told.rounding
            require(same, paid, "is {:g}, unlike at another stage; leave by_stage out")
        return
    *columns, shares = np.broadcast_arrays(*told.features.astype(float), shares)
    design, allowed = np.stack(columns, axis=-1), shares > -np.inf
    fitted = design @ np.linalg.lstsq(design[allowed], shares[allowed])[0]
    fix = "is {:g}, which is not linear in features and a constant; add features, or leave them out"
    errors = np.where(allowed, abs(fitted - shares), 0)
    require((errors < errors.max()) | (errors <= 10 * told.rounding), paid, fix)
