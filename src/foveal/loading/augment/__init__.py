"""Seeded augmentations of images and their objects."""
