"""From the options of `train` to a running loop."""
