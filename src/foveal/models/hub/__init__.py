"""Detectors in the layout of transformers, from the Hugging Face hub or a folder."""
