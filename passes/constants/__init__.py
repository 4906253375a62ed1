"""Constant folding: which results to store, and storing equal ones once."""
