"""Checks to run on your own agent or environment. Each raises `AssertionError` with the cause."""

from mnljax.conformance.agents import check_agent
from mnljax.conformance.environments import check_env
from mnljax.conformance.rewriting import REWRITINGS, Written

__all__ = ["REWRITINGS", "Written", "check_agent", "check_env"]
