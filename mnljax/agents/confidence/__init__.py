"""From an estimator's state to a set that should hold θ."""
