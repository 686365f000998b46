"""States that mean the same after the model changes, and are refused where they cannot."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax.agents.base import Agent, checked_for
from mnljax.backend.axes import choose
from mnljax.backend.matrices import matvec
from mnljax.models import LogitModel, Model, Trajectory
from mnljax.models.basis import Basis
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Node, is_key
from mnljax.validation import ROUNDING, array_module, is_traced


@jax.jit
def fingerprint(tree: Any) -> Array:
    """32 bits that change with any number in a pytree."""
    leaves = (jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree))
    numbers = jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in leaves])
    bits = jax.lax.stop_gradient(numbers).view(jnp.uint32)
    odd = 2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1
    return ((bits ^ (bits >> 16)) * odd).sum(dtype=jnp.uint32)


def same_signature(first: Any, second: Any) -> Any:
    xp = array_module(first, second)
    (old, size), (new, _) = xp.asarray(first), xp.asarray(second)
    return (abs(new - old) <= 10 * ROUNDING * size).all()


class Stamp(Node):
    """What a state needs to know of the model that it was last used with."""

    basis: Basis
    signature: Array
    digest: Array  # of all that a stored plan depends on, beside the features

    @classmethod
    def of(cls, model: LogitModel) -> Stamp:
        digest = fingerprint((model.payoffs, model.successors, model.offsets, model.bound))
        return jax.lax.stop_gradient(cls(model.basis, model.signature, digest))

    def same_probabilities(self, model: LogitModel) -> Any:
        return same_signature(self.signature, model.signature)

    def same_basis(self, basis: Basis) -> Array:
        return jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, self.basis, basis))).all()


class Stamped(Node):
    """A state. Without a `stamp` it is in the terms of the model at hand, as inside a run."""

    stamp: Stamp | None = struct.field(default=None, kw_only=True, repr=False)

    # Counts tell of θ only beside the features that they were counted under.
    reads_counts: ClassVar[bool] = False

    def moved(self, change: Array, inverse: Array) -> Self:
        """In other coordinates, in which θ is `change` times what it was. Both are [b, b, G, 1]."""
        return self

    def following(self, earlier: Self) -> Self:
        """At the end of a `replay` that began from `earlier`."""
        return self


class CountedEstimate(Stamped):
    theta: Array  # [b, G, T]
    counts: Array  # [U, T, N], integers

    reads_counts: ClassVar = True

    def moved(self, change: Array, inverse: Array) -> Self:
        return self.replace(theta=matvec(change, self.theta))


def _form(state: Any) -> Any:
    leaves, structure = jax.tree.flatten(_bare(state))
    return structure, list(map(np.shape, leaves))


def _bare(state: Any) -> Any:
    return state.replace(stamp=None) if isinstance(state, Stamped) else state


def _stamp(state: Any) -> Stamp | None:
    return state.stamp if isinstance(state, Stamped) else None


class Resumable(Agent):
    """An agent that checks each state, and carries it over from the model of its stamp."""

    def first_state(self, model: Any) -> Any:
        """`init`, with no stamp."""
        raise NotImplementedError

    def laid_out(self, model: Any, state: Any) -> Any:
        """The model with its features in the blocks that this state has."""
        return model

    def replanned(self, model: Any, state: Any) -> Any:
        """`refreshed`, for a state with no stamp."""
        return state

    def refreshed(self, model: Any, state: Any) -> Any:
        new = self.replanned(model, self.carried(model, state))
        return new if _stamp(state) is None else self.left(model, new)

    @jax.jit
    def init(self, model: Model) -> Any:
        self.check(model)
        return self._stamped(model, self.first_state(model))

    def checked_state(self, model: Any, state: Any) -> Any:
        if (stamp := _stamp(state)) is None or not isinstance(model, LogitModel):
            return state
        self._require_same_theta(model, stamp)
        if not self.reads_features:
            return state
        if state.reads_counts:
            if not is_traced(stamp, model.signature) and not stamp.same_probabilities(model):
                raise ValueError(
                    "state holds counts of outcomes under other features, offsets or forbidden "
                    "actions, which this agent would misread; start afresh, or use an online agent"
                )
            return state
        old, new = stamp.basis.coordinates, model.basis.coordinates
        same = old.shape == new.shape and (is_traced(old, new) or np.array_equal(old, new))
        if same or old.shape[1] == 1 or not hasattr(state, "as_one_block"):
            return state
        dense = state.as_one_block(stamp.basis)
        return dense.replace(stamp=stamp.replace(basis=stamp.basis.as_one_block()))

    def carried(self, model: Any, state: Any) -> Any:
        """The state in this model's terms, with no stamp."""
        self._require_form(model, state)
        if (stamp := _stamp(state)) is None:
            return state
        own, state = self.laid_out(model, state), _bare(state)
        alike = stamp.same_probabilities(own)
        if hasattr(state, "theta"):
            changes = own.basis.change_from(stamp.basis), stamp.basis.change_from(own.basis)
            moved = state.moved(*(jnp.expand_dims(change, 3) for change in changes))
            state = choose(stamp.same_basis(own.basis), state, moved)
            # What `checked_state` refuses cannot be raised on traced values, but must not pass.
            valid = jnp.array_equal(stamp.basis.coordinates, own.basis.coordinates)
            valid &= stamp.basis.naming == own.basis.naming
            valid &= alike | (not state.reads_counts)
            state = jax.tree.map(
                lambda x: jnp.where(valid, x, jnp.nan) if x.dtype.kind == "f" else x, state
            )
        stale = stamp.digest != Stamp.of(own).digest
        return jax.lax.cond(stale, lambda: self.replanned(model, state), lambda: state)

    def entered(self, model: Any, state: Any) -> Any:
        # An override may compare or rebuild states, and so gets them whole.
        return self.carried(model, state) if self._is_built_in("plan", "update") else state

    def left(self, model: Any, state: Any) -> Any:
        return self._stamped(model, state)

    def estimate(self, model: Any, state: Any) -> Array:
        if (stamp := _stamp(state)) is None or not hasattr(state, "theta"):
            self._require_form(model, state)
            return super().estimate(model, state)
        self._require_same_theta(model, stamp)
        stages = stamp.basis.unpack(state.theta)
        if len(stages) != model.parameter_shape[2]:
            self._require_form(model, state)
        return stages[0] if model.shared else stages

    def stored_estimate(self, model: Any, state: Any) -> Array | None:
        if not hasattr(state, "theta"):
            return None
        own = self.laid_out(model, state)
        theta = state.theta if _stamp(state) is None else self.carried(model, state).theta
        return theta if own is model else model.pack(own.unpack(theta))

    def observe(self, model: Any, state: Any, trajectory: Trajectory) -> Any:
        learn = self.learnt if self._is_built_in("update") else self.update
        return learn(model, state, trajectory)

    def learnt(self, model: Any, state: Any, trajectory: Trajectory) -> Any:
        """`observe`, unless a subclass has its own `update`."""
        return self.update(model, state, trajectory)

    def _is_built_in(self, *methods: str) -> bool:
        return all(getattr(self, name).__module__.startswith("mnljax.") for name in methods)

    def _stamped(self, model: Any, state: Any) -> Any:
        if not isinstance(state, Stamped):
            return state
        return state.replace(stamp=Stamp.of(self.laid_out(model, state)))

    def _require_same_theta(self, model: LogitModel, stamp: Stamp) -> None:
        if not self.reads_features:
            return
        if stamp.basis.dim != model.dim:
            raise ValueError(
                f"state is for d = {stamp.basis.dim}, but this model has d = {model.dim}; "
                "start from agent.init(model)"
            )
        namings = stamp.basis.naming, model.basis.naming
        if not is_traced(namings) and not np.array_equal(*namings):
            raise ValueError(
                "state is for a table with other transitions or actions allowed, so θ's entries "
                "mean other things; start from agent.init(model), or replay your log"
            )

    def _require_form(self, model: Any, state: Any) -> None:
        self.check(model)
        wanted = jax.eval_shape(Resumable.init, self, self.laid_out(model, state))
        (structure, shapes), (own, own_shapes) = _form(state), _form(wanted)
        if structure != own:
            raise ValueError(
                f"state ({type(state).__name__}) was made by another kind of agent; "
                "start from agent.init(model), or teach it your log with replay"
            )
        for shape, own_shape in zip(shapes, own_shapes, strict=True):
            if shape != own_shape:
                raise ValueError(
                    f"state holds an array of shape {shape} where this model needs {own_shape}, "
                    "so it is for a model of other sizes; start from agent.init(model)"
                )


def with_carried_state(method: Callable) -> Callable:
    """A compiled `method(self, ..., model, state, ...)` that gets its state checked and carried."""
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount]

    @jax.jit
    def compiled(self: Resumable, given: dict[str, Any]) -> Any:
        return method(self, **given | {"state": self.carried(given["model"], given["state"])})

    @wraps(method)
    def checked(self: Resumable, *arguments: Any, **named: Any) -> Any:
        given = dict(zip(names, arguments, strict=False), **named)
        return compiled(self, given | {"state": self.checked_state(given["model"], given["state"])})

    return checked


def checked_update(update: Callable) -> Callable:
    """A compiled `update` that checks its trajectory if that is not traced."""

    @jax.jit
    def compiled(self: Resumable, model: Model, state: Any, trajectory: Trajectory) -> Any:
        new = update(self, model, self.carried(model, state), trajectory)
        return new if _stamp(state) is None else self.left(model, new)

    @takes_pieces
    @wraps(update)
    def checked(self: Resumable, model: Model, state: Any, trajectory: Trajectory) -> Any:
        trajectory = checked_for(self, model, trajectory, one=True)
        return compiled(self, model, self.checked_state(model, state), trajectory)

    return checked


def after_replay(state: Any, earlier: Any) -> Any:
    """`Stamped.following` for each part of a state."""
    return jax.tree.map(
        lambda new, old: new.following(old) if isinstance(new, Stamped) else new,
        state,
        earlier,
        is_leaf=lambda part: isinstance(part, Stamped),
    )
