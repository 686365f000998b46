"""From a problem as its user writes it to an environment."""
