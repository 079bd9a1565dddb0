"""Linear fits on data that is read a batch at a time."""
