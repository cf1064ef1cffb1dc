"""Training a tracker on clips."""
