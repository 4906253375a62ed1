"""Small named rewrites, by family."""
