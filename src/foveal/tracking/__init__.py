"""Trackers, their training and their scores."""
