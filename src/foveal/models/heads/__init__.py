"""A head for each geometry beyond boxes."""
