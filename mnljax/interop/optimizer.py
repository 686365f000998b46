"""The OMD update of Li et al. (2024) as an optax transformation."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from mnljax import memory, validation
from mnljax.kernels.omd import Curvature, Iterate, mirror_step
from mnljax.kernels.projection import Ball


class OMDState(NamedTuple):
    hessian: Array  # [d, d], over the parameters in the order of `ravel_pytree`
    hessian_lost: Array  # what rounding has left out of that sum
    theta_lost: Array  # [d], the part of the steps so far that was too small for the parameters
    regularization: Array  # the λ that `hessian` holds, which a schedule may change


class _Stacked(Curvature):
    """Of a whole batch, whose rows are too many to add one by one."""

    @property
    def matrix(self) -> Array:
        weights, rows = self
        return jnp.matmul(rows.T, weights[:, None] * rows, precision="highest")


class _Batch(NamedTuple):
    """A batch of choices, in the form in which `mirror_step` reads one transition."""

    slope: Array  # [d]
    logits: Callable[[Array], Array]  # θ [d] -> [n, U]
    block: Array

    def gradient(self, theta: Array) -> Array:
        return self.slope

    def curvature(self, theta: Array, factor: Array) -> _Stacked:
        """Σ Cov φ, with the logits' Jacobian for φ: Eq. 7 if they are linear, else Gauss-Newton."""
        logits, features = self.logits(theta[:, 0]), jax.jacfwd(self.logits)(theta[:, 0])
        p = jax.nn.softmax(logits, where=logits != -jnp.inf)[..., None]
        features = jnp.where(p > 0, features, 0)
        rows = (features - (p * features).sum(axis=1, keepdims=True)).reshape(-1, len(theta))
        return _Stacked(factor * p.ravel(), rows)

    def hessian(self, theta: Array) -> Array:
        return self.curvature(theta, jnp.ones((), theta.dtype)).matrix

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
    batch of one is `kernels.omd_step`. The logits must be of the whole batch that `grads` came
    from, so `optax.MultiSteps` is refused. The state is a d × d matrix, in float32 or wider.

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
        _refuse_multi_steps(optax.MultiSteps)
        theta = _flat(params)
        fix = "use it for a last layer only, with optax.partition"
        memory.require(f"omd on {theta.size:,} parameters", 8 * theta.size * theta.nbytes, fix)
        unit = jnp.eye(theta.size, dtype=theta.dtype)
        ridge = jnp.asarray(regularization, theta.dtype)
        return OMDState(ridge * unit, jnp.zeros_like(unit), jnp.zeros_like(theta), ridge)

    def update(grads: Any, state: OMDState, params: Any = None, **batch: Any) -> Any:
        if params is None or (batch.get("features") is None) == (batch.get("logits_fn") is None):
            raise ValueError("omd needs update(grads, state, params, features= or logits_fn=)")
        theta, logits = _flat(params), _logits(params, **batch)
        size = len(jax.eval_shape(logits, theta)) if mean else 1
        seen: Any = _Batch(size * _flat(grads).astype(theta.dtype), logits, jnp.int32(0))
        ball = None if bound is None else Ball(bound)
        ridge, rate, ball = jax.tree.map(
            lambda x: jnp.asarray(x, theta.dtype), (regularization, step_size, ball)
        )
        unit = jnp.eye(theta.size, dtype=theta.dtype)
        hessian = state.hessian + (ridge - state.regularization) * unit
        stored = (x[..., None] for x in (theta, hessian, state.theta_lost, state.hessian_lost))
        new = jax.tree.map(lambda x: x[..., 0], mirror_step(Iterate(*stored), seen, rate, ball))
        # Without the barriers XLA may skip the rounding, which would hide what a step loses.
        updates = jax.lax.optimization_barrier(_shaped_like(params, new.theta - theta))
        reached = jax.lax.optimization_barrier(optax.apply_updates(params, updates))
        lost = new.theta_lost + (new.theta - _flat(reached))
        return updates, OMDState(new.hessian, new.hessian_lost, lost, ridge)

    return optax.GradientTransformationExtraArgs(init, update)


def _refuse_multi_steps(multi_steps: Any) -> None:
    """It hands on ordinary arguments and drops the states between, so only the stack shows it."""
    if any(frame.f_code is multi_steps.init.__code__ for frame, _ in traceback.walk_stack(None)):
        raise ValueError(
            "optax.MultiSteps would give omd the gradient of several batches with the curvature of "
            "only the last; add up the gradients yourself, and call update once with the features "
            "or logits_fn of all those batches"
        )


def _flat(tree: Any) -> Array:
    """One vector, in float32 or wider: half precision cannot hold or factorise a running sum."""
    vector = ravel_pytree(tree)[0]
    return vector.astype(jnp.promote_types(vector.dtype, jnp.float32))


def _shaped_like(params: Any, vector: Array) -> Any:
    """The inverse of `_flat`."""
    wide = ravel_pytree(jax.tree.map(lambda x: jnp.asarray(x, vector.dtype), params))[1](vector)
    return jax.tree.map(lambda x, like: x.astype(jnp.result_type(like)), wide, params)


def _logits(
    params: Any,
    features: Any = None,
    logits_fn: Any = None,
    mask: Any = None,
    offsets: Any = None,
    **for_other_transformations: Any,
) -> Callable[[Array], Array]:
    """The batch's [n, U] logits, as a function of the flat parameters."""
    mask = jnp.asarray(True if mask is None else mask, bool)
    if logits_fn is None:
        features = jnp.where(mask[..., None], _checked_features(params, features), 0)

    def logits(theta: Array) -> Array:
        if logits_fn is None:
            values = jnp.matmul(features, theta, precision="highest")
        else:
            values = logits_fn(_shaped_like(params, theta)).astype(theta.dtype)
        values += jnp.asarray(0 if offsets is None else offsets, theta.dtype)
        values = jnp.where(mask, values, -jnp.inf)
        return values.reshape(-1, values.shape[-1])

    return logits


def _checked_features(params: Any, features: Any) -> Array:
    if not jax.tree_util.all_leaves([params]):
        raise ValueError(
            f"params is a {type(params).__name__}, and features= cannot say which column goes "
            "with which parameter; pass logits_fn= instead, or params as one vector"
        )
    theta = _flat(params)
    features = jnp.asarray(features, theta.dtype)
    if features.ndim < 2 or features.shape[-1] != theta.size:
        raise ValueError(f"features has shape {features.shape}; pass [..., U, {theta.size}]")
    return features
