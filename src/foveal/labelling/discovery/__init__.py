"""The rounds and files of `foveal discover`."""
