"""The parts of `track`, and of scoring tracks."""
