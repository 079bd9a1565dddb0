"""One driver, which owns the gap and the status, and the methods that take its steps."""
