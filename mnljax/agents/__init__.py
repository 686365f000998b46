"""Learners. They see a model and trajectories, never an environment."""

from mnljax.agents.base import Agent
from mnljax.agents.presets import greedy, ucrl_mnl_ol, uniform

__all__ = ["Agent", "greedy", "ucrl_mnl_ol", "uniform"]
