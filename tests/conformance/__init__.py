"""scripts/conformance: compares the daemon with a real bucket. docs/conformance.md is its guide."""
