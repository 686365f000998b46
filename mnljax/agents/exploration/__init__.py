"""From a confidence set to Q-values."""
