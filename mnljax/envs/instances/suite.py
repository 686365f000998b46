"""The benchmark suite."""

from jax import Array

from mnljax.envs.finite import FiniteEnv
from mnljax.envs.instances.bandits import needle
from mnljax.envs.instances.chains import blind_river, decoy_chain, lock
from mnljax.envs.instances.random import random_mnl


def suite(key: Array) -> dict[str, FiniteEnv]:
    """Six instances by name. All but the first test exploration."""
    return {
        "random": random_mnl(key, bound=3.0),
        "blind river": blind_river(),
        "decoy 8": decoy_chain(key),
        "decoy 12": decoy_chain(key, states=12, actions=10, horizon=20),
        "lock": lock(key),
        "needle": needle(key),
    }
