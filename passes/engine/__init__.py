"""How a rule proposes a rewrite, and how the driver estimates and applies it."""
