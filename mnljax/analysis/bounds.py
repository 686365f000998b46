"""The curvature constants and regret bounds of Li et al. (2024), for one MNL instance.

The bounds are proved for a parameter per stage, and are computed so even if the stages share one.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from mnljax import agents, validation
from mnljax.envs import FiniteEnv
from mnljax.models import FiniteModel
from mnljax.models.curvature import log_kappa_bound
from mnljax.models.kinds import continues


def kappa_star(env: FiniteEnv) -> float:
    """κ*, the least product of two outcome probabilities under the true θ (Assumption 1)."""
    return float(jnp.where(_model(env).mask, env.dynamics().probabilities, 1).min()) ** 2


def kappa_bound(env: FiniteEnv) -> float:
    """A lower bound on κ, the same least product over the whole ball; exact for two outcomes."""
    return float(np.exp(float(log_kappa_bound(_model(env)))))


def lower_bound_rate(env: FiniteEnv, episodes: Any) -> np.ndarray:
    """dH·√(Kκ*) at each K (Corollary 1): a rate, with no constant, for infinitely many actions."""
    model = _model(env)
    rate = model.dim * model.horizon * np.sqrt(checked_episodes(episodes) * kappa_star(env))
    return float(model.reward_scale) * rate


def upper_bound(
    env: FiniteEnv, episodes: Any, agent: str = "ucrl_mnl_ol", delta: float = 0.05
) -> np.ndarray:
    """The regret at each K that Theorem 1 or 2 allows an agent with `constants="theory"`.

    This is Lemma 9 with Eqs. 21 and 22 for "ucrl_mnl_ll", or Eqs. 26 and 27 for "ucrl_mnl_ol",
    with `kappa_bound` for κ. Eq. 21 is taken before the paper drops a factor √2 from it.
    """
    online = validation.choice("agent", agent, ("ucrl_mnl_ll", "ucrl_mnl_ol")) == "ucrl_mnl_ol"
    model, episodes = _model(env).replace(shared=False), checked_episodes(episodes)
    constants = getattr(agents, agent)(constants="theory", delta=delta).constants(model, episodes)
    radius, ridge = (np.asarray(constants[name], float) for name in ("radius", "regularization"))
    horizon, potential = model.horizon, model.dim * np.log1p(episodes / (model.dim * ridge))
    with np.errstate(over="ignore"):  # κ may be too small even for float64
        curved = potential * np.exp(-float(log_kappa_bound(model)))
    if online:
        drift = 32 * float(constants["step_size"]) / np.sqrt(ridge) * curved
        bonuses = radius * (np.sqrt(2 * episodes * potential) + drift) + 5 * radius**2 * curved
    else:
        first = (1 + 3 * 2**0.5) * radius * np.sqrt(2 * episodes * potential)
        bonuses = first + 180 * radius**2 * curved
    martingale = horizon * np.sqrt(2 * episodes * horizon * np.log(2 / delta))
    return float(model.reward_scale) * (2 * horizon**2 * bonuses + martingale)


def _model(env: FiniteEnv) -> FiniteModel:
    if not isinstance(env.model, FiniteModel):
        raise ValueError(f"env is {env.model.kind}, but these bounds are for MNL mixture MDPs")
    if continues(env.model):
        raise ValueError("env has no resets, but these bounds are for episodes")
    return env.model


def checked_episodes(episodes: Any) -> np.ndarray:
    episodes = validation.real_array("episodes", episodes)
    validation.require("episodes", episodes >= 1, episodes, "is {:g}; episodes count from 1")
    return episodes
