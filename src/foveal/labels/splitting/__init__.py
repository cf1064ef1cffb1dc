"""Which images train a model, and which validate it."""
