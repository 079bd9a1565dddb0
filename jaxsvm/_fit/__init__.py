"""From a user's arguments to scheduled lanes, and back to a model."""
