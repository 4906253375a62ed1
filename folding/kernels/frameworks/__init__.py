"""Slice and scatter as other systems define them. Each system only checks and translates its arguments."""
