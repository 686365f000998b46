"""Instances drawn from a prior, over which mean regret is Bayesian regret."""

from typing import Any

import jax
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.linear import LinearQuadraticEnv
from mnljax.models import family


def from_prior(
    key: Array,
    env: Any,
    instances: int,
    *,
    regularization: Any,
    penalty: Any = None,
) -> list[Any]:
    """Copies of `env`, each with its own θ ~ N(0, (η𝔸)⁻¹). Asking for more keeps the first ones.

    With the same `regularization` (η) and `penalty` (𝔸), this is the prior of `exp_psrl`. Each
    copy keeps the bound of `env`, or has the norm of its θ if that is larger.
    """
    from scipy.linalg import cholesky, solve_triangular

    key, instances = validation.random_key(key), validation.count("instances", instances)
    if not isinstance(env, FiniteEnv | LinearQuadraticEnv) or validation.is_traced(key, env):
        raise ValueError("from_prior takes one environment, and does not run under jit or vmap")
    model, shape = env.model, env.theta.shape
    matrix = family.penalty(model) if penalty is None else family.checked_penalty(penalty)
    family.require_size(matrix, model)
    matrix = validation.number("regularization", regularization) * np.asarray(matrix, float)
    root = cholesky(np.diag(matrix) if matrix.ndim == 1 else matrix)
    draw = jax.vmap(lambda number: jax.random.normal(jax.random.fold_in(key, number), shape))
    thetas = (solve_triangular(root, x.T).T for x in np.asarray(draw(np.arange(instances))))
    told = float(env.bound)
    return [env.with_theta(x, max(told, np.linalg.norm(x, axis=-1).max())) for x in thetas]
