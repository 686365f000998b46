"""What the built-in agents share: each call checks its state, and carries it to the model."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax.agents import stepwise
from mnljax.agents.base import Agent, checked_for, overrides
from mnljax.agents.epochs import NOWHERE, Underway
from mnljax.agents.rewards import (
    joined,
    no_rewards_yet,
    on_own,
    parted,
    require_fitting,
    with_guess,
    without_rewards,
)
from mnljax.agents.states import Stamp, Stamped
from mnljax.backend.axes import choose
from mnljax.backend.lanes import streamlined
from mnljax.kernels.rows import stores, with_room, with_room_of
from mnljax.models import LogitModel, Model, Trajectory
from mnljax.models.coordinates import Coordinates
from mnljax.models.kinds import continues
from mnljax.models.labels import Labels, labels_of
from mnljax.models.trajectory import takes_pieces
from mnljax.planning import Plan
from mnljax.pytree import Scalar
from mnljax.validation import is_traced


def on_view(method: Callable) -> Callable:
    """A compiled `method(self, ..., model, state, ...)`, given the `view` and a carried state."""
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount]

    @jax.jit
    @streamlined
    def compiled(self: Any, model: Model, state: object, **others: Any) -> object:
        state = self.carried(model, state)
        view = self.planning_view(model, state, others.get("key"))
        return method(self, model=view, state=without_rewards(state), **others)

    @wraps(method)
    def checked(self: Resumable, *arguments: Any, **named: Any) -> object:
        given = dict(zip(names, arguments, strict=False), **named)
        state = self.checked_state(given["model"], given["state"])
        return compiled(self, **given | {"state": state})

    return checked


class Resumable[M: Model, S](Agent[M, S]):
    """A subclass writes the first four methods. They get its `view`, and a state with no stamp."""

    def first_state(self, model: M) -> S:
        raise NotImplementedError

    def planned(self, key: Array, model: M, state: S) -> Plan:
        raise NotImplementedError

    def learnt(self, model: M, state: S, trajectory: Trajectory) -> S:
        raise NotImplementedError

    def replanned(self, model: M, state: S, changed: bool = False) -> S:
        """With any plan that it holds made anew. That plan was for another model if `changed`."""
        return state

    def laid_out(self, model: M, state: S | None) -> M:
        """The model with its features in the blocks that this state has."""
        return model

    def view(self, model: Any, state: S | None = None) -> M:
        """The model as this agent reads it. Tuned constants and given ones have their own units."""
        return model.in_units(self.standard_units)

    def own_log_determinants(self, model: M, state: S) -> Array:
        """`log_determinants`, of what it learns about the transitions."""
        raise NotImplementedError

    @property
    def reward_manner(self) -> Any:
        """How it explores rewards that are unknown: the `manner` of `with_guess`."""
        return "bonus"

    @property
    def forgetting(self) -> Scalar | None:
        """The share of what it has learnt that outlasts each episode, if not all."""
        return None

    @property
    def epochs(self) -> Any:
        """The class that says when it plans anew with no resets, or None if it needs episodes."""
        return None

    def check(self, model: Model) -> None:
        super().check(model)
        if continues(model) and self.epochs is None:
            raise ValueError(
                "this agent is for episodes, but the model has no resets; "
                "use logit_ucb, certified_ucb, ucmnlk, psrl, ucrl2 or kl_ucrl"
            )

    def planning_view(self, model: M, state: Any, key: Array | None = None) -> Any:
        """The `view`, with its guess at any rewards that are unknown."""
        own, rewards = parted(state)
        view: Any = self.view(model, own)
        if rewards is None:
            return view
        return with_guess(
            view, rewards, self.reward_manner, self.constants(model).get("delta"), key
        )

    def unstamped_start(self, model: M) -> S:
        rewards = no_rewards_yet(model)
        first = joined(self.first_state(self.planning_view(model, joined(None, rewards))), rewards)
        return cast(S, stepwise.first_epoch(self, model, first)) if continues(model) else first

    @jax.jit
    def init(self, model: M) -> S:
        self.check(model)
        return self.left(model, self.unstamped_start(model))

    def plan(self, key: Array, model: M, state: Any) -> Plan:
        if not continues(model):
            return self._plan(key, model, state)
        return (state if _in_run(state) else self.prepared(key, model, state)).plan

    @on_view
    def _plan(self, key: Array, model: M, state: S) -> Plan:
        return self.planned(key, model, state)

    def prepared(self, key: Array, model: M, state: Any) -> Any:
        if not continues(model):
            return state
        if _in_run(state):
            return stepwise.planned_if_due(self, key, model, state)
        return stepwise.live_prepared(self, key, model, self.checked_state(model, state))

    def is_due(self, model: M, state: Any) -> Array | None:
        return state.due if _in_run(state) and not overrides(self, Resumable, "prepared") else None

    @takes_pieces
    def update(self, model: M, state: S, trajectory: Trajectory) -> S:
        trajectory = checked_for(self, model, trajectory, one=True)
        return self._after(model, state, trajectory, True)

    def observe(self, model: M, state: S, trajectory: Trajectory) -> S:
        if overrides(self, Resumable, "update"):
            return self.update(model, state, trajectory)
        trajectory = checked_for(self, model, trajectory, one=True)
        return self._after(model, state, trajectory, False)

    def _after(self, model: M, state: Any, trajectory: Trajectory, replans: bool) -> Any:
        state = self.checked_state(model, state)
        if _in_run(state):
            return stepwise.stepped(self, model, state, trajectory)
        state = state if is_traced(state) else with_room(state, 1)
        advanced = stepwise.live_update if continues(model) else _advanced
        return advanced(self, model, state, trajectory, replans)

    def settled(self, model: M, state: Any) -> Any:
        """A log says nothing of where a run starts."""
        if not continues(model):
            return state
        return state.replace(due=jnp.asarray(True), position=jnp.int32(NOWHERE))

    def refreshed(self, model: M, state: Any) -> Any:
        if continues(model):
            return state.replace(due=jnp.asarray(True))
        return _advanced(self, model, state, None, True)

    def changed(self, model: M, state: S) -> S:
        if model.changes and not {"features", "rewards"} & set(model.changes):
            return state
        view = self.planning_view(model, state)
        return on_own(lambda own: _replanned_in_place(self, view, own), state)

    def log_determinants(self, model: M, state: S) -> Array:
        sizes, rewards = self._own_log_determinants(model, state), parted(state)[1]
        if rewards is None:
            return sizes
        return jnp.append(sizes, rewards.belief(cast(LogitModel, model)).log_determinant)

    @on_view
    def _own_log_determinants(self, model: M, state: S) -> Array:
        return self.own_log_determinants(model, state)

    def estimated_rewards(self, model: Any, state: S) -> Array:
        rewards = parted(self.carried(model, self.checked_state(model, state)))[1]
        if rewards is None:
            raise ValueError("this model's rewards are known, so the agent does not estimate them")
        payoffs = with_guess(model, rewards, "mean", None, None).payoffs
        return (payoffs.own + payoffs.anchor).reshape(-1, model.states, model.actions)

    def checked_state(self, model: M, state: S) -> S:
        if isinstance(state, Underway) != continues(model):
            raise ValueError(
                "only one of state and model is for an MDP with no resets; "
                "start from agent.init(model), or teach it your log with replay"
            )
        return on_own(partial(self._checked, model), state)

    def _checked(self, model: Any, state: Any) -> S:
        has_basis = isinstance(model, Coordinates)
        if not (self.reads_features and has_basis and (stamp := _stamp(state))):
            return state
        _require_same_theta(model, stamp)
        if state.reads_counts:
            if not is_traced(stamp, model.signature) and not stamp.same_probabilities(model):
                raise ValueError(
                    "state holds counts of outcomes under other features, offsets or forbidden "
                    "actions, which this agent would misread; start afresh, or use an online agent"
                )
            return state
        old, new = stamp.basis.coordinates, model.basis.coordinates
        same = old.shape == new.shape and (is_traced(old, new) or np.array_equal(old, new))
        return state if same or old.shape[1] == 1 else state.as_one_block()

    def carried(self, model: Any, state: Any) -> S:
        """The state in this model's terms, with no stamp."""
        state, rewards = parted(state)
        self._require_form(model, state)
        require_fitting(model, rewards)
        rewards = rewards and rewards.for_range(model)
        if (stamp := _stamp(state)) is None:
            return joined(state, rewards)
        own: Any = self.laid_out(model, state)
        state = _bare(state)
        if self.reads_features:
            changes = own.basis.change_from(stamp.basis), stamp.basis.change_from(own.basis)
            moved = state.moved(*(change[..., None] for change in changes))
            state = choose(stamp.same_basis(own.basis), state, moved)
            # What `checked_state` refuses cannot be raised on traced values, but must not pass.
            valid = jnp.array_equal(stamp.basis.coordinates, own.basis.coordinates)
            valid &= stamp.basis.naming == own.basis.naming
            valid &= stamp.same_probabilities(own) | (not state.reads_counts)
            state = jax.tree.map(
                lambda x: jnp.where(valid, x, jnp.nan) if x.dtype.kind == "f" else x, state
            )
        view = self.planning_view(model, joined(state, rewards))
        renewed = partial(self.replanned, view, changed=True)
        stale = stamp.digest != Stamp.of(own).digest
        return joined(jax.lax.cond(stale, renewed, lambda x: x, state), rewards)

    def entered(self, model: M, state: Any) -> Any:
        if self._is_overridden:
            return state
        if continues(model):
            return stepwise.entered(self, model, state)
        return self.carried(model, state)

    def begun(self, model: M) -> S:
        return self.init(model) if self._is_overridden else self.unstamped_start(model)

    @property
    def _is_overridden(self) -> bool:
        """An override may compare or rebuild states, and so gets them whole."""
        return any(overrides(self, Resumable, name) for name in ("init", "plan", "update"))

    def left(self, model: M, state: Any) -> Any:
        if isinstance(state, Underway):
            return state.replace(state=self.left(model, state.state), in_run=False)
        own, rewards = parted(state)
        if not isinstance(own, Stamped):
            return state
        stamp = Stamp.of(cast(LogitModel, self.laid_out(model, cast(S, own))))
        return joined(own.replace(stamp=stamp), rewards)

    def estimate(self, model: Any, state: Any) -> Array:
        if (stamp := _stamp(state)) is None or not self.reads_features:
            self._require_form(model, without_rewards(state))
            return super().estimate(model, state)
        _require_same_theta(model, stamp)
        stages = stamp.basis.unpack(state.theta)
        if len(stages) != model.parameter_shape[2]:
            self._require_form(model, without_rewards(state))
        return stages[0] if model.shared else stages

    def stored_estimate(self, model: M, state: Any) -> Array | None:
        if not self.reads_features:
            return None
        own = self.laid_out(model, without_rewards(state))
        state = without_rewards(state if _stamp(state) is None else self.carried(model, state))
        return state.theta if own is model else model.pack(own.unpack(state.theta))

    def _require_form(self, model: M, state: S) -> None:
        self.check(model)
        wanted = jax.eval_shape(Resumable.init, self, self.laid_out(model, state))
        wanted = jax.eval_shape(with_room_of, wanted, state) if stores(state) else wanted
        given, own = _bare(state), _bare(without_rewards(wanted))
        if len({jax.tree.structure(given), jax.tree.structure(own)}) > 1:
            raise foreign_state(state)
        for shape, own_shape in zip(
            *(map(np.shape, jax.tree.leaves(x)) for x in (given, own)), strict=True
        ):
            if shape != own_shape:
                raise ValueError(
                    f"state holds an array of shape {shape} where this model needs {own_shape}, "
                    "so it is for a model of other sizes; start from agent.init(model)"
                )


def foreign_state(state: object) -> ValueError:
    return ValueError(
        f"state ({type(state).__name__}) was made by another kind of agent; "
        "start from agent.init(model), or teach it your log with replay"
    )


@jax.jit(static_argnames="replans")
@streamlined
def _advanced[S](
    agent: Resumable, model: Model, state: S, trajectory: Trajectory | None, replans: bool
) -> S:
    new = agent.carried(model, state)
    if trajectory is not None:
        view, (own, rewards) = agent.planning_view(model, new), parted(new)
        rewards = rewards and rewards.learnt(view, trajectory, agent.forgetting)
        new = joined(agent.learnt(view, own, trajectory), rewards)
    if replans:
        new = on_own(partial(agent.replanned, agent.planning_view(model, new)), new)
    return new if _stamp(state) is None else agent.left(model, new)


def _replanned_in_place(agent: Resumable, view: Model, state: object) -> object:
    """A state that has kept its stamp makes a new plan by itself, when it is next used."""
    return state if _stamp(state) else agent.replanned(view, state, changed=True)


def _in_run(state: object) -> bool:
    return isinstance(state, Underway) and state.in_run


def _bare[S](state: S) -> S:
    return state.replace(stamp=None) if isinstance(state, Stamped) else state


def _stamp(state: object) -> Stamp | None:
    own = without_rewards(state)
    return own.stamp if isinstance(own, Stamped) else None


def _require_same_theta(model: LogitModel, stamp: Stamp) -> None:
    if stamp.basis.dim != model.dim:
        raise ValueError(
            f"state is for d = {stamp.basis.dim}, but this model has d = {model.dim}; "
            "start from agent.init(model)"
        )
    labels_of(model).require_same(Labels(features=stamp.features), "the model and the state")
    namings = stamp.basis.naming, model.basis.naming
    if not is_traced(namings) and not np.array_equal(*namings):
        raise ValueError(
            "state is for a table with other transitions or actions allowed, so θ's entries "
            "mean other things; start from agent.init(model), or replay your log"
        )
