"""An environment as a function of the episode."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax.backend.axes import positions, sample
from mnljax.backend.freezing import Frozen, dependents, frozen
from mnljax.envs.bandit import BanditEnv
from mnljax.envs.importers import frames
from mnljax.envs.importers.assembly import unwhitened
from mnljax.envs.misspecification import truth_of
from mnljax.envs.protocols import Env, in_episode
from mnljax.envs.varying import Changing, common_fields, require_one_episode, with_steady_bound
from mnljax.models import LogitModel
from mnljax.models.kinds import continues
from mnljax.validation import is_traced

Make = Callable[[Array, Array], Env]

# Features that change are whitened for these episodes, each with a key of its own.
_SAMPLED_EPISODES = 1, 2, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 100_000, 1_000_000


class Drifting(Changing):
    make: Frozen
    keyed: bool = struct.field(pytree_node=False)

    @property
    def reads_key(self) -> bool:
        return self.keyed

    def leaves(self, key: Array, episode: Array) -> list[Array]:
        if jax.random.key_impl(key) != "threefry2x32":
            key = jax.random.wrap_key_data(
                jax.random.bits(key, (2,), "uint32"), impl="threefry2x32"
            )
        return self.make(key, episode)

    def mapped(self, wrap: Callable[[Env], Env]) -> Env:
        wrap(self.first)  # whose values can be checked
        return traced(lambda key, episode: wrap(self.in_episode(key, episode)))


def changing(make: Make) -> Env:
    """An environment that `make(key, episode)` builds anew for each episode, counted from 1.

    θ, features, rewards and the start state may all change. Regret is against each episode's own
    optimum. `make` is traced, once and now. The key is the run's, the same in every episode, so
    fold in `episode` for fresh draws.
    """
    if not callable(make):
        raise ValueError(f"make is {make!r}; pass a function of a key and an episode")
    first = make(_key(0), jnp.int32(1))  # with values, so that bad ones are named
    require_one_episode("what make returns", first)

    def checked(key: Array, episode: Array) -> Any:
        try:
            with unwhitened(True):
                env: Any = make(key, episode)
        except jax.errors.JAXTypeError, jax.errors.JAXIndexError:
            raise ValueError(
                "make is traced, so it cannot branch on the episode, take a shape from it or give "
                "it to NumPy; use jax.numpy, or mnljax.envs.switching for a few fixed environments"
            ) from None
        env = env.stored_like(first.model) if isinstance(env, BanditEnv) else env
        return with_steady_bound(env, first.model) if is_traced(env.model.bound) else env

    if not isinstance(first.model, LogitModel):
        return traced(checked)
    own_features = []

    def noted(key: Array, episode: Array) -> Env:
        own_features.append(is_traced((env := checked(key, episode)).model.features))
        return frames.as_one_block(env) if own_features[0] else env

    env = traced(noted)
    if not own_features[0]:
        return env
    models = [in_episode(env, _key(n), k).model for n, k in enumerate(_SAMPLED_EPISODES)]
    # A schedule may run out of range long after the episodes that it was written for.
    finite = [x for x in models if is_traced(x) or np.isfinite(x.features).all()]
    frame = frames.Frame.pooled(finite, resolution=jnp.finfo(env.model.features.dtype).eps)
    return env.mapped(frame.holding) if isinstance(env, Changing) else frame.holding(env)


def shown_start(env: Env) -> Env:
    """`env`, with each episode's first state drawn beforehand and shown to the learner.

    Regret, Exp-UCRL's choice of θ and a certificate are then for that state.
    """
    if not isinstance(getattr(env, "model", None), LogitModel):
        raise ValueError("shown_start takes an environment with finite states")
    if continues(env.model):
        raise ValueError("env has no resets, so its learner always sees the state it is in")

    def make(key: Array, episode: Array) -> Env:
        own: Any = in_episode(env, key, episode)
        draw = jax.random.uniform(jax.random.fold_in(jax.random.fold_in(key, 2**32 - 3), episode))
        chosen = sample(truth_of(own).model.initial, draw)
        start = (positions(own.model.states) == chosen).astype(own.model.initial.dtype)
        return jax.tree.map(
            lambda x: x.replace(initial=start) if isinstance(x, LogitModel) else x,
            own,
            is_leaf=lambda x: isinstance(x, LogitModel),
        )

    return traced(make)


def _key(number: int) -> Array:
    return jax.random.key(number, impl="threefry2x32")


def traced(make: Make) -> Env:
    """`changing`, for environments that are all stored in the same coordinates."""
    arguments = _key(0), jnp.int32(1)

    def folded(key: Array, episode: Array) -> Env:
        with jax.ensure_compile_time_eval():  # so that what is constant is built as anywhere else
            return make(key, episode)

    with jax.default_matmul_precision("highest"):
        program, shapes = jax.make_jaxpr(folded, return_shape=True)(*arguments)
    (leaves, structure), varying = jax.tree.flatten(shapes), dependents(program, [0, 1])
    first = jax.tree.unflatten(
        structure, frozen(program, range(len(leaves)), *arguments)(*arguments)
    )
    if not varying:
        return first
    return Drifting(
        **common_fields(first, varying, dependents(program, [1])),
        make=frozen(program, varying, *arguments),
        keyed=bool(dependents(program, [0])),
    )
