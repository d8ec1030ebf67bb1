"""The benchmarks that scripts/bench runs. docs/performance.md gives the method."""
