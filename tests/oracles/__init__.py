"""Float64 NumPy written from the papers, one state and action at a time. None imports mnljax."""
