"""The OMD update of Li et al. (2024) as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from mnljax import memory, validation
from mnljax.kernels.omd import Iterate, mirror_step
from mnljax.kernels.projection import Ball


class OMDState(NamedTuple):
    hessian: Array  # [d, d], over the parameters in the order of `ravel_pytree`
    hessian_lost: Array  # what rounding has left out of that sum


class _Batch(NamedTuple):
    """A batch of choices, in the form in which `mirror_step` reads one transition."""

    slope: Array  # [d]
    logits: Callable[[Array], Array]  # θ [d] -> [n, U]
    block: Array

    def gradient(self, theta: Array) -> Array:
        return self.slope

    def hessian(self, theta: Array) -> Array:
        """Σ Cov φ, with the logits' Jacobian for φ: Eq. 7 if they are linear, else Gauss-Newton."""
        logits, features = self.logits(theta[:, 0]), jax.jacfwd(self.logits)(theta[:, 0])
        p = jax.nn.softmax(logits, where=logits != -jnp.inf)[..., None]
        features = jnp.where(p > 0, features, 0)
        rows = (features - (p * features).sum(axis=1, keepdims=True)).reshape(-1, len(theta))
        return jnp.matmul(rows.T, p.reshape(-1, 1) * rows, precision="highest")

    def spread(self, local: Array, blocks: int) -> Array:
        return local[..., None]


def omd(
    step_size: Any = 1.0, regularization: Any = 1.0, bound: Any = None, *, reduction: str = "sum"
) -> Any:
    """Online mirror descent for multinomial-logit losses (Eq. 9), as an optax transformation.

    Call `update(grads, state, params, logits_fn=f)`, where `f(params)` gives the batch's
    [..., U] logits. If `params` is one vector θ, you may pass `features=` [..., U, d] instead.
    Either may come with `mask=` and `offsets=`, [..., U]. Under `optax.partition`, `f` gets only
    this part's parameters, so close over the others. A batch is one step on its summed loss; a
    batch of one is `kernels.omd_step`. The state is a d × d matrix.

    Args:
        step_size: η.
        regularization: λ, the first diagonal of the running Hessian.
        bound: B, if the parameters are to be projected onto ‖θ‖ ≤ B.
        reduction: whether `grads` is of the batch's "sum" or "mean" loss.
    """
    import optax

    step_size = validation.number("step_size", step_size)
    regularization = validation.number("regularization", regularization)
    bound = None if bound is None else validation.number("bound", bound)
    mean = validation.choice("reduction", reduction, ("sum", "mean")) == "mean"

    def init(params: Any) -> OMDState:
        theta = ravel_pytree(params)[0]
        fix = "use it for a last layer only, with optax.partition"
        memory.require(f"omd on {theta.size:,} parameters", 8 * theta.size * theta.nbytes, fix)
        unit = jnp.eye(theta.size, dtype=theta.dtype)
        return OMDState(regularization * unit, jnp.zeros_like(unit))

    def update(grads: Any, state: OMDState, params: Any = None, **batch: Any) -> Any:
        if params is None or ("features" in batch) == ("logits_fn" in batch):
            raise ValueError("omd needs update(grads, state, params, features= or logits_fn=)")
        theta, unravel = ravel_pytree(params)
        mask, offsets = batch.get("mask"), batch.get("offsets")
        mask = jnp.asarray(True if mask is None else mask, bool)
        given = batch.get("logits_fn") or _linear_logits(theta, batch["features"], mask)

        def logits(theta: Array) -> Array:
            values = given(unravel(theta)) + (0 if offsets is None else offsets)
            values = jnp.where(mask, values, -jnp.inf)
            return values.reshape(-1, values.shape[-1])

        size = len(jax.eval_shape(logits, theta)) if mean else 1
        seen: Any = _Batch(size * ravel_pytree(grads)[0], logits, jnp.int32(0))
        stored = (x[..., None] for x in (theta, state.hessian, 0 * theta, state.hessian_lost))
        new = mirror_step(Iterate(*stored), seen, step_size, None if bound is None else Ball(bound))
        return unravel(new.theta[:, 0] - theta), OMDState(
            new.hessian[..., 0], new.hessian_lost[..., 0]
        )

    return optax.GradientTransformationExtraArgs(init, update)


def _linear_logits(theta: Array, features: Any, mask: Array) -> Callable[[Any], Array]:
    features = jnp.asarray(features, theta.dtype)
    if features.ndim < 2 or features.shape[-1] != theta.size:
        raise ValueError(f"features has shape {features.shape}; pass [..., U, {theta.size}]")
    features = jnp.where(mask[..., None], features, 0)
    return lambda params: jnp.matmul(features, ravel_pytree(params)[0], precision="highest")
