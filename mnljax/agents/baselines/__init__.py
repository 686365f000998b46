"""Agents that ignore the features."""
