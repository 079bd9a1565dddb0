"""X and K as the solvers see them: centred, scaled, split, and able to multiply."""
