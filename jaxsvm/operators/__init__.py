"""Products with the data matrix, which every lane shares."""
