"""Ops by their schemas: which are known, which are pure, and which types they take."""
