"""Exp-UCRL and Exp-PSRL as NumPy loops over the episodes of one run, with exact regret.

They are the algorithms of mnljax, step for step, in float64. Each step is vectorised over states
and actions, and uses BLAS where it can. They take only the environment's tables from mnljax.
"""

import numpy as np

import mnljax as mj
from benchmarks.family_numpy_models import Linear, Logit


def inside(learner, radius, offset):
    far = learner.divergence(offset)
    if far <= radius:
        return offset
    guess = (radius / far) ** 0.5
    near = learner.divergence(guess * offset)
    if near > radius:
        return guess * radius / near * offset
    return (guess + (1 - guess) * (radius - near) / (far - near)) * offset


def pulled_in(learner, radius, offset):
    """The point, what is left of the radius there, and the divergence's gradient."""
    level, normal = learner.divergence_and_gradient(offset)
    if level <= radius:
        return offset, radius - level, normal
    share = (radius / level) ** (1 / np.clip(np.vdot(normal, offset) / level, 1, 2))
    return share * offset, 0, radius / level / share * normal


def aim(solve, offset, left, normal, gradient, last):
    outwards, direction = solve(normal), solve(gradient)
    depth = np.vdot(normal, outwards)
    room = depth + 2 * left
    squared, along = np.vdot(gradient, direction), np.vdot(gradient, outwards)
    length = 100 * (room / squared) ** 0.5 if squared > 0 else 0
    if last is not None and last["value"] > -np.inf:
        turn = gradient - last["gradient"]
        bend = np.vdot(turn, last["offset"] - offset)
        if bend > 0:
            length = min(length, bend / np.vdot(turn, solve(turn)))
    reach = depth + length * (2 * along + length * squared)
    shrink = (room / reach) ** 0.5 if reach > room else 1
    target = offset - outwards + shrink * (outwards + length * direction)
    return {"target": target, "promise": (room * squared) ** 0.5 - along, "stride": 1}


def most_optimistic(rng, learner, radius, evaluations):
    current = best = None
    for number in range(evaluations):
        outside = current is None and number % 4 > 1
        if current is None:
            normal = rng.standard_normal(learner.theta.shape)
            probe = learner.shaped(normal) * (2 * radius) ** 0.5 * (number > 0)
            trial = probe / np.linalg.norm(normal) * (not outside)
        else:
            trial = current["offset"] + current["stride"] * (current["target"] - current["offset"])
        trial, *tangent = (trial, radius, trial) if outside else pulled_in(learner, radius, trial)
        value, gradient = learner.value_and_gradient(learner.theta + (probe if outside else trial))
        value = -np.inf if outside else value
        if current is None or value >= current["value"]:
            step = aim(learner.whitened_twice, trial, *tangent, gradient, current)
            current = {"offset": trial, "value": value, "gradient": gradient} | step
        else:
            slope = np.vdot(current["gradient"], trial - current["offset"])
            kept = (value - current["value"]) / slope if slope > 0 else 0
            shorter = 0.5 / (1 - kept) if -4 < kept < 0 else 0.1
            current = current | {"stride": current["stride"] * shorter}
        if best is None or current["value"] >= best["value"]:
            best = current
        way = current["target"] - current["offset"]
        gain, size = current["stride"] * np.vdot(current["gradient"], way), abs(best["value"])
        hopeful = current["value"] + 1.5 * gain > best["value"] + 3e-4 * size
        if number >= evaluations // 2 and best["stride"] * best["promise"] > 2e-6 * size:
            current = best
        elif not (hopeful or (outside and gain > 0)):
            current = None
    return inside(learner, radius, best["offset"])


def run(seed: int, env, agent, episodes: int) -> np.ndarray:
    """Each episode's regret, with the agent's constants."""
    rng = np.random.default_rng(seed)
    constants = {name: float(value) for name, value in agent.constants(env.model).items()}
    kind = Linear if isinstance(env, mj.envs.LinearQuadraticEnv) else Logit
    learner, regret = kind(env, constants), np.empty(episodes)
    for episode in range(episodes):
        if "radius" in constants:
            budget = int(constants["evaluations"])
            offset = most_optimistic(rng, learner, constants["radius"], budget)
        else:
            offset = learner.posterior_draw(rng)
        regret[episode] = learner.play(rng, learner.theta + offset, episode)
    return regret
