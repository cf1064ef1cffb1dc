"""Detectors: a folder per family, over shared blocks."""
