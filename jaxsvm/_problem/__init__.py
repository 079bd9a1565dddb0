"""What is minimised, and how a solution is proved: losses, penalties, constraints and gaps."""
