"""The best plan under one stored θ and how its value depends on θ, for every kind of model."""

from jax import Array

from mnljax.backend.axes import dot, largest
from mnljax.kernels.counts import block_sums
from mnljax.models import LinearGaussianModel, Model
from mnljax.planning import backward, riccati
from mnljax.planning.plan import Plan, greedy_policy
from mnljax.planning.sensitivity import sensitivity


def optimal_plan(model: Model, theta: Array) -> Plan:
    """The best plan if a stored θ is true."""
    if isinstance(model, LinearGaussianModel):
        return riccati.linear_plan(model, theta)
    return backward.solve(model, model.probabilities(theta)).plan(model)


def value_and_gradient(model: Model, theta: Array) -> tuple[Array, Array]:
    """V*(θ) from the start in units of `reward_scale`, and its gradient for the best policy."""
    if isinstance(model, LinearGaussianModel):
        regulator = riccati.regulate(model, theta)
        unit = -model.reward_scale
        return regulator.cost / unit, riccati.cost_gradient(model, theta, regulator) / unit
    probabilities = model.probabilities(theta)
    solved = backward.solve(model, probabilities)
    q = solved.relative_q
    policy = greedy_policy(model, q).reshape(q.shape)
    slopes = sensitivity(model, probabilities, solved, policy)
    by_logit = probabilities * (slopes - dot(probabilities, slopes))
    value = dot(model.initial, largest(model.by_action(q[0]))) + solved.level[0, 0]
    return value, block_sums(by_logit, model.features, model.block, theta.shape)
