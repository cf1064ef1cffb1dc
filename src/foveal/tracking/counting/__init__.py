"""Counts the tracks that cross lines and that enter zones."""
