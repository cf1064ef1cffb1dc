"""Boxes from class names alone, with an open-vocabulary detector."""
