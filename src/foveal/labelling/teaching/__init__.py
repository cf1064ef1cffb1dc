"""A strong model labels images that have no labels, for a light one to train on."""
