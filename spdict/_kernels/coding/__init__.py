"""The solvers for sparse codes."""
