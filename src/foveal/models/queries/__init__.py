"""What detectors that predict one object for each query share."""
