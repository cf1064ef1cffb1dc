"""From a data set to batches: sampling, augmentation and the loader."""
