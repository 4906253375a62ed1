"""How a rule proposes a rewrite, and how the driver prices and applies it."""
