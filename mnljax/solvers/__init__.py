"""Searches and samplers that agents plan with."""
