"""Rewrites that move an op through many others: Slices up, and Transposes until they cancel."""
