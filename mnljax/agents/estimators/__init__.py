"""From trajectories to an estimate of θ."""
