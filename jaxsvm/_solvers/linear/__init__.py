"""Methods for linear models, which keep w itself."""
