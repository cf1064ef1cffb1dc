"""Finding objects with no labels, after Wang et al., "Cut and Learn" (2023)."""
