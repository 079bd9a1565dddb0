"""Turn a solver's rough primal and dual points into bounds on the optimum."""
