"""Labelled data sets: their formats, checks and splits."""
