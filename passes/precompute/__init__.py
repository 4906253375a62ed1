"""`--precompute`: the work that stays the same for many runs goes into a model of its own."""
