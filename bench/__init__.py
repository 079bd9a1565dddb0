"""Side-by-side benchmarks. See docs/benchmarks.md for the method."""
