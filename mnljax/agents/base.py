"""The interface that every agent has."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.agents.settings import Episode
from mnljax.models import BanditModel, LogitModel, Model, Trajectory
from mnljax.models.logs import checked_episodes
from mnljax.models.trajectory import takes_pieces
from mnljax.planning import Plan, greedy_plan
from mnljax.pytree import Node, classes_in

_MISMATCHES = {
    "finite": ("another kind of model", "see its `models`"),
    "factored": (
        "one list of outcomes for each state and action",
        "use exp_ucrl, exp_psrl or psrl, or run it on mnljax.envs.flattened(env)",
    ),
    "linear-Gaussian": ("finite states and actions", "use exp_ucrl or exp_psrl"),
    "a logistic bandit": ("states", "use logit_ucb, certified_ucb, ofuglb or glb_omd"),
    "an assortment bandit": ("states", "use logit_ucb, certified_ucb or ofu_mnl_plus"),
}


class Agent[M: Model, S](Node):
    """A learner. Subclass it and write `init`, `plan` and `update` for one run.

    Real-valued fields are leaves, so changing one compiles nothing. What the agent has learned
    lives in the state, a pytree whose shapes do not change.
    """

    models: ClassVar[tuple[type, ...]] = (object,)  # the kinds of model that it can learn
    reads_features: ClassVar[bool] = True  # if not, its state serves under any features

    @property
    def certifies(self) -> bool:
        """Whether its plans have a `certificate`. Runs and sweeps then always record it."""
        return False

    @property
    def takes_pieces(self) -> bool:
        """Whether its `update` has the mark of `takes_pieces`."""
        return getattr(self.update, "takes_pieces", False)

    @property
    def standard_units(self) -> bool | Array:
        """Whether it plans with the sensible rewards filling [0, 1], and not as the papers do."""
        return False

    def check(self, model: Model) -> None:
        """Raise a `ValueError` if this agent cannot learn this model."""
        if not isinstance(model, self.models):
            need, fix = _MISMATCHES[model.kind]
            raise ValueError(f"this agent needs {need}, but the model is {model.kind}; {fix}")

    def init(self, model: M) -> S:
        """The state before any data."""
        raise NotImplementedError

    def plan(self, key: Array, model: M, state: S) -> Plan:
        """The policy for the next episode."""
        raise NotImplementedError

    def update(self, model: M, state: S, trajectory: Trajectory) -> S:
        """The state after one more episode."""
        raise NotImplementedError

    def observe(self, model: M, state: S, trajectory: Trajectory) -> S:
        """`update`, without any planning that it does. `refreshed` then makes up for that."""
        return self.update(model, state, trajectory)

    def refreshed(self, model: M, state: S) -> S:
        """The state, with any plan that it holds made anew."""
        return state

    def changed(self, model: M, state: S) -> S:
        """The state in a run, when the model may differ from that of the episode before."""
        return self.refreshed(model, state)

    def prepared(self, key: Array, model: M, state: S) -> S:
        """The state at the start of an episode of a run, whose `plan` gets this key."""
        return state

    def is_due(self, model: M, state: S) -> Array | None:
        """Whether `prepared` has work to do, if it seldom has. Such runs wait for one another."""
        return None

    def checked_state(self, model: M, state: S) -> S:
        """A state that the user passes in, or a `ValueError` if it is not for this model."""
        return state

    def entered(self, model: M, state: S) -> S:
        """The state as a loop over episodes of one model carries it."""
        return state

    def begun(self, model: M) -> S:
        """`init`, as `entered` gives it."""
        return self.entered(model, self.init(model))

    def left(self, model: M, state: S) -> S:
        """The inverse of `entered`, at the end of that loop."""
        return state

    def settled(self, model: M, state: S) -> S:
        """The state at the end of a `replay`, without whatever relied on the order of the log."""
        return state

    def informed(self, model: M, state: S, theta: Array, information: Array) -> S:
        """A first state, moved to a fit's stored θ, with its [b, b, G, T] information added."""
        raise ValueError(
            "this agent keeps no online estimate, so it cannot start from a fit; "
            "use logit_ucb or ucrl_mnl_ol, or give warm_start the log"
        )

    def stored_estimate(self, model: M, state: S) -> Array | None:
        """Its estimate of θ in the model's stored form, if it has one."""
        return None

    def estimate(self, model: M, state: S) -> Array:
        """Its estimate of θ, shaped like `env.theta`."""
        theta = self.stored_estimate(model, state)
        if theta is None:
            raise ValueError("this agent does not estimate θ")
        return model.unpack(theta)

    def estimated_rewards(self, model: M, state: S) -> Array:
        """[T, S, A], its estimate of each mean where rewards are unknown. T is H or 1."""
        raise ValueError("this agent does not estimate rewards")

    def standard_errors(self, model: M, state: S) -> Array:
        """Of its `estimate`, from the inverse of its Hessian, so they count the prior as data."""
        raise ValueError("this agent has no standard errors; use logit_ucb, or mnljax.fit on a log")

    def log_determinants(self, model: M, state: S) -> Array:
        """[T], log det 𝓗 for each stage that has its own. `replanning` watches them."""
        raise ValueError("this agent has no matrix 𝓗; give it a method log_determinants")

    def constants(self, model: M, episode: Episode = 1) -> dict[str, Array]:
        """The value of each constant on this model at this episode. Sweeps record them."""
        return {}

    def cap(self, model: LogitModel) -> Array:
        """[H, 1], the Q-value at which it clips, in the user's units."""
        own = model.in_units(self.standard_units)
        return own.user_values(jnp.full_like(own.steps_left, model.value_span))

    def diagnose(self, key: Array, model: M, state: S, truth: Array) -> dict[str, Array]:
        """Scalars about this key's plan, for the record only. `truth` is θ*, in stored form."""
        return {}

    def working_size(self, model: M) -> int:
        """How many numbers one run needs beyond a few tables. Sweeps size their batches by it."""
        return 0

    def vectorises_alone(self, model: M) -> bool:
        """Whether a CPU is faster on one run at a time than on a batch."""
        return False


def overrides(instance: object, base: type, method: str) -> bool:
    default = getattr(base, method)
    return getattr(type(instance), method, default) is not default


def checked_for(agent: Agent, model: Model, episodes: Any, one: bool = False) -> Trajectory:
    """`checked_episodes`, refused if they have padding that this agent may take for data."""
    episodes = checked_episodes(model, episodes, one)
    if episodes.observed is not None and not agent.takes_pieces:
        raise ValueError(
            "this agent may take the padding of a pieced log for data; give it whole episodes, or "
            "make its update follow trajectory.observed and mark it @mnljax.agents.takes_pieces"
        )
    return episodes


class Uniform(Agent[LogitModel, tuple[()]]):
    """Plays every allowed action with equal probability, and learns nothing."""

    models: ClassVar = LogitModel, BanditModel

    def init(self, model: LogitModel) -> tuple[()]:
        self.check(model)
        return ()

    def plan(self, key: Array, model: LogitModel | BanditModel, state: tuple[()]) -> Plan:
        if isinstance(model, BanditModel):
            return Plan(jnp.zeros(model.size), model.any_choice(key))
        shape = model.horizon, model.states * model.actions
        return greedy_plan(model, jnp.zeros(shape))

    @takes_pieces
    def update(self, model: LogitModel, state: tuple[()], trajectory: Trajectory) -> tuple[()]:
        return state


class _Adapted[S](Agent[Model, S]):
    """Any other pytree that has `init`, `plan` and `update`."""

    agent: Any
    classes: tuple[type, ...] = struct.field(pytree_node=False, repr=False)

    @property
    def takes_pieces(self) -> bool:
        return getattr(self.agent.update, "takes_pieces", False)

    def init(self, model: Model) -> S:
        return self.agent.init(model)

    def plan(self, key: Array, model: Model, state: S) -> Plan:
        return self.agent.plan(key, model, state)

    def update(self, model: Model, state: S, trajectory: Trajectory) -> S:
        return self.agent.update(model, state, trajectory)


def as_agent(name: str, agent: Any) -> Agent:
    """The argument as an `Agent`, or a `ValueError`."""
    if isinstance(agent, Agent):
        return agent
    methods = all(hasattr(agent, method) for method in ("init", "plan", "update"))
    if not methods or jax.tree_util.all_leaves([agent]):
        raise ValueError(
            f"{name} is {agent!r}; call a factory, as in mnljax.agents.ucrl_mnl_ol(), "
            "or pass an instance of a subclass of mnljax.agents.Agent"
        )
    return _Adapted(agent, classes_in(agent))
