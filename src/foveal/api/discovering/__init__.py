"""The parts of `foveal.discover` that keep its files."""
