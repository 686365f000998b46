"""The criteria that models are given: each is a planner, and the range of its values."""

from jax import Array

from mnljax.backend.axes import dot, largest
from mnljax.kernels.counts import block_sums
from mnljax.models import LinearGaussianModel, LogitModel
from mnljax.models.kinds import MdpModel
from mnljax.planning import backward, riccati
from mnljax.planning.plan import Plan, greedy_policy
from mnljax.planning.sensitivity import sensitivity
from mnljax.pytree import Node


class FiniteHorizon(Node):
    """The expected sum of an episode's rewards."""

    continues = False
    solve = staticmethod(backward.backward_induction)
    evaluate = staticmethod(backward.evaluate)

    def span(self, model: LogitModel) -> int:
        return model.horizon

    steps = span

    def optimal_plan(self, model: LogitModel, theta: Array) -> Plan:
        return backward.solve(model, model.probabilities(theta)).plan(model)

    def value_and_gradient(self, model: LogitModel, theta: Array) -> tuple[Array, Array]:
        probabilities = model.probabilities(theta)
        solved = backward.solve(model, probabilities)
        q = solved.relative_q
        slopes = sensitivity(model, probabilities, solved, greedy_policy(model, q).reshape(q.shape))
        by_logit = probabilities * (slopes - dot(probabilities, slopes))
        value = dot(model.initial, largest(model.by_action(q[0]))) + solved.level[0, 0]
        return value, block_sums(by_logit, model.features, model.block, theta.shape)


class QuadraticCost(Node):
    """The expected cost of an episode of a linear system, with a minus sign."""

    optimal_plan = staticmethod(riccati.linear_plan)

    def value_and_gradient(self, model: LinearGaussianModel, theta: Array) -> tuple[Array, Array]:
        regulator, unit = riccati.regulate(model, theta), -model.reward_scale
        return regulator.cost / unit, riccati.cost_gradient(model, theta, regulator) / unit


def optimal_plan(model: MdpModel, theta: Array) -> Plan:
    """The best plan if a stored θ is true."""
    return model.criterion.optimal_plan(model, theta)


def value_and_gradient(model: MdpModel, theta: Array) -> tuple[Array, Array]:
    """V*(θ) from the start in units of `reward_scale`, and its gradient for the best policy."""
    return model.criterion.value_and_gradient(model, theta)
