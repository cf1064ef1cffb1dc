"""Labelled images: reading, checking, augmenting and batching them."""
