"""Inner loops compiled by numba. `sayso.lm._layout` describes the data that they read."""
