"""A neural network as the feature map (Li et al. 2024, Remark 1)."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.envs import Env, Misspecified
from mnljax.envs.norms import checked_bound
from mnljax.models import FiniteModel
from mnljax.models.logs import checked_episodes
from mnljax.offline.fitting import tally
from mnljax.pytree import Node


class FeatureMap(Node):
    """A trained network without its last layer. Call it on [S, A, U, k] inputs for features."""

    network: Any = struct.field(pytree_node=False)
    variables: Any
    bound: Array  # twice the largest ‖θ‖ that training found
    losses: Array  # [steps], the mean −log p of a transition in each training batch

    def __call__(self, inputs: Any) -> Array:
        return self.network.apply(self.variables, jnp.asarray(inputs))


class _Choices(NamedTuple):
    """A row for each stage and pair of each instance that has data."""

    inputs: Any  # [R, U, k]
    offsets: Any  # [R, U]
    counts: Any  # [R, U]
    owner: Any  # [R], which θ it has


def learn_features(
    key: Array,
    network: Any,
    inputs: Any,
    data: Any,
    *,
    steps: int = 2000,
    batch_size: int = 256,
    optimizer: Any = None,
) -> FeatureMap:
    """Train a flax network so that its outputs are features under which transitions are MNL.

    All instances share the network, and each has its own last layer θ, for each stage unless its
    model shares it. Give the result to `envs.with_features`.

    Args:
        network: a `flax.linen` module from [..., k] inputs to [..., d] features.
        inputs: what is known of each outcome, [S, A, U, k] or [H, S, A, U, k]; or a list of those.
        data: `(model, logged episodes)`, or an environment, whose exact probabilities then count
            equally for every pair; or a list of those, one for each instance.
        optimizer: an optax transformation; by default Adam, at a rate that falls from 0.01 to 0.
    """
    import optax

    steps, batch_size = validation.count("steps", steps), validation.count("batch_size", batch_size)
    data, inputs = (data, inputs) if isinstance(data, list) else ([data], [inputs])
    if len(inputs) != len(data) or not data:
        raise ValueError(
            f"data has {len(data)} instances and inputs {len(inputs)}; pass one for each"
        )
    parts = [_choices(*instance) for instance in zip(inputs, data, strict=True)]
    if len({part.inputs.shape[-1] for part in parts}) > 1:
        raise ValueError("inputs differ in their last axis; give every instance the same k")
    owners = np.cumsum([0, *(part.owner.max(initial=0) + 1 for part in parts)])
    widest = max(part.counts.shape[1] for part in parts)
    padded = [_padded(part, widest, first) for part, first in zip(parts, owners, strict=False)]
    rows = _Choices(*map(np.concatenate, zip(*padded, strict=True)))
    if not len(rows.owner):
        raise ValueError("data has no transition with more than one possible outcome to learn from")

    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.01, steps))
    visits = rows.counts.sum(axis=1)
    train = jax.jit(partial(_train, network, optimizer, int(owners[-1]), steps, batch_size))
    (variables, theta), losses = train(
        validation.random_key(key), rows, visits.cumsum() / visits.sum()
    )
    if not np.isfinite(losses).all():
        raise ValueError(
            "training turned non-finite; scale the inputs to about 1, or lower the rate"
        )
    return FeatureMap(network, variables, checked_bound(None, theta), losses)


def _choices(inputs: Any, data: Any) -> _Choices:
    is_env = isinstance(data, Env)
    model = data.model if is_env else data[0] if isinstance(data, tuple) and data else None
    if not isinstance(model, FiniteModel):
        raise ValueError(
            "data must be a finite environment or (model, episodes), or a list of them"
        )
    if isinstance(data, Misspecified):
        return _choices(inputs, data.truth)
    counts = (
        data.dynamics().probabilities if is_env else tally(model, checked_episodes(model, data[1]))
    )
    shape, inputs = (model.states, model.actions, model.outcomes), np.asarray(inputs)
    validation.staged("inputs", inputs, "S, A, U, k", (*shape, *inputs.shape[-1:]), model.horizon)
    if inputs.ndim == 5 and counts.shape[1] < model.horizon:
        raise ValueError(
            "inputs differ by stage, but this model's stages are alike; pass [S, A, U, k]"
        )
    offsets, counts = (
        model.by_state(np.asarray(x)) for x in jnp.broadcast_arrays(model.offsets, counts)
    )
    exists = offsets > -np.inf
    inputs = np.where(exists[..., None], inputs, 0)
    validation.require_finite("inputs", inputs[0] if len(inputs) == 1 else inputs)
    rows = (counts.sum(axis=-1) > 0) & (exists.sum(axis=-1) > 1)
    owner = np.nonzero(rows)[0] * (not model.shared)
    return _Choices(inputs[rows], offsets[rows], counts[rows].astype(float), owner)


def _padded(part: _Choices, outcomes: int, first_owner: int) -> _Choices:
    more = (0, 0), (0, outcomes - part.counts.shape[1])
    offsets = np.pad(part.offsets, more, constant_values=-np.inf)
    inputs, counts = np.pad(part.inputs, (*more, (0, 0))), np.pad(part.counts, more)
    return _Choices(inputs, offsets, counts, part.owner + first_owner)


def _train(
    network: Any,
    optimizer: Any,
    owners: int,
    steps: int,
    batch_size: int,
    key: Array,
    rows: _Choices,
    cumulative_visits: Array,
) -> tuple[Any, Array]:
    import optax

    network_key, theta_key, batch_key = jax.random.split(key, 3)
    features, variables = network.init_with_output(network_key, rows.inputs[:1])
    start = variables, 0.1 * jax.random.normal(theta_key, (owners, features.shape[-1]))

    def loss(parameters: Any, batch: _Choices) -> Array:
        variables, theta = parameters
        with jax.default_matmul_precision("highest"):
            features = network.apply(variables, batch.inputs)
            logits = jnp.einsum("rud,rd->ru", features, theta[batch.owner]) + batch.offsets
        frequencies = batch.counts / batch.counts.sum(axis=1, keepdims=True)
        return optax.safe_softmax_cross_entropy(logits, frequencies).mean()

    def step(carry: Any, key: Array) -> tuple[Any, Array]:
        parameters, state = carry
        drawn = jnp.searchsorted(cumulative_visits, jax.random.uniform(key, (batch_size,)))
        value, slope = jax.value_and_grad(loss)(parameters, jax.tree.map(lambda x: x[drawn], rows))
        updates, state = optimizer.update(slope, state, parameters)
        return (optax.apply_updates(parameters, updates), state), value

    keys = jax.random.split(batch_key, steps)
    (parameters, _), losses = jax.lax.scan(step, (start, optimizer.init(start)), keys)
    return parameters, losses
