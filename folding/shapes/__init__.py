"""Symbolic dims, and the rules for shapes and shape values."""
