"""`--precompute`: move the work that is the same for many runs into a model of its own."""
