"""The types and arithmetic that every other package speaks. Nothing here imports torch."""
